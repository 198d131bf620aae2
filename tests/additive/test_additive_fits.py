"""What an additive fit finds, under every loss and on every engine of this machine."""

import numpy as np
import pandas as pd
import pytest
from planted import FROM_PAIRS, TERMS, features, planted, score
from scipy import sparse, special, stats
from sklearn.exceptions import ConvergenceWarning

from talweg import Classifier, Regressor, TalwegError, TalwegWarning
from talweg.losses.registry import LOSSES

pytestmark = pytest.mark.filterwarnings("ignore:.*training range:talweg.TalwegWarning")
TEST = features(3000, 99)


def fit(X, y="y", **options):
    is_label = options.get("loss") in ("logistic", "softmax")
    return (Classifier if is_label else Regressor)(model="additive", **options).fit(X, y)


def error(model):
    return np.mean(np.square(model.predict(TEST) - score(TEST)))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("noise", [0.1, 1.0])
def test_it_finds_what_was_planted_and_nothing_else(seed, noise):
    model = fit(planted(6000, seed, noise))
    assert set(model.summary_["terms"]) == TERMS | FROM_PAIRS
    assert model.summary_["left_out"]["idle"] == "no effect found"
    assert model.converged_
    assert error(model) < 0.01 + 0.04 * noise


@pytest.mark.parametrize("rows", [100, 5000])
@pytest.mark.parametrize("kind", ["normal", "heavy", "positive", "labels", "rare"])
def test_pure_noise_gives_a_constant(random, kind, rows):
    y = {
        "normal": random.normal(size=rows),
        "heavy": random.standard_t(2, rows),
        "positive": random.lognormal(0, 1.5, rows),
        "labels": random.random(rows) < 0.5,
        "rare": np.arange(rows) % 50 == 0,
    }[kind]
    model = fit(features(rows, 1), y, loss="logistic" if y.dtype == bool else None)
    found = model.predict_proba(TEST)[:, 1] if y.dtype == bool else model.predict(TEST)
    assert model.summary_["terms"] == []
    np.testing.assert_allclose(found, y.mean(), rtol=1e-3)


@pytest.mark.parametrize(
    ("columns", "correlation", "noise"), [(5, 0, 1), (50, 0, 12), (10, 0.99, 0.1), (20, 0.9, 0.01)]
)
def test_on_straight_lines_it_is_as_good_as_the_linear_model(random, columns, correlation, noise):
    X = random.normal(size=(9000, columns)) * (1 - correlation) ** 0.5
    X += random.normal(size=(9000, 1)) * correlation**0.5
    y = X @ random.normal(size=columns) + random.normal(0, noise, 9000)
    linear, additive = (Regressor(model=x).fit(X[:4000], y[:4000]) for x in ("linear", "additive"))
    losses = [model.evaluate(X[4000:], y[4000:])["loss"] for model in (linear, additive)]
    assert losses[1] < 1.01 * losses[0]


@pytest.mark.parametrize("is_sampled", [False, True])
@pytest.mark.parametrize("loss", LOSSES)
def test_every_loss_recovers_the_scores(random, assume, loss, is_sampled):
    X, rows = features(12_000, 2), 12_000
    true, weights = score(X) / 2, random.uniform(0.5, 2, rows)
    means, slopes = np.exp(true), np.array([-1.0, 0.0, 1.0])
    y = {
        "logistic": random.random(rows) < special.expit(true),
        "softmax": np.argmax(np.outer(true, slopes) + random.gumbel(size=(rows, 3)), axis=1),
        "poisson": random.poisson(means),
        "negative-binomial": random.poisson(means * random.gamma(2, 0.5, rows)),
        "gamma": random.gamma(2, means / 2),
        "tweedie": random.gamma(2 * random.poisson(2 * means**0.5), means**0.5 / 4),
        "quantile": true + random.normal(size=rows) - stats.norm.ppf(0.8),
        "huber": true + random.standard_t(2, rows) / 2,
    }.get(loss, true + random.normal(size=rows))
    assume(**{"sample_cells": 70_000} if is_sampled else {})
    own = {"quantile": 0.8} if loss == "quantile" else {}
    model = fit(X.assign(w=weights, y=y), loss=loss, weight="w", **own)
    found = (model.decision_function if LOSSES[loss].classifies else model.predict)(TEST)
    found = np.log(found) if LOSSES[loss].link == "log" else found
    found = (found[:, 2] - found[:, 0]) / 2 if loss == "softmax" else found
    assert model.converged_
    assert np.mean(np.square(found - score(TEST) / 2)) < (0.07 if LOSSES[loss].classifies else 0.03)
    assert model.summary_["loss"] == pytest.approx(
        model.evaluate(X.assign(w=weights, y=y))["loss"], rel=1e-5
    )
    if loss == "negative-binomial":
        assert model.summary_["dispersion"] == pytest.approx(0.5, rel=0.15)


