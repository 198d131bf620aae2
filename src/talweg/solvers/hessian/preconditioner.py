"""Keeps as much of the Hessian as pays, and turns a gradient into a Newton step with it."""

import math
from copy import copy
from dataclasses import replace
from typing import Self

import numpy as np

from talweg.arrays import Floats
from talweg.matrix.rows import Shard
from talweg.penalties import Penalty
from talweg.solvers.hessian.blocks import Centred, Hessian
from talweg.solvers.hessian.sampling import hessian_sums
from talweg.solvers.hessian.schwarz import Crossing, TiedPair, crossings, tied_pairs
from talweg.solvers.hessian.sparsity import Sparsities, Sparsity
from talweg.solvers.objective import Objective, Point

_STEPS_SAVED = 20  # By a whole Hessian, on a table that is easy without one. A sample saves half.
_BRISK = 0.2  # Of one step's gain, that of the next. A sampled Hessian does little better.


class Preconditioner:
    """For one set of rows. It keeps their Hessian while the penalty changes.

    Where the whole Hessian is costly it starts with a partial one, and changes over once the steps
    have cost as much as the whole would have. So a wrong guess about doubles a fit at worst. In
    the same way it takes up the graphs of crossed categories, and all rows in place of a sample.
    """

    hessian: Hessian
    diagonal: Floats
    """Without the penalty, and with a line for each output."""
    mean_curvature: float
    """Of the rows, when it was taken."""
    _age: int
    """The steps since then."""

    def __init__(self, objective: Objective, like: "Preconditioner | None" = None) -> None:
        """`like` is for other rows of the same table, and has found out what they need."""
        self._sparsities = sparsities = Sparsities(objective)
        self.whole: Sparsity | None = sparsities.whole()
        self.suits_newton = objective.family.outputs == 1 and not objective.loss.robust
        """Whether a step of the whole Hessian has about the right length as it stands."""
        self._steps: int = like._steps if like else 0
        self._sums: Floats | None = None
        saved = _STEPS_SAVED / (2 if self.whole and self.whole.sample < math.inf else 1)
        # Without a penalty, only the whole Hessian can tell a flat direction from the optimum.
        is_penalised = objective.least_ridge or objective.least_lasso
        patience = max(saved, self._steps) if is_penalised else math.inf
        if self.whole and self.whole.steps <= patience:
            self.sparsity = self.whole
        else:
            self.sparsity = sparsities.partial()
        self._pairs: list[TiedPair] = like._pairs if like else []
        if objective.penalty.is_smooth and not (self._pairs or self.sparsity.is_whole):
            self._pairs = tied_pairs(objective, self.sparsity.core)
        self._graph_steps = sparsities.graph_steps([pair.edges for pair in self._pairs])
        self._crossings: list[Crossing] = []

    @property
    def is_exact(self) -> bool:
        return self.suits_newton and self.sparsity.is_whole

    @property
    def is_complete(self) -> bool:
        """Under softmax, even a whole one lacks the products of two classes."""
        return self.sparsity.is_whole and len(self.diagonal) == 1

    def prepare(self, objective: Objective, point: Point) -> None:
        """Take a first Hessian, or put the objective's penalty on the last."""
        if self._sums is None:
            self.update(objective, point)
        elif objective.penalty is not self._penalty:
            self._penalise(objective)

    def renew(self, objective: Objective, point: Point, slowing: float) -> bool:
        """Before each step, take a new Hessian if that is worth its cost, and say so."""
        self._age, self._steps = self._age + 1, self._steps + 1
        sparsity, exact = self.sparsity, self._sparsities.unsampled(self.sparsity)
        wait, pace = (1, 0.05) if self.is_complete else (3, 0.5)
        cost = sparsity.steps + self._graph_steps * bool(self._crossings)
        is_slow = self._age - 1 >= wait * cost and slowing > pace
        lacks_graphs = self._wants_graphs and not self._crossings
        is_due = self.whole and self._steps > self.whole.steps and slowing > _BRISK
        if self.whole and not sparsity.is_whole and is_due:
            self.sparsity = self.whole
        elif self.is_exact and sparsity != exact and is_slow and self._steps > 3 + exact.steps:
            self.sparsity = exact
        elif not (lacks_graphs or (is_slow and self.is_dated(objective, point))):
            return False
        self.update(objective, point)
        self._age = 1
        return True

    @property
    def _wants_graphs(self) -> bool:
        return bool(self._pairs) and not self.sparsity.is_whole and self._steps >= self._graph_steps

    def diagonal_at(self, point: Point) -> Floats:
        """As if every row's curvature had changed like their mean."""
        return self.diagonal * (point.mean_curvature / self.mean_curvature)

    @property
    def centred_diagonal(self) -> Floats:
        """Of the features less their means, as the rows' curvature weighs them."""
        assert self._sums is not None
        diagonal, kept, first = self.sparsity.parts(self._sums)
        first = kept[:, :, 0] if self.sparsity.is_whole else first
        return diagonal - np.square(first) / np.maximum(diagonal[:, :1], 1e-300)

    def lent(self) -> Self:
        """A copy for a random part of the rows, which takes its own Hessian if the steps slow."""
        other = copy(self)
        other._crossings, other._age = list(map(copy, self._crossings)), 0
        other._weights = np.empty(0)
        return other

    def is_dated(self, objective: Objective, point: Point) -> bool:
        if not len(self._weights):
            return True
        step = point.weights - self._weights
        return bool(step.any()) if objective.loss.kinked else not objective.is_local(step)

    def update(self, objective: Objective, point: Point) -> None:
        """Take the Hessian at `point`."""
        self._weights, self._age = point.weights, 0
        self.mean_curvature = max(point.mean_curvature, 1e-300)
        self._sums = hessian_sums(objective, self.sparsity, point)
        self.diagonal = self.sparsity.parts(self._sums)[0]
        pairs = self._pairs if self._wants_graphs else []
        self._crossings = crossings(objective, pairs, point.weights) if pairs else []
        self._penalise(objective)

    def unpenalised(self, objective: Objective, point: Point) -> Self:
        """A copy for the loss alone, which tells close numbers apart if there may be any."""
        other = copy(self)
        penalty = objective.penalty.scaled(0.0).holding(point.weights)
        if self.sparsity.sample < math.inf:
            # The few rows that tell nested levels apart may be unsampled, and still curve the loss.
            reach = np.tile(objective.features.reach, objective.family.outputs)
            least = 0.1 * self.mean_curvature / objective.rows * (reach == 1)
            penalty = replace(penalty, ridge=penalty.ridge + least)
        objective = objective.under(penalty)
        numbers = self._sparsities.numbers() if self.sparsity.core < self.sparsity.dense else None
        if numbers and objective.total(_may_be_collinear).any():
            other.sparsity = numbers
            other.update(objective, point)
        else:
            other._crossings = list(map(copy, self._crossings))
            other._penalise(objective)
        return other

    def _penalise(self, objective: Objective) -> None:
        assert self._sums is not None
        self._penalty: Penalty = objective.penalty
        (diagonal, kept, first), core = self.sparsity.parts(self._sums), self.sparsity.core
        # Without a penalty, levels add up to the intercept and the Hessian is singular.
        ridge = objective.family.linear(objective.penalty.ridge)
        ridge = np.maximum(ridge, 1e-13 * diagonal + 1e-18 * self.mean_curvature)
        ridge[:, 0] = 1e-13 * self.mean_curvature
        diagonal, inner = diagonal + ridge, kept[:, :core]
        inner = inner.copy() if objective.penalty.roughness else inner
        for at, matrix in objective.penalty.roughness:
            output, start = divmod(at.start, objective.family.features)
            diagonal[output, (own := slice(start, start + len(matrix)))] += matrix.diagonal()
            if own.stop <= core:
                inner[output, own, own] += matrix
        self.hessian = Hessian(diagonal, inner, kept[:, core:])
        self._solver: Hessian | Centred = self.hessian
        if not self.sparsity.is_whole:
            self._solver = Centred(self.hessian, first, ridge, objective.features.level_bounds)
        for crossing in self._crossings:
            crossing.penalise(ridge.mean(axis=0))

    def solve(self, gradient: Floats) -> Floats:
        lines = gradient.reshape(self.hessian.diagonal.shape)
        if len(lines) == 1:
            return self._solve(lines).ravel()
        # Adding the same to every class changes no probability, so the optimum adds nothing.
        steps = self._solve(lines - lines.mean(axis=0))
        return (steps - steps.mean(axis=0)).ravel() * (1 - 1 / len(steps))

    def _solve(self, lines: Floats) -> Floats:
        steps = self._solver.solve(lines)
        for crossing in self._crossings:
            for line, step in zip(lines, steps, strict=True):
                crossing.add_step(line, step)
        return steps


def _may_be_collinear(shard: Shard) -> Floats:
    """Numbers are held as float32 only once they were found not to be."""
    return np.array([float(shard.rows.precise)])
