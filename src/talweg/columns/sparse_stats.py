"""What a table's sparse features hold."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.columns.column_types import LARGEST
from talweg.compiling.kernels import kernel
from talweg.errors import TalwegError, quoted
from talweg.tables.buffers import read_only
from talweg.tables.table import Table


@dataclass(frozen=True)
class SparseStats:
    prefix: str
    squares: Floats
    reach: Floats
    entries: int

    @classmethod
    def of(cls, table: Table) -> Self | None:
        if (matrix := table.sparse) is None:
            return None
        check_entries(table)
        squares, reach = np.zeros((2, matrix.shape[1]))
        _measure(read_only(matrix.indices[: matrix.nnz]), read_only(matrix.data), squares, reach)
        return cls(table.sparse_prefix, squares, reach, matrix.nnz)

    @classmethod
    def merged(cls, profiles: Sequence[Self | None]) -> Self | None:
        if not (parts := [part for part in profiles if part]):
            return None
        squares, reach = np.zeros((2, max(len(part.squares) for part in parts)))
        for part in parts:
            width = len(part.squares)
            squares[:width] += part.squares
            np.maximum(reach[:width], part.reach, out=reach[:width])
        return cls(parts[0].prefix, squares, reach, sum(part.entries for part in parts))


@kernel
def _measure(columns: Integers, values: Floats, squares: Floats, reach: Floats) -> None:
    for at in range(len(columns)):
        column, size = np.uint32(columns[at]), abs(values[at])
        if column < len(squares):
            squares[column] += size * size
            reach[column] = max(reach[column], size)


def check_entries(table: Table) -> None:
    if (matrix := table.sparse) is None:
        return
    if not -LARGEST <= matrix.data.min(initial=0) <= matrix.data.max(initial=0) <= LARGEST:
        entry = int(np.argmin(np.abs(matrix.data) <= LARGEST))
        row = int(np.searchsorted(matrix.indptr, entry, "right")) - 1
        raise TalwegError(
            f"column {quoted(f'{table.sparse_prefix}{matrix.indices[entry]}')}, "
            f"{table.place(row)}: {matrix.data[entry]} cannot be used, "
            "as a sparse feature is never NaN, infinite or absurd"
        )
