"""The terms of an additive model: centred, pure, and monotone where that was asked for."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from planted import features, planted

from talweg import Classifier, Regressor

pytestmark = pytest.mark.filterwarnings("ignore::talweg.TalwegWarning")


def contributions(fitted, X):
    model, found = fitted.model_, {}
    for term, at in list(model.encoder.features_of.items())[1:]:
        alone, weights = Regressor(), np.zeros(model.encoder.width)
        weights[at] = model.parameters[at]
        alone.model_ = replace(model, parameters=weights)
        found[term.name] = alone.predict(X)
    return found


@pytest.mark.parametrize("cells", [1e9, 40_000])
def test_terms_are_centred_and_pairs_hold_no_main_effect(random, assume, cells):
    assume(sample_cells=cells)
    table, weights = planted(6000), random.uniform(0.1, 3, 6000)
    table["second"] += table["first"] / 2 + 1
    fitted = Regressor(model="additive").fit(table, "y", weights)
    parts = contributions(fitted, table)
    np.testing.assert_allclose(sum(parts.values()) + fitted.intercept_, fitted.predict(table))
    deviations = {name: np.average(x**2, weights=weights) ** 0.5 for name, x in parts.items()}
    assert fitted.summary_["terms"] == sorted(parts, key=lambda name: -deviations[name])
    np.testing.assert_allclose(fitted.model_.family.importances[1:], [*deviations.values()], 1e-4)
    np.testing.assert_allclose([weights @ x / 6000 for x in parts.values()], 0, atol=1e-5)
    for pair, others in (
        ("slope:plan", [table.slope, *(table.plan == level for level in "abcde")]),
        ("first:second", [table["first"], table.second]),
    ):
        np.testing.assert_allclose(np.dot(others, weights * parts[pair]) / 6000, 0, atol=1e-5)


def test_bands_cover_the_true_curve():
    covered = []
    for seed in range(10):
        table = features(2000, seed)[["wave"]]
        y = np.sin(2 * table.wave) + np.random.default_rng([seed, 1]).normal(size=2000)
        model = Regressor(model="additive").fit(table, y).model_
        true = np.sin(2 * model.encoder.terms[1].knots) - np.sin(2 * table.wave).mean()
        covered.append(np.abs(model.weights[0, 1:] - true) < 1.96 * model.family.errors[0, 1:])
    assert 0.92 < np.concatenate(covered).mean() < 0.995


@pytest.mark.parametrize("seed", range(6))
def test_directions_hold_in_every_row(assume, seed):
    """The data go against them, in curves and in pairs."""
    random, table = np.random.default_rng(seed), planted(4000, seed)
    table["second"] += table["first"]
    table["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(4000) // 8, "D")
    table["y"] += np.sin(np.arange(4000) / 300) + (np.arange(4000) // 8 % 7 == 2)
    table.loc[::20, "slope"] = np.nan
    assume(**{"sample_cells": 30_000} if seed % 2 else {})
    rising, falling = ["wave", "first", "slope", "day", "step"], ["second", "bowl"]
    options = {"increasing": rising, "decreasing": falling, "bands": "step=0.2,0.5,0.500001,0.9"}
    options |= {"model": "additive", "cross": ["first:second", "wave:town", "day:bowl"]}
    if seed < 4:
        predict = (model := Regressor(**options).fit(table, "y")).predict
    else:
        model = Classifier(**options).fit(table.assign(y=table.y > 1), "y")
        predict = model.decision_function
    assert model.converged_
    assert {"first:second", "wave:town", *["slope:plan"][: seed < 5]} <= set(
        model.summary_["terms"]
    )
    rows = features(40, seed + 100).replace({"plan": {"e": "new"}, "town": {"t1": "new"}})
    rows = rows.assign(day=random.choice(table.day, 40)).loc[rows.index.repeat(200)]
    for name in rising + falling:
        steps = np.sort(np.r_[random.normal(0, 2, 198), 0.5, 0.5000005])
        steps = table.day[2000] + pd.to_timedelta(100 * steps, "D") if name == "day" else steps
        changes = np.diff(predict(rows.assign(**{name: np.tile(steps, 40)})).reshape(40, -1))
        assert (changes if name in rising else -changes).min() > -1e-12


def test_a_direction_that_the_data_keep_costs_nothing(random):
    X = pd.DataFrame({"x": random.normal(size=8000), "z": random.uniform(0, 2, 8000)})
    true = np.tanh(2 * X.x) * X.z
    y = true + random.normal(0, 0.5, 8000)
    free, bound = (Regressor(model="additive", increasing=x).fit(X, y) for x in ([], "x"))
    assert np.mean((bound.predict(X) - true) ** 2) < 1.5 * np.mean((free.predict(X) - true) ** 2)
