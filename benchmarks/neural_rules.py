"""Four rules, each with a fixed and a growing batch, on the neural model and the real tables.

    OMP_NUM_THREADS=1 python benchmarks/neural_rules.py DATA WORK [--processes N]

Each tries three rates on four tables, and takes the one with the least held-out loss to all tables
and three seeds. A seed draws the test rows too. Results are kept in WORK/neural-rules.jsonl, and
the same command goes on from there.
"""

import argparse
import json
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import lru_cache, partial
from itertools import product
from pathlib import Path
from time import process_time

import numpy as np
import pandas as pd
import real_tables
from accuracy import estimator

TABLES = [*real_tables.NAMES, *real_tables.MULTICLASS]
TUNED_ON = ["bike_sharing", "california", "electricity", "hotel_bookings"]
MOST_ROWS = 40_000
RATES = {"adamw": 0.007, "adabelief": 0.007, "diffgrad": 0.014, "adadb": 0.007}
"""The middle of each one's three. diffGrad halves a step whose gradient is small."""
GROWTHS = 1.0, 1.1
KEYS = ["table", "seed", "optimizer", "batch_growth", "learning_rate"]


@lru_cache(1)
def load(data, name, seed):
    table = real_tables.real_table(data, name, seed)
    return replace(table, train=table.train.sample(frac=1, random_state=0)[:MOST_ROWS])


def fit(data, trial):
    warnings.simplefilter("ignore")
    settings = dict(zip(KEYS, trial, strict=True))
    table = load(data, settings.pop("table"), settings["seed"])
    began = process_time()
    model = estimator(table, model="neural", device="cpu", **settings)
    facts = {"seconds": process_time() - began, "held_out": model.summary_["held_out_loss"]}
    means = (model.predict_proba if table.classifies else model.predict)(table.test)
    return dict(zip(KEYS, trial, strict=True)) | facts | {"loss": table.test_loss(means)}


def results(pool, data, log, trials):
    def known():
        return {tuple(x[key] for key in KEYS): x for x in map(json.loads, log.open())}

    with log.open("a") as file:
        for result in pool.map(partial(fit, data), sorted(set(trials) - set(known()))):
            print(json.dumps(result), file=file, flush=True)
    return pd.DataFrame(map(known().get, trials))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--processes", type=int, default=1)
    given = parser.parse_args()
    with ProcessPoolExecutor(given.processes) as pool:
        run = partial(results, pool, given.data, given.work / "neural-rules.jsonl")
        every = product(TUNED_ON, RATES, GROWTHS, (0.5, 1, 2))
        tried = run([(table, 0, rule, growth, RATES[rule] * x) for table, rule, growth, x in every])
        means = np.log(tried.held_out).groupby([tried[key] for key in KEYS[2:]]).mean()
        best = means.groupby(level=[0, 1]).idxmin()
        found = run([(table, seed, *x) for table, seed, x in product(TABLES, range(3), best)])
    logs = np.log(found.set_index(KEYS).loss).unstack(KEYS[2:])
    logs = logs.sub(logs["adamw", 1.0].iloc[:, 0], axis=0)
    by_table = logs.groupby("table").mean()
    summary = {
        "Test loss over AdamW's": np.exp(by_table.mean()),
        "Standard error, over tables": by_table.sem(),
        "Tables won": by_table.rank(axis=1).eq(1).sum(),
        "CPU seconds a seed": found.groupby(KEYS[2:]).seconds.sum() / 3,
    }
    print(
        np.exp(by_table).round(3).to_string(),
        pd.DataFrame(summary).round(4).to_string(),
        sep="\n\n",
    )


if __name__ == "__main__":
    main()
