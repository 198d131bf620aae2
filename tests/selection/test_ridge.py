"""The default l2: never clearly worse than another, and the same however the table arrives."""

import numpy as np
import pandas as pd
import pytest
from awkward import awkward, compared
from scipy import sparse
from scipy.special import expit

from talweg import Classifier, Regressor
from talweg.selection import ridge

pytestmark = pytest.mark.filterwarnings("ignore::talweg.TalwegWarning")


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("seed", range(16))
def test_awkward_tables(seed):
    """`benchmarks/awkward_tables.py` runs hundreds."""
    found = compared(awkward(seed, most_rows=1_000, new_rows=4_000))
    assert found.converged and not found.is_false_claim
    assert found.regret_in_range < 1.05


@pytest.mark.parametrize("rows", [600, 150_000])
@pytest.mark.parametrize("model", ["linear", "fm"])
def test_a_stay_is_priced_from_its_two_ends(rows, model, random):
    arrival = pd.Timestamp("2021-03") + pd.to_timedelta(random.random(rows + 3000) * 900, "D")
    hours = random.uniform(0.2, 3, len(arrival))
    stays = pd.DataFrame({"out": arrival + pd.to_timedelta(hours, "h"), "in": arrival})
    stays["fee"] = 4 * hours + random.normal(0, 0.2, len(hours))
    fitted = Regressor(model=model).fit(stays[:rows], "fee")
    assert fitted.converged_ and fitted.evaluate(stays[rows:])["loss"] < 0.2**2 * 1.3
    assert ("out.weekday" in fitted.summary_["derived"]) == (rows > 600)


@pytest.mark.parametrize("rows", [500, 120_000])
@pytest.mark.parametrize("sentinel", [12_345, 123_456_789])
def test_a_sentinel_does_not_silence_its_column(rows, sentinel, random):
    X = random.normal(size=(rows + 5000, 3))
    y = random.random(len(X)) < expit(2 * X[:, 0] + X[:, 1])
    clean = Classifier().fit(X[:rows], y[:rows]).evaluate(X[rows:], y[rows:])["loss"]
    X[0, 0], y[0] = sentinel, True
    assert Classifier().fit(X[:rows], y[:rows]).evaluate(X[rows:], y[rows:])["loss"] < 1.02 * clean


def test_two_close_numbers_among_hundreds_in_a_large_table(random):
    X, margin = random.normal(size=(36_000, 400)), random.normal(size=36_000)
    X[:, 1] = X[:, 0] + 1e-3 * margin
    y = margin + X[:, 2] + random.normal(size=len(X))
    assert Regressor().fit(X[:30_000], y[:30_000]).evaluate(X[30_000:], y[30_000:])["loss"] < 1.08


def test_classes_that_a_line_nearly_separates_get_a_weak_penalty(random):
    X = random.normal(size=(25_000, 2))
    y = 100 * X[:, 0] + random.logistic(size=len(X)) > 0
    losses = [
        Classifier(l2=l2).fit(X[:5000], y[:5000]).evaluate(X[5000:], y[5000:])["loss"]
        for l2 in ("auto", 0, 1 / 5000)
    ]
    assert losses[0] < 1.05 * losses[1] < losses[2] / 1.5


def _noisy(seed, with_numbers):
    random = np.random.default_rng(seed)
    codes = {name: random.zipf(1.4, 900) % size for name, size in (("a", 60), ("b", 60), ("c", 5))}
    frame = pd.DataFrame(codes).map("k{}".format)
    if with_numbers:
        frame = frame.join(pd.DataFrame(random.normal(size=(900, 9)).round(1)).add_prefix("n"))
    return frame.assign(y=random.normal(0, 0.5, 60)[codes["a"]] + random.logistic(size=900) > 0)


@pytest.mark.parametrize("with_numbers", [False, True])
@pytest.mark.parametrize("most_cells", [2e7, 3e3])
def test_the_choice_ignores_order_memory_and_workers(with_numbers, most_cells, assume):
    assume(sample_cells=most_cells * (1 + 2 * with_numbers))
    factors = set()
    for seed in range(4):
        frame = _noisy(seed, with_numbers)
        models = [
            Classifier().fit(frame, "y"),
            Classifier().fit(frame.iloc[::-1, ::-1], "y"),
            Classifier(memory="40KB").fit(frame, "y"),
            Classifier(workers=3, seed=7).fit(frame, "y"),
        ]
        [factor] = {round(model.summary_["l2"] * 900, 6) for model in models}
        factors.add(factor)
    assert max(factors) > 1


def test_the_choice_ignores_the_order_of_sparse_columns(random):
    X = sparse.random_array((400, 300), density=0.03, rng=0, format="csr")
    y, order = X @ random.normal(0, 0.3, 300) + random.normal(size=400), random.permutation(300)
    first, second = (Regressor().fit(each, y).summary_["l2"] for each in (X, X[:, order]))
    assert first == second > 1 / 400


def test_an_ordinary_table_is_not_searched(random):
    X = random.normal(size=(5000, 5))
    summary = Regressor().fit(X, X[:, 0] + random.normal(size=5000)).summary_
    assert (summary["l2"], summary["seconds"]["search"]) == (1 / 5000, 0)


def test_a_rare_count_that_separates_does_not_prolong_the_search(random, monkeypatch):
    agents = random.integers(300, size=6_000)
    table = pd.DataFrame({"x": random.normal(size=6_000), "agent": [f"a{x}" for x in agents]})
    table["babies"] = np.pad([9] + [1] * 30, (0, 6_000 - 31))
    labels = (table.x + random.logistic(size=6_000) > 0) & (table.babies == 0)
    steps, losses = set(), ridge._Path.losses
    monkeypatch.setattr(ridge._Path, "losses", lambda path, x: steps.add(x) or losses(path, x))
    assert Classifier().fit(table, labels).summary_["l2"] > 4 / 6_000
    assert min(steps) > -6
