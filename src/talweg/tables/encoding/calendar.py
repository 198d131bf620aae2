"""The parts of a date that repeat: each is a category of its own, beside the date's trend."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.tables.buffers import SECONDS_A_DAY
from talweg.tables.encoding.columns import MISSING, Inputs, NumberColumn

ROWS_A_LEVEL = 20  # With fewer, a part adds more noise than it can explain.
FIRST_DATES = 256
"""The rows by which one column of dates is compared with another."""
_ROUNDING = 1e-4 / SECONDS_A_DAY  # Days in float64 may fall just short of a full hour.


class _Part(NamedTuple):
    labels: list[str]
    least_days: float
    """The span of dates that it takes to tell this cycle from the trend."""
    days: float
    """How long one level lasts."""
    of_hours: Callable[[Integers], Integers]
    """From hours since 1970 to the position among the labels."""


def _months(hours: Integers) -> np.ndarray:
    return (hours // 24).astype("datetime64[D]").astype("datetime64[M]")


def _days_of_month(hours: Integers) -> Integers:
    return hours // 24 - _months(hours).astype("datetime64[D]").astype(np.int64)


def _numbered(first: int, last: int) -> list[str]:
    return list(map(str, range(first, last + 1)))


_WEEKDAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
PARTS = {
    "month": _Part(_numbered(1, 12), 360, 30.4, lambda hours: _months(hours).astype(np.int64) % 12),
    "day": _Part(_numbered(1, 31), 180, 1, _days_of_month),
    "weekday": _Part(_WEEKDAYS, 13, 1, lambda hours: (hours // 24 + 3) % 7),
    "hour": _Part(_numbered(0, 23), 1.5, 1 / 24, lambda hours: hours % 24),
}


@dataclass(frozen=True, eq=False)
class Calendar:
    date: NumberColumn
    part: str
    seen: list[int]
    """Positions among the part's labels. The one after the last is for a missing date."""

    @property
    def name(self) -> str:
        return f"{self.date.name}.{self.part}"

    @property
    def sources(self) -> tuple[NumberColumn]:
        return (self.date,)

    @property
    def size(self) -> int:
        return len(self.seen)

    def labels(self) -> list[str]:
        return [[*PARTS[self.part].labels, MISSING][at] for at in self.seen]

    def codes(self, inputs: Inputs) -> tuple[Integers, Integers]:
        """One code a row, and the level of each code."""
        part = PARTS[self.part]
        level_of = np.full(len(part.labels) + 1, self.size)
        level_of[self.seen] = np.arange(self.size)
        codes, hours = _coded_hours(inputs[self.date.name])
        return codes, np.append(level_of[part.of_hours(hours)], level_of[-1])


def _coded_hours(days: Floats) -> tuple[Integers, Integers]:
    """Each row's position among some hours since 1970, or one past them if it is missing.

    A calendar is slow to compute, and most columns span fewer hours than they have rows.
    """
    hours = np.floor((days + _ROUNDING) * 24)
    low, high = np.fmin.reduce(hours, initial=np.nan), np.fmax.reduce(hours, initial=np.nan)
    if high - low < len(days):
        return np.fmin(hours - low, high - low + 1).astype(np.uint32), np.arange(
            int(low), int(high) + 1
        )
    codes = np.where(np.isnan(hours), len(days), np.arange(len(days))).astype(np.uint32)
    return codes, np.nan_to_num(hours).astype(np.int64)


def count_calendar(days: Floats) -> Integers:
    """The rows for each label of each part."""
    codes, hours = _coded_hours(days)
    rows = np.bincount(codes, minlength=len(hours) + 1)[:-1]
    counts = [np.bincount(part.of_hours(hours), rows, len(part.labels)) for part in PARTS.values()]
    return np.concatenate(counts).astype(np.int64)


def learn_calendar(
    date: NumberColumn, counts: Integers, span: float, rows: int
) -> Iterator[tuple[Calendar, Integers]]:
    """The parts that the dates vary in and can support, each with the rows of its levels."""
    starts = accumulate((len(part.labels) for part in PARTS.values()), initial=0)
    for (name, part), start in zip(PARTS.items(), starts, strict=False):
        own = counts[start : start + len(part.labels)]
        levels, present = np.count_nonzero(own), own.sum()
        if levels > 1 and span >= part.least_days and present >= ROWS_A_LEVEL * levels:
            own = np.append(own, rows - present)
            yield Calendar(date, name, np.flatnonzero(own).tolist()), own[own > 0]


def repeats(calendar: Calendar, dates: Floats, others: Sequence[Floats], rows: int) -> bool:
    """Whether another column's part differs from this one in too few rows to tell them apart.

    A trip's start and end nearly always have the same month. With both, the few trips that cross
    into a new month would each get an effect of their own, and hand it on to later such trips.
    """
    for other in others:
        apart = np.abs(dates - other) / PARTS[calendar.part].days
        apart = apart[~np.isnan(apart)]
        is_close = 2 * len(apart) > len(dates) and (share := np.minimum(apart, 1).mean()) < 0.5
        if is_close and share * rows < ROWS_A_LEVEL * calendar.size:
            return True
    return False
