"""The finish takes the cheap way to the optimum, and ends at the same place by any."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pandas as pd
import pytest
from oracle import Optimum
from sklearn.linear_model import Ridge
from sklearn.preprocessing import scale

from talweg import Regressor
from talweg.penalties import Penalty, PenaltyBlock
from talweg.solvers.lbfgs import CurvaturePairs
from talweg.solvers.objective import cached_pass


def test_the_history_is_bfgs_on_its_last_moves_under_any_penalty(random):
    hessian, extra = np.cov(random.normal(size=(9, 30))), random.random(9)
    history, moves, inverse = CurvaturePairs(9, length=4), random.normal(size=(7, 9)), np.eye(9)
    for move in moves[:6]:
        history.add(move, hessian @ move)
    history.penalise(*(Penalty.of([PenaltyBlock(9, ridge)]) for ridge in (extra + 1, 1.0)))
    hessian += np.diag(extra)
    history.add(moves[6], hessian @ moves[6])
    for move in moves[-4:]:
        curvature = move @ hessian @ move
        across = np.eye(9) - np.outer(move, hessian @ move) / curvature
        inverse = across @ inverse @ across.T + np.outer(move, move) / curvature
    found = history.direction(extra, np.copy, scaled=False)
    np.testing.assert_allclose(found, -inverse @ extra)


@pytest.mark.parametrize("decay", [0, 4])
def test_only_a_hard_table_changes_over_to_its_whole_hessian(decay, random):
    mixing = np.linalg.qr(random.normal(size=(900, 900)))[0] * np.logspace(0, -decay, 900)
    X = scale(random.normal(size=(2700, 900)) @ mixing.T)
    y = X[:, 0] + random.normal(size=2700)
    model, expected = Regressor(l2=1 / 2700).fit(X, y), Ridge(1).fit(X, y)
    np.testing.assert_allclose(model.coef_, expected.coef_, atol=1e-5)
    assert (model.summary_["bytes_exchanged"] > 8 * 900**2) == bool(decay)


def test_a_small_table_with_more_columns_than_rows_is_solved_to_many_digits(random):
    X = scale(random.normal(size=(200, 600)) + 3 * random.normal(size=(200, 1)))
    y = X[:, 0] + random.normal(size=200)
    found = Regressor(l2=1 / 200).fit(X, y).coef_
    np.testing.assert_allclose(found, Ridge(1).fit(X, y).coef_, atol=1e-8)


def test_a_large_table_tells_nearly_collinear_numbers_apart(random, assume):
    assume(small_cells=0)
    assume(spare_cells=2e7)
    X, margin = random.normal(size=(4000, 600)), random.normal(size=4000)
    X[:, 1] = X[:, 0] + 3e-4 * margin
    X, y = scale(X), 0.1 * margin + X[:, 2:12].sum(axis=1) + random.normal(size=4000)
    found = Regressor(l2=1 / 4000).fit(X, y).coef_
    np.testing.assert_allclose(found, Ridge(1).fit(X, y).coef_, atol=5e-3)


def test_many_small_categories_take_few_steps(random):
    codes = random.zipf(1.5, (1000, 100)) % 5
    frame = pd.DataFrame(codes).map("k{}".format).add_prefix("c")
    frame["y"] = codes[:, 0] + random.normal(size=1000)
    model = Regressor(l2=1e-3).fit(frame, "y")
    expected = Optimum(frame, "y", "squared").coefficients
    assert model.coefficients_ == pytest.approx(expected, abs=1e-6)
    assert 5 < model.summary_["newton_steps"] < 60


@pytest.mark.parametrize(("rows", "columns", "l1"), [(1000, 40, 1e-5), (60, 700, 0.05)])
def test_a_lasso_on_collinear_columns_meets_the_conditions_of_its_optimum(
    rows, columns, l1, random
):
    X = random.normal(size=(rows, 5)) @ random.normal(size=(5, columns))
    X = scale(X + l1**0.5 * random.normal(size=X.shape))
    X[:, 1], y = X[:, 0], X[:, 0] + X[:, 2] + random.normal(size=rows)
    model = Regressor(l1=l1, l2=0).fit(X, y)
    slopes, used = X.T @ (model.predict(X) - y) / rows / l1, model.coef_ != 0
    assert model.converged_ and np.abs(slopes).max() < 1.001
    np.testing.assert_allclose(slopes[used], -np.sign(model.coef_[used]), atol=1e-3)


@pytest.mark.parametrize("options", [{}, {"epochs": 1}, {"optimizer": "adam"}, {"workers": 2}])
def test_a_small_table_takes_rounds_only_if_asked(options, profits):
    summary = Regressor(**options).fit(profits, "profit").summary_
    assert bool(summary["consensus_rounds"]) == bool(summary["epochs"]) == bool(options)
    assert (summary["optimizer"] == "l-bfgs") == (summary["learning_rate"] is None) == (not options)
    assert summary["curve"][0]["loss"] == pytest.approx(profits.profit.var(ddof=0))


def test_one_fits_wait_for_its_engine_holds_up_no_other_fit():
    both_wait = Barrier(2, timeout=20)

    class Fit:
        @cached_pass
        def turn(self):
            return both_wait.wait()

    fits = Fit(), Fit()
    with ThreadPoolExecutor(2) as pool:
        turns = list(pool.map(lambda fit: fit.turn, fits))
    assert sorted(turns) == [0, 1] and [fit.turn for fit in fits] == turns
