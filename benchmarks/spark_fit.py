"""A timed fit in a new `local[2]` session: `spark_fit.py NAME SMALL TRAIN TEST TARGET LOSS`.

Every contender first fits a small file, which starts Python workers and warms the JVM.
"""

import json
import re
import sys
import time
import warnings
from pathlib import Path

from pyspark.sql import functions
from spark_peer import SLOTS, MLlib, session

facts = {}


def talweg_path(spark, target, loss, **options):
    import talweg

    def fit(path, **extra):
        kind = talweg.Regressor if loss == "squared" else talweg.Classifier
        model = kind(spark="auto", **options, **extra).fit(path, target)
        facts.update(model.summary_)
        return lambda test: model.evaluate(test)["loss"]

    return fit


def talweg_server(spark, target, loss):
    return talweg_path(spark, target, loss, exchange="server")


def talweg_frame(spark, target, loss):
    from talweg.spark import Classifier, Regressor

    def fit(path, **extra):
        kind = Regressor if loss == "squared" else Classifier
        model = kind(labelCol=target, **extra).fit(spark.read.parquet(path))
        facts.update(model.summary)
        return lambda test: model.toLocal().evaluate(test)["loss"]

    return fit


def mllib(spark, target, loss):
    facts["blas"] = spark._jvm.dev.ludovic.netlib.blas.BLAS.getInstance().getClass().getSimpleName()

    def fit(path, **_):
        frame = spark.read.parquet(path)
        numbers = [name for name, kind in frame.dtypes if kind != "string" and name != target]
        peer = MLlib(target, loss, numbers, 1 / frame.count()).fit(frame)  # Counts in the footer.
        return lambda test: peer.evaluate(spark.read.parquet(test))["loss"]

    return fit


def main(name, small, train, test, target, loss):
    warnings.simplefilter("ignore")
    spark = session()
    spark.range(1).select(functions.sum("id")).collect()
    began = time.perf_counter()
    fit = globals()[name](spark, target, loss)
    fit(small, workers=SLOTS)  # As the large file will be, and not in one task.
    warm = time.perf_counter()
    test_loss = fit(train)
    facts.update(warm_up=warm - began, wall=time.perf_counter() - warm)
    # getrusage would include the peak of the process that started this one.
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024
    print(json.dumps(facts | {"driver_mb": peak, "test_loss": test_loss(test)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
