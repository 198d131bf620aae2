"""The additive model on later rows, and on large tables: `additive.py DATA [--only JOB]`."""

import argparse
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import tasks
from accuracy import additive, compared, lightgbm, linear
from pages import WORK, markdown, rewrite
from real_tables import IN_TIME, RealTable, real_table
from timing import in_turns, with_range

import talweg
from talweg.experiments.tpcds import write_tpcds


def shops(count=1000, days=1000):
    """Each has its own level, week, season, promotions and drift, and each day its own shock."""
    random = np.random.default_rng(0)
    shop, day = np.tile(np.arange(count), days), np.repeat(np.arange(days), count)
    is_promoted = (random.random(days) < 0.35)[day]
    weeks = random.normal(0, 0.1, 7) + random.normal(0, 0.1, (count, 7))
    logs = random.normal(8.5, 0.4, count)[shop] + weeks[shop, day % 7]
    logs += is_promoted * random.normal(0.3, 0.1, count)[shop] + random.normal(0, 0.08, days)[day]
    logs += random.normal(0.1, 0.08, count)[shop] * np.sin(day * 2 * np.pi / 365.25)
    logs += random.normal(0, 0.003, (count, days)).cumsum(axis=1)[shop, day]
    frame = pd.DataFrame(
        {
            "shop": pd.Series(shop).map("shop {}".format),
            "date": pd.Timestamp("2021-01-01") + pd.to_timedelta(day, "D"),
            "promotion": 1 * is_promoted,
            "y": np.exp(random.normal(logs, 0.1)),
        }
    )
    return RealTable("", "squared", frame[day < 0.9 * days], frame[day >= 0.9 * days])


def by_time(given):
    tables, rows = {f"`{x}`": real_table(given.data, x, None) for x in IN_TIME}, []
    for name, table in (tables | {"1,000 made-up shops by day": shops()}).items():
        [losses], _ = compared([table], linear, additive, lightgbm)
        rows.append([name, *(f"{x / losses[-1]:.3f}" for x in losses[:-1])])
    rewrite("by-time", markdown(["Table", "Linear", "Additive"], rows))


def on_wide_table(_):
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(110_000, 500))).add_prefix("x")
    score = np.sin(2 * X.x0) + X.x1**2 / 2 + X.x2 * X.x3 + X.x4.abs() * X.x5
    X["y"] = score + X.iloc[:, 10:30].sum(axis=1) / 5 + random.normal(size=len(X))
    table = RealTable("", "squared", X[:100_000], X[100_000:])
    losses, seconds = compared([table] * 3, additive, partial(additive, pairs=0))
    for name, loss, own in zip(("With pairs", "Without"), losses[0], seconds.T, strict=True):
        print(f"{name}: {with_range(own)} s, MSE {loss:.3f} over a noise of 1")


def from_files(given):
    """Fits of TPC-DS from Parquet, at two scales and beyond memory."""
    larger = given.work / "tpcds-10" / "train.parquet"
    if not larger.exists():
        write_tpcds(10, larger.parent)
    task = tasks.tpcds(given.work)[0]
    cases = {
        "Scale 1": (task.train, {}),
        "Scale 1, `--memory 500MB`": (task.train, {"memory": "500MB"}),
        "Scale 10": (larger, {}),
    }
    models = [talweg.Regressor(model="additive", **options) for _, options in cases.values()]
    fits = (
        partial(x.fit, path, task.target)
        for x, (path, _) in zip(models, cases.values(), strict=True)
    )
    for name, model, seconds in zip(cases, models, in_turns(*fits), strict=True):
        summary, loss = model.summary_, model.evaluate(task.test)["loss"]
        print(
            name,
            f"{summary['rows']:,}",
            with_range(seconds),
            summary["rounds"],
            f"{loss:,.0f}",
            sep=" | ",
        )


JOBS = {"time": by_time, "wide": on_wide_table, "files": from_files}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of the public tables")
    parser.add_argument("--only", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--work", type=Path, default=WORK)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for job in arguments.only:
        JOBS[job](arguments)
