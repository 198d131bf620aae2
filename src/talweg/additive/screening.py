"""A quick ranking of the pairs that the model lacks, from histograms of its residuals."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from talweg.additive.axes import Axis
from talweg.arrays import Floats, Integers
from talweg.compiling.kernels import kernel, reorders_sums
from talweg.compiling.short_vectors import load, store
from talweg.compiling.vector_math import log
from talweg.runtime.threads import Threads

FIRST_INTERVALS = 16
_ROWS = 1 << 16
_ROWS_A_CELL = 2
_MOST_LEVELS = 1 << 16
_PAIRS_AN_AXIS = 16  # Among more columns than twice this, only a shortlist of pairs is screened.
_MOST_SCREENED = 2_000
_MOST_MULTIPLIED = 2_000
_COPIES, _FEW_CELLS = 4, 1024
_RIDGES = (0.15, 1.0, 7.0)  # Over the mean curvature of a cell.


def first_axes(pair: Sequence[Axis], rows: int) -> list[Axis]:
    """A pair's first grid. Beside a category of many levels, a number gets fewer knots."""
    for halvings in range(4):
        axes = [axis.within(FIRST_INTERVALS >> halvings) for axis in pair]
        if fits(axes, rows):
            break
    return axes


def fits(axes: Sequence[Axis], rows: int) -> bool:
    return axes[0].size * axes[1].size * _ROWS_A_CELL <= rows


class Screen:
    def __init__(self, axes: Sequence[Axis], threads: Threads) -> None:
        self._threads, self._rows = threads, axes[0].sample.size
        self._axes = [axis.within(FIRST_INTERVALS) for axis in axes]
        self._codes = np.zeros((len(axes), min(self._rows, _ROWS)), np.uint16)
        self._sizes = np.array([(axis.size, axis.ordered > 0) for axis in self._axes])
        curves = np.array([axis.is_number for axis in axes])
        self._least_sizes = np.where(curves, self._sizes[:, 0].clip(max=3), self._sizes[:, 0])

        def fill(at: int) -> None:
            knots, fractions = (x[: self._codes.shape[1]] for x in self._axes[at].places)
            self._codes[at] = knots + (fractions > 0.5) if len(fractions) else knots

        list(threads.map(fill, range(len(axes))))

    def ranked(
        self,
        gradients: Floats,
        curvatures: Floats,
        noise: float,
        of_mains: Floats,
        without: set[tuple[int, ...]],
    ) -> list[tuple[int, ...]]:
        """The places of their axes, best first. `of_mains` is the evidence of each axis alone."""
        rows = self._codes.shape[1]
        gradients, curvatures = gradients[:rows], curvatures[:rows]
        for axis, codes in zip(self._axes, self._codes, strict=True):
            if axis.direction:  # What its own curve may not fit would show in all of its pairs.
                means = np.bincount(codes, gradients) / (np.bincount(codes, curvatures) + 1e-300)
                gradients = gradients - curvatures * means[codes]
        listed = self._shortlist(gradients, of_mains)
        pairs = np.array([x for x in listed if x not in without], np.int64).reshape(-1, 2)
        sizes = self._sizes[pairs, 0]
        is_small = self._least_sizes[pairs].prod(axis=1) * _ROWS_A_CELL <= self._rows
        pairs = pairs[is_small & (sizes.max(axis=1, initial=0) <= _MOST_LEVELS)]
        cells = max(self._sizes[pairs, 0].prod(axis=1).max(initial=0), _COPIES * _FEW_CELLS)
        both = np.column_stack([gradients, curvatures]).ravel()
        found, count = np.empty(len(pairs)), self._threads.count

        def screen(thread: int) -> None:
            given = self._codes, self._sizes, both, noise, np.empty(2 * cells)
            _screen(*given, pairs, thread, count, found)

        list(self._threads.map(screen, range(count)))
        return list(map(tuple, pairs[np.argsort(-found, kind="stable")].tolist()))

    def _shortlist(self, gradients: Floats, of_mains: Floats) -> list[tuple[int, ...]]:
        """In a wide table: pairs of strong columns, and those whose ranks' product tells most."""
        count = len(self._axes)
        if count - 1 <= 2 * _PAIRS_AN_AXIS:
            return list(combinations(range(count), 2))
        kept = np.sort(np.argsort(-of_mains, kind="stable")[:_MOST_MULTIPLIED])
        ranks = self._codes[kept].astype(np.float32)
        ranks -= ranks.mean(axis=1, keepdims=True)
        ranks += np.abs(ranks)  # A hinge shows effects that are even in a column, and odd ones.
        ranks -= ranks.mean(axis=1, keepdims=True)
        ranks /= np.sqrt(np.einsum("ij,ij->i", ranks, ranks))[:, None] + 1e-9
        ranks *= np.sqrt(np.abs(gradients) / np.abs(gradients).max(), dtype=np.float32)
        above, below = self._threads.map(
            lambda rows: (own := ranks.compress(rows, axis=1)) @ own.T,
            (gradients > 0, gradients < 0),
        )
        strengths, upper = np.log1p(of_mains[kept].clip(0)) + 1, np.triu_indices(len(kept), 1)
        most = min(_PAIRS_AN_AXIS * count, _MOST_SCREENED) // 2
        scores = np.abs(above - below)[upper], np.outer(strengths, strengths)[upper]
        best = np.unique([np.argpartition(-each, most)[:most] for each in scores])
        return list(zip(kept[upper[0][best]].tolist(), kept[upper[1][best]].tolist(), strict=True))


