"""Run by spark-submit on a `local-cluster`: a command, then fits that each lose an executor."""

import json
import sys

import numpy as np
import psutil
from pyspark.sql import SparkSession

from talweg.cli.commands import app
from talweg.model.format import save_model
from talweg.options import Options
from talweg.spark.fitting import fit_on_spark


def in_any_order(batches):
    for batch in batches:
        yield batch.take(np.random.default_rng().permutation(len(batch)))


def fit_losing_an_executor(frame, exchange):
    killed = []

    def kill_one(phase, done, _):
        if phase == "Training" and done and not killed:
            started = psutil.Process().parent().children(recursive=True)
            executors = [
                process
                for process in started
                if process.status() != psutil.STATUS_ZOMBIE
                and any(word.endswith("ExecutorBackend") for word in process.cmdline())
            ]
            killed.append(min(executors, key=psutil.Process.create_time))
            killed[0].kill()

    options = Options(l2=0.001, workers=2, epochs=2, exchange=exchange)
    return fit_on_spark(frame, "profit", options, kill_one), killed[0].pid


if __name__ == "__main__":
    from pathlib import Path

    spark = SparkSession.builder.getOrCreate()
    app(sys.argv[1:], standalone_mode=False)
    frame, lost = spark.read.parquet(str(Path("shops.parquet").absolute())).repartition(4), []
    for exchange in ("jobs", "server"):
        model, pid = fit_losing_an_executor(frame.mapInArrow(in_any_order, frame.schema), exchange)
        save_model(model, Path(exchange))
        lost.append(pid)
    cached = len(spark.sparkContext._jsc.getPersistentRDDs())
    Path("facts.json").write_text(json.dumps({"lost": lost, "cached": cached}))
