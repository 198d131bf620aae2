"""The neural model against boosted trees and other networks, from a raw frame.

    python benchmarks/neural.py DATA WORK [--only NAME]... [--tables NAME]...

Each result is kept in WORK/neural.jsonl as it comes, and the table shows the latest of each.
`catboost` and `realmlp` need the packages catboost and pytabkit.
"""

import argparse
import json
import warnings
from functools import partial
from pathlib import Path
from time import perf_counter, process_time

import numpy as np
import pandas as pd
import real_tables
from real_tables import for_peers

import talweg
from talweg.runtime.threads import core_count

TABLES = [*real_tables.NAMES, *real_tables.MULTICLASS, "TPC-DS"]


def load(data, work, name, seed=0):
    return real_tables.tpcds(work) if name == "TPC-DS" else real_tables.real_table(data, name, seed)


def estimator(table, **settings):
    kind = talweg.Classifier if table.classifies else talweg.Regressor
    loss = {"loss": "poisson", "exposure": table.exposure} if table.loss == "poisson" else {}
    return kind(**loss, **settings).fit(table.train, "y")


def ours(table, **settings):
    model = estimator(table, **settings)
    return model.predict_proba if table.classifies else model.predict


def _peer(fit):
    """With an exposure, a peer learns the rate, weighted by it."""

    def contender(table):
        features, y = for_peers(table, table.train), table.train.y.to_numpy()
        exposures = table.train[table.exposure].to_numpy() if table.exposure else None
        y = np.unique(y, return_inverse=True)[1] if table.classifies else y
        predict = fit(table, features, y / exposures if table.exposure else y, exposures)
        return lambda rows: (
            predict(for_peers(table, rows, features))
            * (rows[table.exposure].to_numpy() if table.exposure else 1)
        )

    return contender


@_peer
def stopped(table, features, y, weights):
    """LightGBM at a low rate, stopped early on a tenth of the rows."""
    import lightgbm

    objective = {"logistic": "binary", "softmax": "multiclass", "squared": "l2"}
    settings = {
        "objective": objective.get(table.loss, table.loss),
        "num_class": y.max() + 1 if table.loss == "softmax" else 1,
        "learning_rate": 0.05,
        "num_leaves": 63,
        "feature_fraction": 0.8,
        "lambda_l2": 1,
        "verbose": -1,
    }
    is_held = np.random.default_rng(0).random(len(y)) < 0.1
    kept, held = (
        lightgbm.Dataset(features[x], y[x], weight=None if weights is None else weights[x])
        for x in (~is_held, is_held)
    )
    stop = lightgbm.early_stopping(50, verbose=False)
    return lightgbm.train(settings, kept, 2000, [held], callbacks=[stop]).predict


def _with_texts(frame):
    texts = frame.select_dtypes("category")
    return frame.assign(**{x: texts[x].astype(object).fillna("").astype(str) for x in texts})


@_peer
def catboost(table, features, y, weights):
    from catboost import CatBoostClassifier, CatBoostRegressor

    loss = {"loss_function": "Poisson"} if table.loss == "poisson" else {}
    kind = CatBoostClassifier if table.classifies else CatBoostRegressor
    model = kind(**loss, thread_count=core_count(), verbose=0, allow_writing_files=False)
    model.fit(
        _with_texts(features), y, list(features.select_dtypes("category")), sample_weight=weights
    )
    predict = model.predict_proba if table.classifies else model.predict
    return lambda rows: predict(_with_texts(rows))


@_peer
def realmlp(table, features, y, _):
    """With the settings that its authors give for the log loss. It takes no missing numbers."""
    from pytabkit import RealMLP_TD_Classifier, RealMLP_TD_Regressor

    if table.classifies:
        model = RealMLP_TD_Classifier(val_metric_name="cross_entropy", use_ls=False)
    else:
        model = RealMLP_TD_Regressor()
    medians = features.median(numeric_only=True)
    model.set_params(n_threads=core_count(), device="cpu", random_state=0).fit(
        features.fillna(medians), y
    )
    predict = model.predict_proba if table.classifies else model.predict
    return lambda rows: np.maximum(predict(rows.fillna(medians)), 1e-9)


CONTENDERS = {
    "neural": partial(ours, model="neural"),
    "additive": partial(ours, model="additive"),
    "stopped": stopped,
    "catboost": catboost,
    "realmlp": realmlp,
}


def measure(table, name):
    warm = real_tables.RealTable(**vars(table) | {"train": table.train[:2000]})
    if name in ("neural", "additive"):  # So that no timed fit imports or compiles.
        ours(warm, model=name, epochs=1)
    began, cpu = perf_counter(), process_time()
    predict = CONTENDERS[name](table)
    times = {"seconds": perf_counter() - began, "cpu": process_time() - cpu}
    loss = table.test_loss(predict(table.test))
    return {"table": table.name, "contender": name, "loss": loss, **times}


def report(results):
    latest = results.groupby(["table", "contender"], sort=False).last().unstack()
    ratios, times = latest.loss.div(latest.loss.stopped, axis=0), latest[["seconds", "cpu"]].copy()
    ratios.loc["Geometric mean"], times.loc["Total"] = np.exp(np.log(ratios).mean()), times.sum()
    print(ratios.round(3).to_string(), times.round(1).to_string(), sep="\n\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--only", nargs="*", choices=CONTENDERS, default=list(CONTENDERS)[:3])
    parser.add_argument("--tables", nargs="*", choices=TABLES, default=TABLES)
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    log = given.work / "neural.jsonl"
    for name in given.tables if given.only else ():
        table = load(given.data, given.work, name)
        for contender in given.only:
            with log.open("a") as file:
                print(json.dumps(measure(table, contender)), file=file)
    report(pd.read_json(log, lines=True))


if __name__ == "__main__":
    main()
