"""Writing the rows of a training table, shuffled, into compact memory."""

import itertools
from collections.abc import Hashable, Sequence
from functools import reduce
from operator import iadd
from typing import Any

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.compiling.kernels import kernel
from talweg.matrix.rows import BYTE_LEVELS, NO_SPARSE, Rows, Sparse, padded
from talweg.matrix.shuffle import Order, next_run
from talweg.runtime.threads import Threads

_MOST_CHECKED = 3_000
_NUMBERS, _CODES8, _CODES32 = range(3)

Lines = list[tuple[Hashable, int]]


class RowBuffers:
    """The memory of `Rows`. Threads fill it side by side, each column under a key of its own.

    It may be given room for more columns than come, as unused slots never take real memory.
    """

    def __init__(self, rows: int, order: Order, precise: bool, room: tuple[int, int, int]) -> None:
        """`room` is for numbers, for categories with few levels, and for those with many."""
        self._order, self._precise = order, precise
        kinds = np.float64 if precise else np.float32, np.uint8, np.uint32
        self._arrays = [np.zeros((n, padded(rows)), t) for n, t in zip(room, kinds, strict=True)]
        self._free = [itertools.count() for _ in room]
        self._places: dict[Hashable, tuple[int, int]] = {}

    def _slot(self, key: Hashable, kind: int) -> np.ndarray:
        self._places[key] = kind, (slot := next(self._free[kind]))
        return self._arrays[kind][slot]

    def put_numbers(self, key: Hashable, values: Floats, mean: float, scale: float) -> None:
        out = self._slot(key, _NUMBERS)
        views = out.view(np.float64), out.view(np.float32)
        _standardise(values, self._order, mean, 1 / scale, self._precise, *views)

    def put_codes(self, key: Hashable, codes: Integers, level_of: Integers, levels: int) -> None:
        few = levels <= BYTE_LEVELS
        out = self._slot(key, _CODES8 if few else _CODES32)
        views = out.view(np.uint8), out.view(np.uint32)
        _look_up(codes, self._order, level_of.astype(np.uint32), few, *views)

    def rows(self, numbers: Lines, categories: Lines, sparse: Sparse) -> Rows:
        """Each line has a column's key, and the feature that `Rows` wants beside its slot."""
        lines: list[list[tuple[int, int]]] = [[] for _ in self._arrays]
        for key, feature in numbers + categories:
            kind, slot = self._places[key]
            lines[kind].append((slot, feature))
        arrays = [array[: len(own)] for array, own in zip(self._arrays, lines, strict=True)]
        return Rows.of(arrays, [np.array(own, np.int64).reshape(-1, 2) for own in lines], sparse)


def needs_float64(rows: Rows, count: int, threads: Threads) -> bool:
    """Whether rounding the numbers to float32 could move a coefficient, going by the first rows.

    It can if some mix of them hardly varies: a total less its parts, or a column that one outlier
    has squeezed together.
    """
    slots = rows.number_columns[:, 0]
    if rows.precise or not 0 < len(slots) <= min(count // 2, _MOST_CHECKED):
        return False
    sample = rows.values32[slots, : min(count, 1024 + len(slots))]
    sample[np.isnan(sample)] = 0
    sample = sample[np.ptp(sample, axis=1) > 0]  # A rare flag is stored exactly.
    if not len(sample):
        return False
    sample -= sample.mean(axis=1, keepdims=True)
    parts = np.array_split(sample, 2, axis=1)
    products = reduce(iadd, threads.map(lambda part: part @ part.T, parts))
    try:
        factor = np.linalg.cholesky(products)
    except np.linalg.LinAlgError:
        return True
    return bool(factor.diagonal().min() < 0.01 * sample.shape[1] ** 0.5)


def in_order(values: Floats, order: Order) -> Floats:
    """Lines of one value a row, or none at all, as the rows are stored."""
    out = np.empty(values.shape)
    for line, own in zip(*np.atleast_2d(values, out), strict=True) if values.size else ():
        _standardise(line, order, 0.0, 1.0, True, own, own.view(np.float32))
    return out


@kernel
def _standardise(
    values: Floats,
    order: Order,
    mean: float,
    factor: float,
    precise: bool,
    values64: Floats,
    values32: Floats,
) -> None:
    if precise:
        _put_standardised(values, order, mean, factor, values64)
    else:
        _put_standardised(values, order, mean, factor, values32)


def _put_standardised(values: Floats, order: Order, mean: float, by: float, out: Floats) -> None:
    for run in range(len(order.runs)):
        source, page, places = next_run(order, run, values, out)
        for row in range(len(places)):
            page[places[row]] = (source[row] - mean) * by


@kernel
def _look_up(
    codes: Integers, order: Order, level_of: Integers, few: bool, small: Integers, large: Integers
) -> None:
    if few:
        _put_levels(codes, order, level_of, small)
    else:
        _put_levels(codes, order, level_of, large)


def _put_levels(codes: Integers, order: Order, level_of: Integers, out: Integers) -> None:
    for run in range(len(order.runs)):
        source, page, places = next_run(order, run, codes, out)
        for row in range(len(places)):
            page[places[row]] = level_of[source[row]]


def sparse_entries(blocks: Sequence[Any], order: Order | None, first_feature: int) -> Sparse:
    """Matrices side by side, with their rows in the given order or else in their own."""
    if not blocks:
        return NO_SPARSE
    from scipy import sparse

    matrix = blocks[0] if len(blocks) == 1 else sparse.hstack(blocks, format="csr")
    rows = np.arange(float(matrix.shape[0]))
    matrix = matrix[in_order(rows, order).astype(np.int64)] if order else matrix.copy()
    features = matrix.indices.astype(np.int32, copy=False).view(np.uint32)
    features += np.uint32(first_feature)
    return Sparse(matrix.indptr.astype(np.int64), features, matrix.data)
