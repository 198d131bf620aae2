"""What the report says of a table is what pandas and scikit-learn make of its predictions."""

import re
import warnings
from functools import reduce
from operator import add

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from report_pages import MARKUP, Page
from sklearn import metrics

import talweg as package
from talweg import Classifier, Regressor, TalwegError, TalwegWarning
from talweg.columns.histograms import merge_sketches, number_histogram, sketch
from talweg.inputs import dataset_of
from talweg.report.comparison import Rival
from talweg.report.importance import column_importances
from talweg.report.relativities import relativities
from talweg.report.stability import column_shifts, prediction_shift
from talweg.report.survey import Surveyor


def policies(seed, rows=6000):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": random.integers(18, 80, rows).astype(float),
            "value": random.lognormal(size=rows),
            "fuel": random.choice(["diesel", "petrol", MARKUP], rows, p=[0.3, 0.6, 0.1]),
            "years": random.uniform(0.1, 1, rows),
        }
    )
    rate = np.exp(((frame.age - 50) / 30) ** 2 + (frame.fuel == "diesel") / 2 - 1)
    frame.loc[random.random(rows) < 0.05, "value"] = np.nan
    return frame.assign(claims=random.poisson(rate * frame.years))


@pytest.fixture(scope="module")
def straight():
    return Regressor(exposure="years").fit(policies(0), "claims")


@pytest.fixture(scope="module")
def curved():
    return Regressor(exposure="years", spline="age").fit(policies(0), "claims")


def survey(estimator, frame, rival=None, parts=3):
    model = estimator.model_
    target = model.target.name if model.target.name in frame else None
    surveyor = Surveyor.of(model, target, rival and Rival("", rival))
    stretches = (frame.iloc[x] for x in np.array_split(np.arange(len(frame)), parts))
    tables = (next(dataset_of(x, (), "", model.encoder).parts(1 << 30)) for x in stretches)
    return reduce(add, (surveyor(table, []) for table in tables))


def series(chart, style, name=None):
    return next(x for x in chart.series if x.style == style and name in (None, x.name))


