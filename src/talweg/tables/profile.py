"""From a training column to the way it is encoded, or the reason that it is left out."""

import math
import re
import sys
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from talweg.arrays import Floats
from talweg.compiling.kernels import kernel, reorders_sums
from talweg.errors import quoted
from talweg.tables.levels import Levels, as_text, is_null_marker, merge_spellings
from talweg.tables.meaning import Habits, Kind, Numbers
from talweg.tables.table import Column

_ID_NAME = re.compile(r"(?i:(.*[\W_])?id|index|row_?(number|num|no))|.*[a-z](Id|ID)")
_PANDAS_INDEX = re.compile(r"__index_level_\d+__|Unnamed: 0")
_FEW_ROWS = 10  # Below this, values that all differ are no sign of anything.


@dataclass(frozen=True)
class NumberColumn:
    name: str
    kind: Kind
    mean: float
    scale: float
    has_missing: bool
    habits: Habits


@dataclass(frozen=True)
class CategoryColumn:
    name: str
    levels: pa.Array
    """Sorted text, then a null if any training cell was missing."""


@dataclass(frozen=True)
class LeftOut:
    name: str
    reason: str


CONSTANT, EMPTY, IGNORED = "constant", "empty", "ignored"
UNIQUE = "unique ids or free text"


def spread(values: Floats, low: float, high: float) -> tuple[int, float, float]:
    """The count, mean and standard deviation of the values that are present."""
    span = high - low
    # Values that differ only by rounding are one value. So are those too small to divide by.
    if not span > max(4 * math.ulp(max(-low, high)), sys.float_info.min * 1e20):
        return int(np.count_nonzero(~np.isnan(values))), low, 0.0
    # In units of the span, so that neither a large offset nor a tiny scale costs digits.
    count, total, _ = _sums(values, low, 1 / span)
    mean = low + total / count * span
    _, _, squares = _sums(values, mean, 1 / span)
    return int(count), mean, math.sqrt(squares / count) * span


@kernel
@reorders_sums
def _sums(values: Floats, centre: float, factor: float) -> tuple[float, float, float]:
    count = total = squares = 0.0
    for row in range(len(values)):
        present = not np.isnan(values[row])
        deviation = (values[row] - centre) * factor if present else 0.0
        count += 1.0 if present else 0.0
        total += deviation
        squares += deviation * deviation
    return count, total, squares


def profile_numbers(column: Column, numbers: Numbers) -> tuple[NumberColumn | LeftOut, int]:
    """The column, and how many of its cells are missing."""
    name = column.name
    count, mean, deviation = spread(numbers.values, numbers.low, numbers.high)
    missing = len(numbers.values) - count
    if count == 0:
        return LeftOut(name, EMPTY), missing
    if deviation == 0 and not missing:
        return LeftOut(name, CONSTANT), missing
    if _is_row_id(name, numbers.values):
        return LeftOut(name, UNIQUE), missing
    scale = deviation or math.inf  # A constant with gaps: only its being missing can matter.
    habits = Habits(numbers.day_first, "," if column.decimal_marks() == {","} else None)
    return NumberColumn(name, numbers.kind, mean, scale, missing > 0, habits), missing


def _is_row_id(name: str, values: Floats) -> bool:
    """Distinct whole numbers may be years or prices, so the name has to say `id` as well."""
    if _PANDAS_INDEX.fullmatch(name):
        return True
    if len(values) < _FEW_ROWS or not _ID_NAME.fullmatch(name):
        return False
    ordered = np.sort(values)
    return bool((ordered == np.floor(ordered)).all() and (ordered[1:] > ordered[:-1]).all())


def _are_ids(levels: Levels) -> bool:
    counts = levels.counts[:-1]
    singles = np.count_nonzero(counts == 1)
    if singles < max(_FEW_ROWS, 0.9 * len(counts)):
        return False
    repeated = counts > 1
    gaps = is_null_marker(as_text(levels.values.filter(repeated)))
    return bool(singles >= counts[repeated][~gaps].sum())


def profile_levels(
    column: Column, levels: Levels, declared: bool, notes: list[str]
) -> tuple[CategoryColumn | LeftOut, Levels]:
    """The column, and its cells in terms of that column's levels."""
    name = column.name
    if not declared and _are_ids(levels):
        return LeftOut(name, UNIQUE), levels
    if len(levels.values) == 0:
        return LeftOut(name, EMPTY), levels
    levels, merged = merge_spellings(levels, by_value=column.is_mixed)
    if merged:
        pairs = ", ".join(f"{quoted(rare)} as {quoted(usual)}" for rare, usual in merged)
        notes.append(f"column {quoted(name)} spells some levels in two ways; read {pairs}")
    text = levels.text_and_null
    return CategoryColumn(name, text) if len(text) > 1 else LeftOut(name, CONSTANT), levels
