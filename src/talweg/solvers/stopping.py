"""When steps may stop, and what may then be claimed of the gap to the optimum."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np

from talweg.runtime.cost_model import sizes
from talweg.solvers.hessian.blocks import RANK_TOLERANCE
from talweg.solvers.hessian.preconditioner import Preconditioner
from talweg.solvers.lbfgs import LBFGS
from talweg.solvers.objective import Objective

_MOST_HIDDEN = 0.01  # Of the largest weight.
_STEPS_TO_SATURATE = 80  # Each takes a separated row about one unit of its score further.
_WORTH_ANOTHER = 0.01  # Of the held-out loss.
_AS_GOOD_AS_EXACT = 1e-5  # Of the linear model's. Without noise, every cycle would halve the rest.
_LONG_CYCLE = 1e8  # Cells. Another of these has to add a fair part to all that was gained.
_WORTH_A_LONG_ONE = 0.03
_FINDING_CYCLES = 4
_FOUND = 0.05


class Verdict(NamedTuple):
    gap: float
    """A bound on the objective's excess over its minimum, as a fraction of it."""
    stops: bool
    settled: bool
    """Whether the weights have."""
    last_step: Literal["none", "measured", "predicted"] = "none"


@dataclass(frozen=True)
class StoppingRule:
    """A small gap can hide a wrong weight, so L-BFGS goes on until the weights settle."""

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

    @classmethod
    def of_fit(
        cls, objective: Objective, preconditioner: Preconditioner, tol: float, small: bool
    ) -> Self:
        """A `small` table's passes are so cheap that its fit goes on to many digits."""
        spare = objective.work.spare_steps(objective.family.size)
        is_whole, steps = preconditioner.sparsity.is_whole, min(spare, 300)
        if preconditioner.whole and preconditioner.suits_newton:
            # Its steps prove the gap and settle the weights, so allow for changing over to it.
            steps = max(steps, 10 + (0 if is_whole else math.ceil(preconditioner.whole.steps)))
        is_small = small and spare >= 30
        sparse_features = objective.family.features - objective.features.level_bounds[-1]
        # With more features than rows, further digits are slow and only tell of the penalty.
        if is_small and spare >= 300 and (is_whole or sparse_features <= objective.rows):
            change = 1e-11 if is_whole and not preconditioner.is_exact else 1e-9
        elif not is_whole:
            change = 1e-5 if spare >= 100 else 1e-4
        elif is_small:
            change = 1e-6
        else:  # The step after the last would be ten to a hundred times smaller again.
            change, steps = 5e-4, 10
        if objective.penalty.is_zero and objective.loss.link != "identity":
            steps = max(steps, _STEPS_TO_SATURATE)
        kink = 1e-5 if is_small and is_whole else 1.0
        limit = min(max(10 * spare, cls.step_limit), sizes().most_steps)
        return cls(tol, change, steps, measures_last=is_small, kink=kink, step_limit=limit)

    def is_patient(self, preconditioner: Preconditioner) -> bool:
        """Where a few steps were all that was allowed, nobody should expect the last digits."""
        return self.most_steps >= 300 or preconditioner.is_exact

    def verdict(self, lbfgs: LBFGS, steps: int, steps_within_tol: int) -> Verdict:
        objective, point, gain = lbfgs.objective, lbfgs.point, lbfgs.gain
        value, settled = max(point.value, objective.negligible), self._has_settled(lbfgs)
        # The promised gain, with room for a sampled or dated Hessian, is believed once the steps
        # have died down. Until then only the penalty's curvature is certain.
        is_whole, is_rounding = lbfgs.preconditioner.sparsity.is_whole, gain <= 1e-15 * value
        believed = (settled and is_whole) or is_rounding
        gap = (4 if self.is_rough and not is_whole else 100) * gain / value
        if not (believed or self.is_rough):
            least = RANK_TOLERANCE * lbfgs.preconditioner.diagonal.ravel()
            bound = objective.excess_bound(point, least) / value
            gap = gap + bound if is_whole else max(bound, gain / value)
        if (gap := min(gap, 1.0)) <= self.tol and settled:
            if self.measures_last and not is_rounding:
                return Verdict(gap, True, True, "measured")
            return Verdict(gap, True, True, "predicted" if believed else "none")
        # Under l1 or no penalty the optimum need not be one point, so its weights may never settle.
        # Steps on a gradient that is only rounding would send them off along the null space.
        is_singular = objective.least_ridge < RANK_TOLERANCE * point.mean_curvature
        may_wander = not objective.penalty.is_smooth or (is_singular and steps_within_tol >= 5)
        floor = 1e-15 if is_singular and is_whole and lbfgs.slowing >= 1 else 1e-17 * may_wander
        if gain <= 1e-6 * objective.negligible + floor * value:
            return Verdict(min(gap, 100 * gain / value), True, True)
        is_spent = gap <= self.tol and steps_within_tol >= self.most_steps
        return Verdict(gap, is_spent or steps >= self.step_limit, is_rounding)

    def _has_settled(self, lbfgs: LBFGS) -> bool:
        objective, point, step = lbfgs.objective, lbfgs.point, lbfgs.direction
        if self.change < math.inf:
            largest, sparsity = np.abs(point.weights).max(), lbfgs.preconditioner.sparsity
            if not np.abs(step).max() <= self.change * largest:
                return False
            # Without their products, the step between two nearly collinear numbers is short however
            # far it is to go. Only the penalty is sure to curve that way.
            if objective.least_ridge and sparsity.core < sparsity.dense:
                gradient = objective.family.linear(objective.least_subgradient(point))
                hidden = np.abs(gradient[:, 1 : sparsity.dense]).max() / objective.least_ridge
                if hidden > _MOST_HIDDEN * largest:
                    return False
        return objective.is_local(step)


