"""Quasi-Newton rounds on merged gradients: they measure the gap to the optimum, and close it."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from talweg.arrays import Floats
from talweg.progress import Progress
from talweg.training.objective import Objective, Point
from talweg.training.preconditioner import Preconditioner

_MOST_STEPS = 2_000
_MEMORY = 20


@dataclass(frozen=True)
class Precision:
    """A small gap can hide a wrong weight, so the finish goes on until the weights settle."""

    change: float
    """The largest change of a weight in the last step, as a fraction of the largest weight."""
    most_steps: int
    """The steps to spend on that once the gap is certain to be small."""
    measures_last: bool = True
    """Whether the last step gets a pass over the data, or its loss is predicted."""


@dataclass(frozen=True)
class Finished:
    point: Point
    gap: float
    """A cautious estimate of the objective's excess over its minimum, as a fraction of it."""
    steps: int
    settled: bool


def finish(
    objective: Objective,
    preconditioner: Preconditioner,
    point: Point,
    tol: float,
    precision: Precision,
    progress: Progress,
) -> Finished:
    """L-BFGS that starts from the Hessian, and takes a new one when progress has slowed."""
    history: deque[tuple[Floats, Floats]] = deque(maxlen=_MEMORY)
    preconditioner.update(point)
    steps = extra_steps = age = 0
    last_gain = np.inf
    while True:
        direction = _direction(point.gradient, history, preconditioner)
        gain = abs(float(point.gradient @ direction)) / 2
        value = max(point.value, objective.negligible)
        settled = objective.is_local(direction) and bool(
            np.abs(direction).max() <= precision.change * np.abs(point.weights).max()
        )
        # The promised gain, with room for a sampled or dated Hessian, is believed once the steps
        # have died down. Until then only the penalty's curvature is certain.
        believed = (settled and preconditioner.shape.is_whole) or gain <= 1e-15 * value
        bound = objective.excess_bound(point) if objective.l2 or not settled else 1e4 * gain
        gap = min(1.0, (100 * gain + (0.0 if believed else bound)) / value)
        if gap <= tol and settled:
            if precision.measures_last:
                point = objective.at(point.weights + direction)
            else:
                point = objective.predicted(point, direction, gain)
            return Finished(point, gap, steps, settled=True)
        if gain <= 1e-6 * objective.negligible:
            return Finished(point, min(gap, 100 * gain / value), steps, settled=True)
        if steps >= _MOST_STEPS or (gap <= tol and extra_steps >= precision.most_steps):
            return Finished(point, gap, steps, settled=gain <= 1e-15 * value)
        slow = gain > last_gain / 20 and age >= preconditioner.shape.passes
        if slow and preconditioner.is_dated(point):
            preconditioner.update(point)
            history.clear()
            age, last_gain = 0, np.inf
            continue
        reached = _line_search(objective, point, direction)
        if reached is None:
            if not history:
                return Finished(point, gap, steps, settled=True)  # As far as rounding allows.
            history.clear()
            continue
        move, change = reached.weights - point.weights, reached.gradient - point.gradient
        if move @ change > 0:
            history.append((move, change))
        point, last_gain = reached, gain
        steps, age, extra_steps = steps + 1, age + 1, extra_steps + (gap <= tol)
        progress("Finishing", steps, None)


def _direction(
    gradient: Floats, history: deque[tuple[Floats, Floats]], preconditioner: Preconditioner
) -> Floats:
    rest, shares = -gradient, []
    for move, change in reversed(history):
        shares.append((move @ rest) / (move @ change))
        rest -= shares[-1] * change
    direction = preconditioner.solve(rest)
    for move, change in history:
        direction += (shares.pop() - (change @ direction) / (move @ change)) * move
    return direction


def _line_search(objective: Objective, start: Point, direction: Floats) -> Point | None:
    """The first better point along `direction`, or None if rounding hides any."""
    slope, length = float(start.gradient @ direction), 1.0
    for _ in range(40 if slope < 0 else 0):
        point = objective.at(start.weights + length * direction)
        end_slope = float(point.gradient @ direction)
        # Near the optimum the objective's change drowns in rounding, but its slope does not.
        if abs(point.value - start.value) <= 1e-13 * start.value:
            if abs(end_slope) < -0.99 * slope:
                return point
            if end_slope < 0:
                return None
        elif point.value <= start.value + 1e-4 * length * slope:
            return point
        secant = slope / (slope - end_slope) if end_slope > slope else 0.0
        length *= min(max(secant, 0.01), 0.5)
    return None
