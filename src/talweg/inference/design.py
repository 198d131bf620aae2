"""The rows as inference sees them: the features that get errors, the absorbed levels, and each
row's derivatives at the fit."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from typing import Literal, NamedTuple

import numpy as np

from talweg.arrays import Flags, Floats, Integers
from talweg.compiling.kernels import specialise
from talweg.losses.kernel import CURVATURE, TARGET, WEIGHT, loss_derivatives, loss_ingredients
from talweg.matrix.entries import entries_of
from talweg.matrix.gram import add_gram
from talweg.matrix.grouped import add_at, add_lines, add_rows
from talweg.matrix.products import add_transposed
from talweg.matrix.rows import Shard, Sparse
from talweg.solvers.identification import SATURATED
from talweg.solvers.passes import PassSpec, read_targets

Factors = Literal["information", "squared gradients"]
"""The `D` of a product `XᵀDX`."""

_CHUNK = 1 << 15


class Chunk(NamedTuple):
    """Adjacent rows. The first three arrays have a line for each output, and are weighted."""

    gradients: Floats
    information: Floats
    means: Floats
    weights: Floats
    """Zero for a row that tells nothing of the coefficients."""
    rows: Shard
    levels: list[Integers]
    """For each absorbed category, as places among all absorbed levels."""

    def factors(self, kind: Factors, output: int = 0, other: int = 0) -> Floats:
        if kind == "squared gradients":
            return self.gradients[output] * self.gradients[other]
        if output == other:
            return self.information[output]
        return -self.weights * self.means[output] * self.means[other]


@dataclass(frozen=True)
class Design:
    """It pickles. A method that takes a shard is what a pass sums."""

    spec: PassSpec
    scores: Callable[[Shard], Floats]
    kept: Callable[[Shard], Shard]
    """The same rows with only the features that get errors."""
    width: int
    """Of those, the intercept among them."""
    absorbed: Sequence[tuple[int, int]] = ()
    """Each such category's place among all, and its levels."""
    alive: Flags | None = None
    """The absorbed levels that leave their rows something to tell."""
    is_expected: bool = False
    """Whether the information is Fisher's, and not the observed one."""
    bandwidth: float = 0.0
    """A kink's information is a kernel estimate of the residuals' density, as Powell's."""
    saturates: bool = False
    """Whether rows can be fitted perfectly, by weights that grow without end."""

    @property
    def levels(self) -> int:
        return sum(size for _, size in self.absorbed)

    def chunks(self, shard: Shard, kind: Factors = "squared gradients") -> Iterator[Chunk]:
        """If only the information is wanted, their gradients may be wrong."""
        loss, transform = self.spec.loss, self.spec.transform
        derive = specialise(loss_derivatives, **loss_ingredients(loss, exact=True))
        for start in range(shard.start, shard.stop, _CHUNK):
            rows = shard._replace(start=start, stop=min(start + _CHUNK, shard.stop))
            if kind == "information" and loss.quadratic:  # It is the same at any scores.
                scores = np.zeros((1, rows.size))
            else:
                scores = np.array(self.scores(rows), order="C")
            cells = np.empty((CURVATURE + len(scores), rows.size))
            specialise(read_targets)(rows, transform, start, rows.size, scores, cells)
            levels, first = [], 0
            for category, size in self.absorbed:
                levels.append(np.add(rows.own(rows.rows.codes(category)), first, dtype=np.uint32))
                cells[WEIGHT] *= True if self.alive is None else self.alive.take(levels[-1])
                first += size
            gradients, means = scores.copy(), loss.mean(scores)
            derive(gradients, cells, rows.size, transform.params)
            if self.is_expected and loss.link == "log":  # The information is linear in the target.
                cells[TARGET] = means[0]
                derive(scores, cells, rows.size, transform.params)
            if self.bandwidth:
                derive(scores, cells, rows.size, (transform.params[0], self.bandwidth))
            if self.saturates:
                cells[CURVATURE:] *= cells[CURVATURE:] > SATURATED * cells[WEIGHT]
            yield Chunk(gradients, cells[CURVATURE:], means, cells[WEIGHT], rows, levels)

    def entries(self, rows: Shard, picked: Integers | None = None) -> Sparse:
        own = self.kept(rows)
        return entries_of(own.rows, own.start + (np.arange(own.size) if picked is None else picked))

    def totals(self, shard: Shard) -> Floats:
        """The rows that count, and their information, squared gradients and Pearson's statistic."""
        found = np.zeros(4)
        for gradients, information, _, weights, *_ in replace(self, is_expected=True).chunks(shard):
            squares = np.square(gradients[0])
            pearson = np.divide(squares, information[0], 0 * squares, where=information[0] > 0)
            found += np.count_nonzero(weights), information.sum(), squares.sum(), pearson.sum()
        return found

    def gradient(self, shard: Shard) -> Floats:
        """By each output's features, and then by the absorbed levels."""
        found = np.zeros(self.spec.family.outputs * self.width + self.levels)
        for chunk in self.chunks(shard):
            own = self.kept(chunk.rows)
            for output, line in enumerate(chunk.gradients):
                add_transposed(own.rows, own.start, line, found[output * self.width :], 1.0)
            for levels in chunk.levels:
                add_at(found[-self.levels :], levels, chunk.gradients[0])
        return found

    def counts(self, shard: Shard) -> Floats:
        """For each absorbed level, its rows that count, and then its information."""
        found = np.zeros((2, self.levels))
        for chunk in self.chunks(shard, "information"):
            for levels in chunk.levels:
                add_at(found[0], levels, np.sign(chunk.weights))
                add_at(found[1], levels, chunk.information[0])
        return found.ravel()

    def gram(self, kind: Factors, outputs: tuple[int, int], lines: range, shard: Shard) -> Floats:
        """Those lines of `XᵀDX`, up to the diagonal."""
        blocks, diagonals = np.zeros((2, 1, len(lines), lines.stop)), np.zeros((2, 1, len(lines)))
        for chunk in self.chunks(shard, kind):
            own, factors = self.kept(chunk.rows), chunk.factors(kind, *outputs)
            numbers = own.rows.number_columns
            dense = 1 + len(numbers) + int(np.count_nonzero(numbers[:, 1]))
            for sign, block, diagonal in zip((1, -1), blocks, diagonals, strict=True):
                picked = np.flatnonzero(sign * factors > 0)
                sizes, sums = np.abs(factors[None, picked]), (diagonal, block, lines.start)
                add_gram(own.rows, own.start + picked, sizes, dense, np.float64, *sums)
        found = np.tril(blocks[0, 0] - blocks[1, 0], lines.start - 1)
        np.fill_diagonal(found[:, lines.start :], diagonals[0, 0] - diagonals[1, 0])
        return found.ravel()

    def by_level(self, kind: Factors, shard: Shard) -> Floats:
        """`ZᵀDX`, where `Z` has the absorbed levels."""
        found = np.zeros((self.levels, self.width))
        for chunk in self.chunks(shard, kind):
            entries = self.entries(chunk.rows)
            for levels in chunk.levels:
                add_rows(entries, levels, chunk.factors(kind), found, 0)
        return found.ravel()

    def times_levels(self, kind: Factors, table: Floats, shard: Shard) -> Floats:
        """`ZᵀDZ · table`."""
        found, table = np.zeros(table.shape), np.require(table, requirements=["C", "W"])
        diagonal = np.zeros(len(table))
        for chunk in self.chunks(shard, kind):
            factors = chunk.factors(kind)
            for levels in chunk.levels:
                add_at(diagonal, levels, factors)
            for levels, others in permutations(chunk.levels, 2):
                add_lines(table, others, levels, factors, found)
        found += diagonal[:, None] * table
        return found.ravel()
