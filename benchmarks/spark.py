"""Times talweg beside MLlib on `local[2]`, and against a table ten times as large."""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import tasks
from pages import markdown
from run import ENVIRONMENT, HERE

from talweg.experiments.tpcds import write_tpcds

OURS = {
    "talweg_path": "talweg, from the path",
    "talweg_server": "talweg, from the path, `server`",
    "talweg_frame": "talweg, from a DataFrame",
}
SECTIONS = ["squared", "logistic", "scaling"]


def once(name, task):
    """The contender first fits 50,000 of the test rows."""
    if not (small := task.train.with_suffix(".spark-warm-up.parquet")).exists():
        table = pq.read_table(task.test)
        pq.write_table(table.take(np.linspace(0, len(table) - 1, 50_000, dtype=int)), small)
    arguments = [name, small, task.train, task.test, task.target, task.loss]
    command = [sys.executable, HERE / "spark_fit.py", *arguments]
    done = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout)


def against_mllib(task):
    peer = once("mllib", task)
    results = {f"MLlib, with {peer['blas']}": peer}
    results |= {title: once(name, task) for name, title in OURS.items()}
    rows = [
        [
            title,
            f"{run['wall']:.1f}",
            f"{peer['wall'] / run['wall']:.1f}",
            f"{run['warm_up']:.1f}",
            f"{run['test_loss']:.6g}",
            f"{run['test_loss'] / peer['test_loss'] - 1:+.3%}",
        ]
        for title, run in results.items()
    ]
    header = [task.title, "Fit, s", "Times as fast", "Warm-up, s", "Test loss", "Against MLlib"]
    return markdown(header, rows)


def scaling(work, task):
    paths = work / "tpcds-10" / "train.parquet", work / "tpcds-10" / "test.parquet"
    if not all(path.exists() for path in paths):
        write_tpcds(10, work / "tpcds-10")
    larger = tasks.Task(task.title, *paths, task.target, task.loss)
    runs = {"1": once("talweg_path", task), "10": once("talweg_path", larger)}
    rows = [
        [
            scale,
            f"{run['rows']:,}",
            *(f"{run['seconds'][phase]:.1f}" for phase in ("read", "train", "total")),
            f"{run['wall'] / runs['1']['wall']:.1f}",
            f"{run['driver_mb']:.0f}",
        ]
        for scale, run in runs.items()
    ]
    times = ["Read and shuffle, s", "Train, s", "Fit, s", "Growth"]
    return markdown(["Scale", "Rows", *times, "Driver's peak, MB"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default=HERE.parent / "build" / "benchmarks")
    parser.add_argument("--only", choices=SECTIONS, action="append")
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    by_loss = {task.loss: task for task in tasks.tpcds(arguments.work)}
    for section in arguments.only or SECTIONS:
        if section == "scaling":
            print(scaling(arguments.work, by_loss["squared"]), end="\n\n", flush=True)
        else:
            print(against_mllib(by_loss[section]), end="\n\n", flush=True)
