"""What a column means: number, date, category or missing. Decided here, from all its rows."""

import re
from contextlib import suppress
from dataclasses import replace

import numpy as np

from talweg.arrays import Floats
from talweg.errors import counted, listed, quoted
from talweg.tables.cells.patterns import matches
from talweg.tables.cells.readings import CATEGORY, LARGEST, NUMBER, Habits, Numbers, Reading
from talweg.tables.cells.spelled_dates import (
    LIKE_A_DATE,
    PIECE_OF_A_DATE,
    may_be_compact,
    parse_dates,
)
from talweg.tables.cells.spelled_numbers import AmbiguousSpelling, parse_numbers
from talweg.tables.cells.storage_types import Storage
from talweg.tables.cells.texts import WITH_UNIT, Texts
from talweg.tables.cells.values import read_plain
from talweg.tables.levels import Levels, as_text, read_levels
from talweg.tables.names import are_elements
from talweg.tables.table import Column

_MANY_LEVELS = 100
_PROBED = 500
_MAY_BE_A_VALUE = re.compile(
    rf"^(?:[^a-z]*[\d\uff10-\uff19]|[a-z]{{3}} \d|true$|false$)|{PIECE_OF_A_DATE}", re.ASCII
)
"""In lower case: all that might be a number, with or without a unit, or a date."""
_SHORT_TEXT = 1 << 13  # Python looks through so many bytes before Arrow has compiled its patterns.


def interpret(column: Column, notes: list[str], zone: str | None = None) -> Numbers | Levels:
    """Read a training column as whatever its type and its cells show it to be."""
    storage = Storage.of(column)
    if "category" in storage.families:
        return read_levels(column)
    reading = plain_reading(storage, zone)
    numbers = None if storage.declared_text else read_plain(column, reading, allow_padding=False)
    # A bare array of numbers gets a coefficient for each column, as scikit-learn expects.
    if numbers and (
        not may_be_compact(numbers.values, numbers.high) or are_elements(column.table.names)
    ):
        return numbers
    levels = read_levels(column)
    text = _judged(storage, levels, zone, notes, column)
    return levels if text is None else replace(text.numbers(column, notes), text=levels)


def plain_numbers(values: Floats, low: float, high: float) -> Numbers | None:
    """What `interpret` makes of typed numbers with these extremes, if they are nothing else."""
    is_plain = -LARGEST <= low <= high <= LARGEST and not may_be_compact(values, high)
    return Numbers(values, NUMBER, low, high) if is_plain else None


def judge(storage: Storage, levels: Levels, zone: str | None, notes: list[str]) -> Reading:
    """What `interpret` makes of a column with these distinct values."""
    text = None if "category" in storage.families else _judged(storage, levels, zone, notes, None)
    return CATEGORY if text is None else text.reading()


def plain_reading(storage: Storage, zone: str | None) -> Reading:
    if storage.families == {"date"}:
        return Reading("date", Habits(time_zone=zone or storage.time_zone))
    return NUMBER


def _judged(
    storage: Storage, levels: Levels, zone: str | None, notes: list[str], column: Column | None
) -> Texts | None:
    """The texts if they are numbers or dates."""
    if _is_plainly_text(storage, levels):
        return None
    text = Texts(storage, levels, Habits(time_zone=zone or storage.time_zone), column)
    if text.looks_like("date"):
        text.kind = "date"
        return text
    count, declared = len(levels.values), storage.declared_text
    if text.looks_like("number") and not text.has_padding():  # noqa: SIM102
        # Whoever stored numbers as text meant codes, unless they are plainly measurements.
        if not declared or (text.has_fractions() and count > _MANY_LEVELS):
            return text
    outcome = f"it was read as a category with {counted(count, 'level')}"
    doubt = text.doubt(may_refuse=not declared)
    expected_levels = _MANY_LEVELS * (10 if storage.typed and not storage.is_mixed else 1)
    if count > expected_levels and text.share_of("number") > 0.25:
        notes.append(
            f"column {quoted(storage.name)} looks numeric, but is stored as text or holds codes; "
            f"{outcome}"
        )
    elif not declared and (strays := text.strays_among_numbers()):
        notes.append(
            f"column {quoted(storage.name)} holds mostly numbers, but also {listed(strays)}; "
            f"{outcome}, and --null would make it a number"
        )
    elif doubt:
        notes.append(f"column {quoted(storage.name)} {doubt}; {outcome}")
    return None


def _is_plainly_text(storage: Storage, levels: Levels) -> bool:
    """A look at a few distinct values can rule out that most are numbers or dates."""
    if len(levels.values) < _PROBED and levels.text.nbytes < _SHORT_TEXT:
        return not any(_MAY_BE_A_VALUE.search(text.lower()) for text in levels.text.to_pylist())
    if len(levels.values) < _PROBED * 10:
        return False
    probe = as_text(levels.values[:: len(levels.values) // _PROBED])
    with suppress(AmbiguousSpelling):
        readings = parse_numbers(probe, storage.decimal_marks()), parse_dates(probe, None)[0]
        has_unit = matches(probe, WITH_UNIT)
        has_date = matches(probe, LIKE_A_DATE)
        is_read = ~np.isnan(readings).all(axis=0)
        return bool(is_read.mean() < 0.05 and (has_unit | has_date).mean() < 0.25)
    return False
