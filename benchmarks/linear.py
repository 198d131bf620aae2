"""Linear fits beside the quickest peer that reaches their loss: `linear.py DATA [--only TITLE]`."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import peers
import pyarrow.csv as arrow_csv
import pyarrow.parquet as pq
import tasks
from pages import WORK, markdown, rewrite
from peers import ByPolars, Glum, GlumLbfgs, Liblinear, ScikitLearn, Unscaled, VowpalWabbit
from real_tables import real_table
from shapes import IN_MEMORY, Table
from timing import apart, figure, in_turns, speed_up, timed, timed_within, with_range

import talweg

_SAME_LOSS = 1.001
_LIMIT = 90  # Seconds for a peer.
_HOPELESS = 1.5  # A peer that takes so many times as long as another gets no further turns.
_ALL = Glum, GlumLbfgs, ScikitLearn


@dataclass(frozen=True)
class Job:
    title: str
    rows: partial
    """From the arguments to `X` and `y`, and to the same for unseen rows."""
    loss: str
    peers: tuple
    options: dict = field(default_factory=dict)


def of_task(make, *arguments, given):
    task = make(given.work, *arguments)
    return task.train, task.target, task.test, task.target


def as_csv(make, given):
    train, target, *unseen = of_task(make, given=given)
    if not (path := train.with_suffix(".csv")).exists():
        arrow_csv.write_csv(pq.read_table(train), path)
    return path, target, *unseen


def store_sales(folder, loss):
    return next(task for task in tasks.tpcds(folder) if task.loss == loss)


def made_up(kind, rows, columns, through, loss, given):
    table = Table(kind, rows, columns, given.work, given.seed)
    if through in IN_MEMORY:
        parts = table.train, table.held_out
        return [
            x for part in parts for x in (IN_MEMORY[through](part.features), part.targets[loss])
        ]
    return table.file(loss, through), "y", table.file(loss, "Parquet", "held_out"), "y"


def of_real_table(name, given):
    table = real_table(given.data, name)
    return [
        x for part in (table.train, table.test) for x in (part.drop(columns="y"), part.y.to_numpy())
    ]


def shaped(title, kind, rows, columns, through, loss, *contenders):
    title = f"{title}, {rows:,} x {columns:,}, {through}"
    return Job(title, partial(made_up, kind, rows, columns, through, loss), loss, contenders)


def under(loss, *contenders, title="", **options):
    rows = partial(of_task, tasks.mixed, "Narrow", loss, 1_000_000)
    return Job(f"Narrow{title}", rows, loss, contenders, options)


_NUMBERS = ScikitLearn, Unscaled, GlumLbfgs
SECTIONS = {
    "files": [
        Job("Store sales", partial(of_task, store_sales, "squared"), "squared", _ALL),
        Job("Store sales", partial(of_task, store_sales, "logistic"), "logistic", _ALL),
        Job("Catalog sales", partial(of_task, tasks.catalog_sales), "squared", _ALL),
        under("logistic", *_ALL),
        shaped("Ids", "ids", 300_000, 10, "Parquet", "logistic", GlumLbfgs, ScikitLearn),
        shaped("Text", "text", 8_000, 2_000, "Parquet", "squared", GlumLbfgs, ScikitLearn),
        Job("Clicks", partial(of_task, tasks.clicks), "logistic", (VowpalWabbit,)),
        Job("Catalog sales, CSV", partial(as_csv, tasks.catalog_sales), "squared", _ALL),
        shaped("Numbers", "dense", 400_000, 45, "CSV", "squared", Unscaled, GlumLbfgs),
        shaped("Numbers", "dense", 400_000, 45, "CSV", "squared", ByPolars),
    ],
    "memory": [
        shaped("Mixed", "mixed", 60_000, 12, "pandas", "logistic", *_ALL),
        shaped("Mixed", "mixed", 1_000_000, 12, "polars", "squared", *_ALL),
        *(
            shaped("Numbers", "dense", rows, columns, "NumPy", loss, *_NUMBERS)
            for rows, columns in ((400_000, 45), (40_000, 900), (5_000, 4_000))
            for loss in ("squared", "logistic")
        ),
        *(
            shaped("Sparse", "sparse", rows, columns, "SciPy", loss, ScikitLearn, GlumLbfgs)
            for rows, columns in ((300_000, 2_000), (200_000, 200_000))
            for loss in ("squared", "logistic")
        ),
    ],
    "losses": [
        *(under(loss, *_ALL) for loss in ("poisson", "gamma", "tweedie")),
        *(under(loss, ScikitLearn) for loss in ("huber", "quantile", "softmax")),
        under("squared", Glum, ScikitLearn, title=", lasso", l1=1e-3, l2=0),
        under("logistic", Glum, ScikitLearn, title=", elastic net", l1=1e-3, l2=1e-3),
        Job("`letter`, 26 classes", partial(of_real_table, "letter"), "softmax", (ScikitLearn,)),
        shaped("Sparse", "sparse", 200_000, 200_000, "SciPy", "poisson", GlumLbfgs, ScikitLearn),
        shaped("Sparse", "sparse", 200_000, 200_000, "SciPy", "quantile", Liblinear, ScikitLearn),
    ],
}


def contest(job, given):
    """A line of its table. A first turn warms everyone, and shows who reaches talweg's loss."""
    X, y, unseen, target = job.rows(given=given)
    is_file, classifies = isinstance(X, Path), job.loss in peers.CLASSIFYING
    truth = peers.as_pandas(unseen)[target] if is_file else target
    kind = talweg.Classifier if classifies else talweg.Regressor
    model = kind(loss=job.loss, **job.options).fit(X, y)
    summary, spread = model.summary_, model.summary_.get("target_spread", 1.0)
    loss_of = partial(peers.mean_loss, job.loss, truth, spread=spread)
    our_loss = loss_of((model.predict_proba if classifies else model.predict)(unseen))

    tried, limit = [], _LIMIT
    for make in job.peers:
        peer = make(job.loss, summary["l2"], summary["l1"], spread)
        fitted, seconds = timed_within(partial(peer.fit, X, y), limit)
        ratio = (
            loss_of(peer.predict(unseen, target if is_file else None)) / our_loss
            if fitted
            else np.inf
        )
        print(f"  {make.__name__}: {seconds:.2f} s, loss {ratio - 1:+.3%}", file=sys.stderr)
        tried.append((ratio > _SAME_LOSS, seconds, ratio, peer))
        limit = limit if ratio > _SAME_LOSS else min(limit, _HOPELESS * seconds + 1)
    falls_short, least, *_ = min(tried, key=lambda x: x[:2])
    left = [x[2:] for x in tried if x[0] == falls_short and x[1] <= _HOPELESS * least]

    jobs = {"default": partial(model.fit, X, y)}
    if summary["seconds"]["search"]:
        jobs["given"] = partial(kind(loss=job.loss, l2=summary["l2"]).fit, X, y)
    if is_file:
        jobs["decoding"] = partial(peers.decoded, X)
    found = in_turns(*jobs.values(), *(partial(peer.fit, X, y) for _, peer in left), warm=True)
    own, theirs = dict(zip(jobs, found, strict=False)), found[len(jobs) :]
    ratio, peer = left[best := np.argmin(np.median(theirs, axis=1))]
    ours, is_alike = own.get("given", own["default"]), 1 / _SAME_LOSS < ratio < _SAME_LOSS
    return {
        "Table": job.title,
        "Loss": job.loss,
        "talweg, s": figure(np.median(ours)),
        "With the search": figure(np.median(own["default"])) if "given" in own else "",
        "Over decoding": figure(np.median(ours / own["decoding"])) if is_file else "",
        "Quickest peer": peer.name if is_alike else f"{peer.name}, loss {ratio - 1:+.1%}",
        "Times as fast": speed_up(ours, theirs[best]),
    }


