"""Categories as fixed effects: projected out of the other features, by Frisch, Waugh and Lovell."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.errors import TalwegError
from talweg.inference.design import Design, Factors
from talweg.solvers.hessian.schwarz import Crossing, crossings, tied_pairs
from talweg.solvers.objective import Objective, cached_pass

LEFT_OVER = 1e-9
"""The share of a variance that the projection may leave of a feature that the levels explain."""
_MOST_STEPS = 2_000
_MOST_PRUNINGS = 50


def pruned(design: Design, objective: Objective) -> tuple[Design, bool]:
    """Without the levels that fit their rows perfectly, as one with a single row does.

    Also says whether any does so by a weight that grows without end.
    """
    is_separated = False
    for _ in range(_MOST_PRUNINGS):
        rows, information = objective.total(design.counts).reshape(2, -1)
        is_separated |= bool(rows[information == 0].any())
        design = replace(design, alive=(alive := (rows > 1) & (information > 0)))
        if not rows[~alive].any():
            break
    return design, is_separated


@dataclass(frozen=True)
class Absorbed:
    design: Design
    objective: Objective
    features: Integers
    """Those of the absorbed levels."""
    ridge: Floats
    """Theirs, on the summed loss."""

    @cached_pass
    def diagonal(self) -> Floats:
        return self.objective.total(self.design.counts)[self.design.levels :] + self.ridge

    def solved(self, targets: Floats, sizes: Floats, weights: Floats) -> Floats:
        """`(ZᵀDZ + ridge)⁻¹ · targets`, by conjugate gradients on all columns at once.

        A column is done once its error, squared under that matrix, is a tiny share of its size.
        """
        diagonal = self.diagonal
        inverse = np.divide(1, diagonal, np.zeros(len(diagonal)), where=diagonal > 0)[:, None]
        if len(self.design.absorbed) == 1:
            return targets * inverse
        graphs, residuals = self._graphs(weights, diagonal), targets.copy()
        solution, direction = np.zeros((2, *targets.shape))
        before = np.ones(len(sizes))
        for _ in range(_MOST_STEPS):
            step = residuals * inverse
            self._add_graphs(graphs, residuals, step)
            errors = np.einsum("ij,ij->j", residuals, step)
            if not (is_open := errors > LEFT_OVER / 100 * sizes).any():
                return solution
            direction *= errors / before
            direction += step
            product = self.times("information", direction)
            length = is_open * errors / np.einsum("ij,ij->j", direction, product).clip(1e-300)
            solution += np.multiply(direction, length, step)
            residuals -= np.multiply(product, length, step)
            before = np.where(is_open, errors, np.inf)
        raise TalwegError("the fixed effects are too loosely connected to be absorbed")

    def by_level(self, kind: Factors) -> Floats:
        return self.objective.total(partial(self.design.by_level, kind)).reshape(
            len(self.ridge), -1
        )

    def times(self, kind: Factors, table: Floats) -> Floats:
        own = partial(self.design.times_levels, kind, table)
        found = self.objective.total(own, table.size).reshape(table.shape)
        if kind == "information" and self.ridge.any():
            found += self.ridge[:, None] * table
        return found

    def _graphs(self, weights: Floats, diagonal: Floats) -> list[Crossing]:
        """The solver's preconditioner for categories whose levels seldom mix."""
        objective, places = self.objective, {at for at, _ in self.design.absorbed}
        pairs = [
            x for x in tied_pairs(objective, self.features[0]) if {x.parent, x.child} <= places
        ]
        ridge = np.zeros(objective.family.features)
        ridge[self.features] = (self.ridge + 1e-10 * (diagonal + diagonal.mean())) / objective.rows
        found = crossings(objective, pairs, weights) if pairs else []
        for graph in found:
            graph.penalise(ridge)
        return found

    def _add_graphs(self, graphs: list[Crossing], residuals: Floats, step: Floats) -> None:
        for column in range(step.shape[1] if graphs else 0):
            given, found = np.zeros((2, self.objective.family.features))
            given[self.features] = residuals[:, column] / self.objective.rows
            for graph in graphs:
                graph.add_step(given, found)
            step[:, column] += found[self.features]
