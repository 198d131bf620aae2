"""Features that come as a sparse matrix. They are used as they are, with no scaling."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from talweg.arrays import Flags, Floats, Integers
from talweg.columns.sparse_stats import check_entries
from talweg.diagnostics import Note, Topic
from talweg.errors import TalwegError
from talweg.tables.table import Table
from talweg.terms.base import Inputs, Learnt, Stored, Term, WeightParts, taken
from talweg.terms.evidence import Evidence
from talweg.terms.expressions import Dot, Expression

_WIDE = 100_000
_FROM_ZERO = Topic("{table} has no index 0, but was read as counting from 0")
_BEYOND = Topic("left out {count} of features unseen in training", "value")


@dataclass(frozen=True, eq=False)
class SparseFeatures(Term):
    """The matrix's column `j` is the feature named `f"{prefix}{j}"`."""

    prefix: str
    width: int
    used: Integers | None = None
    """The columns that are features, in order. None means all."""
    reach: Floats | None = None
    """Each feature's largest magnitude in training, if its values may have to be clipped."""
    uses_zero: bool = True
    """Whether training had a value in column 0. A LIBSVM file that counts from 1 has none."""

    kind, stored, is_derived = "sparse", Stored.SPARSE, False

    def __post_init__(self) -> None:
        if (np.diff(self.columns, prepend=-1, append=self.width) <= 0).any():
            raise ValueError("its sparse features are out of order")
        if self.reach is not None and len(self.reach) != self.size:
            raise ValueError("its ranges do not match its sparse features")

    @classmethod
    def learn(cls, table: Evidence) -> Iterator[Learnt]:
        """Hashing leaves most of a wide matrix's columns empty, and those need no weight."""
        if stats := table.sparse:
            width, count = len(stats.squares), np.count_nonzero(stats.reach)
            used = np.flatnonzero(stats.reach) if width > _WIDE and 0 < count < width / 2 else None
            squares, reach = (x if used is None else x[used] for x in (stats.squares, stats.reach))
            kept, uses_zero = reach if table.options.clips_all else None, bool(stats.reach[0] > 0)
            yield Learnt(cls(stats.prefix, width, used, kept, uses_zero), squares, reach)

    @property
    def name(self) -> str:
        return self.prefix

    @property
    def size(self) -> int:
        return self.width if self.used is None else len(self.used)

    @property
    def columns(self) -> Integers:
        return np.arange(self.width) if self.used is None else self.used

    def transform(self, inputs: Inputs) -> Any:
        """Its input is already `stacked`."""
        return inputs[None]

    def export(self, weights: Floats) -> Expression:
        return Dot(self.columns, weights)

    def coefficient_names(self) -> Iterator[str]:
        return (f"{self.prefix}{index}" for index in self.columns.tolist())

    def transfer(self, old: Self, weights: Floats) -> WeightParts:
        positions, is_known = old._features_of(self.columns)
        yield self, taken(weights, np.where(is_known, positions, -1))

    def change(self, feature: int) -> tuple[str, str]:
        return f"feature {self.prefix}{self.columns[feature]}", "up by 1"

    def read(self, table: Table, clips: bool, notes: list[Note]) -> Any:
        """The features of a table to be scored."""
        if (matrix := table.sparse) is None:
            raise TalwegError(f"the model needs sparse features, and {table.label} has none")
        if self.prefix and not table.sparse_prefix and self.uses_zero and matrix.indices.all():
            if matrix.shape[1] == self.width + 1:
                raise TalwegError(
                    f"{table.label} counts from 1, and the model's matrix from 0; "
                    "score the matrix that load_svmlight_file makes of it"
                )
            if table.is_whole:
                notes.append(_FROM_ZERO(table=table.label))
        if matrix.shape[1] > self.width or self.used is not None:
            check_entries(table)  # Some will not be scored, which is when the others are checked.
        if matrix.shape[1] > self.width:
            entries, matrix = matrix.nnz, matrix[:, : self.width]
            notes += [_BEYOND(entries - matrix.nnz)] * (entries > matrix.nnz)
        matrix = self.stacked([matrix])
        if self.reach is None or not clips:
            return matrix
        limits = self.reach[matrix.indices]
        arrays = matrix.data.clip(-limits, limits), matrix.indices, matrix.indptr
        return type(matrix)(arrays, matrix.shape)

    def stacked(self, matrices: Sequence[Any]) -> Any:
        """The rows of matrices that are no wider than `width`, with a column for each feature."""
        from scipy import sparse

        def narrowed(part: Any) -> Any:
            if self.used is None and part.shape[1] == self.size:
                return part
            arrays = part.data, part.indices, part.indptr
            if self.used is not None:
                features, is_used = self._features_of(part.indices)
                starts = np.append(0, np.cumsum(is_used))[part.indptr]
                arrays = part.data[is_used], features[is_used], starts
            return sparse.csr_array(arrays, (part.shape[0], self.size))

        parts = [narrowed(part) for part in matrices if part is not None]
        parts = parts or [sparse.csr_array((0, self.size))]
        return parts[0] if len(parts) == 1 else sparse.vstack(parts, format="csr")

    def _features_of(self, columns: Integers) -> tuple[Integers, Flags]:
        """The positions of these columns among the features, and which of them are there."""
        if self.used is None:
            return columns, columns < self.width
        positions = np.searchsorted(self.used, columns)
        return positions, self.used.take(positions, mode="clip") == columns
