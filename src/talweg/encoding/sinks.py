"""Where a table's cells go when it is scored, and the rows that they make there."""

import math
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.columns.column_types import LARGEST
from talweg.compiling.kernels import kernel
from talweg.encoding.encoder import Encoder
from talweg.matrix.building import sparse_entries
from talweg.matrix.rows import Rows
from talweg.tables.buffers import read_only


class FeatureLayout:
    """An encoder's features as arrays, with spare levels after each coded term's own.

    A `line` is a dense feature's index less 1, and a `term` is an index into `encoder.coded`.
    """

    def __init__(self, encoder: Encoder) -> None:
        self.missing_features = encoder.missing_features
        self.numbers = [x for x in encoder.numbers if encoder.line_of(x) is not None]
        """Those of the first lines."""
        count, own = len(self.missing_features), slice(len(self.numbers))
        self.means, self.factors = np.zeros(count), np.ones(count)
        self.means[own] = [number.mean for number in self.numbers]
        self.factors[own] = [1 / number.scale for number in self.numbers]
        self.is_clipped = np.zeros(count, bool)
        self.is_clipped[own] = [encoder.clips_all or x in encoder.curved for x in self.numbers]
        self.limits = np.tile([[-LARGEST], [LARGEST]], (2, count))
        """For each line, the lowest and highest cell that needs no note; then its clipping."""
        for line, x in enumerate(self.numbers):
            if math.isfinite(x.scale):  # A constant has no effect to extrapolate.
                usual = (x.low, x.high) if x in encoder.curved else x.usual_range
                self.limits[:, line] = *usual, x.low, x.high
        self.limits = self.limits.clip(-LARGEST, LARGEST)
        self.limits[2:, ~self.is_clipped] = [-math.inf], [math.inf]
        spares = np.cumsum([0, *(term.spares for term in encoder.coded)])
        self.starts = np.array(encoder.level_bounds) + spares
        """The first feature of each term, and then that of the sparse features."""


class Sink(Protocol):
    """Takes the cells of a table. Calls that come at once differ in their `lane` or their rows.

    A lane is the work of one thread.
    """

    def put_numbers(self, lane: int, lines: Integers, start: int, values: np.ndarray) -> bool:
        """`values` has a column for each line, in the data's own units, from row `start` on.

        True if it saw that each is within its line's limits, or NaN with a feature for that.
        """

    def put_codes(self, lane: int, term: int, codes: Integers, level_of: Integers) -> None: ...

    def put_sparse(self, matrices: Sequence[Any]) -> bool:
        """One for each of the encoder's sparse terms. True if it saw none absurd or NaN."""


class NoSink:
    """For a reader that only wants to keep the cells."""

    def put_numbers(self, lane: int, lines: Integers, start: int, values: np.ndarray) -> bool:
        return True

    def put_codes(self, lane: int, term: int, codes: Integers, level_of: Integers) -> None:
        pass

    def put_sparse(self, matrices: Sequence[Any]) -> bool:
        return True


class RowSink:
    """Makes `Rows` in the table's own order and in full precision."""

    def __init__(self, layout: FeatureLayout, rows: int) -> None:
        self._layout, self._count, self._matrices = layout, rows, list[Any]()
        self._rows = Rows.empty(rows, layout.missing_features, layout.starts)

    def put_numbers(self, lane: int, lines: Integers, start: int, values: np.ndarray) -> bool:
        cells = read_only(np.ascontiguousarray(values.T, np.float64))
        layout, out = self._layout, self._rows.values
        _standardise(cells, lines, layout.means, layout.factors, out, start)
        return False

    def put_codes(self, lane: int, term: int, codes: Integers, level_of: Integers) -> None:
        out = self._rows.codes(term)
        level_of.astype(out.dtype).take(codes, out=out[: self._count], mode="clip")

    def put_sparse(self, matrices: Sequence[Any]) -> bool:
        self._matrices += matrices
        return False

    def rows(self) -> Rows:
        sparse = sparse_entries(self._matrices, None, self._layout.starts[-1])
        return self._rows._replace(sparse=sparse)


@kernel
def _standardise(
    cells: Floats, lines: Integers, means: Floats, factors: Floats, slots: Floats, start: int
) -> None:
    for at in range(len(lines)):
        values, out = cells[at], slots[lines[at], start:]
        mean, factor = means[lines[at]], factors[lines[at]]
        for row in range(len(values)):
            out[row] = (values[row] - mean) * factor
