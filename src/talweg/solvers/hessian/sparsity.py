"""How much of the Hessian is worth keeping, going by what it costs against a step without it."""

import math
from typing import NamedTuple

from talweg.arrays import Floats
from talweg.matrix.gram import MOST_ENTRIES
from talweg.runtime.cost_model import cholesky_flops, gram_row, sizes
from talweg.solvers.objective import Objective

_MOST_FLOPS = 2e10
_SPARE_NANOSECONDS = 2e6
_STEPS_FOR_A_CORE = 1  # A core that leaves out much is not worth a long wait.


class Sparsity(NamedTuple):
    """Which entries are kept: the diagonal, and `[:height, :core]` below it.

    The core is the numbers and the smaller categories. The rest, the border, is diagonal if it is
    one category, whose levels never meet in a row. So one large category is cheap. A partial one
    has only a small core, the diagonal and the intercept's column.
    """

    features: int
    dense: int
    """The intercept, the numbers and their indicators."""
    core: int
    height: int
    sample: float
    """The rows to aim for, or infinity for all."""
    steps: float
    """What it costs, in steps of L-BFGS."""

    @property
    def is_whole(self) -> bool:
        return self.height == self.features

    @property
    def size(self) -> int:
        return self.features * (2 - self.is_whole) + self.height * self.core

    def parts(self, sums: Floats) -> tuple[Floats, Floats, Floats]:
        """For each output: the diagonal, the kept block, and any intercept's column."""
        end = self.features + self.height * self.core
        kept = sums[:, self.features : end].reshape(-1, self.height, self.core)
        return sums[:, : self.features], kept, sums[:, end:]


class Sparsities:
    """The patterns that suit an objective."""

    def __init__(self, objective: Objective) -> None:
        self._objective, self._bounds = objective, objective.features.level_bounds
        self._work, self._a_step = objective.work, objective.work.a_step(objective.family.size)

    def whole(self) -> Sparsity | None:
        """None if it would take too much memory or time, however slow the steps are without it."""
        bounds, objective = self._bounds, self._objective
        features, rows = objective.family.features, objective.rows
        core = features if bounds[-1] < features else bounds[max(len(bounds) - 2, 0)]
        if any(at.stop > core for at, _ in objective.penalty.roughness if at.start < features):
            core = features
        pairs = min(rows, 10 * features) * objective.sparse_entries**2 / 2
        if not self._fits(core, features) or pairs > 20 * self._work.a_pass + 1e8:
            return None
        return self._sparsity(core, features, self._work.scattered, passes=1.0)

    def partial(self) -> Sparsity:
        best = bare = self._sparsity(1, 1, 0, passes=0.0)
        for categories, core in enumerate(self._bounds):
            sparsity = self._sparsity(core, core, categories, passes=0.2)
            is_too_costly = sparsity.steps > bare.steps + _STEPS_FOR_A_CORE
            if is_too_costly or sparsity.is_whole or not self._fits(core, core):
                break
            best = sparsity
        return best

    def largest(self) -> Sparsity:
        """The whole one, or else the largest core that fits."""
        fitting = [(core, at) for at, core in enumerate(self._bounds) if self._fits(core, core)]
        core, categories = max(fitting, default=(1, 0))
        return self.whole() or self._sparsity(core, core, categories, passes=1.0)

    def numbers(self) -> Sparsity | None:
        """A partial one with all rows' products of the numbers, if they fit."""
        dense = self._bounds[0]
        return self._sparsity(dense, dense, 0, math.inf) if self._fits(dense, dense) else None

    def unsampled(self, sparsity: Sparsity) -> Sparsity:
        paired = (
            self._work.scattered
            if sparsity.is_whole
            else self._bounds.index(max(sparsity.core, sparsity.dense))
        )
        return self._sparsity(sparsity.core, sparsity.height, paired, math.inf)

    def graph_steps(self, edges: list[float]) -> float:
        """The cost of finding and factoring graphs with so many edges."""
        return 1 + self._work.graphs(edges) / self._a_step

    def _fits(self, core: int, height: int) -> bool:
        outputs = self._objective.family.outputs
        fits = core <= sizes().most_core and core * height * outputs <= MOST_ENTRIES
        return fits and cholesky_flops(core, height) * outputs <= _MOST_FLOPS

    def _sparsity(self, core: int, height: int, paired: float, passes: float) -> Sparsity:
        """`paired` is a row's entries that are kept and are no numbers. The sample may take as
        long as that many `passes`."""
        objective, work = self._objective, self._work
        a_row = gram_row(min(core, work.dense), paired)
        # The squared loss takes one Hessian only, and with every row in it one step.
        extra = _SPARE_NANOSECONDS * (3 if objective.loss.quadratic else 1)
        sample = max(10 * height, passes * (work.a_pass + work.overhead / 3 + extra) / a_row)
        sample = sample if sample < work.rows / 2 else math.inf
        steps = 1 + work.a_hessian(min(sample, work.rows), a_row, core, height) / self._a_step
        return Sparsity(objective.family.features, work.dense, core, height, sample, steps)
