"""Pairs of large categories whose weights can move against each other while hardly any score does.

If every shop is in one town, a town's weight can rise while those of its shops fall. So it is,
nearly, with firms and the people who seldom change between them. A Hessian without the products
of the two misses this, and L-BFGS would need thousands of steps. With one category's signs
reversed, the pair's block of the Hessian is the Laplacian of the graph that its rows make of its
levels. Solving with each such block is an additive Schwarz preconditioner.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.losses.kernel import CURVATURE
from talweg.matrix.entries import equal_levels
from talweg.matrix.rows import Shard
from talweg.matrix.subsets import Arrays
from talweg.solvers.hessian.laplacian import LaplacianFactors
from talweg.solvers.objective import Objective
from talweg.solvers.passes import PassSpec

_SCREENED_ROWS = 32_768
_SCREENED_REPEATS = 1_024
_FEWEST_CHILDREN = 16  # Levels. Fewer make so few such directions that the steps find them.
_MOST_CHILDREN = 64
_MOST_PAIRS = 16
_MOST_CODES = 6e7  # Rows times pairs. It bounds the edges that the engine hands over.


class TiedPair(NamedTuple):
    """The positions of a category and of one with more levels, and about how many edges."""

    parent: int
    child: int
    edges: float


class Crossing:
    """One pair's graph. Its vertices are the `features`: the parent's, then the child's."""

    def __init__(self, features: Integers, parents: int, ends: Integers, weights: Floats) -> None:
        from scipy import sparse

        self.features, size = features, len(features)
        self.signs = np.where(np.arange(size) < parents, -1.0, 1.0)
        self._edges = sparse.csr_array((weights, ends.T), (size, size)).tocoo()
        self.adjacency = (self._edges + self._edges.T).tocsr()

    def penalise(self, ridge: Floats) -> None:
        """`ridge` has an entry for each of the model's features."""
        edges, own = self._edges, ridge[self.features]
        self._factors = LaplacianFactors(np.column_stack(edges.coords), edges.data, own)
        self._scales = 1 / (self.adjacency.sum(axis=1) + own)

    def add_step(self, gradient: Floats, step: Floats) -> None:
        """`D⁻¹W (D - W)⁻¹ W D⁻¹`: the block's inverse, less what the diagonal does already."""
        spread = self.adjacency @ (gradient[self.features] * self.signs * self._scales)
        solved = self.adjacency @ self._factors.solve(spread)
        step[self.features] += solved * self._scales * self.signs


def tied_pairs(objective: Objective, core: int) -> list[TiedPair]:
    """Where two rows of one child have the same parent far more often than any two rows have.

    Categories among the first `core` features need no help. They stand in the order of their sizes.
    """
    bounds, counts = objective.features.level_bounds, objective.features.squares
    levels = np.diff(bounds)
    [large] = np.nonzero((levels >= _FEWEST_CHILDREN) & (np.array(bounds[:-1]) >= core))
    if not (children := large[large > 0][-_MOST_CHILDREN:].tolist()):
        return []
    found = objective.total(partial(_agreements, children, levels)).reshape(len(children), -1)
    by_chance = np.add.reduceat(np.square(counts[: bounds[-1]] / counts[0]), bounds[:-1])
    ranked = []
    for child, line in zip(children, found, strict=True):
        agreed, expected, repeats = line[:child], by_chance[:child] * line[-1], line[-1]
        is_nested = agreed >= 0.98 * repeats
        is_tied = agreed > 4 * expected + 5 * np.sqrt(expected) + 3
        # This is about the number of flat directions.
        lift = np.where(is_nested | is_tied, (agreed + 1) / (expected + 1), 0.0)
        best = np.argmax(lift * ~is_nested)
        for parent in np.flatnonzero(is_nested | is_tied & (np.arange(child) == best)).tolist():
            edges = min(objective.rows, levels[child] * (repeats + 1) / (agreed[parent] + 1))
            ranked.append((lift[parent], TiedPair(parent, child, edges)))
    return [pair for _, pair in sorted(ranked)[-_MOST_PAIRS:]]


def crossings(objective: Objective, pairs: list[TiedPair], weights: Floats) -> list[Crossing]:
    """With the rows' curvature at `weights`, which under softmax is the mean over the classes."""
    share = min(1.0, _MOST_CODES / objective.rows / len(pairs))
    spec = objective.on(share * objective.spec.share).spec
    bounds = objective.features.level_bounds
    levels = np.diff(bounds)
    parts = objective.collect(partial(_edges, spec, weights, pairs, levels))
    found = []
    for at, (parent, child, _) in enumerate(pairs):
        ends, curvatures = (np.concatenate([part[2 * at + k] for part in parts]) for k in (0, 1))
        features = np.r_[bounds[parent] : bounds[parent + 1], bounds[child] : bounds[child + 1]]
        found.append(Crossing(features, levels[parent], ends, curvatures / share / objective.rows))
    return found


def _agreements(children: list[int], levels: Integers, shard: Shard) -> Floats:
    """Among a few rows that repeat a child: those that repeat each category too, and all."""
    rows, found = shard.rows, np.zeros((len(children), len(levels) + 1))
    for line, child in zip(found, children, strict=True):
        codes = rows.codes(child)[shard.start : shard.stop][:_SCREENED_ROWS]
        some_row = np.empty(levels[child], np.int64)
        some_row[codes] = own = np.arange(shard.start, shard.start + len(codes))
        others = some_row[codes]
        repeats = np.flatnonzero(others != own)[:_SCREENED_REPEATS]
        own, others = own[repeats], others[repeats]
        line[:child] = equal_levels(rows, own, others)[:child]
        line[-1] = len(repeats)
    return found.ravel()


def _edges(
    spec: PassSpec, weights: Floats, pairs: list[TiedPair], levels: Integers, shard: Shard
) -> Arrays:
    """For each pair, the ends of its distinct edges, and then their curvatures."""
    from scipy import sparse

    chunks = (cells[CURVATURE:].mean(axis=0) for _, cells in spec.chunks(weights, shard))
    curvatures = np.concatenate([np.empty(0), *chunks])
    [used], found = curvatures.nonzero(), []
    for parent, child, _ in pairs:
        places = [shard.rows.codes(at)[shard.start :][used] for at in (child, parent)]
        edges = sparse.csr_array((curvatures[used], places), levels[[child, parent]]).tocoo()
        found += [
            np.column_stack([edges.col, levels[parent] + edges.row]).astype(np.int32),
            edges.data,
        ]
    return found
