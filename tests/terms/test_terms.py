"""Calendars, splines, crosses, hashed levels and sparse features, and carrying their weights."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse
from scipy.interpolate import CubicSpline
from sklearn.linear_model import Ridge

from talweg import Regressor, TalwegError, TalwegWarning, load
from talweg.columns.hashing import KeyIndex, text_keys

EVERYTHING = {"spline": "price", "cross": ["price:age", "age:city", "city:plan"]}


def least_squares(columns, y):
    matrix = np.column_stack([np.ones(len(y)), *columns]).astype(float)
    return matrix @ np.linalg.lstsq(matrix, y)[0]


@pytest.fixture
def visits(random):
    """Two years of instants, with an effect of the clock and the calendar in Tokyo."""
    seconds = random.integers(0, 730 * 86_400, 1500)
    at = pd.Series(pd.to_datetime(1.7e9 + seconds, unit="s", utc=True)).dt.tz_convert("Asia/Tokyo")
    y = seconds / 1e7 + 3 * (at.dt.day_of_week == 6) + 2 * (at.dt.hour == 9) - (at.dt.month == 2)
    return pd.DataFrame({"at": at, "y": y + 4 * (at.dt.day == 31)})


def test_a_timestamp_has_a_trend_and_a_calendar_in_its_own_zone(visits):
    effects = Regressor(l2=0).fit(visits, "y").coefficients_
    assert effects["at"] == pytest.approx(86_400 / 1e7)
    pairs = [("weekday=Sunday", "weekday=Monday"), ("hour=9", "hour=8"), ("month=2", "month=3")]
    steps = [effects[f"at.{a}"] - effects[f"at.{b}"] for a, b in [*pairs, ("day=31", "day=1")]]
    assert steps == pytest.approx([3, 2, -1, 4])


def test_an_instant_scores_alike_in_any_zone_and_spelling(visits, tmp_path):
    in_utc = visits.assign(at=visits["at"].dt.tz_convert("UTC"))
    Regressor(l2=0, time_zone="Asia/Tokyo").fit(in_utc, "y").save(tmp_path / "m")
    elsewhere = visits["at"].dt.tz_convert("America/New_York")
    for at in (
        elsewhere,
        elsewhere.astype(str),
        elsewhere.dt.strftime("%d %b %Y %H:%M:%S %z"),
        visits["at"].dt.tz_localize(None),
    ):
        np.testing.assert_allclose(load(tmp_path / "m").predict(at.to_frame()), visits.y, atol=1e-6)


@pytest.mark.parametrize(
    ("step", "rows", "parts"),
    [
        ("D", 60, []),
        ("D", 170, ["weekday"]),
        ("7D", 700, ["month", "day"]),
        ("min", 1000, []),
        ("10min", 1000, ["hour"]),
    ],
)
def test_only_the_parts_that_the_dates_support_are_used(step, rows, parts):
    frame = pd.DataFrame({"t": pd.date_range("1969-12-01", periods=rows, freq=step), "y": 1.0})
    model = Regressor(time_zone="America/Lima").fit(frame, "y")
    assert model.summary_["derived"] == [f"t.{part}" for part in parts]


def test_an_unseen_weekday_and_a_missing_date_fall_back():
    days = pd.bdate_range("2024-01-01", periods=120)
    model = Regressor(l2=0).fit(pd.DataFrame({"t": days, "y": days.day_of_week * 1.0}), "y")
    with pytest.warns(TalwegWarning) as caught:
        predicted = model.predict(
            pd.DataFrame({"t": pd.to_datetime(["2024-02-04", None, days[1]])})
        )
    assert predicted == pytest.approx([2, 2, 1])
    assert "'t.weekday' has 1 row with a level unseen" in str(caught[1].message)


def test_a_spline_is_the_natural_one_through_its_knots(random):
    x = np.round(random.lognormal(size=600), 4)
    frame = pd.DataFrame({"x": x, "y": np.log(x)})
    model = Regressor(spline="x", l2=0).fit(frame, "y")
    knots, bends = np.array(
        [(float(k.split("=")[1]), v) for k, v in model.coefficients_.items() if "=" in k]
    ).T

    def natural(values, at):
        curve, inside = CubicSpline(knots, values, bc_type="natural"), at.clip(*knots[[0, -1]])
        return curve(inside) + curve(inside, 1) * (at - inside)

    best = least_squares([natural(line, x) for line in np.eye(len(knots))], frame.y)
    np.testing.assert_allclose(model.predict(frame), best, atol=1e-7)
    assert np.std(best - frame.y) < 0.05 * np.std(frame.y)
    far = np.array([-50.0, 0.0, 1.0, 500.0])
    held = far.clip(x.min(), x.max())
    from_effects = model.intercept_ + model.coefficients_["x"] * held + natural(bends, held)
    with pytest.warns(TalwegWarning, match="'x' has 3 cells outside the training range"):
        predicted = model.predict(pd.DataFrame({"x": far}))
    np.testing.assert_allclose(predicted, from_effects, atol=1e-6)


def test_shifting_and_rescaling_changes_no_derived_feature(profits):
    moved = profits.assign(price=profits.price * 1e-6 + 5, age=profits.age * 1e9)
    first, second = (Regressor(**EVERYTHING).fit(x, "profit").predict(x) for x in (profits, moved))
    np.testing.assert_allclose(first, second, atol=1e-4)


def test_crosses_are_the_interactions_of_least_squares(profits, tmp_path):
    frame = profits.fillna({"plan": "(missing)"})
    model = Regressor(cross=["price:change", "City:age", "city:plan"], l2=0)
    with pytest.warns(TalwegWarning, match="do not fix .* 'city:plan'"):
        model.fit(profits, "profit")
    model.save(tmp_path / "m")
    change = frame.change.fillna(frame.change.mean())
    terms = {"price": frame.price, "age": frame.age, "price:change": frame.price * change}
    terms |= {"change": frame.change.fillna(0), "change=(missing)": frame.change.isna()}
    levels = {"city": frame.city, "plan": frame.plan, "city:plan": frame.city + ":" + frame.plan}
    terms |= {f"{name}={x}": cells == x for name, cells in levels.items() for x in set(cells)}
    terms |= {f"age:city={x}": frame.age * (frame.city == x) for x in set(frame.city)}
    best = least_squares(terms.values(), frame.profit)
    np.testing.assert_allclose(load(tmp_path / "m").predict(profits), best, atol=1e-5)
    assert set(model.coefficients_) == set(terms)
    by_effects = sum(model.coefficients_[name] * values for name, values in terms.items())
    np.testing.assert_allclose(model.intercept_ + by_effects, best, atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"spline": "city"}, "only numbers can have a spline"),
        ({"spline": "profit"}, "'profit' is the target"),
        ({"cross": "age"}, "two column names with a colon"),
        ({"cross": "age:citty"}, "did you mean 'city'"),
        ({"cross": "city:city"}, "with itself"),
        ({"cross": "age:city", "ignore": "age"}, "'age' is ignored"),
        ({"time_zone": "Mars/Olympus"}, "not a known time zone"),
    ],
)
def test_derived_features_that_cannot_be(options, message, profits):
    with pytest.raises(TalwegError, match=message):
        Regressor(**options).fit(profits, "profit")


def test_derived_features_of_too_plain_a_column_are_left_out_and_named(profits):
    frame = profits.assign(flag=profits.age % 2, one=1)
    with pytest.warns(TalwegWarning) as caught:
        Regressor(spline="flag", cross="one:age").fit(frame, "profit")
    assert ["too few" in str(caught[0].message), "'one:age'" in str(caught[1].message)] == [
        True
    ] * 2


def test_keys_are_those_that_the_model_format_defines():
    def defined(text):
        data, mask = text.encode(), 2**64 - 1
        key = (len(data) + 1) * 0x9E3779B97F4A7C15 & mask
        for at in range(0, len(data), 8):
            key ^= int.from_bytes(data[at : at + 8], "little")
            key = (key ^ key >> 30) * 0xBF58476D1CE4E5B9 & mask
            key = (key ^ key >> 27) * 0x94D049BB133111EB & mask
            key ^= key >> 31
        return key

    texts = ["Malmö" * times + "x" * extra for times in range(4) for extra in range(9)]
    for kind in (pa.string(), pa.large_string()):
        assert text_keys(pa.array(["cut", None, *texts], kind)[1:]).tolist() == [
            0,
            *map(defined, texts),
        ]


def test_an_index_numbers_keys_as_pandas_does(random):
    keys, index = random.integers(0, 90_000, 200_000).astype(np.uint64) << np.uint64(40), KeyIndex()
    codes, distinct = pd.factorize(keys)
    assert np.array_equal(index.add(keys, count=True), codes)
    assert np.array_equal(index.counts, np.bincount(codes))
    assert np.array_equal(keys[index.firsts], distinct)
    assert index.find(np.append(distinct[:2], np.uint64(1))).tolist() == [0, 1, -1]


@pytest.mark.filterwarnings("ignore:the target 'y' is 100")
@pytest.mark.parametrize("memory", [None, "200KB"])
def test_rare_levels_and_pairs_share_coefficients(memory, random, tmp_path, assume):
    assume(most_levels=40)
    users = np.append(np.arange(2000) % 40, np.arange(40, 240))
    frame = pd.DataFrame({"user": users, "side": random.choice(["a", "b"], 2200)})
    frame["y"] = np.where(users < 40, users, 100.0)
    model = Regressor(categorical="user", cross="user:side", l2=1e-9, memory=memory)
    with pytest.warns(TalwegWarning, match="more than 40 levels; the rarer ones share 10"):
        model.fit(frame, "y").save(tmp_path / "m")
    assert {"user=39", "user=(bucket 9)", "user:side=(other)"} < set(model.coefficients_)
    rows = pd.DataFrame({"user": ["7", "230", "new"], "side": "a"})
    for users in (rows.user, ["7.0", "230.0", "new"]):
        with pytest.warns(TalwegWarning, match="2 cells .* scored as its bucket"):
            predicted = load(tmp_path / "m").predict(rows.assign(user=users))
        assert predicted == pytest.approx([7, 100, 100], abs=1e-3)


def test_many_levels_are_kept_exactly_and_matched_loosely():
    codes = np.arange(36_000) % 12_000
    names = np.char.add("Café ", codes.astype(str))
    names[0] = "Café 0 "
    with pytest.warns(TalwegWarning, match="spells some levels in two ways"):
        model = Regressor(l2=0).fit(pa.table({"x": names, "y": codes * 1.0}), "y")
    asked = pa.table({"x": ["Café 11999", " Cafe\N{COMBINING ACUTE ACCENT} 5"]})
    assert model.predict(asked) == pytest.approx([11_999, 5], abs=1e-3)


@pytest.mark.parametrize("memory", [None, "40KB"])
def test_sparse_features_are_penalised_unscaled(memory, random):
    X = sparse.random_array((300, 30), density=0.1, rng=random, format="csr") * np.arange(30)
    y, weights = X @ random.normal(size=30) + 3, random.integers(0, 3, 300)
    model = Regressor(l2=0.1, memory=memory).fit(X, y, weights)
    ridge = Ridge(0.1 * weights.sum()).fit(X.toarray(), y, weights)
    assert model.coefficients_ == pytest.approx(
        {f"x{j}": c for j, c in enumerate(ridge.coef_)}, abs=1e-7
    )
    np.testing.assert_allclose(model.predict(X), ridge.predict(X.toarray()), atol=1e-6)


def test_libsvm_files_may_differ_in_width(tmp_path):
    files = {"train": "1 1:1\n2 2:1\n3 3:1\n0 1:0\n", "less": "0 1:2\n", "more": "0 2:1 9:5\n"}
    for name, text in files.items():
        (tmp_path / f"{name}.libsvm").write_text(text)
    model = Regressor(l2=0).fit(tmp_path / "train.libsvm", "label")
    assert model.coefficients_["3"] == pytest.approx(3)
    assert model.predict(tmp_path / "less.libsvm") == pytest.approx([2])
    with pytest.warns(TalwegWarning, match="1 value of features unseen"):
        assert model.predict(tmp_path / "more.libsvm") == pytest.approx([2])


def test_a_sparse_nan_is_located():
    with pytest.raises(TalwegError, match="column 'x1', row 3 of the matrix: nan"):
        Regressor().fit(sparse.csr_array([[1, 0], [0, 0], [0, np.nan]]), [1, 2, 3])
