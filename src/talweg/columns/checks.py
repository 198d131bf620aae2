"""What all numbers and dates go through: null markers become NaN, and the absurd is refused."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa

from talweg.arrays import Floats
from talweg.columns.column_types import LARGEST, ColumnType, Numbers, ParseFormat
from talweg.columns.dates import days_on_clocks_of, parse_dates
from talweg.columns.numbers import parse_numbers
from talweg.errors import quoted
from talweg.tables.table import Column

_LAST_DAY = 3_000_000  # After the year 9999. Databases write an infinite date as the largest.


def checked(column: Column, values: Floats, column_type: ColumnType) -> Numbers:
    kind = column_type.kind
    if column.table.nulls:
        values[np.isin(values, _marker_values(column, values, column_type))] = np.nan
    low = float(np.fmin.reduce(values, initial=np.nan))
    high = float(np.fmax.reduce(values, initial=np.nan))
    largest = LARGEST if kind == "number" else _LAST_DAY
    if low < -largest or high > largest:
        row = int(np.argmax(np.abs(values) > largest))
        raise column.error(
            f"{values[row]} is infinite, or absurd for a {kind}; "
            f"correct it, or pass --null={values[row]} to count it as missing",
            row,
        )
    return Numbers(values, column_type, low, high)


def _marker_values(column: Column, values: Floats, column_type: ColumnType) -> Floats:
    """The user's null markers as the values that a typed column would hold for them."""
    dates = (
        _marker_dates(column, values, column_type.parsing)
        if column_type.kind == "date"
        else np.empty(0)
    )
    instants = days_on_clocks_of(column_type.parsing.time_zone, dates[~np.isnan(dates)])
    return np.concatenate([marker_numbers(tuple(column.table.nulls)), dates, instants])


@lru_cache
def marker_numbers(markers: tuple[str, ...]) -> Floats:
    numbers = parse_numbers(pa.array(markers, pa.string()), {"."})
    numbers = np.append(numbers, [float(word) for word in markers if word in ("inf", "-inf")])
    with np.errstate(over="ignore"):
        singles = numbers.astype(np.float32)
    return np.append(numbers[~np.isnan(numbers)], singles[np.isfinite(singles)])


def without_markers(numbers: np.ndarray, nulls: Sequence[str]) -> np.ndarray:
    """Typed numbers, with NaN for the user's null markers. They are not changed in place."""
    if nulls and len(markers := marker_numbers(tuple(nulls))):
        return np.where(np.isin(numbers, markers), np.nan, numbers)
    return numbers


def _marker_dates(column: Column, values: Floats, parsing: ParseFormat) -> Floats:
    """A marker puts its day and month in the column's own order, if it can."""
    markers, order = pa.array(column.table.nulls, pa.string()), bool(parsing.day_first)
    own, other = (parse_dates(markers, day_first)[0] for day_first in (order, not order))
    torn = abs(own - other) > 0
    if parsing.day_first is None and torn.any():
        torn &= np.isin(own, values) | np.isin(other, values)
        if torn.any():
            marker = quoted(column.table.nulls[int(np.argmax(torn))])
            raise column.error(
                f"--null {marker} may put the day or the month first; write it as YYYY-MM-DD"
            )
    return np.where(np.isnan(own), other, own)
