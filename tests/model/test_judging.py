"""Held-out figures against refits by hand, intervals against their coverage, and the constant."""

import io
import warnings
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import statsmodels.api as sm
from in_parts import cut, in_parts
from sklearn import metrics

import talweg
from talweg import Classifier, Regressor, TalwegError, TalwegWarning


def sales(rows=4_000, seed=0):
    random = np.random.default_rng(seed)
    shop, day = random.integers(40, size=rows), random.integers(500, size=rows)
    x = random.normal(size=rows)
    level = np.random.default_rng(9).normal(size=40)[shop]
    return pd.DataFrame(
        {
            "shop": [f"s{at}" for at in shop],
            "date": pd.Timestamp("2020-01-01") + pd.to_timedelta(day, "D"),
            "x": x,
            "y": level + x + np.sin(day / 60) + random.normal(size=rows) * (0.3 + 0.3 * (x > 0)),
        }
    )


def policies(rows, seed):
    random = np.random.default_rng(seed)
    table = pd.DataFrame({"x": random.normal(size=rows), "years": random.uniform(0.1, 1, rows)})
    return table.assign(y=random.poisson(table.years * np.exp(0.7 * table.x - 1.5)))


@pytest.mark.filterwarnings("ignore:.*did not lower the held-out loss")
@pytest.mark.parametrize("model", ["linear", "additive", "fm", "neural"])
def test_judging_leaves_the_model_as_it_is(model):
    table = sales()
    plain, judged = (Regressor(model=model, **x).fit(table, "y") for x in ({}, {"cv": 3}))
    assert judged.predict(table) == pytest.approx(plain.predict(table), abs=1e-12)
    held_out = judged.summary_["held_out"]
    assert (judged.summary_["rows"], held_out["rows"]) == (4_000, 4_000)
    assert held_out["loss"] == pytest.approx(plain.evaluate(sales(20_000, 1))["loss"], rel=0.12)
    assert judged.summary_["loss"] < held_out["loss"] == judged.summary_["held_out_loss"]


def refitted(table, is_held_out, is_kept=None, **options):
    """The squared errors on some rows of a fit without them."""
    model = Regressor(**options).fit(table[~is_held_out if is_kept is None else is_kept], "y")
    with warnings.catch_warnings(action="ignore"):
        return np.square(table.y[is_held_out] - model.predict(table[is_held_out]))


def test_folds_of_whole_groups_equal_fits_without_each():
    table = sales().assign(region=lambda t: t.shop.str[1:].astype(int) % 4).drop(columns="date")
    options = {"l2": 1e-3, "ignore": "region"}
    expected = np.concatenate([refitted(table, table.region == at, **options) for at in range(4)])
    found = Regressor(cv=4, split_by="region", **options).fit(table, "y").summary_["held_out"]
    assert found["loss"] == pytest.approx(expected.mean(), rel=1e-4)
    assert found["split"] == "4 folds by region"


@pytest.mark.parametrize(("model", "tolerance"), [("linear", 1e-3), ("additive", 0.1)])
def test_the_latest_rows_are_judged_as_a_forecast(model, tolerance):
    table = sales(12_000).sort_values("date")[:4_000]
    table["y"] += (table.date > "2020-03-10") * 2 + (table.date > "2020-05-25") * 2
    found = Regressor(model=model, split_by="date").fit(table, "y").summary_["held_out"]
    is_late = table.date >= table.date.iloc[-found["rows"]]
    assert is_late.sum() == found["rows"] == pytest.approx(800, abs=20)
    assert found["loss"] == pytest.approx(refitted(table, is_late, model=model).mean(), tolerance)


def test_folds_in_time_fit_only_earlier_rows():
    table = sales(3_000).assign(date=pd.date_range("2020-01-01", periods=3).repeat(1_000))
    options = {"l2": 1e-3, "ignore": "date"}
    days = table.date.unique()[1:]
    expected = [refitted(table, table.date == x, table.date < x, **options) for x in days]
    found = Regressor(cv=2, split_by="date", **options).fit(table, "y").summary_["held_out"]
    assert found["loss"] == pytest.approx(np.mean(expected), rel=1e-4)


def test_parts_that_spell_dates_unlike_agree_on_the_split():
    days = ["01/02/2020", "03/02/2020", None, None, "25/02/2020", "02/03/2020"]
    table = pa.table({"day": days, "x": [1, 5, 2, 7, 3, 4], "y": np.arange(6.0)})
    encoding, shard, _ = in_parts(cut(table, [2, 4], False), split_by="day", ignore="day")
    assert encoding.tags.is_in_time
    expected = [18293, 18295, np.nan, np.nan, 18317, 18323]
    np.testing.assert_array_equal(shard.tags[0][np.argsort(shard.targets)], expected)


