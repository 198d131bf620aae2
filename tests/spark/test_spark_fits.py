"""Fits on a real Spark find the local engine's optimum, whatever the partitions and faults."""

import os
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import sparse
from shops import assert_same_optimum, shops

from talweg import Classifier, Regressor, TalwegError
from talweg.options import Options
from talweg.preparing.packing import read_part
from talweg.preparing.request import Request
from talweg.sources.frames import as_frame, frame_source
from talweg.spark import (
    dataset,
    engine,
    fitting,
    jobs,
    one_task,
    serving,
    shuffle,
    slots,
    transport,
    version_check,
)
from talweg.tables.table import Table

pytestmark = [pytest.mark.xdist_group("spark"), pytest.mark.filterwarnings("ignore")]
TABLE = shops()
SETTINGS = {"l2": 0.001, "workers": 2}


@pytest.fixture(scope="module")
def local():
    return Regressor(**SETTINGS).fit(TABLE, "profit")


def partitioned(spark, table, owners, partitions):
    """Each row in the partition that `owners` names."""
    frame = spark.createDataFrame(pa.table(table.assign(owner=np.int32(owners))))
    return transport.dealt(frame, partitions, "owner").drop("owner")


@contextmanager
def setting(spark, name, value):
    spark.conf.set(name, value)
    yield
    spark.conf.unset(name)


def test_sorted_skewed_and_empty_partitions_reach_the_optimum_and_send_little(
    spark, local, monkeypatch
):
    sent, mixing = [], []

    def counted(flow, purpose):
        job = start(flow, purpose)
        sent.append(len(job.result()))
        return job

    def looking_first(self, *arguments):
        mean = TABLE.profit.mean()
        mixing.append(self.total(lambda shard: np.array([(shard.targets.mean() - mean) ** 2, 1])))
        run_rounds(self, *arguments)

    run_rounds, start = engine.JobsEngine.run_rounds, dataset.ObjectDataset.start
    monkeypatch.setattr(engine.JobsEngine, "run_rounds", looking_first)
    monkeypatch.setattr(dataset.ObjectDataset, "start", counted)
    table = TABLE.sort_values("profit", ignore_index=True)
    owners = np.maximum(np.arange(len(table)) - 2_700, 0) // 27 * 2  # 100:1, and every other empty.
    fitted = Regressor(l2=0.001, workers=5).fit(partitioned(spark, table, owners, 24), "profit")
    assert_same_optimum(fitted, local)
    assert fitted.summary_["workers"] == 5
    [(spread_of_means, blocks)] = mixing
    assert blocks == 5 and spread_of_means < 0.01 * blocks * TABLE.profit.var()
    profiles, counts, *results = sent
    assert profiles <= 4 and counts == 5 and set(results) == {1}


def test_a_small_table_takes_two_jobs_unless_the_driver_keeps_a_checkpoint(
    spark, local, monkeypatch, tmp_path
):
    def noted(flow, purpose):
        purposes.append(purpose)
        return start(flow, purpose)

    purposes, start = [], dataset.ObjectDataset.start
    monkeypatch.setattr(dataset.ObjectDataset, "start", noted)
    odd_name = "`unit` ${price}, it's"
    frame = spark.createDataFrame(pa.table(TABLE.rename(columns={"unit.price": odd_name})))
    fitted = Regressor(l2=0.001).fit(frame, "profit")
    assert_same_optimum(fitted, local)
    assert purposes == ["read the table", "fit the model"]
    seconds = fitted.summary_["seconds"]
    assert seconds["total"] == pytest.approx(seconds["read"] + seconds["train"])
    Regressor(l2=0.001, checkpoint=tmp_path).fit(frame, "profit")
    assert "run a round" in purposes


def test_a_rows_hash_does_not_depend_on_its_part():
    table = TABLE.assign(count=np.arange(len(TABLE)) % 300, gap=[None] * 50 + [1.5, 2.5] * 1_475)
    matrix = sparse.random_array((len(table), 9), density=0.2, rng=0, format="csr")

    def hashes(rows):
        part = Table([frame_source(as_frame(table.iloc[rows]))])
        request = Request.of(part.names, part.label, "profit", Options())
        pack = replace(read_part(part, request)[0], matrix=matrix[rows])
        return shuffle._hashes(pack, request.features)

    whole, some = hashes(np.arange(len(table))), np.arange(40)[::-1]
    assert hashes(some).tolist() == whole[some].tolist()
    assert np.bincount((whole % 8).astype(int)).min() > 0.8 * len(table) / 8


