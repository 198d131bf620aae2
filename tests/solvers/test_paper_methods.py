"""CASGD, Local-SGD and Sync-SGD against Algorithm 1, written naively in float64."""

import numpy as np
import pytest
from scipy.special import expit

from talweg import Classifier, Regressor, TalwegError, TalwegWarning
from talweg.consensus import merge
from talweg.matrix.building import in_order
from talweg.matrix.shuffle import shuffle
from talweg.solvers import rounds
from talweg.solvers.plan import Plan, planned_steps

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def algorithm_1(X, y, mean, w, shards, batches, rate, tau, drift, adaptive):
    """`batches[step][k]` holds the rows of worker k's batch, counted within its shard."""
    v = np.zeros((len(shards), len(w)))
    for first in range(0, len(batches), tau):
        change = np.zeros_like(w)
        for k, shard in enumerate(shards):
            local = w.copy()
            for batch in batches[first : first + tau]:
                rows = shard[batch[k]]
                g = X[rows].T @ (mean(X[rows] @ local) - y[rows]) / len(rows)
                g[1:] += local[1:] / len(y)
                v[k] = 0.9 * v[k] + 0.1 * g**2
                local -= rate * (g / np.sqrt(1e-8 + v[k]) if adaptive else g)
            change += len(shard) / len(y) * (1 - drift) * (local - w)
        w = w + change
    return w


@pytest.fixture
def steps_taken(monkeypatch):
    """The batches that a fit draws. They are random, so the naive version has to be told."""
    taken = []

    def recorded(*arguments):
        for epochs, steps in planned_steps(*arguments):
            taken.extend(zip(steps.offsets.T, steps.batch_sizes, strict=True))
            yield epochs, steps

    monkeypatch.setattr(rounds, "planned_steps", recorded)
    return taken


@pytest.mark.parametrize(("rows", "workers"), [(1003, 1), (1003, 8), (12_001, 3)])
@pytest.mark.parametrize("estimator", [Regressor, Classifier])
@pytest.mark.parametrize(
    ("method", "tau", "drift"), [("casgd", 10, 0.5), ("local-sgd", 10, 0), ("sync-sgd", 1, 0)]
)
def test_a_method_is_the_papers(method, tau, drift, estimator, rows, workers, random, steps_taken):
    numbers, codes = random.normal(3, 2, (rows, 5)), random.integers(3, size=rows)
    y = numbers @ random.normal(size=5) + codes + random.normal(size=rows)
    y = 1.0 * (y > np.quantile(y, 0.7)) if estimator is Classifier else y
    raw = np.column_stack([numbers, codes])
    options = {"learning_rate": 0.01, "epochs": 7, "batch_size": 50, "batch_growth": 1.5}
    options["l2"] = 1 / rows
    model = estimator(method=method, workers=workers, categorical="x5", seed=4, **options)
    model.fit(raw, y)

    X = np.column_stack([np.ones(rows), (numbers - numbers.mean(0)) / numbers.std(0)])
    X = np.column_stack([X, np.eye(3)[codes]])
    order = in_order(np.arange(rows) * 1.0, shuffle(rows, 4)).astype(int)
    shards = np.split(order, np.arange(1, workers) * rows // workers)
    batches = [
        [(at + np.arange(size)) % len(shard) for at, shard in zip(offsets, shards, strict=True)]
        for offsets, size in steps_taken
    ]
    setting = shards, batches, 0.01, tau, drift, method == "casgd"
    if estimator is Classifier:
        start = np.eye(9)[0] * np.log(y.mean() / (1 - y.mean()))
        expected = expit(X @ algorithm_1(X, y, expit, start, *setting))
        predicted = model.predict_proba(raw)[:, 1]
    else:
        w = algorithm_1(X, (y - y.mean()) / y.std(), np.asarray, np.zeros(9), *setting)
        expected, predicted = X @ w * y.std() + y.mean(), model.predict(raw)
    np.testing.assert_allclose(predicted, expected, rtol=1e-8, atol=1e-9)
    assert {size for _, size in steps_taken} == {50, 75}
    assert model.summary_["rounds"] == -(-len(batches) // tau)


def test_an_epoch_visits_every_row_of_every_shard():
    plan = Plan(
        "sgd", 0.1, 3, tau=1, drift=0, batch_size=7, batch_growth=1, tuned=False, lazy_from=0
    )
    epochs = [steps for _, steps in planned_steps(plan, [50, 49], seed=0)]
    for steps in epochs:
        for offsets, size in zip(steps.offsets, [50, 49], strict=True):
            assert set(((offsets[:, None] + np.arange(7)) % size).flat) == set(range(size))
    assert len({steps.offsets.tobytes() for steps in epochs}) == 3


def test_the_merge_weights_by_rows_and_holds_back_the_drift():
    server, workers = np.array([[1.0], [9.0]]), np.array([[[3.0], [1.0]], [[7.0], [5.0]]])
    merge(server, workers, np.array([0.75, 0.25]), 0.5, 0, 1)
    assert server.tolist() == [[1 + 0.5 * (0.75 * 2 + 0.25 * 6)], [0.75 * 1 + 0.25 * 5]]


def test_local_steps_cut_the_traffic_by_tau(profits):
    sync, local = (
        Regressor(method=method, workers=2, epochs=50, batch_size=20)
        .fit(profits, "profit")
        .summary_
        for method in ("sync-sgd", "local-sgd")
    )
    assert (sync["rounds"], local["rounds"]) == (500, 50)
    assert sync["bytes_exchanged"] == 10 * local["bytes_exchanged"] == 500 * 2 * 2 * 12 * 8


@pytest.mark.parametrize("method", ["casgd", "local-sgd", "sync-sgd"])
def test_the_verdict_is_the_true_gap(method, churn):
    best = Classifier().fit(churn, "churned").summary_["objective"]
    for epochs in (1, None):
        summary = Classifier(method=method, epochs=epochs).fit(churn, "churned").summary_
        gap = summary["objective"] / best - 1
        assert summary["gap"] == pytest.approx(gap, abs=1e-4)
        assert summary["converged"] == (summary["gap"] <= 1e-3)
    assert gap < 0.02  # The default rate and epochs get near.


@pytest.mark.parametrize("method", ["auto", "sync-sgd", "casgd"])
def test_diverging_steps_are_rolled_back(method, profits):
    with pytest.warns(TalwegWarning, match="diverged"):
        model = Regressor(method=method, learning_rate=1e30).fit(profits, "profit")
    assert model.summary_["rollbacks"] > 0
    assert model.score(profits, "profit") > 0


def test_a_drift_of_one_is_refused(profits):
    with pytest.raises(TalwegError, match="never moves"):
        Regressor(method="casgd", drift=1).fit(profits, "profit")
