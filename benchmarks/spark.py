"""Times talweg beside MLlib on `local[2]`, and against a table ten times as large."""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import tasks
from pages import HERE, WORK, markdown
from timing import ENVIRONMENT, figure, speed_up

from talweg.experiments.tpcds import write_tpcds

LINEAR = {"mllib": "MLlib", "talweg": "talweg"}
BY_PATH = {"path": "talweg, from the path", "server": "talweg, from the path, `server`"}
CONTESTS = {
    "plain": ("plain", LINEAR | BY_PATH),
    "joined": ("joined", LINEAR),
    "trees": ("plain", {"trees": "MLlib's boosted trees", "additive": "talweg, additive"}),
}
"""Each has a kind of DataFrame and its contenders, of which the first is the peer."""
SECTIONS = [*CONTESTS, "scaling"]


def once(name, task, source="plain"):
    """The contender first fits 50,000 of the test rows, in a file for each slot."""
    if not (small := task.train.with_suffix(".spark-warm-up")).exists():
        table = pq.read_table(task.test)
        small.mkdir()
        for at, rows in enumerate(np.split(np.linspace(0, len(table) - 1, 50_000, dtype=int), 2)):
            pq.write_table(table.take(rows), small / f"{at}.parquet")
    arguments = [name, source, small, task.train, task.test, task.target, task.loss]
    command = [sys.executable, HERE / "spark_fit.py", *arguments]
    done = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout)


def against_mllib(task, source, titles, repeats):
    turns = [[once(name, task, source) for name in titles] for _ in range(repeats)]
    runs = [
        {key: np.array([x[key] for x in own]) for key in ("wall", "transform", "test_loss")}
        for own in zip(*turns, strict=True)
    ]

    def cells(run, key):
        seconds = np.median(run[key])
        return [figure(seconds), speed_up(run[key], runs[0][key])] if seconds > 0.01 else ["", ""]

    rows = [
        [title, *cells(run, "wall"), *cells(run, "transform"), f"{run['test_loss'][0]:.6g}"]
        for title, run in zip(titles.values(), runs, strict=True)
    ]
    times = ["Fit, s", "Times as fast", "`transform`, s", "Times as fast"]
    return markdown([f"{task.title}, {source}, {turns[0][0]['blas']}", *times, "Test loss"], rows)


def scaling(work, task):
    paths = work / "tpcds-10" / "train.parquet", work / "tpcds-10" / "test.parquet"
    if not all(path.exists() for path in paths):
        write_tpcds(10, work / "tpcds-10")
    larger = tasks.Task(task.title, *paths, task.target, task.loss)
    runs = {"1": once("path", task), "10": once("path", larger)}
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
    parser.add_argument("--work", type=Path, default=WORK)
    parser.add_argument("--only", choices=SECTIONS, action="append")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    by_loss = {task.loss: task for task in tasks.tpcds(arguments.work)}
    for section in arguments.only or SECTIONS:
        if section == "scaling":
            print(scaling(arguments.work, by_loss["squared"]), end="\n\n", flush=True)
            continue
        for task in by_loss.values():
            print(against_mllib(task, *CONTESTS[section], arguments.repeats), "\n", flush=True)
