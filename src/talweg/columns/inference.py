"""What a column means: number, date, category or missing. Decided here, from all its rows."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from talweg.arrays import Floats
from talweg.columns.column_types import CATEGORY, LARGEST, NUMBER, ColumnType, Numbers, ParseFormat
from talweg.columns.dates import CLOCK, LIKE_A_DATE, PIECE_OF_A_DATE, may_be_compact, parse_dates
from talweg.columns.identifiers import are_row_keys, naming
from talweg.columns.levels import Levels, as_text, matches, read_levels
from talweg.columns.numbers import DIGIT, AmbiguousSpelling, parse_numbers
from talweg.columns.storage import Storage
from talweg.columns.texts import MANY_VALUES, WITH_UNIT, Texts
from talweg.columns.values import read_plain
from talweg.diagnostics import Note, Topic
from talweg.errors import counted, listed
from talweg.tables.names import are_elements
from talweg.tables.table import Column

_MANY_LEVELS = 100  # More fractions than this are measurements, whatever their type says.
_MINUTES_A_DAY = 24 * 60
_PROBED = 500
_DOUBTED_KEYS = Topic("column {column:quoted} {doubt}; it was left out{remedy}")
_DOUBTED_CATEGORY = Topic(
    "column {column:quoted} {doubt}; it was read as a category with {levels}{remedy}"
)
_MAY_BE_A_VALUE = rf"(?i)^(?:[^a-z]*{DIGIT}|[a-z]{{3}} \d|true$|false$)|{PIECE_OF_A_DATE}"
"""All that might be a number, with or without a unit, or a date."""


def interpret(column: Column, notes: list[Note], zone: str | None = None) -> Numbers | Levels:
    """Read a training column as whatever its type and its cells show it to be."""
    storage = Storage.of(column)
    if "category" in storage.families:
        return read_levels(column)
    column_type = plain_type(storage, zone)
    numbers = (
        None if storage.declared_text else read_plain(column, column_type, allow_padding=False)
    )
    # A bare array of numbers gets a coefficient for each column, as scikit-learn expects.
    if numbers and (
        not may_be_compact(numbers.values, numbers.high) or are_elements(column.table.names)
    ):
        return numbers
    levels = read_levels(column)
    text = _judged(storage, levels, 0, zone, notes, column)
    return levels if text is None else replace(text.numbers(column, notes), text=levels)


def plain_numbers(values: Floats, low: float, high: float) -> Numbers | None:
    """What `interpret` makes of typed numbers with these extremes, if they are nothing else."""
    is_plain = -LARGEST <= low <= high <= LARGEST and not may_be_compact(values, high)
    return Numbers(values, NUMBER, low, high) if is_plain else None


def judge(
    storage: Storage, levels: Levels, forgotten: int, zone: str | None, notes: list[Note]
) -> ColumnType:
    """What `interpret` makes of a column with these distinct values, and `forgotten` more cells."""
    if "category" in storage.families:
        return CATEGORY
    text = _judged(storage, levels, forgotten, zone, notes, None)
    return CATEGORY if text is None else text.column_type()


def plain_type(storage: Storage, zone: str | None) -> ColumnType:
    if storage.families == {"date"}:
        return ColumnType("date", ParseFormat(time_zone=zone or storage.time_zone))
    return NUMBER


def _judged(
    storage: Storage,
    levels: Levels,
    forgotten: int,
    zone: str | None,
    notes: list[Note],
    column: Column | None,
) -> Texts | None:
    """The texts if they are numbers or dates."""
    if _is_plainly_text(storage, levels):
        return None
    text = Texts(storage, levels, ParseFormat(time_zone=zone or storage.time_zone), column, True)
    is_id, declared = naming(storage.name) == "id", storage.declared_text
    if text.looks_like("date") and not (is_id and text.dates_are_compact()):
        text.kind = "date"
        return text
    if is_id and (declared or not text.readable("number")[text.has_digit].all()):
        return None
    are_keys = are_row_keys(levels, storage.name, forgotten)
    if _are_numbers(text, levels, declared, are_keys):
        return text
    count, doubt = len(levels.values), text.doubt(are_keys or not declared, are_keys)
    expected_levels = _MANY_LEVELS * (10 if storage.typed and not storage.is_mixed else 1)
    if is_id or text.are_clocks:
        return None
    if count > expected_levels and text.share_of("number") > 0.25:
        doubt = "looks numeric, but is stored as text or holds codes"
    elif not declared and (strays := text.strays_among_numbers()):
        doubt = f"holds mostly numbers, but also {listed(strays)}"
    if doubt:
        topic = _DOUBTED_KEYS if are_keys else _DOUBTED_CATEGORY
        remedy = "" if text.resemble_dates() else ", and --numeric would make it a number"
        levels_text = counted(count, "level")
        notes.append(topic(column=storage.name, doubt=doubt, levels=levels_text, remedy=remedy))
    return None


def _are_numbers(text: Texts, levels: Levels, declared: bool, are_keys: bool) -> bool:
    count = len(levels.values)
    if text.are_clocks:  # Slots of the day that recur tell more as levels than as a trend.
        are_rare = count > MANY_VALUES and text.counts.mean() < MANY_VALUES
        return are_rare or count > _MINUTES_A_DAY
    if not text.looks_like("number") or text.has_padding() or text.has_codes():
        return False
    if not declared or (text.has_fractions() and count > _MANY_LEVELS):
        return True
    # Whoever stored numbers as text meant codes, unless as such they would be lost, or a cell
    # such as `?` kept a program from taking them for numbers.
    if count <= MANY_VALUES or not text.readable("number")[text.has_digit].all():
        return False
    is_by_accident = are_keys or bool(matches(levels.text, r"^(\s+|[?.-])$").any())
    return is_by_accident and (text.has_fractions() or not text.have_one_width())


def _is_plainly_text(storage: Storage, levels: Levels) -> bool:
    """A look at a few distinct values can rule out that most are numbers or dates."""
    if len(levels.values) < _PROBED * 10:
        return not matches(levels.text, _MAY_BE_A_VALUE).any()
    probe = as_text(levels.values[:: len(levels.values) // _PROBED])
    with suppress(AmbiguousSpelling):
        readings = parse_numbers(probe, storage.decimal_marks()), parse_dates(probe, None)[0]
        is_near = matches(probe, f"{WITH_UNIT}|{CLOCK}|{LIKE_A_DATE}")
        return bool((~np.isnan(readings).all(axis=0)).mean() < 0.05 and is_near.mean() < 0.25)
    return False
