"""What `show` and the report say of an additive model is what its predictions do."""

import re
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
from talweg.families.additive import Additive
from talweg.report.additive import curve_chart, galleries, heat_map
from talweg.report.pages import page
from talweg.report.ranking import ranked_terms
from talweg.terms.categorical import Categorical
from talweg.terms.curve import Curve
from talweg.terms.intercept import Intercept
from talweg.terms.surface import Surface


@pytest.fixture(scope="module")
def frame():
    random, rows = np.random.default_rng(0), 3000
    a, days = random.uniform(-2, 2, rows), random.integers(0, 1500, rows)
    b, shop = a / 2 + random.uniform(-1, 1, rows), random.choice(["x", "y", MARKUP], rows)
    size = np.where(random.random(rows) < 0.1, np.nan, random.lognormal(0, 2, rows))
    y = (
        3 * np.sin(2 * a)
        + a * b
        + (shop == "x")
        + days / 500
        + np.nan_to_num(np.log(size) / 4, nan=-2)
    )
    day = pd.Timestamp("2019-06-01") + pd.to_timedelta(days, "D")
    y += random.normal(0, 0.2, rows)
    return pd.DataFrame({"a": a, "b": b, MARKUP: shop, "day": day, "size": size, "y": y})


@pytest.fixture(scope="module")
def fitted(frame):
    return Regressor(model="additive", loss="squared").fit(frame, "y")


@pytest.fixture
def terms(fitted):
    return {each.term.name: each for each in ranked_terms(fitted.model_)}


def drawn(chart, style):
    return [series for series in chart.series if series.style == style]


def with_terms(model, terms, random, outputs=1):
    """Random weights, and equal rows, for made-up terms."""
    columns = list(dict.fromkeys(source for term in terms for source in term.sources))
    encoder = Encoder(columns, [Intercept(), *terms])
    shares = np.concatenate([np.full(x.size, 1 / x.size) for x in encoder.features_of])
    weights = random.normal(size=(outputs, encoder.width))
    summary = replace(model.summary, rows=10**7)
    family = Additive(encoder.width, outputs, shares, np.abs(weights) / 10, np.ones(1 + len(terms)))
    return replace(
        model, encoder=encoder, family=family, parameters=weights.ravel(), summary=summary
    )


def test_a_curve_is_the_change_in_the_predictions(fitted, frame, terms):
    chart = curve_chart(fitted.model_, terms["day"])
    [line], [band], [rows] = (drawn(chart, style) for style in ("line", "band", "rows"))
    days = np.linspace(line.x[0], line.x[-1], 30).round()
    moved = frame.iloc[[0] * 30].assign(day=pd.to_datetime(days, unit="D"))
    assert np.ptp(fitted.predict(moved) - np.interp(days, line.x, line.y)) < 0.02
    assert band.y.min() < line.y.min() < line.y.max() < band.y.max()
    assert list(chart.x.ticks.values()) == ["2020", "2021", "2022", "2023", "later"]
    assert min(chart.x.ticks) == (pd.Timestamp("2020") - pd.Timestamp(0)).days
    areas = np.diff(rows.x, axis=0)[0] * np.diff(rows.y, axis=0)[0]
    assert areas[rows.x.mean(axis=0) < np.median(days)].sum() / areas.sum() == pytest.approx(
        0.5, 0.1
    )


def test_a_long_tail_leaves_room_for_the_rows_and_for_missing_cells(fitted, frame, terms):
    chart = curve_chart(fitted.model_, terms["size"])
    [line], [dot] = drawn(chart, "line"), drawn(chart, "dotted")
    low, high = np.interp(
        frame["size"].quantile([0.05, 0.95]),
        [float(x.replace(",", "")) for x in list(chart.x.ticks.values())[:-1]],
        list(chart.x.ticks)[:-1],
    )
    assert high - low > np.ptp(line.x) / 5
    assert chart.x.ticks[dot.x[0]] == "(missing)"
    assert dot.y[0] == pytest.approx(-2 * 0.9, abs=0.1)


def test_a_heat_map_has_the_pairs_sign_and_is_blank_without_rows(fitted, terms):
    chart = heat_map(fitted.model_, terms["a:b"], 24)
    assert (chart.y_title, chart.x_title) == ("a", "b")

    def colours(a, b):
        return {
            x.colour
            for x in chart.series
            if ((x.x[0] <= b) & (b < x.x[1]) & (x.y[0] <= a) & (a < x.y[1])).any()
        }

    grey, blue, orange = 6, 0, 1
    assert colours(-1.9, 1.9) == set()
    assert colours(1.8, 1.7) == colours(-1.8, -1.7) == {grey, blue}
    assert colours(1.8, 0.1) == colours(-1.8, -0.1) == {grey, orange}


