"""The additive model beside LightGBM, EBM and t-boost: `additive.py DATA [--only JOB]`.

Every library has its defaults and all cores, and is timed from a raw pandas frame.
"""

import argparse
import time
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import tasks
from contenders import read
from pages import markdown
from real_tables import IN_TIME, MULTICLASS, NAMES, RealTable, for_peers, real_table, tpcds

import talweg
from talweg.experiments.tpcds import write_tpcds

SPLITS = (0, 1, 2)
PEERS_TABLES = ["telco_churn", "credit_default", "diamonds", "bike_sharing"]


def ours(table, model="additive", **options):
    loss = "poisson" if table.loss == "poisson" else None
    kind = talweg.Classifier if table.classifies else partial(talweg.Regressor, loss=loss)
    fitted = kind(model=model, exposure=table.exposure, **options).fit(table.train, "y")
    return lambda: (fitted.predict_proba if table.classifies else fitted.predict)(table.test)


def peer(table, classifier, regressor, convert=lambda frame: frame):
    """An exposure makes the target a rate, weighted by it."""
    X, y, weights = for_peers(table, table.train), table.train.y, table.train.get(table.exposure)
    fitted = (classifier if table.classifies else regressor)()
    rates = y if weights is None else y / weights
    fitted.fit(convert(X), rates.to_numpy(), sample_weight=weights)
    predict = fitted.predict_proba if table.classifies else fitted.predict
    exposures = table.test.get(table.exposure, 1)
    return lambda: np.asarray(exposures) * predict(convert(for_peers(table, table.test, X)))


def lightgbm(table):
    from lightgbm import LGBMClassifier, LGBMRegressor

    regressor = partial(LGBMRegressor, objective="poisson" if table.loss == "poisson" else None)
    return peer(table, partial(LGBMClassifier, verbose=-1), partial(regressor, verbose=-1))


def ebm(table):
    from interpret.glassbox import ExplainableBoostingClassifier, ExplainableBoostingRegressor

    objective = "poisson_deviance" if table.loss == "poisson" else "rmse"
    regressor = partial(ExplainableBoostingRegressor, objective=objective, n_jobs=-1)
    return peer(table, partial(ExplainableBoostingClassifier, n_jobs=-1), regressor)


def t_boost(table):
    import polars as pl
    from t_boost import TBoostClassifier, TBoostRegressor

    objective = "poisson" if table.loss == "poisson" else "squared_error"
    regressor = partial(TBoostRegressor, objective=objective)
    return peer(table, TBoostClassifier, regressor, pl.from_pandas)


def timed(work):
    began = time.perf_counter()
    return work(), time.perf_counter() - began


def compared(tables, *contenders):
    """By table, contender, and then the test loss and the seconds. The contenders take turns."""
    found = [[timed(partial(fit, table)) for fit in contenders] for table in tables]
    return np.array(
        [
            [(table.test_loss(predict()), seconds) for predict, seconds in own]
            for table, own in zip(tables, found, strict=True)
        ]
    )


def beside_lightgbm(groups):
    """A line for each group of tables: means of the losses' ratios, and medians of the seconds."""
    lines = []
    for tables in groups.values():
        found = compared(tables, lightgbm, ours, partial(ours, model="linear"))
        ratios = np.exp(np.log(found[:, 1:, 0] / found[:, :1, 0]).mean(axis=0))
        lines.append([*ratios, *np.median(found[:, [1, 0], 1], axis=0)])
    names, columns = list(groups), np.array(lines).T
    if len(lines) > len(IN_TIME):
        names.append("Geometric mean; total")
        lines.append([*np.exp(np.log(columns[:2]).mean(axis=1)), *columns[2:].sum(axis=1)])
    header = ["Table", "Additive", "Linear", "Additive, s", "LightGBM, s"]
    rows = [
        [name, f"{line[0]:.3f}", f"{line[1]:.3f}", f"{line[2]:.2f}", f"{line[3]:.2f}"]
        for name, line in zip(names, lines, strict=True)
    ]
    print(markdown(header, rows), end="\n\n", flush=True)


def on_real_tables(names, seeds, given):
    beside_lightgbm({x: [real_table(given.data, x, seed) for seed in seeds] for x in names})


