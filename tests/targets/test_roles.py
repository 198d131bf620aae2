"""Weights, exposures, offsets and classes, against repeated rows and scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, PoissonRegressor
from sklearn.utils.class_weight import compute_sample_weight

from talweg import Classifier, Regressor, TalwegError, TalwegWarning, api, load
from talweg.options import Options
from talweg.sources.read_options import ReadOptions


def assert_alike(first, second):
    assert first.coefficients_ == pytest.approx(second.coefficients_, rel=1e-6, abs=1e-8)


def test_a_weight_counts_as_that_many_rows(profits, random):
    weights = random.integers(0, 4, len(profits))
    profits.loc[np.argmin(weights), ["city", "price", "profit"]] = "Quito", np.inf, np.inf
    options = {"l2": 0.1, "spline": "age", "cross": "price:city"}
    repeated = Regressor(**options).fit(profits.loc[profits.index.repeat(weights)], "profit")
    named = Regressor(weight="w", **options).fit(profits.assign(w=weights), "profit")
    given = Regressor(**options).fit(profits.drop(columns="profit"), profits.profit, weights * 1e6)
    assert_alike(named, repeated)
    assert_alike(given, repeated)
    assert named.summary_["left_out"] == {"w": "the weight"}


@pytest.mark.parametrize(
    ("role", "cell", "problem"),
    [
        ("weight", -1, "the weight is negative: -1"),
        ("weight", np.nan, "the weight is missing"),
        ("exposure", np.inf, "inf is infinite"),
        ("exposure", 0, "the exposure is 0, but the target is"),
        ("offset", np.nan, "the offset is missing"),
    ],
)
def test_a_fault_in_a_role_is_located(role, cell, problem, profits):
    profits["r"] = 1.0
    profits.loc[2, ["profit", "r"]] = np.nan  # A row with no target needs no weight.
    profits.loc[6, "r"] = cell
    with pytest.raises(TalwegError, match=f"column 'r', row 7 of the table: {problem}"):
        Regressor(loss="squared", **{role: "r"}).fit(profits, "profit")


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Regressor(weight="zero"), "all weights are zero"),
        (Regressor(weight="age", offset="age"), "both the weight and the offset"),
        (Regressor(offset="churned"), "both the target and the offset"),
        (Regressor(weight="city"), "the weight has to be a number"),
        (Regressor(class_weight="balanced"), "class_weight needs a loss that classifies"),
        (Classifier(exposure="age"), "holds labels, which have no exposure"),
        (Classifier(class_weight={2: 1}), "names 2, but the labels are 0, 1"),
        (Classifier(class_weight={1: -1}), "must be a number from 0"),
        (Classifier(class_weight={1: 0}), "only one class"),
    ],
)
def test_roles_that_make_no_sense(model, message, churn):
    with pytest.raises(TalwegError, match=message):
        model.fit(churn.assign(zero=0), "churned")


def test_an_exposure_divides_the_target_and_scales_the_prediction(random, tmp_path):
    x, years = random.normal(size=300), random.uniform(0.1, 3, 300)
    frame = pd.DataFrame({"x": x, "years": years, "claims": random.poisson(years * np.exp(x / 2))})
    Regressor(loss="poisson", exposure="years", l2=0.1).fit(frame, "claims").save(tmp_path / "m")
    z = (x - np.average(x, weights=years))[:, None] / np.sqrt(np.cov(x, aweights=years, ddof=0))
    rate = PoissonRegressor(alpha=0.1, tol=1e-10).fit(z, frame.claims / years, years).predict(z)
    doubled = load(tmp_path / "m").predict(frame.assign(years=2 * years))
    np.testing.assert_allclose(doubled, 2 * years * rate, rtol=1e-6)


def test_an_offset_is_added_to_the_score(profits):
    frame = profits[["price", "age", "profit"]]
    rest = LinearRegression().fit(frame[["price"]], frame.profit - frame.age)
    predicted = Regressor(offset="age", l2=0).fit(frame, "profit").predict(frame)
    np.testing.assert_allclose(predicted, rest.predict(frame[["price"]]) + frame.age)


@pytest.mark.parametrize("given", ["balanced", {1: 3.0}, {"0": 0.5, "1": 2}])
def test_class_weights_equal_the_same_row_weights(given, churn):
    mapping = given if given == "balanced" else {int(label): x for label, x in given.items()}
    weights = compute_sample_weight(mapping, churn.churned)
    assert_alike(
        Classifier(class_weight=given, l2=0.1).fit(churn, "churned"),
        Classifier(l2=0.1).fit(churn, "churned", weights),
    )


def test_a_class_with_no_weight_is_no_class(profits):
    by_rows = Classifier(l2=0.1).fit(profits, "city", profits.city != "Lima")
    by_class = Classifier(l2=0.1, class_weight={"Lima": 0}).fit(profits, "city")
    assert by_rows.classes_.tolist() == by_class.classes_.tolist() == ["Bern", "Malmö", "Oslo"]
    np.testing.assert_allclose(by_rows.predict_proba(profits), by_class.predict_proba(profits))


@pytest.mark.parametrize(
    ("cells", "loss"),
    [
        (["no", "yes"], "logistic"),
        ([-1, 1], "logistic"),
        (["a", "b", "c"], "softmax"),
        ([1, 2, 3], "squared"),
        ([0.5, 2.5], "squared"),
        ([7], "squared"),
    ],
)
def test_the_target_chooses_the_loss(cells, loss, tmp_path):
    pd.DataFrame({"x": np.arange(60) % 7, "y": np.resize(cells, 60)}).to_csv(
        path := tmp_path / "t.csv", index=False
    )
    assert (
        api.fit(str(path), "y", Options(l2=1), api.Caller(ReadOptions())).target.loss.name == loss
    )


def test_a_categorical_target_holds_labels(profits, tmp_path):
    profits.assign(y=profits.age % 3).to_parquet(tmp_path / "t.parquet")
    model = api.fit(
        str(tmp_path / "t.parquet"), "y", Options(l2=1, categorical="y"), api.Caller(ReadOptions())
    )
    assert model.target.labels.to_pylist() == [0, 1, 2]


def test_too_many_classes_are_refused():
    with pytest.raises(TalwegError, match=r"1,001 distinct values .* limit is 1,000 classes"):
        Classifier().fit(np.zeros((2002, 1)), np.arange(2002) % 1001)
    with pytest.raises(TalwegError, match=r"3 distinct values .* use softmax"):
        Classifier(loss="logistic").fit(np.zeros((6, 1)), np.arange(6) % 3)


@pytest.mark.parametrize("memory", [None, "40KB"])
def test_validation_rows_are_weighted_and_reported(memory, profits, random):
    profits["w"] = random.integers(0, 3, len(profits))
    later = profits.assign(city=profits.city.replace("Lima", "Quito"))
    unseen = ((later.city == "Quito") & (later.w > 0)).sum()
    model = Regressor(weight="w", validation=later, memory=memory)
    with pytest.warns(TalwegWarning, match=f"in the validation data, .*'city' has {unseen} cells"):
        model.fit(profits, "profit")
    with pytest.warns(TalwegWarning):
        expected = np.average((model.predict(later) - later.profit) ** 2, weights=later.w)
    assert model.summary_["held_out_loss"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("cells", "loss"), [([0, 1], "poisson"), ([0, 2, 7], "poisson"), ([0, 80.5, 9], "tweedie")]
)
@pytest.mark.parametrize("memory", [None, "20KB"])
def test_an_exposure_means_a_log_link(cells, loss, memory, random, tmp_path):
    frame = pd.DataFrame({"x": random.random(900), "years": random.uniform(0.5, 1, 900)})
    frame.assign(y=np.repeat(cells, 900 // len(cells))).to_csv(path := tmp_path / "t.csv", index=0)
    options = {"exposure": "years", "memory": memory}
    assert (
        api.fit(str(path), "y", Options(**options), api.Caller(ReadOptions())).target.loss.name
        == loss
    )
    assert Regressor(**options).fit(path, "y").summary_["loss_function"] == loss


def test_a_negative_target_with_an_exposure_needs_its_loss_named(profits):
    with pytest.raises(TalwegError, match=r"unless a loss is named.*the squared loss takes"):
        Regressor(exposure="age").fit(profits, "profit")


@pytest.mark.parametrize("memory", [None, "20KB"])
@pytest.mark.parametrize(("code", "scale"), [(-200, 1), (-200, 900), (9999, 1)])
def test_a_target_that_may_mean_missing_is_named(code, scale, memory, random):
    frame = pd.DataFrame({"x": random.random(1000), "y": random.exponential(scale, 1000)})
    frame.loc[400:579, "y"] = code
    with pytest.warns(TalwegWarning, match=f"'y' is {code} in 180 rows, .* --null={code}"):
        Regressor(memory=memory).fit(frame, "y")
    claims = frame.assign(y=np.where(frame.y == code, 0, 5000 + frame.y))
    assert Regressor(memory=memory).fit(claims, "y").summary_["notes"] == []


def test_labels_are_not_merged_in_silence(random):
    frame = pd.DataFrame({"x": random.random(400), "y": ["yes", "no"] * 200})
    untidy = frame.assign(y=["YES", *frame.y[1:]])
    with pytest.warns(TalwegWarning, match="read 'YES' as 'yes'"):
        assert Classifier().fit(untidy, "y").classes_.tolist() == ["no", "yes"]
    with pytest.warns(TalwegWarning, match="read 'YES' as 'yes'"):
        Classifier().fit(frame, "y").evaluate(untidy)
