"""What terms are learnt from: the user's wishes, and the statistics of all rows."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

from talweg.columns.fitted import CategoryColumn, LeftOut, NumberColumn
from talweg.columns.learning import FittedColumn
from talweg.columns.level_counts import LevelCounts
from talweg.columns.sparse_stats import SparseStats
from talweg.diagnostics import Note, Topic
from talweg.errors import TalwegError, quoted

First = TypeVar("First", NumberColumn, CategoryColumn)
Second = TypeVar("Second", NumberColumn, CategoryColumn)


@dataclass(frozen=True)
class TermOptions:
    """With the table's own names of the columns."""

    splines: Sequence[str] = ()
    crosses: Sequence[tuple[str, str]] = ()
    forced_pairs: Sequence[tuple[str, str]] | None = None
    """The crosses of an additive model, which it makes itself. None for any other model."""
    bands: Mapping[str, list[float]] = field(default_factory=dict)
    directions: Mapping[str, int] = field(default_factory=dict)
    """1 for a number that the score may not fall with, and -1 for one that it may not rise with."""
    clips_all: bool = False
    """Whether the model is flat beyond the range of every number."""

    @cached_property
    def crossed(self) -> set[str]:
        return {name for cross in self.crosses for name in cross}

    @cached_property
    def quantities(self) -> set[str]:
        """The columns that have to be numbers."""
        return {*self.splines, *self.bands, *self.directions}

    @cached_property
    def replaced(self) -> set[str]:
        """The numbers that have another term in place of their straight line."""
        return {*self.bands}


@dataclass(frozen=True)
class Evidence:
    options: TermOptions
    columns: Mapping[str, FittedColumn]
    pairs: Mapping[tuple[str, str], LevelCounts]
    sparse: SparseStats | None
    rows: int
    notes: list[Note]

    def each(self, kind: type[First]) -> Iterator[tuple[First, FittedColumn]]:
        return ((x.column, x) for x in self.columns.values() if isinstance(x.column, kind))

    def crosses(self, one: type[First], other: type[Second]) -> Iterator[tuple[First, Second]]:
        """Those of such columns, in whichever order the user named them."""
        for cross in self.options.crosses:
            for names in (cross, cross[::-1]):
                first, second = (self.columns[name].column for name in names)
                if isinstance(first, one) and isinstance(second, other):
                    yield first, second
                    break

    def quantities(self, names: Iterable[str], term: str) -> Iterator[NumberColumn]:
        """The columns for which the user asked for such a `term`, unless they were left out."""
        for name in names:
            if isinstance(column := self.columns[name].column, CategoryColumn):
                raise TalwegError(f"only numbers can have {term}, and {quoted(name)} is a category")
            if isinstance(column, LeftOut):
                self.notes.append(_LEFT_OUT(column=name, term=term))
            else:
                yield column


_LEFT_OUT = Topic("{column:quoted} does not get {term}, as it was left out")
