"""`transform` against the local model: in Spark's own expressions, and else in Python."""

from datetime import UTC, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from databases import SESSION_ZONE
from exported import AGE, TOWN, fitted, in_other_types, later_rows, with_network

import talweg
from talweg.spark import expressions, load

pytestmark = [pytest.mark.xdist_group("spark"), pytest.mark.filterwarnings("ignore")]


@pytest.fixture
def scored(spark, tmp_path):
    """In a session of its own, where code that does not compile is an error."""
    session = spark.newSession()
    session.conf.set("spark.sql.session.timeZone", SESSION_ZONE)
    session.conf.set("spark.sql.codegen.fallback", False)
    session.conf.set("spark.sql.parquet.datetimeRebaseModeInRead", "CORRECTED")

    def transformed(model, rows):
        pq.write_table(rows, path := tmp_path / f"{len(list(tmp_path.iterdir()))}.parquet")
        model.save(tmp_path / "model")
        return load(tmp_path / "model").transform(session.read.parquet(str(path)))

    return transformed


def uses_python(frame):
    return "EvalPython" in frame._jdf.queryExecution().executedPlan().toString()


def assert_as_local(frame, model, rows):
    outputs = frame.columns[rows.num_columns :]
    assert frame.columns[: rows.num_columns] == rows.column_names
    found = list(zip(*frame.select(outputs).collect(), strict=True))
    if isinstance(model, talweg.Regressor):
        assert found == [pytest.approx(model.predict(rows), rel=1e-11, abs=1e-11)]
        return
    assert list(found[0]) == model.predict(rows).tolist()
    assert np.array(found[1]) == pytest.approx(model.predict_proba(rows), abs=1e-11)
    scores = model.decision_function(rows)
    scores = np.column_stack([-scores, scores]) if scores.ndim == 1 else scores
    assert np.array(found[2]) == pytest.approx(scores, abs=1e-10)


def replaced(rows, **columns):
    return pa.table(dict(zip(rows.column_names, rows.columns, strict=True)) | columns)


@pytest.mark.parametrize(
    "case",
    ["binary", "additive", pytest.param("monotone", marks=pytest.mark.every_spark), "fm classes"],
)
def test_the_rows_stay_in_the_jvm(scored, case):
    frame = scored(model := fitted(case), rows := later_rows())
    assert not uses_python(frame)
    assert_as_local(frame, model, rows)


def test_other_types_and_odd_spellings(scored):
    model, (first, second) = fitted("plain"), in_other_types()
    towns = ["\u2009Paris", "\uff30aris", "two\r\nlines\u2003", "--\u00a0x", "MALMO\u0308", None]
    others = {name: first[name] for name in ("shop_id", "is_new", "when")}
    others |= {"a.grade": second["a.grade"], TOWN: pa.array(towns * 100)}
    frame = scored(model, rows := replaced(later_rows(), **others))
    assert not uses_python(frame)
    assert_as_local(frame, model, rows)
    frame = scored(model, second)  # Dates as text.
    assert uses_python(frame)
    assert_as_local(frame, model, second)


def test_levels_and_hours_that_spark_writes_in_its_own_way(scored, random):
    at = np.arange(6_000)
    columns = {
        "store_id": pa.array([Decimal(x) for x in (0, 1, 2)] * 2_000, pa.decimal128(38, 10)),
        "sign": np.rint(random.normal(size=len(at))),  # With -0.0.
        "colour": ["red", "blue"] * 3_000,
        "naive": np.datetime64("2021-01-01", "us") + at * np.timedelta64(1, "h"),
    }
    columns["zoned"] = pa.array(columns["naive"][::-1], pa.timestamp("us", "Europe/Paris"))
    model = talweg.Regressor(categorical=["sign"], l2=0.01)
    model.fit(rows := pa.table(columns), random.normal(size=len(at)))
    later = pa.array(columns["naive"] + np.timedelta64(7_000, "D"), columns["zoned"].type)
    rows = replaced(rows, colour=["red\x0b", "\u2028blue\x85"] * 3_000, zoned=later)
    frame = scored(model, rows)
    assert not uses_python(frame)
    assert_as_local(frame, model, rows)
    tiny = pa.table({"size": [1e-20, 0.0, 1.2345678901234e-7] * 20})
    model = talweg.Regressor(categorical=["size"], l2=0.01).fit(tiny, [1.0, 2.0, 4.0] * 20)
    assert_as_local(scored(model, tiny), model, tiny)


@pytest.mark.every_spark
def test_python_gets_long_ids_and_far_dates_whole(scored, random, monkeypatch):
    ids = pa.array(2**60 + random.integers(5, size=400), mask=random.random(400) < 0.1)
    times = [datetime(year, 10, 27, 0, 30, tzinfo=UTC) for year in (1600, 2024, 9999, 2020)] * 100
    rows = pa.table(
        {"id": ids, "at": times, "naive": [x.replace(tzinfo=None) for x in times[::-1]]}
    )
    labels = np.array(["a", "b", "c"])[random.integers(3, size=400)]
    model = talweg.Classifier(categorical=["id"], l2=0.001).fit(rows, labels)
    monkeypatch.setattr(expressions, "_MOST_OPERATIONS", 5)
    frame = scored(model, rows)
    assert uses_python(frame)
    assert_as_local(frame, model, rows)


def test_a_network_is_scored_in_python(scored):
    frame = scored(model := with_network("plain"), later_rows())
    assert uses_python(frame)
    assert_as_local(frame, model, later_rows())


def test_filters_and_joins_after_it_keep_the_plan_small(scored):
    frame = scored(model := fitted("additive"), rows := later_rows())
    some = frame.where(frame.years > 1).where("prediction > 3").join(frame.limit(1).select("day"))
    assert some.count() == sum((model.predict(rows) > 3) & (rows["years"].to_numpy() > 1))
    assert "GreaterThan(years,1.0)" in some._jdf.queryExecution().executedPlan().toString()


@pytest.mark.parametrize(
    ("column", "cell", "fault"),
    [
        (AGE, -np.inf, "infinite, or absurd"),
        ("years", -2.0, "the exposure is missing or not a number, or negative"),
        ("shift", np.nan, "the offset is missing"),
        ("shift", 800.0, "too far from the training data"),
    ],
)
def test_it_fails_where_predict_does(scored, column, cell, fault):
    model, rows = fitted("monotone"), replaced(later_rows()[:1], **{column: [cell]})
    with pytest.raises(talweg.TalwegError):
        model.predict(rows)
    with pytest.raises(Exception, match=fault):
        scored(model, rows).collect()