def test_an_exposure_and_an_offset_count_as_in_the_linear_model(random):
    X = features(8000, 3).assign(years=random.uniform(0.2, 3, 8000))
    X["y"] = random.poisson(X.years * np.exp(score(X) / 2))
    rates = fit(X, exposure="years")
    shifted = fit(X.assign(years=np.log(X.years)), loss="poisson", offset="years")
    expected = rates.predict(TEST.assign(years=1.0))
    assert np.mean(np.square(np.log(expected) - score(TEST) / 2)) < 0.02
    np.testing.assert_allclose(rates.predict(TEST.assign(years=2.0)), 2 * expected)
    assert np.std(np.log(shifted.predict(TEST.assign(years=0.0)) / expected)) < 0.03


def test_a_positive_target_gets_the_link_that_suits_it(random):
    X = features(5000, 4)
    effects = np.sin(2 * X.wave) + X.slope / 2 + (X.step > 0.5) + X["first"] / 3
    effects += random.normal(0, 0.1, 5000)
    product = fit(X, np.exp(effects))
    assert (product.summary_["loss_function"], product.get_params()["loss"]) == ("poisson", None)
    assert not [name for name in product.summary_["terms"] if ":" in name]
    assert fit(X, effects + 6).summary_["loss_function"] == "squared"
    assert fit(X, np.exp(effects), loss="squared").summary_["loss_function"] == "squared"


def test_a_missing_cell_and_thousands_of_levels_have_effects(random):
    codes, effects = random.integers(5000, size=40_000), random.normal(size=5000)
    x = np.where(random.random(40_000) < 0.1, np.nan, random.normal(size=40_000))
    X = pd.DataFrame({"shop": pd.Series(codes).map("s{}".format), "x": x})
    true = effects[codes] + np.nan_to_num(x, nan=3)
    model = fit(X, true + random.normal(size=40_000))
    assert np.mean(np.square(model.predict(X) - true)) < 0.135  # The best is about 0.125.
    assert model.coefficients_["x=(missing)"] == pytest.approx(2.7, abs=0.1)
    with pytest.warns(TalwegWarning, match="unseen in training"):
        assert model.predict({"shop": "new", "x": 0.0}) == pytest.approx([0], abs=0.1)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_repeated_rows_are_no_further_evidence(loss):
    table = planted(2000, noise=1.0)
    table["y"] = table.y > 1 if loss == "logistic" else table.y
    once, often = (fit(pd.concat([table] * times), loss=loss) for times in (1, 10))
    assert set(often.summary_["terms"]) == set(once.summary_["terms"])
    if loss == "squared":
        assert error(often) == pytest.approx(error(once), rel=0.1)
        some = fit(pd.concat([table, *[table[:1000]] * 9]))
        assert error(some) < 1.2 * error(fit(table[:1000]))


def test_equal_rows_of_a_few_categories_are_evidence(random):
    X = pd.DataFrame(random.choice(list("pqr"), (5000, 2)), columns=["a", "b"])
    for y in (random.random(5000) < np.where(X.a == X.b, 0.6, 0.45), (X.a == X.b).to_numpy()):
        assert "a:b" in fit(X, y, loss="logistic").summary_["terms"]