def start_up(given):
    """The whole process, on 1,000 rows of CSV."""
    with tempfile.TemporaryDirectory() as folder:
        table = pq.read_table(tasks.tpcds(given.work)[0].test)[:1000]
        arrow_csv.write_csv(table, Path(folder, "sales.csv"))
        fit = "fit", "sales.csv", "--target", "net_profit", "--out", "model"
        command = [sys.executable, "-m", "talweg", *fit]
        environment = os.environ | {"NUMBA_CACHE_DIR": folder}
        run = partial(subprocess.check_output, command, cwd=folder, env=environment)
        first, [later] = timed(run)[1], in_turns(run)
    times = f"{with_range(later)} s, and {figure(first)} s the first time, when it compiles"
    return f"The whole `talweg fit` process on 1,000 rows takes {times}."


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of the public tables")
    parser.add_argument("--work", type=Path, default=WORK)
    parser.add_argument("--seed", type=int, default=1, help="draws other made-up tables")
    parser.add_argument("--only", default="", help="a pattern for section, title and loss")
    given = parser.parse_args()
    given.work.mkdir(parents=True, exist_ok=True)
    for section, jobs in SECTIONS.items():
        wanted = [x for x in jobs if re.search(given.only, f"{section} {x.title} {x.loss}")]
        lines = []
        for job in wanted:
            lines.append(apart(contest, job, given))
            print(*lines[-1].values(), sep=" | ", flush=True)
        if wanted == jobs:
            header = [name for name in lines[0] if any(line[name] for line in lines)]
            rewrite(section, markdown(header, [[x[name] for name in header] for x in lines]))
    if re.search(given.only, "start-up"):
        rewrite("start-up", start_up(given))


if __name__ == "__main__":
    main()
