"""The report is one page that needs nothing else, and its figures are the model's."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from report_pages import MARKUP, Page

from talweg import Classifier, Regressor
from talweg.encoding.encoder import Encoder
from talweg.families.linear import Linear
from talweg.report.charts import Chart, Series
from talweg.report.effects import largest_effects, strongest_pairs
from talweg.report.groups import Groups
from talweg.report.pages import page
from talweg.terms.categorical import Categorical
from talweg.terms.intercept import Intercept


def test_the_command_with_and_without_a_table(profits, talweg, tmp_path):
    profits.to_csv(tmp_path / "t.csv", index=False)
    model = Regressor().fit(profits, "profit")
    model.save(tmp_path / "m")
    talweg("report", "m", "t.csv", "--out", "r.html")
    text = Page((tmp_path / "r.html").read_text("utf-8")).text
    assert f"RMSE {model.evaluate(profits)['rmse']:.4g}" in text
    for words in ("Converged", "Actual against predicted", "Loss curve", "city category 4 levels"):
        assert words in text
    assert "is one of the inputs" in talweg("report", "m", "--out", "m", fails=True)
    assert "No table was given" in page(model.model_)


def test_users_text_stays_text(churn, report):
    frame = churn.assign(
        city=churn.city.replace("Oslo", MARKUP), label=churn.churned.map({0: "!", 1: MARKUP})
    )
    frame = frame.drop(columns="churned").rename(
        columns={"city": f"{MARKUP}\n", "label": MARKUP * 2}
    )
    model = Classifier().fit(frame, MARKUP * 2)
    for found in (report(model, frame), Page(model._repr_html_())):
        assert f"{MARKUP}\\n = {MARKUP}" in found.text
        assert "script" not in found.tags
        assert found.attributes.isdisjoint({"src", "href"})


@pytest.mark.parametrize(
    ("estimator", "target", "expected"),
    [
        (Classifier(), "churned", ["Calibration", "of those labelled 1", "ROC AUC"]),
        (Classifier(loss="softmax"), "city", ["set against all others", "Lift", "4 classes"]),
        (Regressor(loss="poisson", exposure="age"), "churned", ["of exposure", "age exposure"]),
        (Regressor(loss="quantile", quantile=0.9), "profit", ["90% of them are at or below"]),
        (Regressor(spline="price", cross=["age:city", "city:plan", "age:change"]), "profit",
         ["on a curve", "crossed with change; crossed with city"]),
    ],
)  # fmt: skip
def test_each_kind_of_model(estimator, target, expected, sales, report):
    text = report(estimator.fit(sales, target), sales).text
    assert [words for words in expected if words not in text] == []


def test_a_constant_target_and_a_table_of_one_row(profits, churn, report):
    constant = profits.assign(profit=7.0)
    assert "No column has an effect" in report(Regressor().fit(constant, "profit"), constant).text
    one_loyal = churn[churn.churned == 0][:1]
    assert "Lift" not in report(Classifier().fit(churn, "churned"), one_loyal).text


def test_effects_are_those_of_the_coefficients(profits):
    model = Regressor().fit(profits, "profit")
    found = {f"{x.column} {x.change}": x.value for x in largest_effects(model.model_, 99)}
    above_average = model.coefficients_["city=Oslo"] - model.fallbacks_["city"]
    assert found["city = Oslo"] == pytest.approx(above_average)
    deviation = profits.age.std(ddof=0)
    assert found[f"age up by {deviation:.3g}"] == pytest.approx(
        model.coefficients_["age"] * deviation
    )


def test_an_fms_effects_are_changes_of_its_predictions(random):
    frame = pd.DataFrame(random.normal(size=(2000, 3)), columns=list("abc"))
    frame["shop"] = random.choice(["x", "y"], len(frame))
    target = frame.a * frame.b + frame.c * (frame.shop == "x") / 2 + random.normal(0, 0.1, 2000)
    model = Regressor(model="fm", rank=4).fit(frame, target)
    assert [x.column.split()[::2] for x in strongest_pairs(model.model_, 2)] == [
        ["a", "b"],
        ["c", "shop"],
    ]
    average = pd.DataFrame({**frame[list("abc")].mean(), "shop": frame.shop})
    moved = average.assign(c=average.c + frame.c.std(ddof=0))
    [effect] = [x for x in largest_effects(model.model_, 9) if x.column == "c"]
    assert effect.value == pytest.approx(np.mean(model.predict(moved) - model.predict(average)))


def test_a_million_levels_make_a_small_page(profits, random):
    model = Regressor().fit(profits[["city", "profit"]], "profit").model_
    levels = pa.array(np.arange(1_000_000)).cast(pa.large_string())
    column = replace(model.encoder.columns[0], levels=levels)
    encoder = Encoder([column], [Intercept(), Categorical(column)], shares=np.full(10**6, 1e-6))
    weights = random.normal(size=encoder.width)
    weights[1 + 765_432] = -99
    html = page(replace(model, encoder=encoder, family=Linear(encoder.width), parameters=weights))
    assert len(html) < 20_000
    assert "city = 765432 \N{MINUS SIGN}99" in Page(html).text


def test_only_a_fitted_estimator_shows_a_summary(profits):
    assert "Largest effects" not in Regressor()._repr_mimebundle_()["text/html"]
    assert "Largest effects" in Regressor().fit(profits, "profit")._repr_mimebundle_()["text/html"]


@given(st.integers(1, 9_000))
def test_groups_do_not_depend_on_parts_or_order(cut):
    predictions = np.repeat([0.1, 0.7, 0.1, 0.7], [4000, 1500, 1000, 3500])
    outcomes, weights = np.repeat([0.0, 1.0], [5500, 4500]), np.ones(10_000)
    first, second = (
        Groups.of(predictions[at], outcomes[at], weights[at])
        for at in (slice(cut), slice(cut, None))
    )
    groups = (first + second).merged(20)
    np.testing.assert_allclose([groups.predicted, groups.actual], [[0.1, 0.7], [0.2, 0.7]])
    np.testing.assert_allclose(groups.captured(np.array([0.25, 0.5])), [3.5 / 9, 7 / 9])


@given(st.lists(st.floats(-1e150, 1e150), min_size=1, max_size=3))
def test_any_values_stay_inside_a_chart_with_distinct_ticks(values):
    chart = Chart("", "", "", "", [Series(np.array(values), np.array(values))])
    assert 2 <= len(set(chart.y.ticks.values())) == len(chart.y.ticks) <= 9
    heights = chart.y.pixels(np.array(values))
    assert ((chart.y.stop <= heights) & (heights <= chart.y.start)).all()


def test_groups_from_sampled_bounds_are_those_of_sorting(random):
    predictions = random.lognormal(size=100_000)
    outcomes = random.poisson(predictions).astype(float)
    groups = Groups.of(predictions, outcomes, np.empty(0)).merged(10)
    tenths = outcomes[np.argsort(predictions)].reshape(10, -1).mean(axis=1)
    np.testing.assert_allclose(groups.actual, tenths, rtol=0.01)


def test_only_a_model_that_beats_a_constant_gets_a_tick(profits, random, report):
    model = Regressor(holdout=0.3).fit(profits, "profit")
    share = 100 * model.summary_["held_out"]["explained"]
    assert f"on held-out rows: its loss is {share:.3g}% lower" in page(model.model_)
    assert "Held out during the fit" in page(model.model_)
    shuffled = profits.assign(profit=random.permutation(profits.profit))
    assert "No better than a constant on this table" in report(model, shuffled).text
    useless = Regressor().fit(shuffled, "profit")
    for html in (page(useless.model_), useless._repr_html_()):
        assert "No better than a constant" in html and "verdict good" not in html
