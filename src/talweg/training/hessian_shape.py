"""How much of the Hessian is worth keeping, going by what it costs against a step without it.

Times are in nanoseconds, to within a factor of two on a current processor.
"""

import math
from typing import NamedTuple

from talweg.arrays import Floats
from talweg.training.objective import Objective

MOST_ENTRIES = 1 << 24
_MOST_CORE = 3_000
_MOST_FLOPS = 2e10
_A_STEP, _A_JOB = 8e4, 3e8  # Before any row is read: on this machine, and on Spark.
_FETCHING = 5
_SPARE = 2e6
_STEPS_FOR_A_CORE = 1  # A core that leaves out much is not worth a long wait.


class HessianShape(NamedTuple):
    """Which entries are kept: the diagonal, and `[:height, :core]` below it.

    The core is the numbers and the smaller categories. The rest, the border, is diagonal if it is
    one category, whose levels never meet in a row. So one large category is cheap. A partial shape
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
    """What it costs, in steps of the finish."""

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


class Shapes:
    """The shapes that suit an objective."""

    def __init__(self, objective: Objective) -> None:
        self._objective, self._bounds = objective, objective.features.level_bounds
        self._scattered = len(self._bounds) - 1 + objective.sparse_entries
        self._a_row = 3 + 0.3 * self._bounds[0] + 0.7 * self._scattered
        self._fixed = _A_STEP
        if objective.engine.costly_rounds:  # A pass is then mostly the fetching of its rows.
            self._a_row, self._fixed = self._a_row * _FETCHING, _A_JOB

    def whole(self) -> HessianShape | None:
        """None if it would take too much memory or time, however slow the steps are without it."""
        bounds, objective = self._bounds, self._objective
        features, rows = objective.form.features, objective.rows
        core = features if bounds[-1] < features else bounds[max(len(bounds) - 2, 0)]
        pairs = min(rows, 10 * features) * objective.sparse_entries**2 / 2
        if not self._fits(core, features) or pairs > 20 * rows * self._a_row + 1e8:
            return None
        return self._shape(core, features, self._scattered, passes=1.0)

    def partial(self) -> HessianShape:
        best = bare = self._shape(1, 1, 0, passes=0.0)
        for categories, core in enumerate(self._bounds):
            shape = self._shape(core, core, categories, passes=0.2)
            too_dear = shape.steps > bare.steps + _STEPS_FOR_A_CORE
            if too_dear or shape.is_whole or not self._fits(core, core):
                break
            best = shape
        return best

    def largest(self) -> HessianShape:
        """The whole one, or else the largest core that fits."""
        fitting = [(core, at) for at, core in enumerate(self._bounds) if self._fits(core, core)]
        core, categories = max(fitting, default=(1, 0))
        return self.whole() or self._shape(core, core, categories, passes=1.0)

    def numbers(self) -> HessianShape | None:
        """A partial one with all rows' products of the numbers, if they fit."""
        dense = self._bounds[0]
        return self._shape(dense, dense, 0, math.inf) if self._fits(dense, dense) else None

    def unsampled(self, shape: HessianShape) -> HessianShape:
        paired = (
            self._scattered if shape.is_whole else self._bounds.index(max(shape.core, shape.dense))
        )
        return self._shape(shape.core, shape.height, paired, math.inf)

    def graph_steps(self, edges: list[float]) -> float:
        """The cost of finding and factoring graphs with so many edges."""
        objective = self._objective
        finding = 30 * objective.rows * len(edges) / objective.workers
        return 1 + (finding + sum(500 * count + 1e6 for count in edges)) / self._a_step

    @property
    def _a_step(self) -> float:
        objective, form = self._objective, self._objective.form
        a_pass = form.outputs / objective.workers * objective.rows * self._a_row
        return self._fixed + a_pass + 15 * form.size

    def _fits(self, core: int, height: int) -> bool:
        outputs = self._objective.form.outputs
        fits = core <= _MOST_CORE and core * height * outputs <= MOST_ENTRIES
        return fits and _flops(core, height) * outputs <= _MOST_FLOPS

    def _shape(self, core: int, height: int, paired: float, passes: float) -> HessianShape:
        """`paired` is a row's entries that are kept and are no numbers. The sample may take as
        long as that many `passes`."""
        objective, form, dense = self._objective, self._objective.form, self._bounds[0]
        rows, near = objective.rows, min(core, dense)
        a_pass = rows * self._a_row
        a_sample = near * (near / 40 + paired / 6) + paired**2 / 2 + 3 * (near + paired)
        # The squared loss takes one Hessian only, and with every row in it one step.
        spare = passes * (
            a_pass + self._fixed / 3 + _SPARE * (3 if objective.loss.quadratic else 1)
        )
        sample = max(10 * height, spare / a_sample)
        sample = sample if sample < rows / 2 else math.inf
        shared = form.outputs / objective.workers
        serial = form.outputs * (_flops(core, height) / 30 + 8 * core * height)
        steps = 1 + (shared * min(sample, rows) * a_sample + serial) / self._a_step
        return HessianShape(form.features, dense, core, height, sample, steps)


def _flops(core: int, height: int) -> float:
    return core * core * (height - 2 * core / 3)
