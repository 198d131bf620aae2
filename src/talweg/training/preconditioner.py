"""Keeps as much of the Hessian as pays, and turns a gradient into a Newton step with it."""

import math
from functools import partial

import numpy as np

from talweg.arrays import Floats
from talweg.training.curvature import shard_hessian
from talweg.training.hessian import Centred, Hessian
from talweg.training.hessian_shape import HessianShape, Shapes
from talweg.training.nesting import Nesting, nestings
from talweg.training.objective import Objective, Point

_STEPS_SAVED = 20  # By a whole Hessian, on a table that is easy without one. A sample saves half.


class Preconditioner:
    """For one set of rows. It keeps their Hessian while the penalty changes.

    Where the whole Hessian is dear it starts with a partial one, and changes over once the steps
    have cost as much as the whole would have. So a wrong guess about doubles a fit at worst.
    """

    hessian: Hessian
    _age: int
    """The steps since it was taken."""

    def __init__(self, objective: Objective, like: "Preconditioner | None" = None) -> None:
        """`like` is for other rows of the same table, and has found out what they need."""
        shapes = Shapes(objective)
        self.whole: HessianShape | None = shapes.whole()
        self.suits_newton = objective.form.outputs == 1 and not objective.loss.robust
        """Whether a step of the whole Hessian has about the right length as it stands."""
        self._steps: int = like._steps if like else 0
        self._sums: Floats | None = None
        saved = _STEPS_SAVED / (2 if self.whole and self.whole.sample < math.inf else 1)
        # Without a penalty, only the whole Hessian can tell a flat direction from the optimum.
        patience = max(saved, self._steps) if objective.l2 or objective.l1 else math.inf
        if self.whole and self.whole.steps <= patience:
            self.shape = self.whole
        else:
            self.shape = shapes.partial()
        self._nestings: list[Nesting] = like._nestings if like else []
        if not (like or self.shape.is_whole or objective.l1) and objective.l2:
            self._nestings = nestings(objective, self.shape.core)

    @property
    def is_exact(self) -> bool:
        return self.suits_newton and self.shape.is_whole

    def prepare(self, objective: Objective, point: Point) -> None:
        """Take a first Hessian, or put the objective's penalty on the last."""
        if self._sums is None:
            self.update(objective, point)
        elif objective.l2 != self._l2:
            self._penalise(self._sums, objective)

    def renew(self, objective: Objective, point: Point, slowing: float) -> bool:
        """Before each step, take a new Hessian if that is worth its cost, and say so.

        `slowing` is the gain that the step promises, over that of the one before.
        """
        self._age, self._steps = self._age + 1, self._steps + 1
        if self.whole and not self.shape.is_whole and self._steps > self.whole.steps:
            self.shape = self.whole
        else:
            wait, pace = (1, 0.05) if self.shape.is_whole else (3, 0.5)
            is_slow = self._age - 1 >= wait * self.shape.steps and slowing > pace
            if not is_slow or not self._is_dated(objective, point):
                return False
        self.update(objective, point)
        self._age = 1
        return True

    def _is_dated(self, objective: Objective, point: Point) -> bool:
        step = point.weights - self._weights
        return bool(step.any()) if objective.loss.kinked else not objective.is_local(step)

    def update(self, objective: Objective, point: Point) -> None:
        """Take the Hessian at `point`."""
        shape, self._weights, self._age = self.shape, point.weights, 0
        # A feature's squares times its rarity add up to its equal share of the sample.
        share = min(shape.sample, 1e100) / shape.height / objective.problem.share
        rarity = share / np.maximum(objective.features.squares[: shape.height], 1.0)
        self._curvature = max(point.mean_curvature, 1e-300)
        arguments = objective.problem, shape, point.weights, rarity, self._curvature
        sums = objective.total(partial(shard_hessian, *arguments), len(point.weights) + len(rarity))
        sums /= point.total_weight
        self._sums = sums.reshape(objective.form.outputs, -1)
        self._penalise(self._sums, objective)

    def _penalise(self, sums: Floats, objective: Objective) -> None:
        self._l2: float = objective.l2
        (diagonal, kept, first), core = self.shape.parts(sums), self.shape.core
        # Without a penalty, levels add up to the intercept and the Hessian is singular.
        ridge = np.maximum(objective.l2, 1e-13 * diagonal + 1e-18 * self._curvature)
        ridge[:, 0] = 1e-13 * self._curvature
        self.hessian = Hessian(diagonal + ridge, kept[:, :core], kept[:, core:])
        self._solver: Hessian | Centred = self.hessian
        if not self.shape.is_whole:
            self._solver = Centred(self.hessian, first, ridge, objective.features.level_bounds)

    def solve(self, gradient: Floats) -> Floats:
        lines = gradient.reshape(self.hessian.diagonal.shape)
        if len(lines) == 1:
            return self._solve(lines).ravel()
        # Adding the same to every class changes no probability, so the optimum adds nothing.
        steps = self._solve(lines - lines.mean(axis=0))
        return (steps - steps.mean(axis=0)).ravel() * (1 - 1 / len(steps))

    def _solve(self, lines: Floats) -> Floats:
        steps = self._solver.solve(lines)
        for nesting in () if self.shape.is_whole else self._nestings:
            for line, step in zip(lines, steps, strict=True):
                nesting.add_step(line, self._l2, step)
        return steps