def test_the_server_leaves_busy_slots_out(spark, assume):
    assume(rows_a_task=100)
    nap = spark.range(1, numPartitions=1).selectExpr("reflect('java.lang.Thread', 'sleep', 60000L)")
    other_job, deadline = jobs.Job(spark, "sleep", nap.collect), time.monotonic() + 20
    try:
        while not slots.count_busy_slots(spark) and time.monotonic() < deadline:
            time.sleep(0.01)
        frame = spark.createDataFrame(pa.table(TABLE))
        fitted = Regressor(l2=0.001, exchange="server").fit(frame, "profit")
    finally:
        other_job.cancel()
    assert fitted.summary_["workers"] == 1


def test_fewer_rows_than_partitions_or_workers(spark):
    table = TABLE[["unit.price", "profit"]][:3]
    fitted = Regressor(l2=0.1, workers=4).fit(partitioned(spark, table, [0, 2, 4], 5), "profit")
    assert_same_optimum(fitted, Regressor(l2=0.1).fit(table, "profit"))


def test_two_fits_at_once_on_both_exchanges(spark, local):
    frame = spark.createDataFrame(pa.table(TABLE))

    def fit(exchange):
        return Regressor(exchange=exchange, **SETTINGS).fit(frame, "profit")

    with ThreadPoolExecutor() as pool:
        for fitted in pool.map(fit, ["server", "jobs", "server"]):
            assert_same_optimum(fitted, local)


def test_both_exchanges_take_the_same_steps(spark):
    frame = spark.createDataFrame(pa.table(TABLE))
    settings = SETTINGS | {"method": "casgd", "epochs": 1, "tau": 4, "learning_rate": 0.05}
    by_jobs, served = (
        Regressor(exchange=exchange, **settings).fit(frame, "profit")
        for exchange in ("jobs", "server")
    )
    assert by_jobs.summary_["consensus_rounds"] > 2
    assert served.model_.weights == pytest.approx(by_jobs.model_.weights, rel=1e-9)


def test_failed_tasks_count_once(spark, local, monkeypatch, tmp_path):
    def first_attempt_fails(name):
        from pyspark import TaskContext

        if TaskContext.get().partitionId() == 1 and not (tmp_path / name).exists():
            (tmp_path / name).touch()
            raise OSError("a fault")

    def unsteady(batches):
        for batch in batches:
            yield batch.take(np.random.default_rng().permutation(len(batch)))
        first_attempt_fails("reading")

    def failing_round(*arguments):
        from talweg.spark.engine import _round

        result = _round(*arguments)
        first_attempt_fails("round")
        return result

    frame = spark.createDataFrame(pa.table(TABLE)).toDF("price", *TABLE.columns[1:]).repartition(2)
    monkeypatch.setattr(engine, "_round", failing_round)
    fitted = Regressor(**SETTINGS).fit(frame.mapInArrow(unsteady, frame.schema), "profit")
    assert sorted(file.name for file in tmp_path.iterdir()) == ["reading", "round"]
    assert_same_optimum(fitted, local)


def test_a_crashed_worker_of_the_server_is_retried_and_rejoins(spark, local, monkeypatch, tmp_path):
    def crashing_work(*arguments):
        from talweg.engines.parameter_server import remote_worker
        from talweg.spark.serving import _work

        if not (tmp_path / "crashed").exists():
            (tmp_path / "crashed").touch()
            remote_worker.round_over = lambda *_: os._exit(9)
        return _work(*arguments)

    monkeypatch.setattr(serving, "_work", crashing_work)
    # The only worker has no deputy, so the fit ends only if its retry rejoins.
    estimator = Regressor(l2=0.001, workers=1, epochs=1, exchange="server")
    assert_same_optimum(estimator.fit(spark.createDataFrame(pa.table(TABLE)), "profit"), local)
    assert (tmp_path / "crashed").exists()


