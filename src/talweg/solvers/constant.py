"""The model without features, which any other has to beat."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from talweg.matrix.rows import Shard
from talweg.matrix.subsets import Arrays, joined_rows, taken_rows
from talweg.runtime.threads import Threads
from talweg.solvers.objective import Objective, Point
from talweg.solvers.predictor import Predictor

_MOST_ROWS = 100_000
_HALVINGS = 24


def best_constant(objective: Objective, has_offsets: bool) -> Objective:
    """The objective with the best intercepts.

    A deviance has them in closed form, unless offsets multiply. Any other takes a bisection on a
    sample.
    """
    loss = objective.loss
    if not (loss.robust or (has_offsets and not loss.quadratic)):
        return objective
    parts = objective.collect(partial(_featureless, _MOST_ROWS / objective.rows))
    with Threads(1) as threads:
        sample = joined_rows(parts, np.arange(sum(len(x[6]) for x in parts)), threads)
    objective = objective.unrounded()
    spec = replace(objective.spec, family=Predictor(1))

    def way_down(intercept: float) -> float:
        return -np.sign(spec.sums(np.array([intercept]), True, sample)[0])

    intercept, step = float(objective.intercepts[0]), 1.0
    way = way_down(intercept)
    while way and step < 1e100 and way_down(intercept + way * step) == way:
        step *= 2
    for _ in range(_HALVINGS):
        intercept += way_down(intercept) * (step := step / 2)
    return replace(objective, intercepts=np.array([intercept]))


def beats_constant(objective: Objective, point: Point) -> bool | None:
    """Whether a linear fit gains clearly more over the best constant than its degrees of freedom
    cost, as in AIC.

    Those are counted as if no features overlapped. None if they leave too few rows to tell.
    """
    family, rows, loss = objective.family, objective.rows, objective.loss
    curvature = point.mean_curvature if not loss.kinked else 1.0
    own, ridge = (
        objective.features.squares * curvature / rows,
        family.linear(objective.penalty.ridge),
    )
    shares = own / (own + ridge + 1e-300) * (family.linear(point.weights) != 0)
    spent = float(shares[:, 1:].mean(axis=0).sum()) * max(family.outputs - 1, 1)
    if spent > rows / 2:
        return None
    noise = point.mean_square_gradient / max(family.outputs * point.mean_curvature, 1e-300)
    noise = (point.mean_loss if loss.kinked else noise) * rows / (rows - spent)
    gain = 2 * rows * (objective.baseline - point.mean_loss)
    return bool(
        gain > noise * 2 * (spent + math.sqrt(2 * spent)) + 1e-9 * rows * objective.baseline
    )


def _featureless(share: float, shard: Shard) -> Arrays:
    rows = np.arange(shard.start, shard.stop)[: int(np.ceil(share * shard.size))]
    return taken_rows(shard._replace(rows=shard.rows.up_to_feature(1)), rows)
