"""Columns that give the target away: a copy of it, in any unit or under other labels."""

from functools import partial
from itertools import pairwise

import numpy as np

from talweg.arrays import Floats
from talweg.matrix.products import add_transposed
from talweg.matrix.rows import Shard
from talweg.solvers.objective import Objective
from talweg.solvers.passes import TargetTransform

_ROWS = 4_096  # Of each shard.
_FEWEST_ROWS = 30
_UNEXPLAINED = 1e-6


def copies_of_target(objective: Objective, mean_loss: float, baseline: float) -> list[int]:
    """A feature of each term that alone explains the target, if the fit's `mean_loss` allows one.

    Under a log link a copy's effect is not linear, so there the loss tells nothing.
    """
    if mean_loss > 0.01 * baseline and objective.loss.link != "log":
        return []
    bounds, transform = objective.features.level_bounds, objective.spec.transform
    sums = objective.total(partial(_moments, objective.family.features, transform))
    totals, squares, products = sums[:-1].reshape(3, -1)
    rows, mean = totals[0], products[0] / totals[0]
    products, spread = products - mean * totals, sums[-1] - rows * mean**2
    if rows < _FEWEST_ROWS or not spread > 1e-9 * sums[-1]:
        return []
    variances = squares - np.square(totals) / rows
    explained = np.square(products) / np.maximum(variances, 1e-9 * rows)
    for start, stop in pairwise(bounds):
        counts = totals[start:stop]
        between = (np.square(products[start:stop]) / np.maximum(counts, 1)).sum()
        explained[start:stop] = 0.0
        explained[start] = between * (np.count_nonzero(counts) <= rows / 4)
    return np.flatnonzero(explained > (1 - _UNEXPLAINED) * spread).tolist()


def _moments(features: int, transform: TargetTransform, shard: Shard) -> Floats:
    """The sums of `x`, `x²` and `xy`, and then that of `y²`."""
    targets = (
        shard.targets[shard.start : shard.stop][:_ROWS] - transform.centre
    ) * transform.factor
    sums, ones = np.zeros((3, features)), np.ones(len(targets))
    for line, factors, power in zip(sums, (ones, ones, targets), (1.0, 2.0, 1.0), strict=True):
        add_transposed(shard.rows, shard.start, factors, line, power)
    return np.append(sums, targets @ targets)
