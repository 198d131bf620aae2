"""Features that come as a sparse matrix. They are used as they are, with no scaling."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from talweg.arrays import Flags, Floats, Integers
from talweg.compiling.kernels import kernel
from talweg.errors import TalwegError, quoted
from talweg.tables.buffers import read_only
from talweg.tables.cells.readings import LARGEST
from talweg.tables.notes import CountingNote
from talweg.tables.order import Order
from talweg.tables.rows import NO_SPARSE, Sparse, in_order
from talweg.tables.table import Table

_WIDE = 100_000


@dataclass(frozen=True, eq=False)
class Matrix:
    """Its column `j` is the feature named `f"{prefix}{j}"`."""

    prefix: str
    width: int
    used: Integers | None = None
    """The columns that are features, in order. None means all."""
    reach: Floats | None = None
    """Each feature's largest magnitude in training, if its values may have to be clipped."""
    uses_zero: bool = True
    """Whether training had a value in column 0. A LIBSVM file that counts from 1 has none."""

    @property
    def size(self) -> int:
        return self.width if self.used is None else len(self.used)

    @cached_property
    def columns(self) -> Integers:
        return np.arange(self.width) if self.used is None else self.used

    def features_of(self, columns: Integers) -> tuple[Integers, Flags]:
        """The positions of these columns among the features, and which of them are there."""
        if self.used is None:
            return columns, columns < self.width
        positions = np.searchsorted(self.used, columns)
        return positions, self.used.take(positions, mode="clip") == columns


@dataclass(frozen=True)
class MatrixProfile:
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

    def matrix(self, with_reach: bool) -> Matrix:
        """Hashing leaves most of a wide matrix's columns empty, and those need no weight."""
        width, count = len(self.squares), np.count_nonzero(self.reach)
        is_hollow = width > _WIDE and 0 < count < width / 2
        used = np.flatnonzero(self.reach) if is_hollow else None
        reach = self.reach[self.reach > 0] if is_hollow else self.reach
        return Matrix(self.prefix, width, used, reach if with_reach else None, self.reach[0] > 0)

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


def read_matrix(table: Table, known: Matrix, notes: list[str]) -> Any:
    """The sparse features of a table to be scored, up to the width that training met."""
    if (matrix := table.sparse) is None:
        raise TalwegError(f"the model needs sparse features, and {table.label} has none")
    if known.prefix and not table.sparse_prefix and known.uses_zero and matrix.indices.all():
        if matrix.shape[1] == known.width + 1:
            raise TalwegError(
                f"{table.label} counts from 1, and the model's matrix from 0; "
                "score the matrix that load_svmlight_file makes of it"
            )
        if table.is_whole:
            notes.append(f"{table.label} has no index 0, but was read as counting from 0")
    if matrix.shape[1] > known.width or known.used is not None:
        check_entries(table)  # Some will not be scored, which is when the others are checked.
    if matrix.shape[1] > known.width:
        inside = matrix[:, : known.width]
        if beyond := matrix.nnz - inside.nnz:
            notes.append(
                CountingNote("left out ", beyond, "value", " of features unseen in training")
            )
        matrix = inside
    return matrix


def clipped(matrix: Any, reach: Floats) -> Any:
    limits = reach[matrix.indices]
    arrays = matrix.data.clip(-limits, limits), matrix.indices, matrix.indptr
    return type(matrix)(arrays, matrix.shape)


def stacked(matrices: Sequence[Any], known: Matrix | None) -> Any:
    """The rows of matrices that are no wider than `known`, with a column for each feature."""
    if known is None:
        return None
    from scipy import sparse

    def narrowed(part: Any) -> Any:
        if known.used is None and part.shape[1] == known.size:
            return part
        arrays = part.data, part.indices, part.indptr
        if known.used is not None:
            features, is_used = known.features_of(part.indices)
            starts = np.append(0, np.cumsum(is_used))[part.indptr]
            arrays = part.data[is_used], features[is_used], starts
        return sparse.csr_array(arrays, (part.shape[0], known.size))

    parts = [narrowed(part) for part in matrices if part is not None]
    parts = parts or [sparse.csr_array((0, known.size))]
    return parts[0] if len(parts) == 1 else sparse.vstack(parts, format="csr")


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
