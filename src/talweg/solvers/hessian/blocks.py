"""The kept part of a penalised Hessian, and how to solve with it. Arrays have a line an output."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from talweg.arrays import Flags, Floats, Integers
from talweg.compiling.kernels import kernel, reorders_sums

RANK_TOLERANCE = 1e-12
"""Of a feature's own curvature. Flatter directions are lost to rounding."""


@dataclass
class Hessian:
    """`[[A, Bᵀ], [B, D]]`: full among the first features, its core, and diagonal among the others.

    It is solved by the Cholesky factor of the Schur complement `A - BᵀD⁻¹B`.
    """

    diagonal: Floats
    lower: Floats
    """The core. Only what is below its diagonal counts."""
    border: Floats
    """Each other feature's products with the core. Empty if they are not kept."""

    @property
    def core(self) -> int:
        return int(self.lower.shape[1])

    @cached_property
    def symmetric(self) -> Floats:
        """The core in full."""
        below = np.tril(self.lower, -1)
        return self._with_diagonal(below + below.transpose(0, 2, 1))

    def among(self, features: Integers) -> "Hessian":
        """The part for those features, which ascend."""
        inner, outer = np.split(features, [np.searchsorted(features, self.core)])
        outer = outer - self.core if self.border.size else outer[:0]
        lower, border = self.lower.take(inner, 1), self.border.take(outer, 1)
        return Hessian(self.diagonal.take(features, 1), lower.take(inner, 2), border.take(inner, 2))

    def apart_from(self, fixed: Flags) -> "Hessian":
        """Without the products of the `fixed` weights, so that a solve moves the others alone."""
        inner, outer = np.split(~fixed[:, :, None], [self.core], axis=1)
        across = inner.transpose(0, 2, 1)
        border = self.border * (outer & across) if self.border.size else self.border
        return Hessian(self.diagonal, self.lower * (inner & across), border)

    def times(self, lines: Floats) -> Floats:
        products, core = lines * self.diagonal, self.core
        products[:, :core] = (self.symmetric @ lines[:, :core, None])[:, :, 0]
        if self.border.size:
            products[:, :core] += (lines[:, None, core:] @ self.border)[:, 0]
            products[:, core:] += (self.border @ lines[:, :core, None])[:, :, 0]
        return products

    def solve(self, lines: Floats) -> Floats:
        steps, core = lines.copy(), self.core
        inner, outer, diagonal = steps[:, :core], steps[:, core:], self.diagonal[:, core:]
        if self.border.size:
            inner -= ((outer / diagonal)[:, None] @ self.border)[:, 0]
        self.solve_core(steps)
        if self.border.size:
            outer -= (self.border @ inner[:, :, None])[:, :, 0]
        outer /= diagonal
        return steps

    def solve_core(self, lines: Floats) -> None:
        """In place, for the start of each line."""
        _substitute(self._factors, lines)

    @cached_property
    def _factors(self) -> Floats:
        """Of the Schur complement, with more diagonal if rounding has cost its rank."""
        lower, inner = self._with_diagonal(self.lower.copy()), self.diagonal[:, : self.core]
        if self.border.size:
            scaled = self.border / np.sqrt(self.diagonal[:, self.core :, None])
            lower -= scaled.transpose(0, 2, 1) @ scaled
        for power in range(-12, 0):
            try:
                return np.linalg.cholesky(lower)
            except np.linalg.LinAlgError:
                _diagonals(lower)[:] += 10.0**power * inner
        return self._with_diagonal(np.zeros_like(lower)) ** 0.5

    def _with_diagonal(self, cores: Floats) -> Floats:
        _diagonals(cores)[:] = self.diagonal[:, : self.core]
        return cores


class Centred:
    """Solves with a Hessian that has no border, as if the features beyond its core were centred.

    Otherwise each would mend the same mean error. Centred levels of one category are far from
    independent, as only the penalty curves along their sum. But their block is a diagonal less a
    rank of one, which Sherman and Morrison's formula inverts.
    """

    def __init__(self, hessian: Hessian, first: Floats, ridge: Floats, bounds: list[int]) -> None:
        """`first` is the intercept's column, and `ridge` the penalty's part of the diagonal."""
        self._hessian, diagonal, core = hessian, hessian.diagonal, hessian.core
        self._means = first / np.maximum(first[:, :1], 1e-300)
        self._means[:, :core] = 0.0
        self._scales = 1 / np.maximum(diagonal - self._means * first, 1e-12 * diagonal)
        self._scales[:, :core] = 1.0
        edges = np.array([bound for bound in bounds if bound >= core])
        self._levels = levels = slice(edges[0], edges[-1])
        self._starts, self._sizes = edges[:-1] - edges[0], edges[1:] - edges[:-1]
        self._scales[:, levels] = 1 / diagonal[:, levels]
        self._shares = first[:, levels] / diagonal[:, levels]
        self._along_sums = self._by_category(self._shares * ridge[:, levels]) + 1e-300

    def solve(self, lines: Floats) -> Floats:
        centred = lines - self._means * lines[:, :1]
        steps = centred * self._scales
        if len(self._sizes):
            shifts = self._by_category(self._shares * centred[:, self._levels]) / self._along_sums
            steps[:, self._levels] += self._shares * shifts.repeat(self._sizes, axis=1)
        self._hessian.solve_core(steps)
        steps[:, 0] -= np.vecdot(self._means, steps)
        return steps

    def _by_category(self, values: Floats) -> Floats:
        return np.add.reduceat(values, self._starts, axis=1)


def _diagonals(cores: Floats) -> Floats:
    return cores.reshape(len(cores), -1)[:, :: cores.shape[1] + 1]


@kernel
@reorders_sums
def _substitute(factors: Floats, lines: Floats) -> None:
    """Forwards and back through each line's lower Cholesky factor.

    SciPy has this, but importing it would take a fifth of a small fit's process.
    """
    for output in range(len(lines)):
        factor, line = factors[output], lines[output]
        for at in range(len(factor)):
            row, known = factor[at], 0.0
            for before in range(at):
                known += row[before] * line[before]
            line[at] = (line[at] - known) / row[at]
        for at in range(len(factor) - 1, -1, -1):
            row = factor[at]
            line[at] = found = line[at] / row[at]
            for before in range(at):
                line[before] -= row[before] * found