def gap_when_stuck(lbfgs: LBFGS, gap: float) -> float:
    """Once rounding hides any better point. Only a whole Hessian can then say more."""
    value = max(lbfgs.point.value, lbfgs.objective.negligible)
    return min(gap, 1e4 * lbfgs.gain / value) if lbfgs.preconditioner.sparsity.is_whole else gap


def is_rough_enough(lbfgs: LBFGS, held_out: float) -> bool:
    """For a fit that is only to be compared with others, whose least loss is `held_out` so far."""
    # Costly steps may leave a few rows' share of the loss, which chance decides anyway.
    share = min(max(3 / lbfgs.objective.rows, 1e-4), 1.5e-3)
    scale = max(lbfgs.point.value, held_out if held_out < math.inf else 0.0)
    return lbfgs.gain <= (1e-5 if lbfgs.preconditioner.sparsity.is_whole else share) * scale


def cannot_change_the_choice(lbfgs: LBFGS, held_out: float, least: float) -> bool:
    """A partial or dated Hessian promises little along flat directions, whatever lies there."""
    is_whole = lbfgs.preconditioner.sparsity.is_whole
    if is_whole and lbfgs.objective.is_local(lbfgs.direction):
        return True
    harmless = max(held_out - least, (1e-3 if is_whole else 0.05) * least)
    return lbfgs.objective.excess_bound(lbfgs.point) <= harmless


def ends_the_cycles(held_out: Sequence[float], cells: float) -> bool:
    """Early stopping, by the linear model's loss and each cycle's. The last took these `cells`."""
    linear, last, cycle = held_out[0], held_out[-1], len(held_out) - 2
    worth = max(_WORTH_ANOTHER * last, _AS_GOOD_AS_EXACT * linear)
    if cells > _LONG_CYCLE:
        worth = max(worth, _WORTH_A_LONG_ONE * (linear - last))
    # Factors take a while to find their way out of zero, most of all among many columns.
    is_early = cycle < _FINDING_CYCLES and 2 * cells < _LONG_CYCLE
    is_looking = is_early and not min(held_out) < (1 - _FOUND) * linear
    return bool(cycle) and not is_looking and min(held_out[:-1]) - last < worth