def beside_peers(given):
    for name in given.tables:
        table = real_table(given.data, name)
        [[(loss, _), *others]] = compared([table], ours, ebm, t_boost)
        seconds = np.median(compared([table] * 3, ours)[:, 0, 1])
        cells = (f"{own / loss:.3f} | {took:.1f} s, {took / seconds:,.0f}x" for own, took in others)
        print(f"| {name} | {seconds:.2f} s |", " | ".join(cells), "|", flush=True)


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
    tests = {"at random": random.random(len(frame)) < 0.2, "by time": day >= 0.9 * days}
    return {
        f"1,000 shops by day, {name}": [RealTable("", "squared", frame[~rows], frame[rows])]
        for name, rows in tests.items()
    }


def on_large_tables(given):
    beside_lightgbm({"TPC-DS": [tpcds(given.work)] * 3, **shops()})


def on_wide_table(_):
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(110_000, 500))).add_prefix("x")
    score = np.sin(2 * X.x0) + X.x1**2 / 2 + X.x2 * X.x3 + X.x4.abs() * X.x5
    X["y"] = score + X.iloc[:, 10:30].sum(axis=1) / 5 + random.normal(size=len(X))
    table = RealTable("", "squared", X[:100_000], X[100_000:])
    found = np.median(compared([table] * 3, ours, partial(ours, pairs=0)), axis=0)
    for name, (loss, seconds) in zip(("With pairs", "Without"), found, strict=True):
        print(f"{name}: {seconds:.2f} s, MSE {loss:.3f} over a noise of 1")


def from_files(given):
    """Fits of TPC-DS from Parquet, at two scales and beyond memory."""
    larger = given.work / "tpcds10" / "train.parquet"
    if not larger.exists():
        write_tpcds(10, larger.parent)
    task = tasks.tpcds(given.work)[0]
    cases = {
        "Scale 1": (task.train, {}),
        "Scale 1, `--memory 500MB`": (task.train, {"memory": "500MB"}),
        "Scale 1, Spark `local[2]`": (task.train, {"spark": "local[2]"}),
        "Scale 10": (larger, {}),
    }
    for name, (path, options) in cases.items():
        model = talweg.Regressor(model="additive", **options).fit(path, task.target)
        summary, loss = model.summary_, model.set_params(spark=None).evaluate(task.test)["loss"]
        seconds, passes = summary["seconds"]["total"], summary["rounds"]
        print(f"| {name} | {summary['rows']:,} | {seconds:.1f} | {passes} | {loss:,.0f} |")


def scoring(given):
    from lightgbm import LGBMRegressor

    task = tasks.tpcds(given.work)[0]
    pq.write_table(tasks.PUBLIC["flights"][0](given.data), path := given.work / "flights.parquet")
    for file, target in ((task.train, task.target), (path, "y")):
        X, y = read(file, target)
        trees = LGBMRegressor(verbose=-1).fit(X[:500_000].to_pandas(), y[:500_000])
        model = talweg.Regressor(model="additive").fit(file, target)
        jobs = (
            partial(model.predict, file),
            lambda trees=trees, own=(file, target): trees.predict(read(*own)[0].to_pandas()),
        )
        own, other = np.median([[timed(job)[1] for job in jobs] for _ in range(3)], axis=0)
        rows = pq.read_metadata(file).num_rows
        print(f"{rows:,} rows: {own:.3f} s, and LightGBM {other:.2f} s: {other / own:.1f}x")


JOBS = {
    "real": partial(on_real_tables, NAMES, SPLITS),
    "multiclass": partial(on_real_tables, MULTICLASS, SPLITS),
    "time": partial(on_real_tables, IN_TIME, [None]),
    "large": on_large_tables,
    "wide": on_wide_table,
    "files": from_files,
    "scoring": scoring,
    "peers": beside_peers,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of the public tables")
    parser.add_argument("--only", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--tables", nargs="+", default=PEERS_TABLES)
    parser.add_argument(
        "--work", type=Path, default=Path(__file__).parents[1] / "build" / "benchmarks"
    )
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in ("telco_churn", "california"):  # Loads the libraries and the kernels.
        table = real_table(arguments.data, name)
        compared([replace(table, train=table.train[::2])], ours, lightgbm)
    for job in arguments.only:
        JOBS[job](arguments)
