"""A timed fit in a new `local[2]` session: `spark_fit.py NAME SOURCE SMALL TRAIN TEST TARGET LOSS`.

Every contender first fits and scores a small file, which starts Python workers and warms the JVM.
"""

import json
import re
import sys
import time
import warnings
from functools import partial
from pathlib import Path

from pyspark.sql import functions
from spark_peer import SLOTS, MLlib, session

facts = {}


def plain(spark, path):
    return spark.read.parquet(path)


def joined(spark, path):
    """Most rows, each with its hour's shift."""
    shifts = spark.range(24).selectExpr("string(id) as hour", "string(id div 8) as shift")
    return plain(spark, path).where("quantity > 2").join(shifts, "hour", "left")


def talweg(source, target, loss, **options):
    """Returns what gives a frame's loss, and what scores it."""
    from talweg.spark import Classifier, Regressor

    kind = Regressor if loss == "squared" else Classifier
    model = kind(labelCol=target, **options).fit(source)
    facts.update(model.summary)
    return model.evaluate, lambda x: model.transform(x).drop("probability", "rawPrediction")


def talweg_path(path, target, loss, **options):
    from talweg import Classifier, Regressor

    model = (Regressor if loss == "squared" else Classifier)(spark="auto", **options)
    facts.update(model.fit(path, target).summary_)
    return model.evaluate, None


def mllib(frame, target, loss, trees=False, **_):
    blas = frame.sparkSession._jvm.dev.ludovic.netlib.blas.BLAS.getInstance()
    facts["blas"] = blas.getClass().getSimpleName()
    numbers = [name for name, kind in frame.dtypes if kind != "string" and name != target]
    peer = MLlib(target, loss, numbers, 1e-6, trees).fit(frame)
    return peer.evaluate, peer.transform


CONTENDERS = {
    "talweg": talweg,
    "additive": partial(talweg, model="additive"),
    "path": talweg_path,
    "server": partial(talweg_path, exchange="server"),
    "mllib": mllib,
    "trees": partial(mllib, trees=True),
}


def main(name, source, small, train, test, target, loss):
    def run(path, **options):
        began = time.perf_counter()
        data = path if name in ("path", "server") else read(path)
        evaluate, transform = CONTENDERS[name](data, target, loss, **options)
        fitted = time.perf_counter()
        if transform:
            transform(read(path)).write.format("noop").mode("overwrite").save()
        return evaluate, fitted - began, time.perf_counter() - fitted

    warnings.simplefilter("ignore")
    spark = session()
    spark.range(1).select(functions.sum("id")).collect()
    read = partial({"plain": plain, "joined": joined}[source], spark)
    _, warm_up, _ = run(small, workers=SLOTS)  # As the large file will be, and not in one task.
    evaluate, fitting, scoring = run(train)
    # getrusage would include the peak of the process that started this one.
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024
    facts.update(warm_up=warm_up, wall=fitting, transform=scoring, driver_mb=peak)
    print(json.dumps(facts | {"test_loss": evaluate(read(test))["loss"]}))


if __name__ == "__main__":
    main(*sys.argv[1:])