def test_weights_offsets_and_every_kind_of_feature(spark):
    random = np.random.default_rng(1)
    table = TABLE.assign(
        years=random.uniform(0.5, 2, len(TABLE)),
        importance=random.integers(3, size=len(TABLE)),
        base=random.normal(0, 0.1, len(TABLE)),
        day=np.datetime64("2024-01-01") + random.integers(700, size=len(TABLE)),
        ticket=[f"ticket {n}" for n in range(len(TABLE))],
        remark=random.choice(["", "two\nlines", "ÿþ", None], len(TABLE)),
        blank=pd.Series([None] * len(TABLE), dtype="string"),
    )
    table["claims"] = random.poisson(table.years * np.exp(table.profit / 400)).astype(float)
    table.loc[::50, "claims"] = np.nan
    roles = {"weight": "importance", "exposure": "years", "offset": "base", "ignore": ["profit"]}
    settings = SETTINGS | roles | {"loss": "poisson", "l1": 0.002, "cross": ["city:plan"]}
    fitted = Regressor(**settings).fit(spark.createDataFrame(pa.table(table)), "claims")
    local = Regressor(**settings).fit(table, "claims")
    assert_same_optimum(fitted, local)
    assert fitted.summary_["left_out"] == local.summary_["left_out"]
    assert fitted.summary_["rows_without_target"] == local.summary_["rows_without_target"] > 0


def test_numbers_that_travel_in_bundles_keep_their_types_and_gaps(spark, random):
    kinds = [pa.int32(), pa.float32(), pa.decimal128(22, 2), pa.decimal128(15, 2)] * 3
    table = pa.table(
        {
            f"n{at}": pa.array(
                random.integers(-50, 50, 400) / (1 + 3 * (at % 4 > 0)),
                mask=random.random(400) < 0.1,
            ).cast(x)
            for at, x in enumerate(kinds)
        }
    )
    table = table.append_column("y", [random.normal(size=400) + table["n4"].fill_null(0)])
    with setting(spark, "spark.sql.execution.arrow.maxRecordsPerBatch", "70"):
        fitted = Regressor(l2=0.001, categorical=["n0", "n3"]).fit(
            spark.createDataFrame(table), "y"
        )
    local = Regressor(l2=0.001, categorical=["n0", "n3"]).fit(table, "y")
    assert_same_optimum(fitted, local)
    assert list(fitted.coefficients_) == list(local.coefficients_)


def test_a_class_that_most_partitions_lack(spark):
    tier = np.select([TABLE.profit > 450, TABLE.profit > 100], ["top", "good"], "poor")
    table = TABLE.drop(columns="profit").assign(tier=tier)
    settings = SETTINGS | {"loss": "softmax", "class_weight": "balanced", "exchange": "server"}
    fitted = Classifier(**settings).fit(partitioned(spark, table, tier == "top", 2), "tier")
    assert fitted.classes_.tolist() == ["good", "poor", "top"]
    assert_same_optimum(fitted, Classifier(**settings | {"exchange": "jobs"}).fit(table, "tier"))


@pytest.mark.parametrize("place", [{"exchange": "jobs"}, {"exchange": "server"}, {"workers": None}])
def test_validation_rows_and_a_warm_start(spark, local, place, tmp_path):
    """The rows of a DataFrame and those of a path travel in different ways."""
    later = TABLE[:600].replace("Lima", "Quito")
    later.to_parquet(held_out := tmp_path / "later.parquet")
    frame = spark.createDataFrame(pa.table(TABLE))
    given = {"validation": held_out, "warm_start": local, **place}
    fitted = Regressor(**SETTINGS | given).fit(frame, "profit")
    assert_same_optimum(fitted, local)
    assert fitted.summary_["consensus_rounds"] == 0
    assert fitted.summary_["held_out_loss"] == pytest.approx(local.evaluate(later)["loss"], 1e-4)
    assert f"{(later.city == 'Quito').sum()} cells with a level" in fitted.summary_["notes"][0]


