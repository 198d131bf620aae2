"""The parts of a date that repeat."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.tables.buffers import SECONDS_A_DAY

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


def whole_hours(days: Any) -> Any:
    """Since 1970, for one date or an array of them."""
    return np.floor((days + _ROUNDING) * 24)


def coded_hours(days: Floats) -> tuple[Integers, Integers]:
    """Each row's position among some hours since 1970, or one past them if it is missing.

    A calendar is slow to compute, and most columns span fewer hours than they have rows.
    """
    hours = whole_hours(days)
    low, high = np.fmin.reduce(hours, initial=np.nan), np.fmax.reduce(hours, initial=np.nan)
    if high - low < len(days):
        return np.fmin(hours - low, high - low + 1).astype(np.uint32), np.arange(
            int(low), int(high) + 1
        )
    codes = np.where(np.isnan(hours), len(days), np.arange(len(days))).astype(np.uint32)
    return codes, np.nan_to_num(hours).astype(np.int64)