def test_later_dates_get_the_calendars_effects_and_not_the_last_days(random):
    days = np.repeat(np.arange(800), 20)
    X = pd.DataFrame({"day": pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")})
    lasting, shocks = 1.0 * (days % 7 == 5), random.normal(0, 0.5, 800)
    shocks[699], is_past = 3, days < 700
    model = fit(X[is_past], (lasting + shocks[days] + random.normal(size=len(X)))[is_past])
    errors = np.square(model.predict(X) - lasting)
    assert np.mean(np.square(model.predict(X) - lasting - shocks[days])[is_past]) < 0.06
    assert errors[~is_past].mean() < 0.15


def test_pairs_can_be_limited_and_forced():
    def pairs(**options):
        return {name for name in fit(planted(4000), **options).summary_["terms"] if ":" in name}

    assert pairs(pairs=0) == set()
    assert pairs(pairs=1) == {"first:second"}
    assert pairs(pairs=0, cross=["plan:slope", "idle:town"]) == {"slope:plan", "idle:town"}
    with pytest.raises(TalwegError, match="pairs are for the additive model"):
        Regressor(pairs=3).fit(planted(100), "y")


def test_a_wide_table_is_screened_by_a_shortlist(random):
    X = random.normal(size=(6000, 120))
    y = X[:, 7] * X[:, 100] + np.abs(X[:, 50]) * X[:, 3] + random.normal(size=6000)
    assert {x for x in fit(X, y).summary_["terms"] if ":" in x} == {"x7:x100", "x3:x50"}


def test_too_large_a_cross_is_refused(random):
    X = pd.DataFrame(random.integers(2500, size=(30_000, 2)), columns=["user", "item"])
    with pytest.raises(TalwegError, match=r"'user:item' has 6,\d+,\d+ cells"):
        fit(X, random.normal(size=30_000), categorical=["user", "item"], cross="user:item")


def test_a_sample_and_a_disk_give_the_model_of_all_rows(assume, tmp_path):
    """A level that the sample lacks still gets its effect."""
    table = planted(40_000)
    table.loc[:5, "town"], table.loc[:5, "y"] = "rare", table.y[:6] + 30
    table.sort_values("y").to_parquet(tmp_path / "sorted.parquet", index=False, row_group_size=2000)
    whole = fit(table)
    assume(sample_cells=60_000)
    for model in (fit(table), fit(tmp_path / "sorted.parquet", memory="8MB")):
        assert model.converged_
        assert model.summary_["rounds"] < 15
        assert model.summary_["loss"] == pytest.approx(whole.summary_["loss"], rel=0.01)
        assert model.coefficients_["town=rare"] == pytest.approx(30, rel=0.05)


def test_neither_the_order_of_the_rows_nor_a_columns_unit_matters():
    table = planted(3000)
    other = fit(table[::-1].assign(wave=lambda x: 1e6 * x.wave + 5e6, y=lambda x: 1e-9 * x.y))
    found = 1e9 * other.predict(TEST.assign(wave=1e6 * TEST.wave + 5e6))
    assert np.std(found - fit(table).predict(TEST)) < 0.02


def test_the_gap_is_not_below_what_further_steps_gain(monkeypatch):
    table = planted(5000)
    table["idle"] += 5 * table.wave
    usual, exact = fit(table, tol=1e-3).summary_, fit(table, tol=1e-6).summary_
    assert usual["objective"] / exact["objective"] - 1 < max(usual["gap"], 1e-4) <= 1e-3
    monkeypatch.setattr("talweg.additive.finish._MOST_STEPS", 2)
    with pytest.warns(ConvergenceWarning):
        assert not fit(table, tol=1e-9).converged_


def test_validation_rows_are_judged_as_evaluate_does():
    later = planted(1000, seed=5).replace({"plan": {"b": "new"}})
    with pytest.warns(TalwegWarning, match="unseen"):
        model = fit(planted(4000), validation=later)
    with pytest.warns(TalwegWarning, match="unseen"):
        loss = model.evaluate(later)["loss"]
    assert model.summary_["held_out_loss"] == pytest.approx(loss, rel=1e-5)


def test_sparse_features_and_a_constant_target_get_the_linear_model(random):
    with pytest.warns(TalwegWarning, match="sparse features have no curves"):
        model = fit(sparse.random_array((200, 9), density=0.3, rng=0), random.normal(size=200))
    assert model.summary_["model"] == "linear"
    np.testing.assert_allclose(fit(features(200, 0), np.full(200, 3.0)).predict(TEST[:1]), 3)


@pytest.mark.parametrize("option", [{"l2": 1.0}, {"spline": "wave"}, {"method": "casgd"}])
def test_an_option_of_the_linear_model_gets_a_note(option):
    with pytest.warns(TalwegWarning, match=f"{next(iter(option))} had no effect"):
        fit(planted(300), **option)


@pytest.mark.parametrize("rows", [300, 1_000])
def test_a_target_of_mostly_zeros_and_no_noise_does_not_explode(rows):
    for seed in range(5):
        X = pd.DataFrame(np.random.default_rng(seed).normal(size=(rows + 2_000, 8))).add_prefix("x")
        y = np.maximum(0, X.x0 + X.x1 - 1)
        predictions = Regressor(model="additive").fit(X[:rows], y[:rows]).predict(X[rows:])
        assert np.mean(np.square(predictions - y[rows:])) < 0.5 * y.var()


def test_weak_columns_that_overlap_do_not_drop_out_together():
    for seed in range(10):
        random = np.random.default_rng(seed)
        shared = random.normal(size=(200, 1))
        X, y = shared + random.normal(size=(200, 15)), shared[:, 0] + random.logistic(size=200) > 0
        assert Classifier(model="additive").fit(X, y).summary_["terms"]


@pytest.mark.parametrize("options", [{"loss": "huber"}, {"weight": "w", "loss": "squared"}])
def test_one_wild_target_or_weight_spoils_nothing(options, random):
    table = pd.DataFrame(random.normal(size=(6_000, 4)), columns=["a", "b", "c", "y"]).assign(w=1.0)
    table["y"] = np.sin(2 * table.a) + table.b * table.c + 0.3 * table.y
    table.loc[0, "w" if "weight" in options else "y"] = 1e7
    model, test = Regressor(model="additive", **options).fit(table[:4_000], "y"), table[4_000:]
    assert np.mean(np.square(model.predict(test) - test.y)) < 0.25
