"""The default method reaches the objective's minimum, on tables that trip other solvers."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracle import Optimum
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_info

from talweg import Classifier, Regressor, TalwegWarning
from talweg.matrix.building import in_order
from talweg.matrix.shuffle import shuffle
from talweg.rules import RULES

ESTIMATORS = {"squared": Regressor, "logistic": Classifier}
both_losses = pytest.mark.parametrize("loss", ESTIMATORS)


def with_target(columns, score, loss, random):
    noisy = score + random.logistic(size=len(score))
    return pd.DataFrame(columns | {"y": noisy if loss == "squared" else 1 * (noisy > 0)})


def levels(codes):
    return np.array([f"k{code}" for code in range(codes.max() + 1)], object)[codes]


def assert_optimal(frame, loss, digits=6, target="y", **options):
    model = ESTIMATORS[loss](**options).fit(frame, target)
    optimum = Optimum(frame, target, loss, model.summary_["l2"])
    assert model.converged_
    assert model.summary_["objective"] == pytest.approx(optimum.value, rel=1e-6)
    expected, found = optimum.coefficients, model.coefficients_
    largest = max(map(abs, expected.values()))
    assert {name: found[name] for name in expected} == pytest.approx(
        expected, rel=10.0**-digits, abs=10.0**-digits * largest
    )
    return model


@pytest.fixture
def as_if_large(assume):
    """Take the path of large tables: float32 cells, and a finish that stops early."""
    assume(small_cells=0)


@pytest.mark.parametrize("l2", [None, 1e-6, 10.0])
def test_a_mixed_table_with_gaps(profits, churn, l2):
    assert_optimal(profits, "squared", 8, "profit", l2=l2)
    assert_optimal(churn, "logistic", 8, "churned", l2=l2)


def test_the_default_is_scikit_learns(random):
    X = random.normal(size=(200, 4)) * [1, 10, 1e3, 1e-3]
    y, scaled = X[:, 0] + random.normal(size=200), StandardScaler().fit_transform(X)
    ridge, logistic = Ridge(1).fit(scaled, y), LogisticRegression(tol=1e-12).fit(scaled, y > 0)
    np.testing.assert_allclose(Regressor().fit(X, y).predict(X), ridge.predict(scaled), rtol=1e-8)
    probabilities = Classifier().fit(X, y > 0).predict_proba(X)
    np.testing.assert_allclose(probabilities, logistic.predict_proba(scaled), rtol=1e-5)


@both_losses
@given(seed=st.integers(0, 10**6), rows=st.integers(30, 300), workers=st.integers(1, 9))
def test_random_tables(loss, seed, rows, workers):
    random = np.random.default_rng(seed)
    numbers = random.standard_t(2, (random.integers(1, 8), rows))
    columns = {
        f"n{at}": np.where(random.random(rows) < 0.1, np.nan, x) for at, x in enumerate(numbers)
    }
    for at in range(random.integers(7)):
        columns[f"c{at}"] = levels(random.integers(2 + at, size=rows))
    assert_optimal(with_target(columns, numbers[0], loss, random), loss, workers=workers)


@both_losses
@pytest.mark.parametrize("rows", [30, 20_000])
def test_nearly_collinear_columns(loss, rows, random):
    a, b, c = random.normal(size=(3, rows))
    columns = {"a": a, "near": a + 1e-3 * b, "nearer": 5 * a + 1e-5 * c + 1e3, "b": b, "sum": a + b}
    assert_optimal(with_target(columns, a - b, loss, random), loss)


@both_losses
def test_a_large_badly_conditioned_table(loss, random, as_if_large):
    x = random.uniform(1, 2, 300_000)
    powers = {f"power{n}": x**n for n in range(1, 7)}
    assert_optimal(with_target(powers, np.sin(6 * x), loss, random), loss, digits=4)


@both_losses
def test_a_rare_level_in_a_table_sorted_by_its_target(loss, random, as_if_large):
    rows = 600_000
    codes, x = random.integers(5, size=rows), random.normal(size=rows)
    codes[random.choice(rows, 40)] = 5
    frame = with_target({"c": levels(codes), "x": x}, x + 4 * (codes == 5) - 3, loss, random)
    assert_optimal(frame.sort_values("y"), loss, digits=4)


@both_losses
@pytest.mark.parametrize("most_core", [3000, 30, 2])
def test_categories_too_wide_for_a_whole_hessian(loss, most_core, random, assume):
    assume(most_core=most_core)
    street, shop = random.zipf(1.3, 20_000) % 600, random.integers(300, size=20_000)
    x = random.normal(size=(2, 20_000))
    columns = {"street": levels(street), "town": levels(street // 30), "shop": levels(shop)}
    score = random.normal(size=600)[street] + x[0]
    frame = with_target(columns | {"a": x[0], "b": x[1]}, score, loss, random)
    assert_optimal(frame, loss, digits=4)


@pytest.mark.parametrize("strays", [0, 100])
def test_large_nested_categories_share_their_effects_exactly(strays, random, as_if_large, assume):
    assume(most_core=30)
    shop = random.zipf(1.1, 100_000) % 1200
    town = np.append(random.integers(300, size=strays), shop[strays:] // 4)
    columns = {"shop": levels(shop), "town": levels(town), "region": levels(town // 20)}
    frame = with_target(columns, random.normal(size=1200)[shop], "squared", random)
    assert assert_optimal(frame, "squared", digits=4).summary_["newton_steps"] < 100


def test_a_total_beside_its_parts_in_a_large_table(random, as_if_large):
    a, b = random.normal(size=(2, 200_000))
    assert_optimal(
        with_target({"a": a, "b": b, "a+b": a + b}, a / 100, "squared", random), "squared", 4
    )


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_an_outliers_curvature_does_not_pass_for_convergence(random, as_if_large):
    X = random.normal(size=(20_000, 3))
    y = 2 * X[:, 0] + X[:, 1] + random.logistic(size=len(X)) > 0
    X[0, 0], y[0] = 123_456_789, True
    expected = LogisticRegression(C=1e12, tol=1e-10).fit(X[1:], y[1:]).coef_
    np.testing.assert_allclose(Classifier(l2=0).fit(X, y).coef_, expected, atol=1e-3)
    assert not Classifier(l2=0, method="casgd").fit(X, y).converged_


def test_a_level_of_one_class_without_a_penalty_spoils_no_other(churn):
    churn.loc[churn.index[churn.churned == 1][:3], "city"] = "Quito"
    named = "only one class are set apart by 'city=Quito'"
    with pytest.warns(TalwegWarning, match=named), pytest.warns(ConvergenceWarning):
        model = Classifier(l2=0).fit(churn, "churned")
    assert abs(model.coefficients_["city=Bern"]) < 2


@both_losses
def test_more_columns_than_rows(loss, random):
    X = random.normal(size=(150, 40))
    frame = with_target({f"x{at}": x for at, x in enumerate(X)}, X[0], loss, random)
    assert_optimal(frame, loss)


@both_losses
@pytest.mark.parametrize("workers", [1, 2, 8])
def test_the_rounds_get_close_before_any_finish(loss, workers, random):
    rows = 500_000
    x, codes = random.normal(size=(3, rows)), random.integers(20, size=(3, rows))
    columns = {f"x{at}": x[at] for at in range(3)} | {
        f"c{at}": levels(codes[at]) for at in range(3)
    }
    score = x.sum(0) / 2 + random.normal(size=20)[codes].sum(0) / 2
    frame = with_target(columns, score, loss, random).sort_values("y")
    summary = ESTIMATORS[loss](workers=workers).fit(frame, "y").summary_
    assert 0 < summary["consensus_objective"] / summary["objective"] - 1 < 1e-3


@pytest.mark.parametrize("optimizer", RULES)
def test_every_optimizer_makes_progress_with_its_default_rate(optimizer, profits):
    model = Regressor(optimizer=optimizer, epochs=300, batch_growth=1.05, batch_size=16, workers=2)
    summary = model.fit(profits, "profit").summary_
    assert summary["optimizer"] == optimizer
    assert summary["consensus_objective"] < 1.01 * summary["objective"]


def test_no_penalty_gives_least_squares(profits):
    complete = profits.dropna()
    model = Regressor(l2=0).fit(complete, "profit")
    X = pd.get_dummies(complete.drop(columns="profit"), dtype=float).assign(one=1.0)
    expected = X @ np.linalg.lstsq(X, complete.profit)[0]
    np.testing.assert_allclose(model.predict(complete), expected, rtol=1e-7)
    effects = complete.city.map(lambda city: model.coefficients_[f"city={city}"])
    assert effects.mean() == pytest.approx(0, abs=1e-9)


def test_an_exact_fit_converges(random):
    X = random.normal(size=(100, 3))
    model = Regressor(l2=0).fit(X, X @ [1, 2, 3] + 4)
    assert model.converged_
    assert [model.intercept_, *model.coef_] == pytest.approx([4, 1, 2, 3])


def test_separable_classes_without_a_penalty_are_no_success(random):
    X = random.normal(size=(100, 2))
    with pytest.warns(TalwegWarning, match="separable"), pytest.warns(ConvergenceWarning):
        model = Classifier(l2=0).fit(X, X[:, 0] > 0)
    assert not model.converged_
    assert np.isfinite(model.coef_).all()


@pytest.mark.parametrize(("scale", "shift"), [(1e-120, 0), (1e120, 0), (1, 1e9), (-3, 7)])
def test_shifting_or_rescaling_a_column_changes_no_prediction(scale, shift, churn, as_if_large):
    moved = churn.assign(change=churn.change * scale + shift)
    before, after = (Classifier().fit(t, "churned").predict_proba(t) for t in (churn, moved))
    np.testing.assert_allclose(after, before, rtol=1e-5)


def test_a_tighter_tolerance_is_met(profits, as_if_large):
    assert Regressor(tol=1e-13).fit(profits, "profit").summary_["gap"] <= 1e-13


def test_fits_repeat_exactly_even_side_by_side(random):
    X = random.normal(size=(40_000, 6))
    y, blas = X[:, 0] + random.normal(size=len(X)), threadpool_info()

    def weights(seed):
        return Regressor(method="sync-sgd", workers=4, epochs=2, tol=1, seed=seed).fit(X, y).coef_

    with ThreadPoolExecutor(4) as pool:
        *same, other = pool.map(weights, [1, 1, 1, 2])
    assert len({found.tobytes() for found in same}) == 1
    assert other.tobytes() != same[0].tobytes()
    assert threadpool_info() == blas


@given(st.integers(1, 400_000), st.integers(0, 99))
def test_an_order_keeps_every_row_once(rows, seed):
    numbers = np.arange(rows, dtype=float)
    assert np.array_equal(np.sort(in_order(numbers, shuffle(rows, seed))), numbers)


DATA = Path(os.environ.get("TALWEG_DATA", "no such folder"))


@pytest.mark.skipif(not DATA.is_dir(), reason="set TALWEG_DATA to a folder of public tables")
@pytest.mark.filterwarnings("ignore::talweg.TalwegWarning")
@pytest.mark.parametrize("sort", [False, True])
@pytest.mark.parametrize(
    ("file", "reading", "target", "estimator", "optimum"),
    [
        ("adult/adult.data", {"header": None}, "14", Classifier, 0.3178),
        ("bank/bank-additional-full.csv", {"sep": ";"}, "y", Classifier, 0.2114),
        ("flights/flights.csv.gz", {}, "arr_delay", Regressor, 313.1),
    ],
)
def test_public_tables(file, reading, target, estimator, optimum, sort):
    frame = pd.read_csv(DATA / file, **reading).rename(columns=str).dropna(subset=target)
    if target == "arr_delay":
        used = "dep_delay month day hour distance carrier origin dest tailnum arr_delay"
        frame = frame[used.split()]
    held_out = np.arange(len(frame)) % 5 == 4
    train = frame[~held_out].sort_values(target) if sort else frame[~held_out]
    numeric = {"hour"} & set(frame)  # As in the optimum that is known.
    loss = estimator(numeric=numeric).fit(train, target).evaluate(frame[held_out])["loss"]
    assert loss == pytest.approx(optimum, rel=2e-4)
