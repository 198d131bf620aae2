"""Every model beside boosted trees on the real tables: `accuracy.py DATA`.

Each contender has all cores and starts from a raw pandas frame. `--against` sets any others beside
the additive model instead. `catboost` and `realmlp` need the packages catboost and pytabkit.
"""

import argparse
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import picture
import real_tables
from pages import WORK, markdown, rewrite
from real_tables import for_peers
from timing import figure, timed, with_range

import talweg
from talweg.runtime.threads import core_count

TABLES = [*real_tables.NAMES, *real_tables.MULTICLASS, "TPC-DS"]
SPLITS = range(3)


def load(given, name, seed):
    """TPC-DS has only one split."""
    if name == "TPC-DS":
        return real_tables.tpcds(given.work)
    return real_tables.real_table(given.data, name, seed)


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
def lightgbm(table, features, y, weights):
    from lightgbm import LGBMClassifier, LGBMRegressor

    objective = "poisson" if table.loss == "poisson" else None
    kind = LGBMClassifier if table.classifies else LGBMRegressor
    model = kind(objective=objective, verbose=-1).fit(features, y, sample_weight=weights)
    return model.predict_proba if table.classifies else model.predict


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


@_peer
def ebm(table, features, y, weights):
    from interpret.glassbox import ExplainableBoostingClassifier, ExplainableBoostingRegressor

    objective = "poisson_deviance" if table.loss == "poisson" else "rmse"
    regressor = partial(ExplainableBoostingRegressor, objective=objective)
    model = (ExplainableBoostingClassifier if table.classifies else regressor)(n_jobs=-1)
    model.fit(features, y, sample_weight=weights)
    return model.predict_proba if table.classifies else model.predict


@_peer
def t_boost(table, features, y, weights):
    import polars as pl
    from t_boost import TBoostClassifier, TBoostRegressor

    objective = "poisson" if table.loss == "poisson" else "squared_error"
    model = TBoostClassifier() if table.classifies else TBoostRegressor(objective=objective)
    model.fit(pl.from_pandas(features), y, sample_weight=weights)
    predict = model.predict_proba if table.classifies else model.predict
    return lambda rows: np.asarray(predict(pl.from_pandas(rows)))


linear, fm, additive, neural = (
    partial(ours, model=x) for x in ("linear", "fm", "additive", "neural")
)
OURS = {"Linear": linear, "FM": fm, "Additive": additive, "Neural": neural}
CONTENDERS = OURS | {"LightGBM, stopped": stopped, "LightGBM": lightgbm}
OTHERS = {"catboost": catboost, "realmlp": realmlp, "ebm": ebm, "t-boost": t_boost}


def compared(tables, *contenders):
    """The test losses and the seconds, by table and contender. The contenders take turns."""
    first = replace(tables[0], train=tables[0].train.sample(2_000, random_state=0))
    for fit in contenders:  # So that no timed fit imports or compiles.
        if fit in (*OURS.values(), lightgbm):
            fit(first)
    found = [
        [(table.test_loss(predict(table.test)), seconds) for predict, seconds in turn]
        for table in tables
        for turn in [[timed(partial(fit, table)) for fit in contenders]]
    ]
    return np.moveaxis(found, 2, 0)


def geometric_mean(values, axis=0):
    return np.exp(np.log(values).mean(axis=axis))


def on_all_tables(given):
    losses, seconds, rows = [], [], []
    for name in TABLES:
        own, times = compared([load(given, name, x) for x in SPLITS], *CONTENDERS.values())
        losses.append(own / own[:, -1:]), seconds.append(times)
        cells = zip(geometric_mean(losses[-1]), np.median(times, axis=0), strict=True)
        *cells, last = (f"{loss:.3f} ({figure(took)})" for loss, took in cells)
        rows.append([name if name == "TPC-DS" else f"`{name}`", *cells, "1" + last[5:]])
        print(*rows[-1], sep=" | ", flush=True)
    means, totals = geometric_mean(np.array(losses)), np.sum(seconds, axis=0)
    rows.append(["Geometric mean", *(f"{x:.3f}" for x in geometric_mean(means))])
    rows.append(["All seconds", *map(with_range, totals.T)])
    rewrite("accuracy", markdown(["Table", *CONTENDERS], rows))
    picture.draw(list(CONTENDERS), len(OURS), means, totals)


def beside_others(given):
    for name in given.tables:
        tables = [load(given, name, seed) for seed in SPLITS[: given.splits]]
        losses, seconds = compared(tables, additive, *map(OTHERS.get, given.against))
        ratios = geometric_mean(losses / losses[:, :1])
        cells = (f"{x:.3f}, {with_range(own)} s" for x, own in zip(ratios, seconds.T, strict=True))
        print(name, *cells, sep=" | ", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of the public tables")
    parser.add_argument("--work", type=Path, default=WORK)
    parser.add_argument("--against", nargs="+", choices=OTHERS)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES, help="for those")
    parser.add_argument("--splits", type=int, default=1, help="for those")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    (beside_others if arguments.against else on_all_tables)(arguments)
