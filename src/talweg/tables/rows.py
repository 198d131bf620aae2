"""Encoded rows in compact form: a few bytes a cell, column by column."""

import mmap
from typing import NamedTuple

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.compiling.kernels import kernel

BYTE_LEVELS = 256
_RUN = 64  # Rows that move together between pages: whole cache lines.
_RUNS_A_PAGE = 512  # A page of a column fits the second-level cache.


class Rows(NamedTuple):
    """Three views of one block of memory that has a slot for each column, and how to read it.

    Each line of a `*_columns` array is a slot, then a feature's index. For a number that is the
    feature of its being missing (0 if there is none); its own is 1 + its line. For a category it
    is the feature of code 0. Feature 0 is the intercept.
    """

    numbers: Floats
    """Standardised, and NaN where missing."""
    bytes: Integers
    """The codes of categories with few levels."""
    words: Integers
    number_columns: Integers
    byte_columns: Integers
    word_columns: Integers


class Slots:
    """The memory of `Rows`, filled by several threads before the kinds of all columns are known.

    Every slot has room for floats. The part that narrower codes leave untouched is never backed
    by real memory, since the block is mapped in ordinary small pages.
    """

    def __init__(self, columns: int, order: Integers, precise: bool) -> None:
        """Row `i` of every slot will be row `order[i]` of the table."""
        self._order = order
        dtype = np.dtype(np.float64 if precise else np.float32)
        shape = (max(columns, 1), len(order) // 16 * 16 + 16)
        private = {"flags": mmap.MAP_PRIVATE} if hasattr(mmap, "MAP_PRIVATE") else {}
        block = mmap.mmap(-1, shape[0] * shape[1] * dtype.itemsize, **private)
        self.numbers = np.frombuffer(block, dtype).reshape(shape)
        self.bytes, self.words = self.numbers.view(np.uint8), self.numbers.view(np.uint32)

    def put_numbers(self, slot: int, values: Floats, mean: float, scale: float) -> None:
        standardise(values, self._order, mean, 1 / scale, self.numbers[slot])

    def put_codes(self, slot: int, codes: Integers, level_of: Integers, levels: int) -> None:
        out = (self.bytes if levels <= BYTE_LEVELS else self.words)[slot]
        _look_up(codes, self._order, level_of.astype(out.dtype), out)


def shuffled_order(rows: int, seed: int) -> Integers:
    """A random order of the rows that can be followed at the speed of the cache.

    Each page of the result takes one random run of rows from each of `_RUNS_A_PAGE` equal parts
    of the table, and shuffles them. So every page is a fair sample, even of a sorted table.
    """
    random = np.random.default_rng(seed)
    page = _RUN * _RUNS_A_PAGE
    if rows <= 4 * page:
        return random.permutation(rows).astype(np.uint32)
    pages = -(-rows // page)
    runs = random.permuted(np.arange(_RUNS_A_PAGE * pages).reshape(_RUNS_A_PAGE, pages), axis=1)
    # The pages have more places than there are runs. The gaps go anywhere, not all at the end.
    real = -(-rows // _RUN)
    starts = np.full(runs.size, rows, np.uint32)
    starts[np.sort(random.choice(runs.size, real, replace=False))] = np.arange(real) * _RUN
    order = np.empty(rows + 1, np.uint32)
    _spell_out(starts[runs.T.copy()], random.permutation(page).astype(np.uint32), order)
    return order[:rows]


@kernel
def _spell_out(run_starts: Integers, within_page: Integers, order: Integers) -> None:
    filled = 0
    for page in range(len(run_starts)):
        for index in range(len(within_page)):
            place = within_page[index]
            row = run_starts[page, place // _RUN] + place % _RUN
            order[filled] = row
            filled += row < len(order) - 1


@kernel
def standardise(values: Floats, order: Integers, mean: float, factor: float, out: Floats) -> None:
    for row in range(len(order)):
        out[row] = (values[order[row]] - mean) * factor


@kernel
def _look_up(codes: Integers, order: Integers, level_of: Integers, out: Integers) -> None:
    for row in range(len(order)):
        out[row] = level_of[codes[order[row]]]
