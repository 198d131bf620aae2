"""Cross-validation, standard errors and intervals: `judging.py DATA [--only JOB]`."""

import argparse
import warnings
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import tasks
from pages import WORK
from peers import Glum
from real_tables import real_table
from timing import figure, in_turns, speed_up, timed, with_range

import talweg

QUANTITIES = ["california", "diamonds", "bike_sharing", "bemtpl97", "flights"]


def on_tpcds(given):
    for task in tasks.tpcds(given.work):
        kind = talweg.Classifier if task.loss == "logistic" else talweg.Regressor
        cases = {}, {"holdout": 0.2}, {"cv": 5}, {"errors": "robust"}
        fits = (partial(kind(**x).fit, task.train, task.target) for x in cases)
        plain, *others = in_turns(*fits)
        cells = (
            f"{x}: {with_range(own / plain)}" for x, own in zip(cases[1:], others, strict=True)
        )
        print(f"TPC-DS, {task.loss}: {with_range(plain)} s;", ", ".join(cells), flush=True)


def beside_glum(given):
    task = tasks.tpcds(given.work)[0]

    def glum():
        peer = Glum("squared", 0).fit(task.train, task.target)
        return peer.model.covariance_matrix(*peer.fitted_on, robust=True)

    ours = partial(talweg.Regressor(errors="robust").fit, task.train, task.target)
    own, other = in_turns(ours, glum)
    print(f"Robust errors on TPC-DS: {figure(np.median(own))} s, {speed_up(own, other)} of glum")


def beside_pyfixest(_, rows=10_000_000):
    import pyfixest

    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(rows, 10))).add_prefix("x")
    table["y"] = table.sum(axis=1) + random.normal(size=rows)
    for name, levels in (("person", rows // 100), ("firm", rows // 1_000)):
        table[name], effects = random.integers(levels, size=rows), random.normal(size=levels)
        table[["y", "x0"]] += effects[table[name], None]
    formula = f"y ~ {' + '.join(table.columns[:10])} | person + firm"
    ours = talweg.Regressor(categorical=["person", "firm"], cluster="firm")
    options = {"vcov": {"CRV1": "firm"}, "copy_data": False, "store_data": False, "lean": True}
    jobs = partial(ours.fit, table, "y"), partial(pyfixest.feols, formula, table, **options)
    (model, peer), (own, other) = [job() for job in jobs], in_turns(*jobs, warm=True)
    apart = max(abs(model.standard_errors_[name] / x - 1) for name, x in peer.se().items())
    print(f"Fixed effects: {figure(np.median(own))} s, {speed_up(own, other)}; {apart:.0e} apart")


def wide_on_spark(_, rows=300_000):
    """Ten categories of 1,000 levels, none of which is absorbed."""
    random = np.random.default_rng(0)
    codes = random.integers(1_000, size=(rows, 10))
    table = pd.DataFrame(codes).add_prefix("c").map("v{}".format)
    table["y"] = np.sin(codes).sum(axis=1) + random.normal(size=rows)
    with TemporaryDirectory() as folder:
        table.to_parquet(path := Path(folder, "wide.parquet"))
        model = talweg.Regressor(errors="robust", spark="local[2]", workers=2)
        seconds = timed(partial(model.fit, path, "y"))[1]
    errors = model.coefficient_table().to_pandas().query("standard_error > 0").standard_error
    print(f"On Spark: {len(errors):,} errors in {seconds:.0f} s, of {errors.median():.4f}")


def prediction_intervals(given):
    for name in QUANTITIES:
        table, shares = real_table(given.data, name), []
        for model in ("linear", "additive"):
            loss = "poisson" if table.loss == "poisson" else None
            fitted = talweg.Regressor(model=model, loss=loss, exposure=table.exposure, holdout=0.2)
            _, lower, upper = fitted.fit(table.train, "y").predict(table.test, interval=0.95)
            shares.append(f"{table.test.y.between(lower, upper).mean():.1%}")
        print(f"| {name} |", " | ".join(shares), "|")


def confidence_intervals(_, rows=2_000, runs=500):
    """Of two slopes and a level. For robust errors the noise is uneven, and clusters share it."""
    cases = [(x, {"errors": "classical"}) for x in ("squared", "logistic", "poisson", "gamma")]
    cases += [(x, {"errors": "robust"}) for x in ("squared", "tweedie", "huber", "quantile")]
    for loss, options in [*cases, ("squared", {"cluster": "group"})]:
        random, covered, truth = np.random.default_rng(0), [], np.array([0.4, -0.2, 0.3])
        for _ in range(runs):
            X, group = random.normal(size=(rows, 3)), np.arange(rows) % 100
            noise, X[:, 2] = random.normal(size=rows), X[:, 2] > 0.5
            if "cluster" in options:
                noise, X[:, 0] = (x + random.normal(size=100)[group] for x in (noise, X[:, 0]))
            noise *= 1 + np.abs(X[:, 1]) * (options.get("errors") != "classical")
            means = np.exp(X @ truth)
            y = {
                "logistic": random.random(rows) < means / (1 + means),
                "poisson": random.poisson(means),
                "gamma": random.gamma(2, means),
                "tweedie": random.gamma(random.poisson(means), 1.0),
            }.get(loss, X @ truth + noise)
            table = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "c": X[:, 2] > 0, "group": group})
            kind = talweg.Classifier if loss == "logistic" else talweg.Regressor
            found = kind(loss=loss, ignore="group", **options).fit(table, y).coefficient_table()
            found = found.to_pandas().query("standard_error > 0")[1:]
            covered.append((found.lower <= truth) & (truth <= found.upper))
        print(f"{loss}, {options}: {np.mean(covered):.1%}", flush=True)


JOBS = {
    "tpcds": on_tpcds,
    "glum": beside_glum,
    "pyfixest": beside_pyfixest,
    "spark": wide_on_spark,
    "prediction": prediction_intervals,
    "confidence": confidence_intervals,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of the public tables")
    parser.add_argument("--only", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--work", type=Path, default=WORK)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for job in arguments.only:
        JOBS[job](arguments)
