"""Quasi-Newton rounds on merged gradients: they measure the gap to the optimum, and close it."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from talweg.arrays import Floats
from talweg.progress import Progress
from talweg.training.curvature import HessianShape
from talweg.training.objective import Objective, Point
from talweg.training.preconditioner import Preconditioner

_MOST_STEPS = 2_000
_MEMORY = 20


@dataclass(frozen=True)
class Goal:
    tol: float
    """The objective's greatest excess over its minimum, as a fraction of it."""
    floor: float
    """An objective below this is as good as zero."""
    precision: float
    """The largest change of a weight in the last step, as a fraction of the largest weight."""
    extra_steps: int
    """The steps that `precision` may take once `tol` is met."""


@dataclass(frozen=True)
class Finished:
    point: Point
    gap: float
    """A cautious estimate of the objective's excess over its minimum, as a fraction of it."""
    steps: int


def finish(
    objective: Objective,
    shape: HessianShape,
    squares: Floats,
    point: Point,
    goal: Goal,
    progress: Progress,
) -> Finished:
    """L-BFGS that starts from the Hessian, and takes a new one when progress has slowed."""
    history: deque[tuple[Floats, Floats]] = deque(maxlen=_MEMORY)
    preconditioner = Preconditioner(objective, shape, squares, point)
    steps = extra_steps = age = 0
    last_gain = np.inf
    while True:
        direction = _direction(point.gradient, history, preconditioner)
        gain = -0.5 * float(point.gradient @ direction)
        gap = _gap(objective, shape, point, gain) / max(point.value, goal.floor)
        if gap <= goal.tol:
            if np.abs(direction).max() <= goal.precision * np.abs(point.weights).max():
                # A step this small needs no pass over the data to tell what it gains.
                point = objective.predicted(point, direction, gain)
                break
            if gain <= 1e-6 * goal.floor or extra_steps >= goal.extra_steps:
                break
            extra_steps += 1
        if steps >= _MOST_STEPS:
            break
        # The squared loss has one Hessian everywhere, and its mean curvature never moves.
        if gain > last_gain / 20 and age >= shape.passes and _has_moved(preconditioner, point):
            preconditioner = Preconditioner(objective, shape, squares, point)
            history.clear()
            age, last_gain = 0, np.inf
            continue
        reached = _line_search(objective, point, direction)
        if reached is None:
            if not history:
                break
            history.clear()
            continue
        move, change = reached.weights - point.weights, reached.gradient - point.gradient
        if move @ change > 0:
            history.append((move, change))
        point, last_gain, steps, age = reached, gain, steps + 1, age + 1
        progress("Finishing", steps, None)
    return Finished(point, gap, steps)


def _has_moved(preconditioner: Preconditioner, point: Point) -> bool:
    built_at = preconditioner.point
    return (
        point.mean_curvature != built_at.mean_curvature
        and np.abs(point.weights - built_at.weights).max() > 0.1
    )


def _gap(objective: Objective, shape: HessianShape, point: Point, gain: float) -> float:
    """How far the minimum may be, given the `gain` that the next step promises."""
    if shape.is_whole:
        return 100 * abs(gain)  # Room for a sampled Hessian, or one from an earlier point.
    if objective.l2 == 0:
        return 1e4 * abs(gain)
    # The products that were left out may hide directions in which only the penalty curves.
    return 100 * abs(gain) + float(point.gradient @ point.gradient) / (2 * objective.l2)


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