def test_copies_of_a_row_are_held_out_together(random):
    table = pd.DataFrame(random.normal(size=(60, 41))).add_prefix("c").rename(columns={"c0": "y"})
    summary = Regressor(cv=5).fit(pd.concat([table] * 10), "y").summary_
    assert summary["held_out"]["explained"] < 0.05
    assert summary["beats_constant"] is False


def test_the_split_does_not_depend_on_the_order_of_the_rows():
    one, other = (Regressor(holdout=0.25).fit(x, "y").summary_ for x in (sales(), sales()[::-1]))
    assert one["held_out"]["rows"] == 1_000
    assert one["held_out"] == pytest.approx(other["held_out"])


def test_very_many_held_out_rows_are_sampled(assume):
    assume(judged_scores=1_000)
    assert Regressor(cv=2).fit(sales(), "y").summary_["held_out"]["rows"] == pytest.approx(
        1e3, 0.01
    )


def test_a_class_of_one_row_is_not_judged(churn):
    churn.loc[0, "churned"] = 2
    with pytest.warns(TalwegWarning, match="1 held-out row could not be judged"):
        held_out = Classifier(cv=4).fit(churn, "churned").summary_["held_out"]
    assert held_out["rows"] == 399
    assert held_out["loss"] < held_out["constant_loss"] < 0.75


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cv": 50, "split_by": "shop"}, "'shop' has 40 groups, and this split needs 50"),
        ({"cv": 3, "holdout": 0.1}, "give one"),
        ({"split_by": "y"}, "is the target"),
        ({"split_by": "shops"}, "did you mean 'shop'"),
        ({"holdout": 20}, "holdout must be a number from"),
    ],
)
def test_a_split_that_cannot_be_made_is_refused(options, message):
    with pytest.raises(TalwegError, match=message):
        Regressor(**options).fit(sales(), "y")


@pytest.mark.parametrize("level", [0.5, 0.95])
@pytest.mark.parametrize("how", [{"cv": 3}, {"validation": sales(seed=2)}])
def test_intervals_cover_and_widen_with_the_noise(level, how):
    model, new = Regressor(model="additive", **how).fit(sales(), "y"), sales(20_000, 1)
    means, lower, upper = model.predict(new, interval=level)
    assert ((lower <= new.y) & (new.y <= upper)).mean() == pytest.approx(level, abs=0.025)
    assert (lower <= means).all()
    assert (upper - lower)[means > 2].mean() > 1.2 * (upper - lower)[means < -2].mean()


@pytest.mark.parametrize("loss", ["poisson", "negative-binomial"])
def test_intervals_of_counts_follow_the_exposure(loss):
    table, new = policies(20_000, 0).assign(w=1.5), policies(20_000, 1)
    model = Regressor(loss=loss, exposure="years", weight="w", holdout=0.3).fit(table, "y")
    model.save(file := io.BytesIO())
    _, lower, upper = talweg.load(io.BytesIO(file.getvalue())).predict(new, interval=0.95)
    assert ((lower <= new.y) & (new.y <= upper)).mean() == pytest.approx(0.95, abs=0.01)
    assert np.median(lower) == 0


def test_an_interval_needs_enough_held_out_rows():
    with pytest.raises(TalwegError, match="fit with holdout, cv or validation"):
        Regressor().fit(sales(), "y").predict(sales(), interval=0.9)
    with pytest.raises(TalwegError, match=r"needs at least 99 held-out rows.* 40 rows"):
        Regressor(holdout=0.01).fit(sales(), "y").predict(sales(), interval=0.99)


def test_a_threshold_moves_the_cut(churn):
    model = Classifier().fit(churn, "churned")
    expected = model.predict_proba(churn)[:, 1] > 0.3
    np.testing.assert_array_equal(model.predict(churn, threshold=0.3), expected)
    recall = model.evaluate(churn, threshold=0.3)["recall"]
    assert recall == pytest.approx(metrics.recall_score(churn.churned, expected))
    with pytest.raises(TalwegError, match="between 0 and 1"):
        model.predict(churn, threshold=30)


