"""Quasi-Newton rounds on merged gradients: they measure the gap to the optimum, and close it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from talweg.training.descent import Descent
from talweg.training.hessian import RANK_TOLERANCE
from talweg.training.objective import Objective, Point
from talweg.training.preconditioner import Preconditioner

FIRST_ROUNDING = 0.1
"""Of a kinked loss, in units of the target's spread."""

_MOST_HIDDEN = 0.01  # Of the largest weight.

Listener = Callable[[Point], None]


@dataclass(frozen=True)
class Precision:
    """A small gap can hide a wrong weight, so the finish goes on until the weights settle."""

    tol: float
    change: float = math.inf
    """The largest change of a weight in the last step, as a fraction of the largest weight."""
    most_steps: int = 0
    """The steps to spend on that once the gap is certain to be small."""
    measures_last: bool = False
    """Whether the last step gets a pass over the data, or its loss is predicted."""
    is_rough: bool = False
    """Whether the promised gain may stand for the gap, as on the way to a later fit."""
    kink: float = 1.0
    """The gap that rounding a kink off may leave, if that is less than a part of `tol`."""
    step_limit: int = 2_000


@dataclass(frozen=True)
class Finished:
    point: Point
    gap: float
    """A cautious estimate of the objective's excess over its minimum, as a fraction of it."""
    steps: int
    settled: bool
    descent: Descent
    """At the last point that has a gradient."""

    @property
    def preconditioner(self) -> Preconditioner:
        return self.descent.preconditioner


def finish(
    objective: Objective,
    preconditioner: Preconditioner,
    point: Point,
    precision: Precision,
    listener: Listener = lambda _: None,
) -> Finished:
    """From a `point` of `objective`, whose kink, if it has one, is rounded off less and less.

    The exact objective's gap is at most the rounded one's, plus what the rounding adds to the loss.
    """
    if not objective.loss.kinked:
        return descend(objective, preconditioner, point, precision, listener)
    option, rounding = objective.problem.goal.shape
    allowed, steps = min(precision.tol / 2, precision.kink), 0
    most_steps = min(precision.most_steps, 20)
    last = replace(precision, tol=precision.tol / 2, most_steps=most_steps, measures_last=True)
    aim = Precision(1e-2, is_rough=True)
    while True:
        done = descend(objective, preconditioner, point, aim, listener)
        exact = objective.unrounded().at(done.point.weights, with_gradient=False)
        steps += done.steps
        # Outliers swell the loss, and must not excuse a blunt fit of the other rows.
        slack = max(done.point.value - exact.value, 0.0) / min(max(exact.value, 1e-7), 1.0)
        is_sharp = slack <= allowed or rounding < 1e-11
        if is_sharp and aim is last:
            return Finished(exact, min(1.0, done.gap + slack), steps, True, done.descent)
        # The slack goes with the rounding's square where residuals are dense.
        shrink = 1.0 if is_sharp else 0.7 * math.sqrt(allowed / slack)
        aim = last if shrink >= 0.1 else Precision(min(1e-2, slack / 10), is_rough=True)
        rounding *= max(shrink, 0.1)
        objective = objective.on(shape=(option, rounding))
        point = objective.at(done.point.weights)
        preconditioner.update(objective, point)


def descend(
    objective: Objective,
    preconditioner: Preconditioner,
    point: Point,
    precision: Precision,
    listener: Listener = lambda _: None,
) -> Finished:
    """Take steps until the gap is small and the weights have settled."""
    descent = Descent(objective, preconditioner, point)
    steps, extra_steps, tol = 0, 0, precision.tol
    while True:
        point, direction, gain = descent.point, descent.direction, descent.gain
        value, settled = max(point.value, objective.negligible), _has_settled(descent, precision)
        # The promised gain, with room for a sampled or dated Hessian, is believed once the steps
        # have died down. Until then only the penalty's curvature is certain.
        is_whole = preconditioner.shape.is_whole
        believed = (settled and is_whole) or gain <= 1e-15 * value
        gap = (4 if precision.is_rough and not is_whole else 100) * gain / value
        if not (believed or precision.is_rough):
            least = RANK_TOLERANCE * preconditioner.diagonal.ravel()
            bound = objective.excess_bound(point, least) / value
            gap = gap + bound if is_whole else max(bound, gain / value)
        gap = min(gap, 1.0)
        if gap <= tol and settled:
            if precision.measures_last and gain > 1e-15 * value:
                last = objective.at(point.weights + direction)
                point = last if last.value <= point.value + objective.noise(point) else point
            elif believed:
                point = objective.predicted(point, direction, gain)
            return Finished(point, gap, steps, True, descent)
        # Under l1 or no penalty the optimum need not be one point, so its weights may never settle.
        # Steps on a gradient that is only rounding would send them off along the null space.
        is_singular = objective.l2 < RANK_TOLERANCE * point.mean_curvature
        floor = 1e-17 if objective.l1 or (is_singular and extra_steps >= 5) else 0.0
        floor = 1e-15 if is_singular and is_whole and descent.slowing >= 1 else floor
        if gain <= 1e-6 * objective.negligible + floor * value:
            return Finished(point, min(gap, 100 * gain / value), steps, True, descent)
        if steps >= precision.step_limit or (gap <= tol and extra_steps >= precision.most_steps):
            return Finished(point, gap, steps, gain <= 1e-15 * value, descent)
        if not descent.advance():  # As far as rounding allows.
            gap = min(gap, 1e4 * gain / value) if is_whole else gap
            return Finished(point, gap, steps, True, descent)
        steps, extra_steps = steps + 1, extra_steps + (gap <= tol)
        listener(descent.point)


def _has_settled(descent: Descent, precision: Precision) -> bool:
    objective, point, step = descent.objective, descent.point, descent.direction
    if precision.change < math.inf:
        largest, shape = np.abs(point.weights).max(), descent.preconditioner.shape
        if not np.abs(step).max() <= precision.change * largest:
            return False
        # Without their products, the step between two nearly collinear numbers is short however
        # far it is to go. Only the penalty is sure to curve that way.
        if objective.l2 and shape.core < shape.dense:
            slopes = objective.form.linear(objective.least_slope(point))[:, 1 : shape.dense]
            if np.abs(slopes).max() > _MOST_HIDDEN * objective.l2 * largest:
                return False
    return objective.is_local(step)
