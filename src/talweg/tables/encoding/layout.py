"""Where a table's cells go when it is scored, and the rows that they make there."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.compiling.kernels import kernel
from talweg.tables.buffers import read_only
from talweg.tables.cells.readings import LARGEST
from talweg.tables.encoding.crosses import Pairs
from talweg.tables.encoding.encoder import Encoder
from talweg.tables.encoding.matrix import sparse_entries
from talweg.tables.rows import BYTE_LEVELS, Rows, padded


class Layout:
    """An encoder's features as arrays, with spare levels after each coded term's own.

    A `line` is a dense feature's index less 1, and a `term` is an index into `encoder.coded`.
    """

    def __init__(self, encoder: Encoder) -> None:
        numbers, count = encoder.numbers, sum(term.size for term in encoder.dense)
        self.means, self.factors = np.zeros(count), np.ones(count)
        self.gaps = np.zeros(count, np.int64)
        """For each line, the feature of its being missing, or 0."""
        self.means[: len(numbers)] = [number.mean for number in numbers]
        self.factors[: len(numbers)] = [1 / number.scale for number in numbers]
        self.gaps[: len(numbers)] = [encoder.gap_features.get(x.name, 0) for x in numbers]
        self.is_clipped = np.zeros(count, bool)
        self.is_clipped[: len(numbers)] = [
            encoder.clips_all or x in encoder.curved for x in numbers
        ]
        self.limits = np.tile([[-LARGEST], [LARGEST]], (2, count))
        """For each line, the lowest and highest cell that needs no note; then its clipping."""
        for line, x in enumerate(numbers):
            if math.isfinite(x.scale):  # A constant has no effect to extrapolate.
                margin = 0.0 if x in encoder.curved else x.high - x.low
                self.limits[:, line] = x.low - margin, x.high + margin, x.low, x.high
        self.limits = self.limits.clip(-LARGEST, LARGEST)
        self.limits[2:, ~self.is_clipped] = [-math.inf], [math.inf]
        spares = [term.spares if isinstance(term, Pairs) else 1 for term in encoder.coded]
        self.starts = np.array(encoder.level_bounds) + np.cumsum([0, *spares])
        """The first feature of each term, and then that of the sparse features."""

    @cached_property
    def row_columns(self) -> tuple[Integers, Integers, Integers]:
        """The three `*_columns` of `Rows`."""
        few = np.count_nonzero(np.maximum.accumulate(np.diff(self.starts)) <= BYTE_LEVELS)
        numbers, small, large = (
            np.column_stack([np.arange(len(features)), features])
            for features in (self.gaps, self.starts[:few], self.starts[few:-1])
        )
        return numbers, small, large


class Sink(Protocol):
    """Takes the cells of a table. Calls that come at once differ in their `lane` or their rows."""

    def put_numbers(self, lane: int, lines: Integers, start: int, values: np.ndarray) -> bool:
        """`values` has a column for each line, in the data's own units, from row `start` on.

        True if it saw that each is within its line's limits, or NaN with a feature for that.
        """

    def put_codes(self, lane: int, term: int, codes: Integers, level_of: Integers) -> None: ...

    def put_levels(self, terms: Integers, levels: Integers) -> None:
        """`levels` has a column for each term."""

    def put_sparse(self, matrices: Sequence[Any]) -> bool:
        """One for each of the encoder's sparse terms. True if it saw none absurd or NaN."""


class RowSink:
    """Makes `Rows` in the table's own order and in full precision."""

    def __init__(self, layout: Layout, rows: int) -> None:
        self._layout, self._count, self._matrices = layout, rows, list[Any]()
        self._doubles, self._bytes, self._words = (
            np.zeros((len(columns), padded(rows)), kind)
            for columns, kind in zip(layout.row_columns, ("f8", "u1", "u4"), strict=True)
        )

    def put_numbers(self, lane: int, lines: Integers, start: int, values: np.ndarray) -> bool:
        cells = read_only(np.ascontiguousarray(values.T, np.float64))
        _standardise(cells, lines, self._layout.means, self._layout.factors, self._doubles, start)
        return False

    def put_codes(self, lane: int, term: int, codes: Integers, level_of: Integers) -> None:
        few = len(self._bytes)
        out = self._bytes[term] if term < few else self._words[term - few]
        level_of.astype(out.dtype).take(codes, out=out[: self._count], mode="clip")

    def put_levels(self, terms: Integers, levels: Integers) -> None:
        small = terms < (few := len(self._bytes))
        self._bytes[terms[small], : self._count] = levels.T[small]
        self._words[terms[~small] - few, : self._count] = levels.T[~small]

    def put_sparse(self, matrices: Sequence[Any]) -> bool:
        self._matrices += matrices
        return False

    def rows(self) -> Rows:
        sparse = sparse_entries(self._matrices, None, self._layout.starts[-1])
        arrays = np.empty((0, 0), np.float32), self._doubles, self._bytes, self._words
        return Rows(True, *arrays, *self._layout.row_columns, sparse)


@kernel
def _standardise(
    cells: Floats, lines: Integers, means: Floats, factors: Floats, doubles: Floats, start: int
) -> None:
    for at in range(len(lines)):
        values, out = cells[at], doubles[lines[at], start:]
        mean, factor = means[lines[at]], factors[lines[at]]
        for row in range(len(values)):
            out[row] = (values[row] - mean) * factor
