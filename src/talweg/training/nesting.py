"""Directions in which the weights can move while hardly any score does.

If every shop is in one town, a town's weight can rise while those of its shops fall. Only the
penalty curves that way. A Hessian without the products of the two misses this, and the finish
would need thousands of steps to share the effect between them.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.tables.rows import Shard
from talweg.training.objective import Objective

_SCREENED_ROWS = 8_192
_SCREENED_REPEATS = 512
_FEWEST_CHILDREN = 16  # Levels. Fewer make so few such directions that the steps find them.
_MOST = 64  # Of the categories that are screened, and of the pairs that are kept.

Pair = tuple[int, int]
"""The positions of a parent category and of its child."""


@dataclass(frozen=True)
class Nesting:
    """One direction for each level of the parent."""

    parents: slice
    children: slice
    parent_of: Integers
    sizes: Floats
    """The weights that each direction moves."""
    from_strays: Floats
    """The curvature that it gets from rows whose child is usually in another parent."""

    def add_step(self, gradient: Floats, l2: float, step: Floats) -> None:
        """The Newton step along each direction."""
        slopes = np.bincount(self.parent_of, gradient[self.children], len(self.sizes))
        lengths = (slopes - gradient[self.parents]) / (l2 * self.sizes + self.from_strays)
        step[self.children] += lengths[self.parent_of]
        step[self.parents] -= lengths


def nestings(objective: Objective, core: int) -> list[Nesting]:
    """In three passes at most. Categories among the first `core` features need no help."""
    if not (pairs := _nested_pairs(objective, core)):
        return []
    bounds, counts = objective.features.level_bounds, objective.features.squares
    levels = np.diff(bounds).tolist()

    def for_each_pair(sums: Floats, side: int) -> list[Floats]:
        return np.split(sums, np.cumsum([levels[pair[side]] for pair in pairs[:-1]], dtype=int))

    spans = [[slice(bounds[at], bounds[at + 1]) for at in pair] for pair in pairs]
    # A child's mean parent is its parent, unless it has several. Then its rows are strays.
    sums = for_each_pair(objective.total(partial(_parent_sums, pairs, levels)), 1)
    usual: list[Integers] = [
        np.rint(own / np.maximum(counts[children], 1)).astype(np.int64)
        for own, (_, children) in zip(sums, spans, strict=True)
    ]
    strays = objective.total(partial(_strays, pairs, levels, usual))
    strays *= objective.loss.usual_curvature / objective.rows
    return [
        Nesting(parents, children, parent_of, 1.0 + np.bincount(parent_of, None, len(own)), own)
        for (parents, children), parent_of, own in zip(
            spans, usual, for_each_pair(strays, 0), strict=True
        )
    ]


def _nested_pairs(objective: Objective, core: int) -> list[Pair]:
    """Those with the largest parents. Categories stand in the order of their sizes."""
    bounds = objective.features.level_bounds
    levels = np.diff(bounds)
    [large] = np.nonzero((levels >= _FEWEST_CHILDREN) & (np.array(bounds[:-1]) >= core))
    if not (children := large[large > 0][-_MOST:].tolist()):
        return []
    found = objective.total(partial(_screen, children, levels)).reshape(len(children), -1)
    pairs = [
        (parent, child)
        for child, line in zip(children, found, strict=True)
        for parent in np.flatnonzero(line[:child] <= 0.02 * line[-1]).tolist()
    ]
    return sorted(pairs)[-_MOST:]


def _codes(shard: Shard, category: int) -> Integers:
    return shard.rows.codes(category)[shard.start : shard.stop]


def _screen(children: list[int], levels: Integers, shard: Shard) -> Floats:
    """Among a few rows that repeat a child: those with another level of each category, and all."""
    rows, found = shard.rows, np.zeros((len(children), len(levels) + 1))
    kinds = (rows.bytes, rows.byte_columns[:, :1]), (rows.words, rows.word_columns[:, :1])
    for line, child in zip(found, children, strict=True):
        codes = _codes(shard, child)[:_SCREENED_ROWS]
        some_row = np.empty(levels[child], np.int64)
        some_row[codes] = own = np.arange(shard.start, shard.start + len(codes))
        others = some_row[codes]
        repeats = np.flatnonzero(others != own)[:_SCREENED_REPEATS]
        own, others = own[repeats], others[repeats]
        clashes = [(cells[slots, own] != cells[slots, others]).sum(1) for cells, slots in kinds]
        line[:] = np.concatenate([*clashes, [len(repeats)]])
    return found.ravel()


def _parent_sums(pairs: list[Pair], levels: list[int], shard: Shard) -> Floats:
    sums = [np.bincount(_codes(shard, b), _codes(shard, a), levels[b]) for a, b in pairs]
    return np.concatenate(sums, dtype=float)


def _strays(pairs: list[Pair], levels: list[int], parents: list[Integers], shard: Shard) -> Floats:
    """For each parent's direction, the rows whose score does move."""
    counts = []
    for (parent, child), parent_of in zip(pairs, parents, strict=True):
        actual, usual = _codes(shard, parent), parent_of[_codes(shard, child)]
        stray = actual != usual
        counts.append(np.bincount(np.append(actual[stray], usual[stray]), None, levels[parent]))
    return np.concatenate(counts, dtype=float)