def test_the_constant_keeps_the_offset_and_gini_is_the_lorenz_curves():
    table = policies(3_000, 0).assign(years=lambda t: np.log(t.years))
    model = Regressor(loss="poisson", offset="years").fit(table, "y")
    null = sm.GLM(table.y, np.ones(3_000), sm.families.Poisson(), offset=table.years).fit()
    found, means = model.evaluate(table), model.predict(table)
    assert found["constant_loss"] == pytest.approx(null.deviance / 3_000)
    assert found["constant_loss"] == pytest.approx(model.summary_["constant_loss"])
    lorenz = np.append(0, table.y[np.argsort(means)].cumsum() / table.y.sum())
    assert found["gini"] == pytest.approx(1 - 2 * np.trapezoid(lorenz, dx=1 / 3_000))
    assert found["actual_over_expected"] == pytest.approx(table.y.sum() / means.sum())


def test_a_quantiles_constant_is_that_quantile():
    summary = Regressor(quantile=0.9).fit(table := sales(), "y").summary_
    assert summary["constant"] == pytest.approx([table.y.quantile(0.9)], abs=0.01)


@pytest.mark.parametrize("loss", ["squared", "logistic", "softmax", "poisson", "quantile"])
def test_noise_is_no_better_than_a_constant_and_a_signal_is(loss, random):
    kind = Classifier if loss in ("logistic", "softmax") else Regressor
    X = sales(seed=1).drop(columns="y")
    noise = random.integers(2 + (loss != "logistic"), size=len(X))
    signal = np.where(random.random(len(X)) < 0.4, X.x > 0, noise)
    if loss == "quantile":
        noise, signal = (x + random.normal(size=len(X)) for x in (noise, 2 * signal))
    for y, expected in ((noise, False), (signal, True)):
        assert kind(loss=loss).fit(X, y).summary_["beats_constant"] is expected
        assert kind(loss=loss, cv=3).fit(X, y).summary_["beats_constant"] is expected


def test_a_model_records_its_version_and_time():
    summary = Regressor().fit(sales(), "y").summary_
    assert summary["version"] == talweg.__version__
    assert 0 <= (datetime.now(UTC) - datetime.fromisoformat(summary["fitted_at"])).seconds < 600


def test_a_warm_start_brings_the_earlier_options():
    options = {"loss": "poisson", "exposure": "years", "ignore": "key", "spline": "x", "l2": 0.01}
    earlier = Regressor(**options).fit(policies(2_000, 0).assign(key=1), "y")
    later = Regressor(warm_start=earlier, l2=0.02).fit(table := policies(2_000, 1), "y")
    expected = Regressor(**options | {"l2": 0.02, "ignore": ()}).fit(table, "y")
    assert later.coefficients_ == pytest.approx(expected.coefficients_, rel=1e-5)


@pytest.mark.parametrize("seed", [2, 3])
def test_without_a_penalty_a_fold_keeps_nothing_of_its_held_out_rows(seed):
    """The fit of all rows singles out the rare class, whose two rows have nothing in common."""
    random, rows = np.random.default_rng(seed), np.arange(600)
    table = pd.DataFrame(random.normal(size=(600, 8))).add_prefix("x")
    table["c"], table["fold"] = [f"{x}k" for x in random.integers(20, size=600)], rows % 2
    table["y"] = np.where(
        rows < 2, "rare", np.where(table.x0 + random.normal(size=600) > 0, "a", "b")
    )
    with warnings.catch_warnings(action="ignore"):
        model = Classifier(l2=0, cv=2, split_by="fold", ignore="fold").fit(table, "y")
    assert model.summary_["held_out"]["f1"] < 0.55


def test_intervals_hold_by_rows_when_weights_are_precisions(random):
    table = pd.DataFrame({"x": random.normal(size=8_000), "w": random.choice([1, 50], 8_000)})
    table["y"] = table.x + random.normal(size=8_000) / np.sqrt(table.w)
    model, later = Regressor(weight="w", cv=3).fit(table[:4_000], "y"), table[4_000:]
    _, lower, upper = model.predict(later, interval=0.9)
    assert later.y.between(lower, upper).mean() == pytest.approx(0.9, abs=0.02)


def test_options_that_a_warm_start_brings_get_no_notes_and_no_stale_penalty():
    table = policies(2_000, 0)
    earlier = Regressor(exposure="years", errors="robust").fit(table, "y")
    additive = Regressor(model="additive", warm_start=earlier).fit(table, "y")
    assert additive.model_.target.exposure == "years" and not additive.summary_["notes"]
    with warnings.catch_warnings(action="ignore"):
        assert Regressor(model="fm", warm_start=earlier).fit(table, "y").summary_["l2"] > 0
