"""Exported models on the real tables: how far they are from `predict`, their size and their speed.

python benchmarks/export.py DATA [--tables NAME...] [--models KIND...] [--engines NAME...]
"""

import argparse
import os
import sys
import time
import warnings
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import real_tables

import talweg

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import databases
from exported import distance, predicted

TABLES = [*real_tables.NAMES[:9], *real_tables.MULTICLASS]
ENGINES = ["duckdb", "postgres", "spark", "onnx"]


class Runners:
    """Each method loads the rows, and gives a function that scores them."""

    def __init__(self, stack, folder):
        self._stack, self._folder, self._postgres = stack, folder, None

    def duckdb(self, path, rows):
        return lambda: databases.in_duckdb(path.read_text(), rows)

    def postgres(self, path, rows):
        self._postgres = self._postgres or self._stack.enter_context(databases.postgres_server())
        databases.load_postgres(self._postgres, rows)
        return lambda: databases.in_postgres(self._postgres, path.read_text())

    def spark(self, path, rows):
        from pyspark.sql import SparkSession

        settings = {"spark.ui.enabled": False, "spark.ui.showConsoleProgress": False}
        os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
        spark = SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()
        pq.write_table(rows, file := self._folder / "rows.parquet")
        spark.read.parquet(str(file)).createOrReplaceTempView("data")
        return lambda: spark.sql(path.read_text()).toArrow()

    def onnx(self, path, rows):
        session = databases.onnx_session(path)
        inputs = databases.onnx_inputs(session, rows)
        return lambda: databases.onnx_outputs(session, inputs)


def timed(run):
    """The second of two runs, as engines compile in the first."""
    run()
    start = time.perf_counter()
    return run(), time.perf_counter() - start


def measure(model, rows, engine, runners, folder):
    path = folder / ("model.onnx" if engine == "onnx" else "model.sql")
    model.export(path, "duckdb" if engine == "onnx" else engine)
    _, start = timed(getattr(runners, engine)(path, rows[:1]))
    found, seconds = timed(getattr(runners, engine)(path, rows))
    expected, own = timed(lambda: predicted(model, rows))
    times = f"{start:.2f} | {seconds:.2f} | {seconds / own:.0f}"
    return f"{path.stat().st_size / 1e3:,.0f} | {times} | {distance(found, expected):.0e}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tables", nargs="+", default=TABLES)
    parser.add_argument("--models", nargs="+", default=["linear", "additive"])
    parser.add_argument("--engines", nargs="+", default=ENGINES)
    parser.add_argument("--rows", type=int, default=100_000, help="Test rows, repeated to so many.")
    given = parser.parse_args()
    warnings.simplefilter("ignore", talweg.TalwegWarning)
    print("| Table | Model | Engine | kB | One row, s | All rows, s | Over `predict` | Distance |")
    with ExitStack() as stack:
        runners = Runners(stack, folder := Path(stack.enter_context(TemporaryDirectory())))
        for name in given.tables:
            table = real_tables.real_table(given.data, name)
            rows = pa.Table.from_pandas(table.test).take(np.arange(given.rows) % len(table.test))
            for kind in given.models:
                estimator = talweg.Classifier if table.classifies else talweg.Regressor
                model = estimator(model=kind, loss=table.loss, exposure=table.exposure)
                model.fit(table.train, "y")
                for engine in given.engines:
                    figures = measure(model, rows, engine, runners, folder)
                    print(f"| {name} | {kind} | {engine} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
