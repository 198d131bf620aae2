"""A table is read a column at a time, so only the columns in hand take memory in raw form."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from talweg.arrays import Flags
from talweg.errors import TalwegError, listed, quoted
from talweg.tables.arrow_types import family
from talweg.tables.names import Names

MAX_COLUMNS = 100_000
MAX_ROWS = 2**31 - 1


@dataclass(frozen=True)
class Cells:
    """One source's part of a column."""

    type: pa.DataType
    chunks: Callable[[], Iterable[pa.Array]]
    typed: bool = True
    """False for text that nobody declared to be text, as in a CSV file."""
    decimal_mark: str | None = "."
    """What the file shows itself to use, if it does."""
    usual_decimal_mark: str | None = "."
    """What files of its kind use, if they agree."""


@dataclass(frozen=True)
class Source:
    """A file or a data frame."""

    label: str
    names: Sequence[str]
    rows: int
    read: Callable[[str], Cells]
    notes: Sequence[str] = ()

    def __post_init__(self) -> None:
        if len(self.names) > MAX_COLUMNS:
            raise TalwegError(
                f"{self.label} has {len(self.names):,} columns; the limit is {MAX_COLUMNS:,}"
            )
        if len(self.name_set) < len(self.names):
            repeated = [name for name, count in Counter(self.names).items() if count > 1]
            raise TalwegError(f"{self.label} has more than one column named {listed(repeated)}")

    @cached_property
    def name_set(self) -> Names:
        return Names(self.names)


@dataclass(frozen=True)
class Table:
    sources: Sequence[Source]
    nulls: Sequence[str] = ()
    """The user's own markers of a missing cell."""
    kept: Flags | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.rows > MAX_ROWS:
            raise TalwegError(f"{self.label} has {self.rows:,} rows; the limit is {MAX_ROWS:,}")

    @property
    def label(self) -> str:
        return self.sources[0].label

    @property
    def notes(self) -> list[str]:
        return [note for source in self.sources for note in source.notes]

    @cached_property
    def rows(self) -> int:
        if self.kept is None:
            return sum(source.rows for source in self.sources)
        return int(np.count_nonzero(self.kept))

    @cached_property
    def names(self) -> Names:
        """Every source's columns, in order, as they are first spelled."""
        known = self.sources[0].name_set
        for source in self.sources[1:]:
            if new := [name for name in source.names if known.find(name) is None]:
                known = Names([*known, *new])
        return known

    def resolve(self, wanted: str) -> str:
        return self.names.require(wanted, self.label)

    def where(self, kept: Flags) -> Self:
        return self if kept.all() else replace(self, kept=kept)

    def column(self, name: str) -> "Column":
        parts = [
            source.read(source.name_set.require(name, source.label)) for source in self.sources
        ]
        return Column(name, parts, self)

    def place(self, row: int) -> str:
        """Where a row is, for a person: counted from 1 in its file, below the header."""
        if self.kept is not None:
            row = int(np.flatnonzero(self.kept)[row])
        for source in self.sources:
            if row < source.rows:
                break
            row -= source.rows
        return f"row {row + 1} of {source.label}"


@dataclass(frozen=True)
class Column:
    name: str
    parts: Sequence[Cells]
    table: Table

    @property
    def typed(self) -> bool:
        return all(part.typed for part in self.parts)

    @property
    def is_mixed(self) -> bool:
        """Whether some sources store as text, numbers or booleans what others do not."""
        kinds = (getattr(part.type, "value_type", part.type) for part in self.parts)
        return len(set(map(family, kinds)) - {"null"}) > 1

    def decimal_marks(self, trained: str | None = None) -> set[str | None]:
        """Each source's mark: its own, else the one that training met, else the usual one."""
        return {part.decimal_mark or trained or part.usual_decimal_mark for part in self.parts}

    def chunks(self) -> Iterator[pa.Array]:
        kept, start = self.table.kept, 0
        for part in self.parts:
            for chunk in part.chunks():
                stop = start + len(chunk)
                yield chunk if kept is None else chunk.filter(kept[start:stop])
                start = stop

    def error(self, problem: str, row: int | None = None) -> TalwegError:
        place = "" if row is None else f", {self.table.place(row)}"
        return TalwegError(f"column {quoted(self.name)}{place}: {problem}")
