"""Many features for the rows: lazy steps, sparse matrices, and the choice of l2."""

import numpy as np
import pandas as pd
import pytest
from oracle import Optimum
from scipy import sparse
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, mean_tweedie_deviance

from talweg import Classifier, Regressor, TalwegError, load
from talweg.sources.matrices import sparse_source

pytestmark = pytest.mark.filterwarnings("ignore::talweg.TalwegWarning")


def words(random, rows, width, entries=12):
    columns = ((width + 1.0) ** random.random(rows * entries) - 1).astype(np.int32)
    places = np.arange(rows, dtype=np.int32).repeat(entries), columns
    X = sparse.csr_array((random.uniform(0.5, 2, len(columns)), places), (rows, width))
    return X, X @ random.normal(0, 0.4, width)


def clicks(rows, seed, effect=0.3):
    random, truth = np.random.default_rng(seed), np.random.default_rng(0)
    codes = {f"c{at}": random.zipf(1.2, rows) % size for at, size in enumerate([8, 300, 900, 900])}
    score = sum(truth.normal(0, effect, 900)[own] for own in codes.values()) - 1
    frame = pd.DataFrame(codes).astype("category")
    return frame.assign(y=1 * (score + random.logistic(size=rows) > 0))


@pytest.mark.parametrize("width", [50, 40_000])
def test_a_sparse_matrix_is_penalised_unscaled(width, random):
    X, score = words(random, 3000, width)
    y = score + random.normal(size=3000)
    expected = Ridge(1, solver="sparse_cg", tol=1e-12).fit(X, y)
    model = Regressor(l2=1 / 3000).fit(X, y)
    np.testing.assert_allclose(model.coef_, expected.coef_, atol=1e-4)
    np.testing.assert_allclose(model.predict(X[:9].toarray()), expected.predict(X[:9]), atol=1e-4)


def test_a_wide_lasso_is_sparse_and_optimal(random):
    X, score = words(random, 3000, 40_000)
    y = 1 * (score + random.logistic(size=3000) > 0)
    model = Classifier(l1=1e-3, l2=0).fit(X, y)
    best = LogisticRegression(
        C=1 / 3, l1_ratio=1, solver="liblinear", intercept_scaling=100, tol=1e-7
    )
    value = log_loss(y, best.fit(X, y).predict_proba(X)) + 1e-3 * np.abs(best.coef_).sum()
    assert model.converged_ and model.summary_["objective"] == pytest.approx(value, rel=1e-4)
    assert np.count_nonzero(model.coef_) == pytest.approx(np.count_nonzero(best.coef_), abs=3)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_lazy_steps_are_the_full_steps_of_sgd(random, assume):
    """Without a penalty, SGD leaves alone what its batch does not have."""
    X, y = words(random, 2000, 40_000)
    frame = pd.DataFrame({"id": random.integers(900, size=2000), "x": y + random.normal(size=2000)})
    options = {"method": "local-sgd", "l2": 0, "batch_size": 8, "workers": 3, "tol": 0.5}

    def fitted():
        models = (
            Regressor(**options).fit(X, y),
            Regressor(categorical="id", **options).fit(frame, y),
        )
        return np.concatenate([list(model.coefficients_.values()) for model in models])

    lazy = fitted()
    assume(lazy_levels=10**9)
    np.testing.assert_allclose(lazy, fitted(), atol=1e-12)


def test_several_large_categories_reach_the_optimum(random, assume):
    assume(most_core=50)
    frame = clicks(5000, seed=1)
    model = Classifier(l2=1e-3).fit(frame, "y")
    expected = Optimum(frame.astype(dict.fromkeys(frame.columns[:-1], str)), "y", "logistic", 1e-3)
    assert model.coefficients_ == pytest.approx(expected.coefficients, abs=1e-6)


def test_auto_raises_l2_where_the_base_overfits():
    train, test = clicks(2000, seed=1), clicks(20_000, seed=2)
    losses = [
        Classifier(l2=x / 2000).fit(train, "y").evaluate(test)["loss"] for x in (1, 4, 16, 64)
    ]
    model = Classifier().fit(train, "y")
    assert model.evaluate(test)["loss"] < min(losses) * 1.003 < losses[0]
    shuffled = Classifier(workers=3, seed=5).fit(train.sample(frac=1, random_state=0), "y")
    assert shuffled.summary_["l2"] == pytest.approx(model.summary_["l2"], rel=0.1)


def test_copies_of_a_row_do_not_leak_into_the_held_out_rows(random):
    X, y = random.normal(size=(150, 100)), random.normal(size=150)
    assert Regressor().fit(np.tile(X, (3, 1)), np.tile(y, 3)).summary_["l2"] > 0.3


def test_rows_with_the_same_features_are_still_separate_observations(random):
    levels = random.integers(100, size=2000)
    y = 1 * (random.normal(0, 2, 100)[levels] + random.logistic(size=2000) > 0)
    assert Classifier(categorical="x0").fit(levels[:, None], y).summary_["l2"] <= 1 / 2000