def test_actual_against_expected(straight):
    later, model = policies(1), straight.model_
    later.loc[:2499, "claims"] = np.nan  # So the first part has no target.
    found, columns = survey(straight, later), {x.name: x for x in model.encoder.used}
    later = later.assign(expected=straight.predict(later)).dropna(subset="claims")
    sums = later.groupby("fuel").sum()
    chart = found.along["fuel"].chart(model, columns["fuel"], len(later))
    np.testing.assert_allclose(series(chart, "dotted").y, sums.claims / sums.years)
    np.testing.assert_allclose(
        series(chart, "strokes", "Expected").y[0], sums.expected / sums.years
    )
    heights = np.diff(series(chart, "rows").y, axis=0)[0]
    np.testing.assert_allclose(heights / heights.sum(), sums.years / sums.years.sum())
    margins = np.diff(series(chart, "strokes").y, axis=0)[0] / 2
    assert margins[2] == pytest.approx((1.96 * np.sqrt(sums.expected) / sums.years).petrol, 0.1)
    chart = found.along["age"].chart(model, columns["age"], len(later))
    ratios = series(chart, "dotted").y / series(chart, "line").y
    assert min(ratios[0], ratios[-1]) > 1.2 > 0.9 > ratios[len(ratios) // 2]
    chart, missing = found.along["value"].chart(model, columns["value"], 3500), later.value.isna()
    rate = later.claims[missing].sum() / later.years[missing].sum()
    assert series(chart, "dotted").y[-1] == pytest.approx(rate)


def test_population_stability(straight):
    before, later, model = policies(0), policies(1).drop(columns="claims"), straight.model_
    same = survey(straight, later)
    shifts = [*column_shifts(model, same.columns), prediction_shift(model, same.scores)]
    assert {x.verdict for x in shifts} == {"stable"} and max(x.psi for x in shifts) < 0.04
    later.loc[:599, "fuel"], later.loc[600:2999, "fuel"] = "electric", "diesel"
    later.loc[:1799, "value"] = np.nan
    moved = survey(straight, later := later.assign(age=later.age + 5))
    shifts = {x.name: x for x in column_shifts(model, moved.columns)}
    shares = pd.concat([x.fuel.value_counts(normalize=True) for x in (before, later)], axis=1)
    old, new = shares.fillna(1e-4).to_numpy().T
    assert shifts["fuel"].psi == pytest.approx((new - old) @ np.log(new / old))
    assert (shifts["fuel"].unseen, shifts["fuel"].verdict) == (0.1, "large shift")
    assert shifts["value"].missing == pytest.approx(
        [x.value.isna().mean() for x in (before, later)]
    )
    assert shifts["age"].unseen == pytest.approx((later.age > 79).mean())
    assert prediction_shift(model, moved.scores).verdict == "large shift"
    few = survey(straight, policies(2, 25))
    assert not [x for x in column_shifts(model, few.columns) if "shift" in x.verdict]


@pytest.mark.parametrize("kind", ["linear", "additive", "fm"])
def test_the_training_rows_are_stable_however_they_were_read(kind, tmp_path):
    frame = policies(0, 60_000 if kind == "linear" else 3000).sort_values("age")
    frame.assign(claims=frame.claims + 99 * frame.age).to_parquet(path := tmp_path / "t.parquet")
    with warnings.catch_warnings(action="ignore"):
        Regressor(model=kind, loss="squared").fit(path, "claims").save(tmp_path / "m")
    model = (estimator := package.load(tmp_path / "m")).model_
    found = survey(estimator, frame)
    shifts = [*column_shifts(model, found.columns), prediction_shift(model, found.scores)]
    assert max(x.psi for x in shifts) < 0.02


@given(st.integers(0, 10_000), st.integers(1, 300), st.floats(0, 1))
def test_a_histogram_of_parts_counts_the_cells(cut, distinct, zeros):
    random = np.random.default_rng(0)
    cells = np.sort(random.integers(distinct, size=10_000) * (random.random(10_000) > zeros)) / 7
    parts = cells[:cut], cells[cut:]
    starts, shares, medians = number_histogram(
        merge_sketches([*map(sketch, parts)], [*map(len, parts)])
    )
    counts = np.bincount(np.searchsorted(starts[1:], cells, "right"))
    np.testing.assert_allclose(counts / 10_000, shares, atol=0.003)
    assert (starts <= medians).all() and (medians[:-1] < starts[1:]).all()


@pytest.mark.parametrize("options", [{}, {"spline": "age", "increasing": "age"}, {"model": "fm"}])
def test_importance_is_the_deviation_of_a_columns_part(options, random):
    frame = policies(0).drop(columns="claims")
    target = frame.age / 20 + (frame.fuel == "diesel") + frame.value.isna() + frame.years
    if options.get("model"):
        target += (frame.age - 50) * (frame.years - 0.55) / 4
    model = Regressor(**options).fit(frame, target + random.normal(0, 0.1, len(frame)))
    found = {x.name: size for x, size in column_importances(model.model_).items()}
    expected = model.explain(frame).drop(columns="base").var()
    if options.get("model"):  # Each has half of the product, and so a quarter of its variance.
        expected[["age", "years"]] += frame.age.var() * frame.years.var() / 16 / 4
    assert found == pytest.approx(np.sqrt(expected).to_dict(), rel=0.04)


def test_a_linear_models_relativities_are_ratios_of_its_predictions(curved):
    terms, row = {x.title: x for x in relativities(curved.model_, 9)[0]}, policies(0)[:1]
    for name, cells in (("age", terms["age"].term.knots), ("fuel", [MARKUP, "diesel", "petrol"])):
        moved = row.iloc[[0] * len(cells)].assign(**{name: cells})
        assert np.ptp(np.log(curved.predict(moved)) - terms[name].values[0]) < 1e-9
        assert terms[name].rows.sum() == pytest.approx(6000)


def test_a_model_against_another_or_its_predictions(straight, curved):
    later = policies(1).assign(old=lambda x: straight.predict(x))
    later.loc[:9, ["claims", "old"]] = np.nan
    known, model = later[10:], curved.model_
    rates = known.claims / known.years, known.old / known.years
    for rival in (straight.model_, "old"):
        comparison = survey(curved, later, rival).comparison
        loss = metrics.mean_poisson_deviance(*rates, sample_weight=known.years)
        assert comparison.metrics(model)["loss"] == pytest.approx(loss)
        actual, own, other = (x.y for x in comparison.chart(model).series)
        assert np.abs(own - actual).mean() < np.abs(other - actual).mean() / 2
    ranked = known.iloc[np.argsort(curved.predict(known) / known.old)]
    top = ranked[ranked.years.cumsum() > 0.9 * ranked.years.sum()].sum(numeric_only=True)
    assert [actual[-1], other[-1]] == pytest.approx(
        [top.claims / top.years, top.old / top.years], 0.02
    )


def test_the_ways_to_name_the_other(straight, curved, talweg, tmp_path):
    later = policies(1).assign(**{MARKUP: lambda x: straight.predict(x)})
    later.to_csv(tmp_path / "t.csv", index=False)
    curved.save(tmp_path / "new"), straight.save(tmp_path / "old")
    talweg("report", "new", "t.csv", "--against", "old", "--out", "r.html")
    text = Page((path := tmp_path / "r.html").read_text("utf-8")).text
    [verdict] = re.findall(r"This model's mean Poisson deviance is [\d.]+% lower", text)
    for against in (straight, tmp_path / "old", MARKUP, later[MARKUP].to_numpy()):
        curved.report(path, later, against=against)
        page = Page(path.read_text("utf-8"))
        assert verdict in page.text and "Double lift" in page.text and "script" not in page.tags
    curved.report(path, later, against=later[MARKUP] - 0.1)
    assert "so it has no mean Poisson deviance" in path.read_text("utf-8")
    with pytest.raises(TalwegError, match="is the model to compare with"):
        curved.report(tmp_path / "old", later, against=tmp_path / "old")


def test_classifiers_are_compared_by_their_probabilities(churn):
    model, other = (Classifier(loss=x, l2=0.5).fit(churn, "churned") for x in (None, "softmax"))
    frame = churn.assign(p=other.predict_proba(churn)[:, 1])
    for own, rival in ((model, other.model_), (model, "p"), (other, "p")):
        found = survey(own, frame, rival).comparison.metrics(own.model_)
        assert found["loss"] == pytest.approx(metrics.log_loss(frame.churned, frame.p))


def test_faulty_comparisons(straight, churn, tmp_path):
    later, labelled = policies(1), Classifier().fit(churn, "churned")
    for model, rows, against, words in (
        (straight, None, "x", "needs a table"),
        (straight, later, "nothing", "is no column of the table, and no model"),
        (straight, later, "value", r"'value', row \d+ of the table: the prediction .* is missing"),
        (straight, later.drop(columns="claims"), "age", "claims"),
        (straight, later.assign(claims=np.nan), "age", "needs values of 'claims'"),
        (straight, later, labelled, "predicts a number, and another model predicts the labels"),
        (straight, later[:0], None, "has no rows"),
        (labelled, churn, "age", "is no probability of '1'"),
        (Classifier().fit(churn, "city"), churn, "age", "probabilities of 4 classes"),
    ):
        with pytest.raises(TalwegError, match=words):
            model.report(tmp_path / "r.html", rows, against=against)
    assert not list(tmp_path.iterdir())


def test_a_table_without_the_target(straight, tmp_path):
    for later in (policies(1).drop(columns="claims"), policies(1).assign(claims=np.nan)):
        with pytest.warns(TalwegWarning, match="has no values of 'claims'"):
            straight.report(tmp_path / "r.html", later.assign(age=later.age / 2 + 20))
        text = Page((tmp_path / "r.html").read_text("utf-8")).text
        assert "age large shift" in text and "Actual against" not in text


@pytest.mark.parametrize(
    ("name", "rows"),
    [("2-fm", "2.csv"), ("2-poisson", "2.csv"), ("2-sparse", "2.svm"), ("3-fm", "3.csv")],
)
def test_stored_models_have_no_index(stored, name, rows, tmp_path):
    model = package.load(stored / f"format-{name}.model")
    with warnings.catch_warnings(action="ignore", category=TalwegWarning):
        model.report(tmp_path / "r.html", stored / f"format-{rows}")
    assert "fit it again for the index" in (tmp_path / "r.html").read_text("utf-8")


def test_a_wide_table_and_odd_columns(random, report):
    frame = pd.DataFrame(random.normal(size=(1500, 500))).add_prefix("x")
    frame = frame.assign(y=frame.sum(axis=1) + 9 * frame.x0, x1=np.where(frame.x1 > 0, 1, np.nan))
    model = Regressor().fit(frame, "y")
    text = report(model, frame.assign(x0=np.nan, x2=7.0, x3=0.1 * 3 * frame.x3 / frame.x3)).text
    assert len(text) < 50_000
    for words in ("first 15 of 500", "the 36 most", "the 60 most", "And 460 others"):
        assert words in text


@pytest.mark.parametrize("options", [{"spline": "age"}, {"cross": "age:fuel"}, {"loss": "softmax"}])
def test_intervals_are_those_of_statsmodels(options, report):
    sm = pytest.importorskip("statsmodels.api")
    frame, is_softmax = policies(0).assign(one=1).drop(columns="years"), "loss" in options
    frame["claims"] = frame.claims.clip(0, 2)
    model = (Classifier if is_softmax else Regressor)(errors="classical", **options)
    terms = {x.title: x for x in relativities(model.fit(frame, "claims").model_, 9)[0]}
    curves = [x.curves for x in model.model_.encoder.derived if x.kind == "spline"]

    def design(rows):
        levels = 1.0 * np.array([rows.fuel == level for level in (MARKUP, "diesel")])
        bends = [x((rows.age - frame.age.mean()) / frame.age.std(ddof=0)).T for x in curves]
        slopes = [levels * rows.age.to_numpy()] * ("cross" in options)
        numbers = rows.one, rows.age, rows.value.fillna(0), rows.value.isna()
        return np.vstack([*numbers, levels, *bends, *slopes]).T.astype(float)

    fit = (sm.MNLogit if is_softmax else sm.OLS)(frame.claims.to_numpy(), design(frame)).fit(disp=0)
    usual = {"one": 1, "age": frame.age.mean(), "value": frame.value.mean(), "fuel": "petrol"}
    cells = {
        "age": terms["age"].term.knots,
        "value": [*terms["value"].term.knots, np.nan],
        "fuel": [MARKUP, "diesel", "petrol"],
    }
    for name in cells.keys() - ({"fuel"} if "cross" in options else set()):
        moved = design(pd.DataFrame(usual | {name: cells[name]})) - design(pd.DataFrame([usual]))
        last = slice(-moved.shape[1], None)  # Under softmax, the last class against the first.
        errors = np.sqrt((moved @ fit.cov_params()[last, last] * moved).sum(axis=1))
        np.testing.assert_allclose(terms[name].errors[-1], errors, rtol=1e-3, atol=1e-9)
        values = moved @ fit.params.T.ravel()[last]
        np.testing.assert_allclose(terms[name].values[-1], values, atol=1e-3)
    text = report(model, frame).text
    assert "petrol base, " in text and "For fuel, p " in text and "intervals: classical" in text
    assert ("It has no intervals" in text) == ("cross" in options)
