"""Which DataFrames are read as their files, and that those then give Spark's own rows."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from shops import assert_same_optimum

from talweg import Regressor
from talweg.spark.files import FileInput
from talweg.spark.frames import FrameInput
from talweg.spark.parquet_scans import quickest

pytestmark = [pytest.mark.xdist_group("spark"), pytest.mark.filterwarnings("ignore")]
ROWS = pa.table(
    {
        "n": np.arange(60, dtype=np.int32),
        "y": np.sin(np.arange(60)),
        "the word, or: not": pa.array(["a", "b", None] * 20).dictionary_encode(),
        "price": pa.array([Decimal("1.50"), Decimal("2.25")] * 30, pa.decimal128(7, 2)),
        "at": pa.array(np.arange(60) * 5 * 3_600_000, pa.timestamp("ms", "Asia/Tokyo")),
    }
)


@pytest.fixture
def folder(tmp_path):
    for code, rows in [("010", ROWS[:10]), ("__HIVE_DEFAULT_PARTITION__", ROWS[10:])]:
        (leaf := tmp_path / "t é%41" / f"zip={code}").mkdir(parents=True)
        pq.write_table(rows, leaf / "0.parquet", row_group_size=20)
    return tmp_path / "t é%41"


def cells(table):
    def described(parts):
        for part in parts:
            columns = [[x for y in part.column(z).chunks() for x in y.to_pylist()] for z in names]
            yield from zip(*(map(str, column) for column in columns), strict=True)

    names = list(table.names)
    return names, sorted(table.parts(names).map(described).start("read").result())


@pytest.mark.every_spark
def test_a_plain_scan_gives_the_rows_that_spark_would(spark, folder, tmp_path_factory):
    session = spark.newSession()
    session.conf.set("spark.sql.session.timeZone", "GMT+8")
    whole = session.read.parquet(str(folder))
    far = f"viewfs://far/disk/{folder.relative_to(tmp_path_factory.getbasetemp())}"
    leaves = session.read.parquet(*map(str, folder.iterdir()))
    for frame in (whole, whole.select("zip", "y", "at"), leaves, session.read.parquet(far)):
        files = quickest(table := FrameInput(frame, []))
        assert isinstance(files, FileInput)
        assert cells(files) == cells(table)
    assert not session.catalog.listTables()


@pytest.mark.every_spark
def test_anything_else_goes_through_spark(spark, folder):
    whole, leaf = spark.read.parquet(str(folder)), str(folder / "zip=010")
    dated = pa.table({"day": pa.array([-700_000], pa.date32())})
    julian = dated.replace_schema_metadata({"org.apache.spark.version": "2.4.8"})
    pq.write_table(julian, folder.parent / "julian.parquet")
    others = {
        "julian": spark.read.parquet(str(folder.parent / "julian.parquet")),
        "filtered": whole.where("n > 3"),
        "pruned": whole.where("zip = 10"),
        "limited": whole.limit(5),
        "sampled": whole.sample(0.5),
        "computed": whole.withColumn("y", whole.y + 1),
        "swapped": whole.selectExpr("n as y", "y as n"),
        "united": whole.union(whole),
        "twice": spark.read.parquet(leaf, leaf + "/0.parquet"),
        "metadata": whole.select("y", "_metadata"),
        "widened": spark.read.schema("n double, y double").parquet(leaf),
        "absent": spark.read.schema("y double, zip int").parquet(leaf),
        "not files": spark.range(3),
    }
    tables = {name: FrameInput(frame, []) for name, frame in others.items()}
    assert [name for name, table in tables.items() if quickest(table) is not table] == []
    cached = FrameInput(whole.cache(), [])
    try:
        assert quickest(cached) is cached and whole.storageLevel.useMemory
    finally:
        whole.unpersist()


def test_both_routes_give_one_model(spark, folder):
    frame = spark.read.parquet(str(folder))
    plain, filtered = (Regressor(l2=0.01).fit(x, "y") for x in (frame, frame.where("n >= 0")))
    assert_same_optimum(plain, filtered)
    assert plain.evaluate(frame) == pytest.approx(plain.evaluate(frame.where("n >= 0")))
