"""`explain` against LightGBM's contributions, from a pandas frame, for each kind of model.

python benchmarks/explain.py DATA
"""

import argparse
import warnings
from functools import partial
from pathlib import Path

import lightgbm
import numpy as np
from real_tables import for_peers, real_table
from timing import figure, in_turns, speed_up

from talweg import Classifier, Regressor, TalwegWarning

TABLES = ["bemtpl97", "weather_aus", "diabetes130"]
MODELS = ["linear", "additive", "fm"]
ROWS = [1, 100, 5_000]
TRAINING_ROWS = 30_000


def compare(table):
    """Both fit their defaults. LightGBM's frame has its categories and dates ready."""
    train = table.train.sample(TRAINING_ROWS, random_state=0)
    estimator = partial(Classifier) if table.classifies else partial(Regressor, loss=table.loss)
    models = [estimator(model=x, exposure=table.exposure).fit(train, "y") for x in MODELS]
    peer = lightgbm.LGBMClassifier if table.classifies else lightgbm.LGBMRegressor
    objective = {} if table.classifies else {"objective": table.loss}
    features = for_peers(table, train)
    booster = peer(verbose=-1, **objective).fit(features, train.y).booster_
    for count in ROWS:
        rows = table.test[:count]
        peer = partial(booster.predict, for_peers(table, rows, features), pred_contrib=True)
        theirs, *ours = in_turns(peer, *(partial(model.explain, rows) for model in models))
        cells = f"{count:,}", f"{figure(1e3 * np.median(theirs))} ms"
        print("", table.name, *cells, *(speed_up(x, theirs) for x in ours), "", sep=" | ")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("tables", nargs="*", default=TABLES)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", TalwegWarning)
    print(f"| Table | Rows | LightGBM | {' | '.join(MODELS)} |\n{'| --- ' * (3 + len(MODELS))}|")
    for name in arguments.tables:
        compare(real_table(arguments.data, name))


if __name__ == "__main__":
    main()
