"""Encoded rows in compact form: a few bytes a cell, column by column."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from talweg.arrays import Floats, Integers

BYTE_LEVELS = 256
SPLIT, EXPOSURE = range(2)
NO_TAGS = np.empty((0, 0))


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
    values32: Floats
    """Standardised, and NaN where missing."""
    values64: Floats
    codes8: Integers
    """The codes of categories with few levels."""
    codes32: Integers
    number_columns: Integers
    columns8: Integers
    columns32: Integers
    sparse: Sparse

    @classmethod
    def empty(cls, rows: int, missing: Integers, starts: Integers, precise: bool = True) -> "Rows":
        """Zeros, for numbers with these features of being `missing`, and categories whose
        features have these `starts`, and one more for the end of the last."""
        few = np.count_nonzero(np.maximum.accumulate(np.diff(starts)) <= BYTE_LEVELS)
        features = missing, starts[:few], starts[few:-1]
        kinds = np.float64 if precise else np.float32, np.uint8, np.uint32
        arrays = [np.zeros((len(x), padded(rows)), t) for x, t in zip(features, kinds, strict=True)]
        columns = [np.column_stack([np.arange(len(x)), x]) for x in features]
        return cls.of(arrays, columns, NO_SPARSE)

    @classmethod
    def of(cls, arrays: Sequence[Any], columns: Sequence[Integers], sparse: Sparse) -> "Rows":
        """The first two are for the numbers, the categories with few levels and the others."""
        values, precise = arrays[0], arrays[0].dtype == np.float64
        values32 = np.empty((0, 0), np.float32) if precise else values
        values64 = values if precise else np.empty((0, 0))
        numbers, few, many = columns
        return cls(precise, values32, values64, arrays[1], arrays[2], numbers, few, many, sparse)

    @property
    def values(self) -> Floats:
        return self.values64 if self.precise else self.values32

    @property
    def has_sparse(self) -> bool:
        return len(self.sparse.starts) > 0

    def numbers(self) -> list[Floats]:
        """Each one's slot."""
        return [self.values[slot] for slot in self.number_columns[:, 0]]

    def categories(self) -> list[Integers]:
        return list(map(self.codes, range(len(self.columns8) + len(self.columns32))))

    def codes(self, category: int) -> Integers:
        few = len(self.columns8)
        if category < few:
            return self.codes8[self.columns8[category, 0]]
        return self.codes32[self.columns32[category - few, 0]]

    def up_to_feature(self, stop: int) -> "Rows":
        """Only the columns whose features begin below `stop`, and no sparse ones."""
        few, many = self.columns8, self.columns32
        return self._replace(
            number_columns=self.number_columns[: stop - 1],
            columns8=few[few[:, 1] < stop],
            columns32=many[many[:, 1] < stop],
            sparse=NO_SPARSE,
        )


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
    tags: Floats
    """float64, a line for each. If rows are to be judged, their `SPLIT` keys and any `EXPOSURE`.
    Last, the keys of any clusters."""
    start: int
    stop: int

    @classmethod
    def of(
        cls, rows: Rows, targets: Floats, weights: Floats, offsets: Floats, tags: Floats = NO_TAGS
    ) -> "Shard":
        folds = np.zeros(len(targets), np.uint8)
        return cls(rows, targets, weights, offsets, folds, tags, 0, len(targets))

    @property
    def size(self) -> int:
        return self.stop - self.start

    def own(self, by_row: np.ndarray) -> np.ndarray:
        return by_row[self.start : self.stop]


def padded(rows: int) -> int:
    """The length of a slot."""
    return (rows // 16 + 1) * 16
