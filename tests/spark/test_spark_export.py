"""Exported SQL against `predict`, in real Spark."""

import pyarrow.parquet as pq
import pytest
from databases import SESSION_ZONE
from exported import distance, fitted, in_other_types, later_rows, predicted, sql_of

import talweg.spark

pytestmark = [pytest.mark.xdist_group("spark"), pytest.mark.filterwarnings("ignore")]


@pytest.fixture
def run(spark, tmp_path):
    """In a session of its own, where code that does not compile is an error."""
    session = spark.newSession()
    session.conf.set("spark.sql.session.timeZone", SESSION_ZONE)
    session.conf.set("spark.sql.codegen.fallback", False)
    session.conf.set("spark.sql.codegen.factoryMode", "CODEGEN_ONLY")

    def in_spark(model, rows):
        pq.write_table(rows, path := tmp_path / f"{id(rows)}.parquet")
        session.read.parquet(str(path)).createOrReplaceTempView("data")
        return session.sql(sql_of(model, tmp_path, "spark")).toArrow()

    return in_spark


@pytest.mark.parametrize("case", ["monotone", "additive classes", "fm"])
def test_it_equals_predict(run, case):
    model, rows = fitted(case), later_rows()
    assert distance(run(model, rows), predicted(model, rows)) < 1e-11


def test_a_spark_model_exports_for_columns_of_any_type(run, tmp_path):
    (model := fitted("curved")).save(tmp_path / "model.talweg")
    stage = talweg.spark.load(tmp_path / "model.talweg")
    for rows in in_other_types():
        assert distance(run(stage, rows), predicted(model, rows)) < 1e-11
