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


_NO_HABITS = Habits()


@dataclass(frozen=True)
class Reading:
    """One way to read a column."""

    kind: Kind | Literal["category", "ids"]
    habits: Habits = _NO_HABITS
    """Those that made a difference."""

    def fits(self, other: "Reading") -> bool:
        """Whether cells that were read in this way would come out the same in the other."""
        own, others = self.habits, other.habits
        if (self.kind, own.time_zone) != (other.kind, others.time_zone):
            return False
        choices = {own.day_first, others.day_first}, {own.decimal_mark, others.decimal_mark}
        return all(len(choice - {None}) < 2 for choice in choices)


NUMBER, CATEGORY, IDS = Reading("number"), Reading("category"), Reading("ids")


@dataclass(frozen=True)
class Numbers:
    values: Floats
    """NaN where missing. Dates are days since 1970."""
    reading: Reading
    low: float
    high: float
    text: Levels | None = None
    """The distinct texts, if it took a look at those to find that they are numbers."""