def test_text_files_that_dispute_a_column_give_the_local_model(spark, tmp_path, monkeypatch):
    def losing_the_cache(scan, *arguments):
        scan.release()
        return one_task.fit_in_one_task(scan, *arguments)

    monkeypatch.setattr(fitting, "fit_in_one_task", losing_the_cache)
    table = TABLE.assign(code=["7", "8"] * 750 + ["7", "B2", "C3"] * 500)
    for year, rows in ((2023, table[:1_500]), (2024, table[1_500:])):
        (tmp_path / f"year={year}").mkdir()
        rows.to_csv(tmp_path / f"year={year}" / "shops.csv.gz", sep=";", decimal=",", index=False)
    fitted = Regressor(spark="auto", l2=0.001).fit(tmp_path, "profit")
    assert_same_optimum(fitted, Regressor(**SETTINGS).fit(tmp_path, "profit"))
    assert fitted.summary_["categories"]["code"] == 4
    assert "year" in fitted.summary_["numbers"]


def test_a_file_uri_is_a_path(spark, local, tmp_path):
    TABLE.to_csv(tmp_path / "shops.csv", index=False)
    estimator = Regressor(spark="local[2,3]", **SETTINGS)
    assert_same_optimum(estimator.fit((tmp_path / "shops.csv").as_uri(), "profit"), local)


def fails(match, data, target="profit", **settings):
    with pytest.raises(TalwegError, match=match) as caught:
        Regressor(**SETTINGS | settings).fit(data, target)
    assert "\n" not in str(caught.value)


def test_bad_input_is_named_in_one_line(spark, tmp_path):
    frame = spark.createDataFrame(pa.table(TABLE))
    fails("no column 'profits'; did you mean 'profit'", frame, "profits")
    fails("has no rows", frame.limit(0))
    fails("must be the name of a column", frame, [1, 2])
    fails(r"'tags' \(map", frame.selectExpr("*", "map(1, 2) as tags"))
    fails("not valid UTF-8", frame.selectExpr("*", "cast(unhex('ff') as string) as garbled"))
    fails("not a DataFrame", TABLE, spark="auto")
    fails("another master", "shops.csv", spark="local[7]")
    fails("the server exchange is for Spark", TABLE, exchange="server")
    fails("open the table: .*does not exist", "viewfs://far/disk/absent", spark="auto")
    pq.write_table(pa.table(TABLE.replace({TABLE.profit[6]: np.inf})), tmp_path / "bad.parquet")
    fails("column 'profit', row 7 of .*bad.parquet", tmp_path / "bad.parquet", spark="auto")


def test_executors_with_another_version_are_named(spark, monkeypatch):
    monkeypatch.setattr(version_check, "code_digest", lambda: "other")
    fails("the executor on .* has another version of talweg", spark.range(9), "id")


def test_the_server_points_to_jobs_without_slots_or_a_route(spark, monkeypatch):
    frame = spark.range(9)
    fails(
        "3 workers, and Spark has 2; .*--exchange jobs", frame, "id", workers=3, exchange="server"
    )
    with setting(spark, serving.SERVER_HOST, "0.0.0.0"):
        fails("will not listen on 0.0.0.0", frame, "id", exchange="server")

    @contextmanager
    def unreachable(*arguments):
        with start(*arguments) as server, socket.socket() as deaf:
            deaf.bind(("127.0.0.1", 0))
            server.connection = replace(server.connection, port=deaf.getsockname()[1])
            yield server

    start = serving.serving
    monkeypatch.setattr(serving, "serving", unreachable)
    fails("no route to the parameter server .*--exchange jobs", frame, "id", exchange="server")


def test_a_job_that_hangs_is_cancelled_at_its_deadline(spark):
    frame = spark.range(2, numPartitions=1).selectExpr(
        "id", "reflect('java.lang.Thread', 'sleep', 60000L) as nap"
    )
    with setting(spark, "spark.talweg.jobTimeout", "1"):
        fails("waited 1 s for Spark to .*; .*jobTimeout", frame, "id")
    tracker, deadline = spark.sparkContext.statusTracker(), time.monotonic() + 20
    while tracker.getActiveJobsIds() and time.monotonic() < deadline:
        time.sleep(0.1)
    assert not tracker.getActiveJobsIds()
