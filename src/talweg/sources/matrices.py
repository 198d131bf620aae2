"""NumPy arrays and SciPy matrices as sources."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from talweg.arrays import Integers
from talweg.sources.frames import cells_of
from talweg.tables.bulk import BLOCK_CELLS, SHORT_ROWS, Block, as_index
from talweg.tables.names import ELEMENT_PREFIX, Names
from talweg.tables.table import Cells, Source, SparseCells

_MOST_CELLS = 8 * BLOCK_CELLS


def matrix_source(matrix: np.ndarray, names: Sequence[str], label: str = "the array") -> Source:
    position_of = Names.of(names).position
    typed = matrix.dtype.kind != "U"  # NumPy turns numbers into text if a neighbour is text.
    return Source(
        label,
        names,
        len(matrix),
        lambda name: cells_of(matrix[:, position_of(name)], typed),
        between=lambda start, stop: matrix_source(matrix[start:stop], names, label),
        bulk=_Matrix(matrix),
    )


class _Matrix:
    def __init__(self, matrix: np.ndarray) -> None:
        self._matrix = matrix

    def row(self) -> Sequence[Any] | None:
        return self._matrix[0].tolist() if self._matrix.dtype.hasobject else None

    def blocks(self, positions: Integers, whole: bool = False) -> Iterator[Block]:
        """Each is one stretch of the matrix's memory, as far as the arguments allow."""
        matrix = self._matrix
        if matrix.dtype.kind not in "fiu" or not len(matrix):
            return
        by_row = matrix.strides[0] > matrix.strides[1]
        width = max(1, BLOCK_CELLS // len(matrix))
        if by_row:  # A column by itself would use one cell of each cache line that it reads.
            width = max(width, min(_MOST_CELLS // len(matrix), len(positions) // 8))
        if whole and len(matrix) > SHORT_ROWS and not (by_row and width > 1):
            return
        width = len(positions) if by_row and not whole else width
        height = len(matrix) if whole else max(1, BLOCK_CELLS // width)
        for first in range(0, len(positions), width):
            index = as_index(some := positions[first : first + width])
            for start in range(0, len(matrix), height):
                cells = slice(start, start + height), index
                yield Block(some, start, partial(matrix.__getitem__, cells))


def sparse_source(matrix: Any) -> Source:
    """A SciPy CSR matrix or array, which is never changed. It has no ordinary columns."""
    rows = matrix.astype(np.float64, copy=False)
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    no_columns: dict[str, Cells] = {}
    features = SparseCells(rows, ELEMENT_PREFIX)
    return Source("the matrix", (), rows.shape[0], no_columns.__getitem__, sparse=features)