def test_levels_have_their_rows_and_intervals(fitted, frame):
    [levels] = [x for x in galleries(fitted.model_)[0][2] if x.title == MARKUP]
    first, counts = levels.bars[0].effect, frame[MARKUP].value_counts()
    assert (first.column, first.change) == ("x", f"{counts['x']:,} rows")
    assert first.value == pytest.approx(2 / 3, abs=0.05)
    assert first.margin == pytest.approx(1.96 * 0.2 * np.sqrt(1 / counts["x"] - 1 / 3000), 0.25)


def test_users_text_stays_text(fitted, frame, report):
    crossed = Regressor(model="additive", loss="squared", cross=[f"a:{MARKUP}"]).fit(frame, "y")
    for found in (report(crossed, frame), Page(fitted._repr_html_())):
        assert "Terms by importance" in found.text and f"{MARKUP} category" in found.text
        assert "script" not in found.tags
        assert found.attributes.isdisjoint({"src", "href"})


def test_other_links_and_no_terms(frame, report):
    def text(estimator, y):
        return report(estimator.fit(frame.assign(y=y), "y"), frame.assign(y=y)).text

    classes = pd.qcut(frame.y + np.resize([-2, 2], 3000), 3, ["low", "middle", "high"]).astype(str)
    assert "the class that it moves most" in text(
        Classifier(model="additive", cross="a:b"), classes
    )
    assert "multiplies the prediction" in text(Regressor(model="additive"), np.exp(frame.y / 4))
    noise = np.resize([-1.0, 1.0], 3000)
    assert "No column has an effect" in text(Regressor(model="additive"), noise)


def test_many_levels_and_pairs_make_a_page_of_bounded_size(fitted, terms, random):
    levels = pa.array(np.arange(100_000)).cast(pa.large_string())
    shop = Categorical(replace(terms[MARKUP].term.category, name="shop", levels=levels))
    curves = [
        Curve(replace(terms["a"].term.number, name=f"x{at}"), np.arange(5.0)) for at in range(17)
    ]
    pairs = [Surface(x, y) for at, x in enumerate(curves) for y in curves[:at]]
    model = with_terms(fitted.model_, [shop, Surface(shop, curves[0]), *curves, *pairs], random)
    model.parameters[1 + 76_543] = -99
    text = Page(html := page(model)).text
    assert len(html) < 600_000
    for words in ("76543 100 rows \N{MINUS SIGN}99", "shop: 16 of 100,000", "first 120 of 137"):
        assert words in text


@given(st.sets(st.floats(-(2.0**99), 2.0**99, width=32), min_size=1, max_size=9), st.booleans())
def test_any_knots_are_drawn_inside_the_chart(fitted, knots, has_missing):
    number = replace(fitted.model_.encoder.numbers[0], has_missing=has_missing)
    curve = Curve(number, np.array(sorted(knots)))
    model = with_terms(fitted.model_, [curve, Surface(curve, curve)], np.random.default_rng(0))
    assert not re.search(r"\b(nan|inf)\b", page(model))
    for _, _, [chart] in galleries(model):
        across = chart.x.pixels(np.concatenate([series.x.ravel() for series in chart.series]))
        assert chart.x.start <= across.min() < across.max() <= chart.x.stop


def test_knots_that_a_squeezed_axis_cannot_tell_apart(fitted, random):
    knots = np.r_[np.linspace(1, 2, 99), 1243.333333333333, 1243.3333333333333]
    model = with_terms(fitted.model_, [Curve(fitted.model_.encoder.numbers[0], knots)], random)
    assert "tails squeezed" in page(model)


def test_an_effect_for_each_day_keeps_its_peaks_in_few_points(fitted, terms, random):
    curve = Curve(terms["day"].term.number, terms["day"].term.number.low + np.arange(4100) / 3)
    model = with_terms(fitted.model_, [curve], random)
    model.parameters[2000] = 99
    chart = curve_chart(model, *ranked_terms(model))
    assert sum(series.x.size for series in chart.series) < 1500
    [line] = drawn(chart, "line")
    assert (line.y.min(), line.y.max()) == (model.parameters[1:].min(), 99)


def test_a_curve_may_leave_its_chart(fitted, terms, random):
    curve = Curve(terms["a"].term.number, np.linspace(-1, 1, 999))
    model = with_terms(fitted.model_, [curve], random)
    model.parameters[-1] = 99
    assert "leaves the chart, and reaches +99" in curve_chart(model, *ranked_terms(model)).caption
