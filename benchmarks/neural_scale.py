"""The neural model on TPC-DS: on workers, on Spark, beyond memory and on a GPU. Needs Linux.

python benchmarks/neural_scale.py WORK workers|spark|memory|gpu
"""

import argparse
import os
import sys
import warnings
from pathlib import Path

import psutil
from beyond_memory import TARGET, fit, sorted_by_target, training_file
from pages import markdown

from talweg import Regressor
from talweg.options import Options


def line(name, model, work):
    facts = model.summary_
    error = model.evaluate(work / "sf1" / "test.parquet")["rmse"] ** 2
    seconds = (f"{facts['seconds'][x]:.3g}" for x in ("network", "total"))
    epochs = f"{1.25 * facts['curve'][-1]['passes']:.1f}"  # With the last stage.
    return [name, f"{error:,.0f}", epochs, str(facts["consensus_rounds"]), *seconds]


def neural(path, **settings):
    return Regressor(model="neural", **{"device": "cpu"} | settings).fit(path, TARGET)


def workers(path):
    yield "One worker", neural(path)
    yield "Eight workers", neural(path, workers=8)
    yield "Eight workers, sorted by target", neural(sorted_by_target(path), workers=8)
    yield "The same, `epochs=3`", neural(sorted_by_target(path), workers=8, epochs=3)


def gpu(path):
    for device in ("cuda", "cpu"):
        neural(path, device=device, epochs=1)  # So that no timed fit compiles.
        yield device, neural(path, device=device)


def spark(path):
    """Two executors of four slots. One is killed after the network's third stage."""
    import pyspark
    from pyspark.sql import SparkSession

    from talweg.spark.fitting import fit_on_spark

    def kill_one(phase, *_):
        stages.extend([phase] * (phase == "Training the network"))
        if len(stages) == 3:
            started = (
                x for x in psutil.Process().children(recursive=True) if x.status() != "zombie"
            )
            next(
                x for x in started if any(w.endswith("ExecutorBackend") for w in x.cmdline())
            ).kill()

    # The cluster's workers write under SPARK_HOME, so it gets one of its own.
    (home := path.parent / "spark").mkdir(exist_ok=True)
    for name in {"bin", "jars", "python"} - {x.name for x in home.iterdir()}:
        (home / name).symlink_to(Path(pyspark.__file__).parent / name)
    os.environ |= {"SPARK_HOME": str(home), "PYSPARK_PYTHON": sys.executable}
    cluster = SparkSession.builder.master("local-cluster[2,4,2048]")
    with cluster.config("spark.executor.memory", "2g").getOrCreate() as session:
        frame = session.read.parquet(sorted_by_target(path).absolute().as_uri())
        for exchange in ("jobs", "server"):
            stages, model = [], Regressor()
            options = Options(model="neural", workers=8, exchange=exchange, epochs=3)
            model.model_ = fit_on_spark(frame, TARGET, options, kill_one)
            yield f"Spark's {exchange}, sorted, `epochs=3`, an executor killed", model


def memory(work):
    for scale in (1, 10):
        facts = fit(training_file(work, scale), "--model=neural", "--device=cpu", "--memory=600MB")
        figures = (
            facts["rows"],
            facts["peak"] / 1e6,
            facts["held_out_loss"],
            facts["seconds"]["total"],
        )
        yield [f"{x:,.0f}" for x in figures]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("part", choices=["workers", "spark", "memory", "gpu"])
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    if given.part == "memory":
        print(markdown(["Rows", "Peak MB", "Held-out MSE", "Seconds"], list(memory(given.work))))
    else:
        fits = globals()[given.part](training_file(given.work, 1))
        titles = ["Fit", "Test MSE", "Epochs", "Rounds", "Network, s", "In all, s"]
        print(markdown(titles, [line(*each, given.work) for each in fits]))


if __name__ == "__main__":
    main()
