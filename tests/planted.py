"""A table with known curves and pairs, among columns that mean nothing."""

import numpy as np
import pandas as pd

TERMS = {"wave", "bowl", "step", "first:second", "slope:plan"}
FROM_PAIRS = {"first", "second", "slope", "plan"}


def features(rows, seed):
    random = np.random.default_rng(seed)
    names = ["wave", "bowl", "first", "second", "slope", "idle", "unused"]
    frame = pd.DataFrame(random.normal(size=(rows, len(names))), columns=names)
    return frame.assign(
        step=random.random(rows),
        gappy=np.where(random.random(rows) < 0.2, np.nan, random.lognormal(size=rows)),
        plan=random.choice(list("abcde"), rows),
        town=random.choice([f"t{at}" for at in range(100)], rows),
    )


def score(X):
    curves = np.sin(2 * X.wave) + X.bowl**2 / 2 + (X.step > 0.5)
    return (curves + X["first"] * X.second + np.where(X.plan == "a", X.slope, 0)).to_numpy()


def planted(rows, seed=0, noise=0.5):
    X = features(rows, seed)
    return X.assign(y=score(X) + np.random.default_rng([seed, 1]).normal(0, noise, rows))
