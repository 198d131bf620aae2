"""The ways to read a column, and the numbers that come of one."""

from dataclasses import dataclass
from typing import Literal

from talweg.arrays import Floats
from talweg.columns.levels import Levels

Kind = Literal["number", "date"]

LARGEST = 1e150
"""A number's square must not overflow."""


@dataclass(frozen=True)
class ParseFormat:
    """How the training files spelled a column. It settles what a later file leaves open."""

    day_first: bool | None = None
    decimal_mark: str | None = None
    time_zone: str | None = None
    """The zone whose clocks give an instant its date and hour. None is UTC."""
    last_year: int = 2068
    """The latest that a two-digit year stands for."""
    percent: bool = False
    """Whether they were percentages, after which a bare 20 may be 0.2 or 20."""
    drops_text: bool = False
    """Whether the user declared them numbers, so that a unit or a flag beside one is dropped."""


_NO_FORMAT = ParseFormat()


@dataclass(frozen=True)
class ColumnType:
    """One way to read a column."""

    kind: Kind | Literal["category", "codes", "ids"]
    parsing: ParseFormat = _NO_FORMAT
    """Those that made a difference."""

    def fits(self, other: "ColumnType") -> bool:
        """Whether cells that were read in this way would come out the same in the other."""
        own, others = self.parsing, other.parsing
        fixed = {(x.time_zone, x.last_year, x.percent) for x in (own, others)}
        choices = {own.day_first, others.day_first}, {own.decimal_mark, others.decimal_mark}
        return self.kind == other.kind and all(len(x - {None}) < 2 for x in (fixed, *choices))


NUMBER, CATEGORY, IDS = ColumnType("number"), ColumnType("category"), ColumnType("ids")
CODES = ColumnType("codes")
"""Whole numbers that are a category's levels."""
DECLARED_NUMBER = ColumnType("number", ParseFormat(drops_text=True))


@dataclass(frozen=True)
class Numbers:
    values: Floats
    """NaN where missing. Dates are days since 1970."""
    column_type: ColumnType
    low: float
    high: float
    text: Levels | None = None
    """The distinct texts, if it took a look at those to find that they are numbers."""
