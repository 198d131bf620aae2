"""Encoded rows in compact form: a few bytes a cell, column by column."""

from collections.abc import Hashable
from functools import reduce
from itertools import count as counter
from operator import iadd
from typing import NamedTuple

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.compiling.kernels import kernel
from talweg.tables.order import Order, destination
from talweg.threads import Threads

BYTE_LEVELS = 256
_MOST_CHECKED = 3_000
_NUMBERS, _BYTES, _WORDS = range(3)


Lines = list[tuple[Hashable, int]]


class Sparse(NamedTuple):
    """Features that most rows lack, row by row. All three arrays are empty if there are none."""

    starts: Integers
    """int64: where each row's entries begin, then where the last row's end."""
    features: Integers
    """uint32: each entry's feature. They ascend within a row, and come after all levels."""
    values: Floats
    """float64."""


NO_SPARSE = Sparse(np.empty(0, np.int64), np.empty(0, np.uint32), np.empty(0))


class Rows(NamedTuple):
    """Four arrays that have a slot for each column of their kind, and how to read them.

    Each line of a `*_columns` array is a slot, then a feature's index. For a number that is the
    feature of its being missing (0 if there is none); its own is 1 + its line. For a category it
    is the feature of code 0. Feature 0 is the intercept.
    """

    precise: bool
    """Whether the numbers are doubles. The other array has no slots.

    One kernel reads either, so only one has to be compiled.
    """
    singles: Floats
    """Standardised, and NaN where missing."""
    doubles: Floats
    bytes: Integers
    """The codes of categories with few levels."""
    words: Integers
    number_columns: Integers
    byte_columns: Integers
    word_columns: Integers
    sparse: Sparse

    def codes(self, category: int) -> Integers:
        few = len(self.byte_columns)
        if category < few:
            return self.bytes[self.byte_columns[category, 0]]
        return self.words[self.word_columns[category - few, 0]]


class Shard(NamedTuple):
    """Rows `start` to `stop` of arrays that several shards may share.

    Every array is contiguous and writable, since numba compiles anew for any other kind.
    """

    rows: Rows
    targets: Floats
    """float64: a label's position, or the value in its own unit, divided by any exposure."""
    weights: Floats
    """float64: row weight times class weight times exposure. Empty if all are 1."""
    offsets: Floats
    """float64: what is added to each row's score. Empty if nothing is."""
    folds: Integers
    """uint8, one a row, and all zero at first. Training fills them in if it holds rows out."""
    start: int
    stop: int


def padded(rows: int) -> int:
    """The length of a slot."""
    return (rows // 16 + 1) * 16


class Slots:
    """The memory of `Rows`. Threads fill it side by side, each column under a key of its own.

    It may be given room for more columns than come, as unused slots never take real memory.
    """

    def __init__(self, rows: int, order: Order, precise: bool, room: tuple[int, int, int]) -> None:
        """`room` is for numbers, for categories with few levels, and for those with many."""
        self._order, self._precise = order, precise
        kinds = np.float64 if precise else np.float32, np.uint8, np.uint32
        self._arrays = [np.zeros((n, padded(rows)), t) for n, t in zip(room, kinds, strict=True)]
        self._free = [counter() for _ in room]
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
        out = self._slot(key, _BYTES if few else _WORDS)
        views = out.view(np.uint8), out.view(np.uint32)
        _look_up(codes, self._order, level_of.astype(np.uint32), few, *views)

    def rows(self, numbers: Lines, categories: Lines, sparse: Sparse) -> Rows:
        """Each line has a column's key, and the feature that `Rows` wants beside its slot."""
        lines: list[list[tuple[int, int]]] = [[] for _ in self._arrays]
        for key, feature in numbers + categories:
            kind, slot = self._places[key]
            lines[kind].append((slot, feature))
        values, *codes = (array[: len(own)] for array, own in zip(self._arrays, lines, strict=True))
        singles = np.empty((0, 0), np.float32) if self._precise else values
        doubles = values if self._precise else np.empty((0, 0))
        numbers_at, bytes_at, words_at = (np.array(own, np.int64).reshape(-1, 2) for own in lines)
        small, large = codes
        return Rows(
            self._precise, singles, doubles, small, large, numbers_at, bytes_at, words_at, sparse
        )


def needs_doubles(rows: Rows, count: int, threads: Threads) -> bool:
    """Whether rounding the numbers to float32 could move a coefficient, going by the first rows.

    It can if some mix of them hardly varies: a total less its parts, or a column that one outlier
    has squeezed together.
    """
    slots = rows.number_columns[:, 0]
    if rows.precise or not 0 < len(slots) <= min(count // 2, _MOST_CHECKED):
        return False
    sample = rows.singles[slots, : min(count, 1024 + len(slots))]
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
    """One value a row, or none at all, as the rows are stored."""
    out = np.empty(len(values))
    if len(values):
        _standardise(values, order, 0.0, 1.0, True, out, out.view(np.float32))
    return out


@kernel
def _standardise(
    values: Floats,
    order: Order,
    mean: float,
    factor: float,
    precise: bool,
    doubles: Floats,
    singles: Floats,
) -> None:
    for run in range(len(order.runs)):
        first, places = destination(order, run, len(values))
        source, double_page, single_page = (
            values[order.runs[run] :],
            doubles[first:],
            singles[first:],
        )
        for row in range(len(places)):
            value = (source[row] - mean) * factor
            if precise:
                double_page[places[row]] = value
            else:
                single_page[places[row]] = value


@kernel
def _look_up(
    codes: Integers, order: Order, level_of: Integers, few: bool, small: Integers, large: Integers
) -> None:
    for run in range(len(order.runs)):
        first, places = destination(order, run, len(codes))
        source, small_page, large_page = codes[order.runs[run] :], small[first:], large[first:]
        for row in range(len(places)):
            if few:
                small_page[places[row]] = level_of[source[row]]
            else:
                large_page[places[row]] = level_of[source[row]]