def test_auto_keeps_the_base_unless_another_is_clearly_better(profits, random):
    X = random.normal(size=(60, 5))
    assert Regressor().fit(X, X.sum(axis=1) + random.normal(size=60)).summary_["l2"] == 1 / 60
    assert Regressor().fit(profits, "profit").summary_["l2"] == 1 / len(profits)


def test_auto_finds_a_signal_that_only_a_weak_penalty_lets_through(random):
    X, margin = random.normal(size=(4000, 450)), random.normal(size=4000)
    X[:, 1] = X[:, 0] + 0.04 * margin
    y = margin + X[:, 2:].sum(axis=1) / 50 + random.normal(0, 0.5, 4000)
    auto, base = (Regressor(l2=l2).fit(X[:2000], y[:2000]) for l2 in ("auto", 1 / 2000))
    assert auto.score(X[2000:], y[2000:]) > base.score(X[2000:], y[2000:]) > 0.5


def test_the_users_own_validation_rows_choose_l2():
    train, later = clicks(3000, seed=1, effect=1), clicks(3000, seed=2, effect=0.1)
    alike = Classifier().fit(train, "y")
    model = Classifier(validation=later).fit(train, "y")
    assert model.summary_["l2"] > 8 * alike.summary_["l2"]
    assert model.summary_["held_out_loss"] == pytest.approx(model.evaluate(later)["loss"])


def test_the_empty_columns_of_a_hashed_matrix_cost_nothing(random, tmp_path):
    X, y = words(random, 500, 300)
    columns = np.sort(random.choice(2**22, 300, replace=False))
    hashed = sparse.csr_array((X.data, columns[X.indices], X.indptr), (500, 2**22))
    Regressor(l2=0.01).fit(hashed[:400], y[:400]).save(tmp_path / "model")
    model, expected = load(tmp_path / "model"), Regressor(l2=0.01).fit(X[:400], y[:400])
    assert (tmp_path / "model").stat().st_size < 20_000 and model.n_features_in_ == 2**22
    np.testing.assert_allclose(model.predict(hashed), expected.predict(X), atol=1e-9)
    np.testing.assert_allclose(model.coef_[columns], expected.coef_, atol=1e-9)
    assert model.coefficients_[f"x{columns[0]}"] == pytest.approx(expected.coef_[0])
    warm = Regressor(l2=0.01, warm_start=model).fit(hashed, y).summary_
    assert warm["consensus_objective"] < 1.5 * warm["objective"]


def test_auto_lowers_l2_where_the_base_is_far_too_strong(random):
    X = random.normal(size=(5000, 5))
    y = X.sum(axis=1) + random.normal(size=5000)
    assert Regressor().fit(X, y, np.full(5000, 1 / 5000)).coef_ == pytest.approx(1, abs=0.05)
    assert Regressor().fit(sparse.csr_array(X / 1000), y).coef_ == pytest.approx(1000, rel=0.05)


def test_auto_searches_where_claims_are_rare(random):
    levels = random.integers(500, size=(40_000, 1))
    y = (random.random(40_000) < 0.05) * random.gamma(2, 1000, 40_000)
    model = Regressor(loss="tweedie", categorical="x0").fit(levels[:20_000], y[:20_000])
    constant = mean_tweedie_deviance(y[20_000:], np.full(20_000, y.mean()), power=1.5)
    assert model.evaluate(levels[20_000:], y[20_000:])["loss"] < 1.02 * constant


@pytest.mark.parametrize("given", [0.2, (np.ones((9, 2)),), (np.ones((9, 3)), np.ones(9))])
def test_unusable_validation_rows_are_named(given, random):
    with pytest.raises(TalwegError, match="validation"):
        Regressor(validation=given).fit(random.normal(size=(30, 2)), random.normal(size=30))


def test_a_matrix_scores_the_same_in_parts():
    X = sparse.random_array((60_000, 300), density=0.2, rng=0, format="csr")
    model = Regressor(l2=0.1).fit(X[:500], np.arange(500.0))
    parts = list(sparse_source(X).cut(1 << 24))
    assert len(parts) > 2
    assert not (sparse.vstack([part.sparse.matrix for part in parts]) != X).nnz
    found = model.set_params(memory="600MB").predict(X)
    np.testing.assert_allclose(found, X @ model.coef_ + model.intercept_)


def test_a_long_array_gives_one_model_in_either_layout(random):
    X = random.normal(size=(50_001, 17))
    X[::7, 3], y = np.nan, X[:, 0] - X[:, 16] + random.normal(size=len(X))
    by_row, by_column = (Regressor().fit(np.array(X, order=x), y) for x in "CF")
    np.testing.assert_allclose(by_row.coef_, by_column.coef_, atol=1e-12)
