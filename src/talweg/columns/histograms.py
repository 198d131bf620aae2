"""How a column's training cells were spread, in a few bins that later cells can be counted in."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.compiling.kernels import kernel

_MOST_BINS, _MOST_LEVELS = 20, 24
_POINTS = 2_048
_ONE_ROW_IN = 128  # Of a part that is so large that this gives more points.
_ROWS_A_BIN = 20
_GOLDEN = (5**0.5 - 1) / 2


def sketch(values: Floats) -> Floats:
    """Evenly spaced quantiles of those that are present, from a sample if they are many."""
    points = np.sort(values if len(values) <= _POINTS else values[sampled_rows(len(values))])
    points = points[: np.searchsorted(points, np.nan)]
    return points if len(points) <= _POINTS else points[_middles(len(points)).astype(int)]


def merge_sketches(sketches: Sequence[Floats], cells: Sequence[float]) -> Floats:
    """Each stands for so many cells."""
    sizes = np.array(list(map(len, sketches)))
    return weighted_sketch(np.concatenate(sketches), np.repeat(cells / sizes.clip(1), sizes))


def weighted_sketch(points: Floats, cells: Floats) -> Floats:
    """Of points that each stand for so many cells."""
    if not len(order := np.argsort(points, kind="stable")):
        return points
    below = np.cumsum(cells[order])
    return points[order[np.searchsorted(below, _middles(below[-1]))]]


def number_histogram(points: Floats, present: float = 1.0) -> Floats:
    """Of a sketch. Its lines are where each bin starts, its share of all rows, and its median.

    The bins are as equal as ties allow. All but the first start halfway between two cells.
    """
    bins = min(max(len(points) // _ROWS_A_BIN, 2), _MOST_BINS)
    found = np.empty((3, 2 * bins + 1))
    return found[:, : _cut(points, -(-len(points) // bins), present, found)].copy()


def level_histogram(counts: Integers | Floats, missing: int | None = None) -> Floats:
    """Its lines are the commonest levels, with any `missing` one, and their shares of the rows."""
    levels = np.arange(len(counts))
    if len(counts) > _MOST_LEVELS:
        levels = np.argpartition(counts, -_MOST_LEVELS)[-_MOST_LEVELS:]
        levels = np.union1d(levels, np.array([] if missing is None else [missing], int))
    return np.array([levels, counts[levels] / counts.sum()])


@lru_cache(4)
def sampled_rows(rows: int) -> Integers:
    """A Weyl sequence, which unlike a stride is in step with no cycle of the rows."""
    if (count := max(_POINTS, rows // _ONE_ROW_IN)) >= rows:
        return np.arange(rows)
    return np.sort((np.arange(count) * _GOLDEN % 1 * rows).astype(np.int64))


def _middles(length: float) -> Floats:
    count = min(_POINTS, round(length))
    return (np.arange(count) + 0.5) * (length / count)


@kernel
def _cut(points: Floats, size: int, present: float, out: Floats) -> int:
    """A bin ends where the value next changes, once it is full or the next value would fill one."""
    count, start = 0, 0
    for stop in range(1, len(points) + 1):
        is_heavy = stop + size <= len(points) and points[stop] == points[stop + size - 1]
        is_due = stop - start >= size or is_heavy
        if stop == len(points) or (is_due and points[stop] > points[stop - 1]):
            before = points[start - 1] if start else -np.inf
            halfway = before / 2 + points[start] / 2
            out[0, count] = halfway if halfway > before else points[start]
            out[1, count] = present * (stop - start) / len(points)
            out[2, count] = points[(start + stop) // 2]
            count, start = count + 1, stop
    return count