@kernel
def _screen(
    codes: Integers,
    sizes: Integers,
    both: Floats,
    noise: float,
    room: Floats,
    pairs: Integers,
    thread: int,
    threads: int,
    found: Floats,
) -> None:
    """Each pair's best evidence for independent cells, on its grid or on any coarser one."""
    for pair in range(thread, len(pairs), threads):
        first, second = pairs[pair, 0], pairs[pair, 1]
        height, width, outer, inner = sizes[first, 0], sizes[second, 0], codes[first], codes[second]
        cells = height * width
        turn = _COPIES - 1 if cells <= _FEW_CELLS else 0
        for at in range(2 * cells * (turn + 1)):
            room[at] = 0.0
        for row in range(len(outer)):
            cell = outer[row] * width + inner[row] + (row & turn) * cells
            store(room, cell, load(room, cell, 2) + load(both, row, 2))
        for copy in range(1, turn + 1):
            other = room[2 * cells * copy :]
            for at in range(2 * cells):
                room[at] += other[at]
        found[pair] = _evidence(room[: 2 * cells], noise)
        while True:
            down = 1 if sizes[first, 1] and height > 3 else 0
            across = 1 if sizes[second, 1] and width > 3 else 0
            if not down + across:
                break
            height, width = _coarsen(room, height, width, down, across)
            found[pair] = max(found[pair], _evidence(room[: 2 * height * width], noise))


def _coarsen(room: Floats, height: int, width: int, down: int, across: int) -> tuple[int, int]:
    """In place. An axis is halved if its shift is 1."""
    narrower, filled = (width + across) >> across, -1
    for first in range(height):
        for second in range(width):
            cell, sums = (
                (first >> down) * narrower + (second >> across),
                load(room, first * width + second, 2),
            )
            store(room, cell, sums if cell > filled else sums + load(room, cell, 2))
            filled = max(filled, cell)
    return (height + down) >> down, narrower


@reorders_sums
def _evidence(cells: Floats, noise: float) -> float:
    total = occupied = 0.0
    for at in range(len(cells) // 2):
        total += cells[2 * at + 1]
        occupied += 1.0 if cells[2 * at + 1] > 0 else 0.0
    best = -np.inf
    for share in _RIDGES:
        ridge, evidence = share * total / occupied, 0.0
        for at in range(len(cells) // 2):
            gradient, curvature = cells[2 * at], cells[2 * at + 1] + ridge
            evidence += gradient * gradient / (curvature * noise) - log(curvature * (1 / ridge))
        best = max(best, evidence / 2)
    return best
