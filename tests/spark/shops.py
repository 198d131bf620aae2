"""A table for the Spark tests, and the check that two fits found one optimum."""

import numpy as np
import pandas as pd
import pytest


def shops(rows=3_000):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "unit.price": np.round(random.lognormal(7, 1, rows), 2),
            "change": np.round(random.normal(0, 3, rows), 1),
            "city": random.choice(["Oslo", "Bern", "Malmö", "Lima"], rows),
            "plan": random.choice(["basic", "plus", None], rows),
        }
    )
    score = frame["unit.price"] / 2000 - frame.change / 4 + (frame.city == "Oslo")
    frame.loc[random.choice(rows, rows // 20), "change"] = np.nan
    frame["profit"] = np.round(100 * (score + random.normal(size=rows)), 2)
    return frame


def assert_same_optimum(fitted, local):
    """Both are scikit-learn estimators."""
    assert fitted.converged_
    assert fitted.summary_["rows"] == local.summary_["rows"]
    assert fitted.summary_["objective"] == pytest.approx(local.summary_["objective"], rel=2e-5)
    found, expected = (x.model_.weights for x in (fitted, local))
    assert found == pytest.approx(expected, rel=1e-3, abs=1e-3 * np.abs(expected).max())
