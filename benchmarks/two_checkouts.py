"""Times the same jobs in this checkout and in another, turn by turn, each in a process of its own.

For example: git worktree add ../before HEAD~5; python benchmarks/two_checkouts.py ../before
"""

import argparse
import json
import os
import re
import subprocess
import sys
import warnings
from functools import cache, partial
from pathlib import Path
from time import perf_counter

import tasks
from pages import WORK
from shapes import IN_MEMORY, Table

ROOT = Path(__file__).parents[1]
_SHAPES = {
    "dense-400000x45": ("Parquet", "CSV", "pandas", "NumPy"),
    "dense-16000x2000": ("Parquet", "pandas", "NumPy"),
    "mixed-1000000x12": ("Parquet", "CSV", "pandas"),
    "text-150000x50": ("Parquet", "CSV"),
    "text-8000x2000": ("Parquet", "pandas"),
    "ids-300000x10": ("Parquet",),
    "sparse-300000x2000": ("SciPy",),
    "sparse-200000x200000": ("SciPy",),
}


def jobs(folder):
    """From a name to a function that gives the table, the target and the options."""

    def of_task(make, **options):
        task = make()
        return task.train, task.target, {"loss": task.loss, **options}

    def tpcds(at):
        return tasks.tpcds(folder)[at]

    def narrow(loss):
        return tasks.mixed(folder, "Narrow", loss, 1_000_000)

    def of_shape(name, through, loss):
        kind, *size = re.split(r"-|x(?=\d)", name)
        table = Table(kind, *map(int, size), folder)
        if through not in IN_MEMORY:
            return table.file(loss, through), "y", {"loss": loss}
        return IN_MEMORY[through](table.train.features), table.train.targets[loss], {"loss": loss}

    curves = {"spline": ["number0", "number1"], "cross": ["number2:category3"]}
    found = {
        "TPC-DS, squared": partial(of_task, partial(tpcds, 0)),
        "TPC-DS, logistic": partial(of_task, partial(tpcds, 1)),
        "TPC-DS, fm": partial(of_task, partial(tpcds, 0), model="fm"),
        "TPC-DS, 600MB": partial(of_task, partial(tpcds, 0), memory="600MB"),
        "TPC-DS, Spark": partial(of_task, partial(tpcds, 0), spark="auto"),
        "Narrow, lasso": partial(of_task, partial(narrow, "squared"), l1=1e-3, l2=0),
        "Narrow, curves": partial(of_task, partial(narrow, "squared"), **curves),
        "Clicks": partial(of_task, partial(tasks.clicks, folder)),
    }
    for loss in ("squared", "logistic", "softmax", "poisson", "quantile"):
        found[f"Narrow, {loss}"] = partial(of_task, partial(narrow, loss))
    for name, interfaces in _SHAPES.items():
        for at, through in enumerate(interfaces):
            for loss in ("squared", "logistic")[: 1 if at else 2]:
                found[f"{name}, {through}, {loss}"] = partial(of_shape, name, through, loss)
    return found


def serve(folder):
    """For each job's name on standard input, print the seconds of a fit and of its predictions."""
    import talweg

    warnings.simplefilter("ignore")
    known = jobs(folder)
    inputs = cache(lambda name: known[name]())
    for line in sys.stdin:
        if not (name := line.strip()):
            inputs.cache_clear()
            continue
        X, y, options = inputs(name)
        if "spark" in options:
            from pyspark.sql import SparkSession

            SparkSession.builder.master("local[2]").getOrCreate()
        classifies = options["loss"] in ("logistic", "softmax")
        model = (talweg.Classifier if classifies else talweg.Regressor)(**options)
        began = perf_counter()
        model.fit(X, y)
        fitted = perf_counter()
        model.set_params(spark=None).predict(X)
        print(json.dumps([fitted - began, perf_counter() - fitted]), flush=True)


def _started(checkout, folder):
    environment = {"PYTHONPATH": str(checkout / "src"), "PYSPARK_PYTHON": sys.executable}
    command = [sys.executable, __file__, checkout, "--work", folder, "--serve"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(command, env=os.environ | environment, text=True, bufsize=1, **pipes)


def _timed(process, name):
    print(name, file=process.stdin)
    return json.loads(process.stdout.readline())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path)
    parser.add_argument("--work", type=Path, default=WORK)
    parser.add_argument("--only", default="", help="a regular expression for the jobs' names")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    if arguments.serve:
        return serve(arguments.work)
    print("The least milliseconds here, and their ratio to the other checkout's")
    with (
        _started(ROOT, arguments.work) as own,
        _started(arguments.other.resolve(), arguments.work) as other,
    ):
        for name in filter(re.compile(arguments.only).search, jobs(arguments.work)):
            turns = [[_timed(x, name) for x in (own, other)] for _ in range(1 + arguments.repeats)]
            cells = []
            for at, job in enumerate(("fit", "predict")):
                here, there = (min(turn[side][at] for turn in turns[1:]) for side in (0, 1))
                cells.append(f"{job} {1000 * here:7.1f} {here / there:5.2f}")
            print(f"{name:42}", *cells, sep="   ", flush=True)
            for process in (own, other):
                print(file=process.stdin)
    return None


if __name__ == "__main__":
    main()
