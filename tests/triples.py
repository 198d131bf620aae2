"""A table whose signal takes three columns at once, so that no sum of pairs has it."""

import warnings

import numpy as np
import pandas as pd

import talweg


def planted(rows=6_000, seed=0):
    """With its true `score`, and a `y` that has noise of variance 0.09."""
    random = np.random.default_rng(seed)
    a, b, c = random.uniform(-1, 1, (3, rows))
    shop = random.choice(list("pqrs"), rows)
    score = c + 3 * a * b * np.where(np.isin(shop, list("pq")), 1, -1)
    frame = pd.DataFrame({"a": a, "b": 1e4 * b, "c": c, "shop": shop})
    frame["gaps"] = np.where(random.random(rows) < 0.2, np.nan, random.normal(size=rows))
    return frame.assign(y=score + random.normal(0, 0.3, rows)), score


def fitted(frame, kind=talweg.Regressor, **settings):
    with warnings.catch_warnings(action="ignore"):
        return kind(**{"model": "neural"} | settings).fit(frame, "y")


def error(model):
    """From the true score, on new rows. Without a network it is about 1."""
    frame, score = planted(2_000, seed=1)
    return np.mean(np.square(model.predict(frame) - score))
