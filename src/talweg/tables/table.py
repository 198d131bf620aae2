"""A table is read a column at a time, so only the columns in hand take memory in raw form."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from talweg.arrays import Flags
from talweg.diagnostics import Note
from talweg.errors import TalwegError, counted, listed, quoted
from talweg.tables.bulk import Bulk, KeptRows
from talweg.tables.chunks import joined, sliced
from talweg.tables.names import Names, united

MAX_COLUMNS = 100_000
MAX_ROWS = 2**31 - 1
_WORKING_COLUMNS = 4  # For the columns in hand and the order of the rows.
_ENTRY_BYTES = 20  # A sparse entry takes 12, and is copied when sources are joined.


class DecimalMark(NamedTuple):
    """What a file says of one column's decimal mark."""

    shown: str | None = "."
    usual: str | None = "."
    """What files of its kind use, if they agree."""
    is_plain: bool = False
    """Whether `shown` holds whatever training met."""

    def given(self, trained: str | None) -> str | None:
        """None leaves it to the column's cells, which are refused if they leave it open."""
        if self.is_plain:
            return self.shown
        if (trained, self.shown) == (".", ","):  # Nobody writes decimal commas by chance.
            return None
        return trained or self.shown or self.usual


POINT = DecimalMark()


@dataclass(frozen=True)
class Cells:
    """One source's part of a column."""

    type: pa.DataType
    chunks: Callable[[], Iterable[pa.Array]]
    typed: bool = True
    """False for text that nobody declared to be text, as in a CSV file."""
    mark: DecimalMark = POINT


@dataclass(frozen=True)
class SparseCells:
    """One source's sparse features."""

    matrix: Any
    """A SciPy CSR matrix of float64, with sorted indexes and no repeated entry."""
    prefix: str
    """The matrix's column `j` is the feature named `f"{prefix}{j}"`."""

    def between(self, start: int, stop: int) -> "SparseCells":
        """A view, since SciPy's slice is a copy that takes longer than scoring its rows."""
        whole, starts = self.matrix, self.matrix.indptr[start : stop + 1]
        part, entries = type(whole)((stop - start, whole.shape[1])), slice(starts[0], starts[-1])
        part.data, part.indices = whole.data[entries], whole.indices[entries]
        part.indptr = starts - starts[0]
        return SparseCells(part, self.prefix)


def footprint(rows: int, columns: int, raw_bytes: int) -> int:
    """The memory that rows take: raw, and then either encoded or beside the next raw rows."""
    return raw_bytes + max(raw_bytes, 8 * rows * (columns + _WORKING_COLUMNS))


