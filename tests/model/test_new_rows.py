"""Rows unlike those of training: beyond a range, with an unseen level, or with other columns."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

from talweg import Classifier, Regressor, TalwegError, TalwegWarning, load

quiet = pytest.mark.filterwarnings("ignore::talweg.TalwegWarning")


@pytest.fixture
def shops(random):
    """One shop has most rows, and each has its own level and slope."""
    frame = pd.DataFrame(
        {
            "shop": random.choice(list("abcd"), 3000, p=[0.85, 0.05, 0.05, 0.05]),
            "day": random.choice(["work", "rest"], 3000),
            "x": random.uniform(1, 3, 3000),
            "w": random.integers(1, 4, 3000),
        }
    )
    rare = frame.shop != "a"
    frame["w"] *= 1 + 3 * rare
    frame["y"] = 3 * rare + frame.x * (1 + 4 * rare) + 5 * (frame.day == "rest")
    return frame.assign(y=frame.y + random.normal(0, 0.1, 3000))


@quiet
@pytest.mark.parametrize("new", ["e", None])
@pytest.mark.parametrize(
    "options",
    [
        {"ignore": "w"},
        {"weight": "w", "memory": "100KB"},
        {"weight": "w", "cross": "x:shop", "l1": 0.01},
        {"weight": "w", "model": "fm", "rank": 4},
    ],
)
def test_an_unseen_level_scores_the_mean_over_the_training_levels(options, new, shops, tmp_path):
    Regressor(**options).fit(shops, "y").save(tmp_path / "m")
    model, weights = load(tmp_path / "m"), shops.w if "weight" in options else None
    assert model.summary_["model"] == options.get("model", "linear")
    expected = np.average(model.predict(shops.assign(x=2.5, day="rest")), weights=weights)
    for rows in (1, 1000):
        found = model.predict(shops[:rows].assign(shop=new, x=2.5, day="rest"))
        np.testing.assert_allclose(found, expected)


@quiet
@pytest.mark.parametrize("cross", ["shop:day", "day:shop"])
def test_a_level_keeps_its_effect_beside_an_unseen_partner(cross, shops):
    model = Regressor(cross=cross, ignore=["w", "x"], l2=1e-4).fit(shops, "y")
    rows = pd.DataFrame({"shop": ["b", "e", "e"], "day": ["?", "rest", "?"]})
    means = shops.y[shops.shop == "b"].mean(), shops.y[shops.day == "rest"].mean(), shops.y.mean()
    assert model.predict(rows) == pytest.approx(means, abs=0.15)


def test_an_unseen_pair_has_the_mean_coefficient_of_the_pairs(shops):
    known = shops[(shops.shop != "b") | (shops.day != "rest")]
    model = Regressor(cross="shop:day", ignore=["w", "x"], l2=0.1).fit(known, "y")
    effects = model.coefficients_
    mean = ("shop:day=" + known.shop + ":" + known.day).map(effects).mean()
    with pytest.warns(TalwegWarning, match="'shop:day' has 1 row"):
        [found] = model.predict({"shop": "b", "day": "rest"})
    assert found == pytest.approx(model.intercept_ + effects["shop=b"] + effects["day=rest"] + mean)
    assert model.fallbacks_["shop:day"] == pytest.approx(mean)


@quiet
def test_each_class_has_its_own_fallback(shops):
    model = Classifier(ignore=["w", "x", "day"]).fit(shops.drop(columns="y"), shops.y // 8)
    [found] = model.decision_function({"shop": "e"})
    np.testing.assert_allclose(found, model.decision_function(shops).mean(axis=0))
    np.testing.assert_allclose(found, model.intercept_ + list(model.fallbacks_["shop"].values()))


@quiet
@pytest.mark.parametrize(
    "options", [{"spline": "x", "cross": ["x:shop", "day:shop"]}, {"model": "fm", "rank": 4}]
)
def test_validation_rows_score_as_they_will_later(options, shops):
    later = shops[:200].assign(shop=["a", "e"] * 100, x=3 * shops.x[:200])
    model = Regressor(validation=later, weight="w", **options).fit(shops, "y")
    assert model.summary_["held_out_loss"] == pytest.approx(model.evaluate(later)["loss"])


@quiet
@pytest.mark.parametrize(
    "options",
    [{"spline": "x", "cross": ["x:shop", "x:w"]}, {"cross": "x:x"}, {"model": "fm", "rank": 4}],
)
def test_curves_and_factors_are_flat_beyond_the_range(options, shops):
    model = Regressor(**options).fit(shops, "y")
    for far, end in ((-40, shops.x.min()), (3.5, shops.x.max())):
        for rows in (shops[:1], shops):
            expected = model.predict(rows.assign(x=end))
            np.testing.assert_allclose(model.predict(rows.assign(x=far)), expected)


@quiet
def test_a_machine_that_finds_no_interaction_is_the_linear_model(random):
    X = random.normal(size=(600, 3))
    y = X.sum(axis=1) + random.normal(size=600)
    machine, linear = (Regressor(model=model).fit(X, y) for model in ("fm", "linear"))
    np.testing.assert_allclose(machine.predict(9 * X), linear.predict(9 * X), atol=1e-6)


def test_factors_see_sparse_features_up_to_their_size_in_training(random, tmp_path):
    X = random.uniform(-1, 1, (3000, 3))
    Regressor(model="fm", rank=4).fit(sparse.csr_array(X), X[:, 0] * X[:, 1]).save(tmp_path / "m")
    ends = np.abs(X).max(axis=0) * [1, -1, 1]
    near, far = load(tmp_path / "m").predict(sparse.csr_array([ends, 50 * ends]))
    assert near == far == pytest.approx(-1, abs=0.1)


def test_a_later_date_has_a_flat_curve_and_its_own_weekday():
    days = pd.date_range("2024-01-01", periods=168)
    y = np.sqrt(np.arange(168.0)) + 10 * (days.day_of_week == 5)
    model = Regressor(spline="t", l2=0).fit(pd.DataFrame({"t": days}), y)
    with pytest.warns(TalwegWarning, match=r"7 cells outside .* \(2024-01-01 to 2024-06-16\)"):
        later = model.predict(pd.DataFrame({"t": pd.date_range("2026-01-05", periods=7)}))
    assert later == pytest.approx(y[-1] + 10 * (np.arange(7) == 5), abs=0.1)


@pytest.mark.parametrize("rows", [3, 300, 60_000])
def test_cells_far_outside_the_range_are_counted(rows, tmp_path):
    ages = np.arange(18.0, 101)
    model = Regressor(l2=0, memory="1MB").fit(pd.DataFrame({"age": ages, "n": ages % 7}), 2 * ages)
    later = pd.DataFrame({"age": np.resize([1985, 182, -65], rows), "n": 1})
    later.to_csv(tmp_path / "later.csv", index=False)
    for table in (later, later.to_numpy(), tmp_path / "later.csv"):
        with pytest.warns(TalwegWarning) as caught:
            np.testing.assert_allclose(model.predict(table), 2 * later.age, atol=1e-4)
        [note] = caught
        expected = f"{rows * 2 // 3:,} cells far outside the training range (18 to 100)"
        assert expected in str(note.message)


@quiet
@pytest.mark.parametrize("name", ["fm", "sparse"])
def test_format_3_still_opens(name, stored):
    """The rows have unseen levels and numbers beyond the range. No file is written again."""
    model, rows = load(stored / f"format-3-{name}.model"), pd.read_csv(stored / "format-3.csv")
    X = sparse.csr_array(rows[["x", "z"]].fillna(0)) if name == "sparse" else rows
    np.testing.assert_allclose(model.predict(X), rows[name], rtol=1e-9)


@quiet
def test_an_additive_model_still_opens_with_its_errors_and_intervals(stored):
    model, rows = (
        load(stored / "format-3-additive.model"),
        pd.read_csv(stored / "format-3-additive.csv"),
    )
    found = model.predict(rows, interval=0.9)
    np.testing.assert_allclose(found, rows[["prediction", "lower", "upper"]].T, rtol=1e-9)
    np.testing.assert_allclose(model.explain(rows).sum(axis=1), rows.prediction, rtol=1e-9)
    assert model.standard_errors_["plan=a"] > 0


def test_no_column_stands_in_for_another(random):
    frame = pd.DataFrame(random.random((50, 5)), columns=["Y", "y", "a b", "a_b", "W"])
    frame["w"] = 1.0
    model = Regressor(weight="w").fit(frame, "y")
    for lacking in ("y", "Y", "a_b"):
        with pytest.raises(TalwegError, match=f"no column '{lacking}', and .* cannot stand in"):
            model.evaluate(frame.drop(columns=lacking))
    with pytest.raises(TalwegError, match="lacks 2 columns: 'a b', 'a_b'"):
        model.predict(frame.drop(columns="a b").rename(columns={"a_b": "AB"}))
    with pytest.raises(TalwegError, match="no column 'w', and 'W' cannot"):
        model.evaluate(frame.drop(columns="w"), sample_weight="w")
    with pytest.raises(TalwegError, match="no column 'y', and 'Y' cannot"):
        Regressor(validation=frame.drop(columns="y")).fit(frame, "y")
    assert model.evaluate(frame.drop(columns="w")) == pytest.approx(model.evaluate(frame))


def test_one_error_names_all_the_columns_at_fault(shops):
    model = Regressor(exposure="w").fit(shops, "y")
    with pytest.raises(TalwegError, match="lacks 3 columns: 'shop', 'x', 'w'"):
        model.predict(shops[["day"]])
    model = Regressor().fit(shops, "y")
    with pytest.raises(TalwegError, match=r"column 'x'.*column 'w'"):
        model.predict(shops.assign(x="many", w=pd.Timestamp("2024")))


def test_a_frame_with_an_arrays_names_goes_by_name(random, tmp_path):
    frame = pd.DataFrame(random.random((50, 2))).add_prefix("x")
    Regressor(l2=0).fit(frame, list(frame.x0)).save(tmp_path / "m")
    assert load(tmp_path / "m").feature_names_in_.tolist() == ["x0", "x1"]
    with pytest.raises(TalwegError, match="lacks 2 columns"):
        load(tmp_path / "m").predict(frame.set_axis(["b", "a"], axis=1))
    for X in (frame.to_numpy(), sparse.csr_array(frame)):
        model = Regressor(l2=0).fit(X, list(frame.x0))
        for same in (frame[["x1", "x0"]], frame.set_axis(["b", "a"], axis=1)):
            np.testing.assert_allclose(model.predict(same), frame.x0, atol=1e-6)


@pytest.mark.parametrize("zero_based", [False, True])
def test_a_libsvm_file_and_its_matrix_score_alike(zero_based, random, tmp_path):
    X, path = random.normal(size=(200, 4)), str(tmp_path / "t.svm")
    dump_svmlight_file(X, y := X @ [3, -2, 1, 5], path, zero_based=zero_based)
    Regressor(l2=0).fit(path, "label").save(tmp_path / "m")
    model = load(tmp_path / "m")
    for loading in ("auto", True):
        matrix, _ = load_svmlight_file(path, zero_based=loading)
        np.testing.assert_allclose(model.predict(matrix), y, atol=1e-6)
    if not zero_based:
        with pytest.raises(TalwegError, match="counts from 1"):
            model.predict(sparse.csr_array([[0, 1.0, 1, 0, 0]]))
        with pytest.raises(TalwegError, match="counts from 1"):
            Regressor().fit(sparse.csr_array(X), y).predict(path)
