"""The ways to read a column, and the numbers that come of one."""

from dataclasses import dataclass
from typing import Literal

from talweg.arrays import Floats
from talweg.tables.levels import Levels

Kind = Literal["number", "date"]

LARGEST = 1e150
"""A number's square must not overflow."""


@dataclass(frozen=True)
class Habits:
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


_NO_HABITS = Habits()


@dataclass(frozen=True)
class Reading:
    """One way to read a column."""

    kind: Kind | Literal["category", "codes", "ids"]
    habits: Habits = _NO_HABITS
    """Those that made a difference."""

    def fits(self, other: "Reading") -> bool:
        """Whether cells that were read in this way would come out the same in the other."""
        own, others = self.habits, other.habits
        fixed = {(x.time_zone, x.last_year, x.percent) for x in (own, others)}
        choices = {own.day_first, others.day_first}, {own.decimal_mark, others.decimal_mark}
        return self.kind == other.kind and all(len(x - {None}) < 2 for x in (fixed, *choices))


NUMBER, CATEGORY, IDS = Reading("number"), Reading("category"), Reading("ids")
CODES = Reading("codes")
"""Whole numbers that are a category's levels."""
DECLARED_NUMBER = Reading("number", Habits(drops_text=True))


@dataclass(frozen=True)
class Numbers:
    values: Floats
    """NaN where missing. Dates are days since 1970."""
    reading: Reading
    low: float
    high: float
    text: Levels | None = None
    """The distinct texts, if it took a look at those to find that they are numbers."""