@dataclass(frozen=True)
class Source:
    """Consecutive rows of a file or a data frame."""

    label: str
    names: Sequence[str]
    rows: int
    read: Callable[[str], Cells]
    notes: Sequence[Note] = ()
    first_row: int = 0
    """The rows of its file that come before it."""
    raw_bytes: int = 0
    sparse: SparseCells | None = None
    between: Callable[[int, int], "Source"] | None = None
    """Makes a source of only some rows, if that is cheaper than slicing what `read` gives."""
    omits_nulls: bool = False
    """Whether a column that it lacks, and other files have, is one of missing cells."""
    bulk: Bulk | None = None
    place: Callable[[int], str] | None = None
    """Where a row is, counting those before `first_row`, if not simply in the file `label`."""

    def __post_init__(self) -> None:
        check_names(self.names, self.label)

    @cached_property
    def name_set(self) -> Names:
        return Names.of(self.names)

    @property
    def footprint(self) -> int:
        entries = self.sparse.matrix.nnz if self.sparse else 0
        return footprint(self.rows, len(self.names), self.raw_bytes + entries * _ENTRY_BYTES)

    def type_of(self, name: str) -> pa.DataType:
        return self.read(name).type

    def cut(self, most_bytes: int) -> Iterator["Source"]:
        """Its rows in stretches that take at most `most_bytes`, or have one row."""
        if self.footprint <= most_bytes or self.rows <= 1:
            yield self
            return
        step = max(1, self.rows * most_bytes // self.footprint)
        if self.sparse:  # Evenly and with room to spare, as a remnant is joined by a copy.
            step = math.ceil(self.rows / math.ceil(1.1 * self.rows / step))
        for start in range(0, self.rows, step):
            # Sparse rows differ in size, so a stretch may need to be cut again.
            yield from self.stretch(start, min(start + step, self.rows)).cut(most_bytes)

    def stretch(self, start: int, stop: int) -> "Source":
        def read(name: str) -> Cells:
            cells = self.read(name)
            return replace(cells, chunks=lambda: sliced(cells.chunks(), start, stop))

        return replace(
            self.between(start, stop) if self.between else replace(self, read=read),
            rows=stop - start,
            notes=() if start else self.notes,
            first_row=self.first_row + start,
            raw_bytes=self.raw_bytes * (stop - start) // self.rows,
            sparse=self.sparse and self.sparse.between(start, stop),
        )


def check_names(names: Sequence[str], label: str) -> None:
    if len(names) > MAX_COLUMNS:
        raise TalwegError(f"{label} has {len(names):,} columns; the limit is {MAX_COLUMNS:,}")
    if len(Names.of(names)) < len(names):
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise TalwegError(f"{label} has more than one column named {listed(repeated)}")


@dataclass(frozen=True)
class Origin:
    """A file or a data frame whose columns are known, and whose rows are yet to be read."""

    label: str
    names: Sequence[str]
    rows: int | None
    """None if only reading will tell."""
    sources: Callable[[int], Iterator[Source]]
    """Its rows, in one or more stretches whose `footprint` is at most the given bytes."""
    type_of: Callable[[str], pa.DataType] = lambda _: pa.string()
    target: str | None = None
    """The column that is the target by the file's format, whatever the user calls it."""
    is_delimited: bool = False

    def __post_init__(self) -> None:
        check_names(self.names, self.label)

    @cached_property
    def name_set(self) -> Names:
        return Names.of(self.names)

    def with_notes(self, notes: Sequence[Note]) -> Self:
        def sources(most_bytes: int) -> Iterator[Source]:
            for at, source in enumerate(self.sources(most_bytes)):
                yield source if at else replace(source, notes=[*source.notes, *notes])

        return replace(self, sources=sources) if notes else self


@dataclass(frozen=True)
class Table:
    sources: Sequence[Source]
    nulls: Sequence[str] = ()
    """The user's own markers of a missing cell."""
    kept: Flags | None = field(default=None, repr=False)
    first_row: int = 0
    """Of a part of a dataset: the rows in the parts before it."""
    is_last: bool = True
    dataset_names: Names | None = field(default=None, repr=False)
    all_parts: Callable[[], Iterable["Table"]] = field(default=tuple, repr=False)
    """Reads its dataset anew."""

    def __post_init__(self) -> None:
        if self.rows > MAX_ROWS:
            raise TalwegError(f"{self.label} has {self.rows:,} rows; the limit is {MAX_ROWS:,}")

    @property
    def is_whole(self) -> bool:
        """Whether it is its dataset's only part."""
        return self.is_last and not self.first_row

    @property
    def label(self) -> str:
        return self.sources[0].label

    @property
    def notes(self) -> list[Note]:
        return [note for source in self.sources for note in source.notes]

    @cached_property
    def rows(self) -> int:
        if self.kept is None:
            return sum(source.rows for source in self.sources)
        return int(np.count_nonzero(self.kept))

    @cached_property
    def names(self) -> Names:
        """The columns, without any sparse features."""
        return self.dataset_names or united(source.names for source in self.sources)

    @cached_property
    def sparse(self) -> Any:
        """The sparse features as one matrix like `SparseCells.matrix`, or None.

        Text says nothing of features that it lacks, so its parts and files differ in width.
        """
        matrices = [source.sparse.matrix for source in self.sources if source.sparse]
        if not matrices:
            return None
        if plain := next((source for source in self.sources if not source.sparse), None):
            raise TalwegError(f"{plain.label} cannot be read together with LIBSVM files")
        matrix = matrices[0] if len(matrices) == 1 else _stacked(matrices)
        return matrix if self.kept is None else matrix[self.kept]

    @property
    def bulk(self) -> Bulk | None:
        """That of its source, if it has only one, and just that source's columns."""
        source, *others = self.sources
        if others or source.name_set is not self.names or not (self.rows and source.bulk):
            return None
        return source.bulk if self.kept is None else KeptRows(source.bulk, self.kept)

    @property
    def sparse_prefix(self) -> str:
        """Column `j` of `sparse` is named `f"{sparse_prefix}{j}"`: `x7`, or `7` in LIBSVM."""
        return next((source.sparse.prefix for source in self.sources if source.sparse), "")

    def where(self, kept: Flags) -> Self:
        if kept.all():
            return self
        if self.kept is None:
            return replace(self, kept=kept)
        both = self.kept.copy()
        both[self.kept] = kept
        return replace(self, kept=both)

    def column(self, name: str) -> "Column":
        return Column(name, [self._cells(source, name) for source in self.sources], self)

    def _cells(self, source: Source, name: str) -> Cells:
        if source.omits_nulls and name in self.names and source.name_set.find(name) is None:
            return Cells(pa.null(), lambda: [pa.nulls(source.rows)])
        try:
            return source.read(source.name_set.require(name, source.label))
        except UnicodeEncodeError as error:
            raise TalwegError(
                f"column {quoted(name)}: {quoted(error.object)} is not valid Unicode, as it has "
                "a lone surrogate; decode the data with its right encoding"
            ) from None

    def place(self, row: int) -> str:
        """Where a row is, for a person: counted from 1 in its file, below the header."""
        if self.kept is not None:
            row = int(np.flatnonzero(self.kept)[row])
        for source in self.sources:
            if row < source.rows:
                break
            row -= source.rows
        row += source.first_row
        return source.place(row) if source.place else place_in(source.label, row)


def place_in(label: str, row: int) -> str:
    return f"row {row + 1} of {label}"


def _stacked(matrices: Sequence[Any]) -> Any:
    from scipy import sparse

    width = max(matrix.shape[1] for matrix in matrices)
    widened = [
        sparse.csr_array((each.data, each.indices, each.indptr), (each.shape[0], width))
        for each in matrices
    ]
    return sparse.vstack(widened, format="csr")


@dataclass(frozen=True)
class Column:
    name: str
    parts: Sequence[Cells]
    table: Table

    @property
    def typed(self) -> bool:
        return all(part.typed for part in self.parts)

    def chunks(self) -> Iterator[pa.Array]:
        kept, start = self.table.kept, 0
        for chunk in joined(chunk for part in self.parts for chunk in part.chunks()):
            stop = start + len(chunk)
            yield chunk if kept is None else chunk.filter(kept[start:stop])
            start = stop

    def within(self, part: Table) -> "Column":
        """Of a column that is as long as a dataset, the rows that belong to one of its parts."""
        stop, length = part.first_row + part.rows, self.table.rows
        if stop > length or (part.is_last and stop < length):
            rows = counted(stop, "row") if part.is_last else "more rows"
            raise TalwegError(f"{part.label} has {rows}, but {self.name} has {length:,}")
        if part.is_whole:
            return self
        [source] = self.table.sources
        return Table([source.stretch(part.first_row, stop)], self.table.nulls).column(self.name)

    def error(self, problem: str, row: int | None = None) -> TalwegError:
        place = "" if row is None else f", {self.table.place(row)}"
        return TalwegError(f"column {quoted(self.name)}{place}: {problem}")
