"""L-BFGS to the optimum, on merged gradients. A kink is smoothed away by continuation."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from talweg.solvers.hessian.preconditioner import Preconditioner
from talweg.solvers.lbfgs import LBFGS
from talweg.solvers.objective import Objective, Point
from talweg.solvers.stopping import StoppingRule, gap_when_stuck

FIRST_ROUNDING = 0.1
"""Of a kinked loss, in units of the target's spread."""

Listener = Callable[[Point], None]


@dataclass(frozen=True)
class Minimum:
    point: Point
    gap: float
    """A bound on the objective's excess over its minimum, as a fraction of it."""
    steps: int
    settled: bool
    lbfgs: LBFGS
    """At the last point that has a gradient."""

    @property
    def preconditioner(self) -> Preconditioner:
        return self.lbfgs.preconditioner


def minimise(
    objective: Objective,
    preconditioner: Preconditioner,
    point: Point,
    rule: StoppingRule,
    listener: Listener = lambda _: None,
) -> Minimum:
    """From a `point` of `objective`, whose kink, if it has one, is rounded off less and less.

    The exact objective's gap is at most the rounded one's, plus what the rounding adds to the loss.
    """
    if not objective.loss.kinked:
        return descend(objective, preconditioner, point, rule, listener)
    parameter, rounding = objective.spec.transform.params
    allowed, steps = min(rule.tol / 2, rule.kink), 0
    most_steps = min(rule.most_steps, 20)
    last = replace(rule, tol=rule.tol / 2, most_steps=most_steps, measures_last=True)
    aim = StoppingRule(1e-2, is_rough=True)
    while True:
        done = descend(objective, preconditioner, point, aim, listener)
        exact = objective.unrounded().at(done.point.weights, with_gradient=False)
        steps += done.steps
        # Outliers swell the loss, and must not excuse a blunt fit of the other rows.
        slack = max(done.point.value - exact.value, 0.0) / min(max(exact.value, 1e-7), 1.0)
        is_sharp = slack <= allowed or rounding < 1e-11
        if is_sharp and aim is last:
            return Minimum(exact, min(1.0, done.gap + slack), steps, True, done.lbfgs)
        # The slack goes with the rounding's square where residuals are dense.
        shrink = 1.0 if is_sharp else 0.7 * math.sqrt(allowed / slack)
        aim = last if shrink >= 0.1 else StoppingRule(min(1e-2, slack / 10), is_rough=True)
        rounding *= max(shrink, 0.1)
        objective = objective.on(params=(parameter, rounding))
        point = objective.at(done.point.weights)
        preconditioner.update(objective, point)


def descend(
    objective: Objective,
    preconditioner: Preconditioner,
    point: Point,
    rule: StoppingRule,
    listener: Listener = lambda _: None,
) -> Minimum:
    """Take steps until the `rule` stops them."""
    lbfgs, steps, within_tol = LBFGS(objective, preconditioner, point), 0, 0
    while not (verdict := rule.verdict(lbfgs, steps, within_tol)).stops:
        if not lbfgs.advance():
            return Minimum(lbfgs.point, gap_when_stuck(lbfgs, verdict.gap), steps, True, lbfgs)
        steps, within_tol = steps + 1, within_tol + (verdict.gap <= rule.tol)
        listener(lbfgs.point)
    point = lbfgs.point
    if verdict.last_step == "measured":
        last = objective.at(point.weights + lbfgs.direction)
        point = last if last.value <= point.value + objective.noise(point) else point
    elif verdict.last_step == "predicted":
        point = objective.predicted(point, lbfgs.direction, lbfgs.gain)
    return Minimum(point, verdict.gap, steps, verdict.settled, lbfgs)
