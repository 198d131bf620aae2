"""A managed service that refuses calls, as a mock around real Spark; and a long fit's progress."""

import re

import numpy as np
import pytest
from pyspark.errors import AnalysisException
from shops import assert_same_optimum, shops

import talweg
from talweg.spark import Classifier, settings, transport

pytestmark = [pytest.mark.xdist_group("spark"), pytest.mark.filterwarnings("ignore")]
TABLE = shops().rename(columns={"unit.price": "price"})


@pytest.fixture
def serverless(connect_address, monkeypatch):
    from pyspark.sql import SparkSession

    def refuse(*_, **__):
        raise AnalysisException("[NOT_SUPPORTED_WITH_SERVERLESS]")

    monkeypatch.setenv("SPARK_CONNECT_MODE_ENABLED", "1")  # So that it ends with the test.
    session = SparkSession.Builder().remote(connect_address).create()
    frame = session.createDataFrame(TABLE)
    for name in ("persist", "cache", "unpersist", "checkpoint", "localCheckpoint"):
        monkeypatch.setattr(type(frame), name, refuse)
    get = type(session.conf).get
    monkeypatch.setattr(
        type(session.conf), "get", lambda *x: refuse() if len(x) == 3 and x[2] is None else get(*x)
    )
    yield frame
    session.stop()


def test_a_service_without_a_cache_or_settings(serverless):
    local = talweg.Regressor(l2=0.001).fit(TABLE, "profit")
    assert_same_optimum(fitted := talweg.Regressor(l2=0.001).fit(serverless, "profit"), local)
    assert fitted.predict(serverless) == pytest.approx(fitted.predict(TABLE))
    fitted = talweg.Regressor(l2=0.001, workers=2).fit(serverless, "profit")
    assert_same_optimum(fitted, local)
    assert "keeps no cache" in fitted.summary_["notes"][0]
    rows = serverless.selectExpr("price", "city", "profit > 50 as label")
    stage = Classifier().fit(rows)
    found = np.array([row.probability for row in stage.transform(rows).collect()])
    assert found == pytest.approx(stage.toLocal().predict_proba(TABLE))


@pytest.mark.every_spark
def test_rows_are_dealt_to_the_partitions_that_they_name(spark):
    for count in (1, 7):
        frame = transport.dealt(spark.range(50).selectExpr(f"int(id % {count}) as at"), count, "at")
        assert not frame.selectExpr("at - spark_partition_id() as off").where("off != 0").count()
    keys = f"explode(sequence(0, {transport._KEYS_A_PARTITION} * id))"
    pairs = spark.range(1, 1_025).union(spark.range(4_096, 4_097)).selectExpr("id", f"{keys} as k")
    reached = pairs.selectExpr("id", "pmod(hash(int(k)), id)").distinct().groupBy("id").count()
    assert not reached.where("count != id").count()


@pytest.mark.every_spark
def test_a_long_fit_says_where_it_is_and_where_its_time_went(spark, capsys):
    nap = "reflect('java.lang.Thread', 'sleep', 400L)"
    frame = spark.range(4, numPartitions=4).selectExpr("id", "id * id as x", f"{nap} as nap")
    spark.conf.set(settings.PROGRESS_INTERVAL, "0.1")
    try:
        seconds = talweg.Regressor(l2=0.1, workers=2).fit(frame, "id").summary_["seconds"]
    finally:
        spark.conf.unset(settings.PROGRESS_INTERVAL)
    said = capsys.readouterr().err
    assert re.search(r"talweg 0:00:\d\d Reading, task [0-3] of 4\n", said)
    assert re.search(r"Done: .*scan \d+\.\d s, shuffle", said)
    assert seconds["scan"] > 0.8
    assert sum(map(seconds.get, ["start", "scan", "shuffle"])) == pytest.approx(seconds["read"])
