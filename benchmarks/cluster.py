"""What the driver of cluster.sh does: `make cluster PARTS="linear far"`.

A model's name  With each exchange: undisturbed, with a host cut off for 20 s, and with one killed.
near, far       A fit's costs and the CASGD paper's Table 1, with a round trip of 1 ms or of 20 ms.
"""

import os
import socket
import statistics
import subprocess
import sys
import warnings
from pathlib import Path
from threading import Timer
from time import monotonic, perf_counter, sleep

import pyarrow.parquet as pq
from pages import markdown
from pyarrow import fs
from pyspark.sql import SparkSession

from talweg import Regressor
from talweg.experiments.consensus import compare, least_loss
from talweg.experiments.consensus_report import table_1
from talweg.experiments.consensus_shards import TARGET, on_spark, on_threads
from talweg.options import Options
from talweg.spark.fitting import fit_on_spark
from talweg.spark.slots import count_slots

TRAIN, TEST = Path("tpcds/train.parquet"), Path("tpcds/test.parquet")
WORKERS = ["worker1", "worker2", "worker3"]
STRUCK_IN = {"linear": "Training", "additive": "Solving", "fm": "Training"}
STRUCK_IN["neural"] = "Training the network"
FEW_ROWS, FILE_ROWS = 300_000, 100_000
CUT_SECONDS = 20
ROUND_TRIPS_MS = {"near": 1, "far": 20}


def outside(*words):
    """Runs a function of cluster.sh, in the namespaces that hold the hosts."""
    enter = "nsenter", "--target", "1", "--net", "--mount", "--uts"
    command = [*enter, "bash", os.environ["CLUSTER"], "--do", *map(str, words)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, timeout=60).stdout


def uploaded(name, rows=None):
    store = fs.S3FileSystem(endpoint_override="http://store:9000", allow_bucket_creation=True)
    table = pq.read_table(TRAIN)
    table = table.take(list(range(0, len(table), len(table) // rows))[:rows]) if rows else table
    store.create_dir(name)
    for at in range(0, len(table), FILE_ROWS):
        part = table.slice(at, FILE_ROWS)
        pq.write_table(part, f"{name}/{at:09}.parquet", FILE_ROWS // 2, filesystem=store)
    return f"s3://{name}/"


def await_all_hosts(spark):
    slots, deadline = len(WORKERS) * int(spark.conf.get("spark.executor.cores")), monotonic() + 600
    while count_slots(spark) < slots:
        assert monotonic() < deadline, "an executor did not start"
        sleep(2)
    return slots


def fit(data, options, progress=lambda *_: None):
    model = Regressor()
    model.model_ = fit_on_spark(data, TARGET, options, progress)
    return model


def disturbed(spark, data, fault, host, **settings):
    """The fault strikes after the first step of the model's own training."""
    options, mending = Options(workers=await_all_hosts(spark), **settings), []

    def strike(phase, done, _):
        if fault and phase == STRUCK_IN[options.model] and done and not mending:
            outside(fault, host)
            mending.append(Timer(CUT_SECONDS, outside, ["plug_in", host]))
            if fault == "cut_off":
                mending[0].start()

    model = fit(data, options, strike)
    assert bool(mending) == bool(fault), "the fault never struck"
    if fault == "cut_off":
        mending[0].join()
    elif fault:  # It stayed dead. The master must give it up before its successor counts.
        deadline = monotonic() + 300
        while count_slots(spark) == options.workers and monotonic() < deadline:
            sleep(2)
        outside("start_worker", host)
    return model.evaluate(TEST)["loss"], model.summary_["seconds"]["total"]


def faults(spark, model):
    data, rows, is_met = uploaded("few", FEW_ROWS), [], True
    seeds = range(3 if model in ("fm", "neural") else 1)  # The first fit also compiles.
    settings = {"model": model, "exchange": "server"}
    losses = [disturbed(spark, data, None, None, seed=x, **settings)[0] for x in seeds]
    allowed = max(0.001, max(losses) / min(losses) - 1)
    for exchange, host in zip(("jobs", "server"), WORKERS, strict=False):
        settings["exchange"] = exchange
        (loss, seconds), *others = (
            disturbed(spark, data, x, host, **settings) for x in (None, "cut_off", "kill_host")
        )
        cells = [f"{own / loss - 1:+.3%}, {took:.0f} s" for own, took in others]
        rows.append([model, exchange, f"{loss:,.0f}, {seconds:.0f} s", *cells, f"{allowed:.2%}"])
        is_met &= all(abs(own / loss - 1) <= allowed for own, _ in others)
    titles = ["Model", "Exchange", "Test MSE, undisturbed", "Cut off", "Killed", "Allowed"]
    print(markdown(titles, rows))
    assert is_met, "a fault changed a loss"


def round_trip_ms():
    def once():
        began = perf_counter()
        with socket.create_connection(("store", 9000), 10):
            return 1e3 * (perf_counter() - began)

    return statistics.median(once() for _ in range(50))


def costs(data, exchange):
    before = sum(int(outside("received", host)) for host in WORKERS)
    facts = fit(data, Options(exchange=exchange, workers=8)).summary_
    moved = sum(int(outside("received", host)) for host in WORKERS) - before
    seconds = (f"{facts['seconds'][x]:.1f}" for x in ("scan", "shuffle", "train", "total"))
    return [exchange, *seconds, str(facts["rounds"]), f"{moved / facts['rows']:.0f}"]


def paper(spark, milliseconds):
    """All of the exchange crosses the driver's link, so that one has the delay."""
    data = uploaded("whole")
    with on_threads(TRAIN, skewed=False) as prepared:
        rates = {x.method: x.learning_rate for x in compare(prepared, "linear", 20, None)}
    await_all_hosts(spark)
    for exchange in ("jobs", "server"):  # Each executor fetches, unpacks and compiles.
        fit(data, Options(exchange=exchange, workers=9))
    outside("delay", "driver", milliseconds)
    try:
        print(f"A round trip takes {round_trip_ms():.1f} ms\n")
        seconds = (f"{x}, s" for x in ("Scan", "Shuffle", "Train", "Fit"))
        titles = ["Exchange", *seconds, "Rounds", "Bytes a row"]
        print(markdown(titles, [costs(data, x) for x in ("jobs", "server")]), "\n", flush=True)
        with on_spark("auto", data, skewed=False) as prepared:
            least, runs = least_loss(prepared), list(compare(prepared, "linear", 20, rates))
        print("\n".join(table_1(runs, least, TEST)), "\n", flush=True)
    finally:
        outside("end_delay", "driver")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with SparkSession.builder.getOrCreate() as session:
        [part] = sys.argv[1:]
        faults(session, part) if part in STRUCK_IN else paper(session, ROUND_TRIPS_MS[part])
