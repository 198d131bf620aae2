"""Reading a column that is known to hold numbers or dates."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa

from talweg.arrays import Floats
from talweg.errors import TalwegError, listed, quoted
from talweg.tables.arrow_types import family
from talweg.tables.buffers import copy_numbers, may_hold
from talweg.tables.cells.checks import checked
from talweg.tables.cells.readings import Numbers, Reading
from talweg.tables.cells.spelled_dates import COMPACT, NEVER
from talweg.tables.cells.spelled_numbers import cast_numbers, may_count_thousands
from talweg.tables.cells.storage_types import Storage, column_error, families
from talweg.tables.cells.texts import FIRST, StrayWords, Texts
from talweg.tables.cells.time_zones import on_clocks_of
from talweg.tables.levels import is_plain_text, matches, read_levels
from talweg.tables.notes import CountingNote, Note, notes_on
from talweg.tables.table import Column

_PROBED = 16


def read_numbers(column: Column, reading: Reading, notes: list[str], advice: str | None) -> Numbers:
    """Read a column that has to hold numbers or dates.

    `advice` is for when it holds none. Without any, that is no error.
    """
    found, kind = families(column), reading.kind
    if found and found <= {"number", "date"} and found != {kind}:
        cells = read_levels(column).text
        if not len(cells):  # pandas makes floats of an empty column.
            return checked(column, np.full(column.table.rows, np.nan), reading)
        if kind != "date" or not matches(cells, f"^(?:{COMPACT}|{NEVER})$").any():
            types = listed({str(part.type) for part in column.parts})
            problem = f"expected {kind}s, but its type is {types}"
            raise column.error(f"{problem}; {advice or 'store it alike in all files'}")
    if numbers := read_plain(column, reading, allow_padding=True):
        return numbers
    text = Texts(Storage.of(column), read_levels(column), reading.habits, column)
    text.kind = "date" if kind == "date" else "number"
    # One part of a longer table may hold nothing but stray words.
    if advice and column.table.is_whole and text.words.any() and not text.readable(text.kind).any():
        raise text.error(text.words, _none_is(kind, advice))
    return text.numbers(column, notes)


def read_as_trained(
    column: Column, trained: Reading, notes: list[str], earlier: Sequence[str]
) -> Floats:
    """Read one part of a column to be scored. The `earlier` parts' notes say what they found."""
    name, reading, table = column.name, trained, column.table
    for order in FIRST if trained.kind == "date" else ():
        if notes_on((name, order), earlier):
            reading = replace(trained, habits=replace(trained.habits, day_first=order))
    advice = "it held such values in training"
    try:
        numbers = read_numbers(column, reading, notes, advice)
    except TalwegError:
        is_open = reading.kind == "date" and reading.habits.day_first is None
        if not (is_open and (settled := _as_a_later_part_shows(column, reading))):
            raise
        numbers = read_numbers(column, settled, notes, advice)
    if trained.habits.day_first is None and (found := numbers.reading.habits.day_first) is not None:
        note = f"column {quoted(name)} was read with the {FIRST[found]} first, as its dates show"
        notes.append(Note(note).on((name, found)))
    if table.is_last and table.first_row and np.isnan(numbers.low):
        refuse_words(name, trained.kind, [*earlier, *notes], table.first_row + table.rows, advice)
    return numbers.values


def _as_a_later_part_shows(column: Column, reading: Reading) -> Reading | None:
    """With the order of day and month, which one part's dates may leave open."""
    for part in () if column.table.is_last else column.table.all_parts():
        if part.first_row > column.table.first_row:
            with suppress(TalwegError):
                found = read_numbers(part.column(column.name), reading, [], None).reading
                if found.habits.day_first is not None:
                    return found
    return None


def refuse_words(name: str, kind: str, notes: Sequence[str], cells: int, advice: str) -> None:
    """If the `notes` of a column's parts count this many words, which no one part can tell."""
    words = [note for note in notes_on(StrayWords(name), notes) if isinstance(note, CountingNote)]
    if sum(note.total for note in words) >= cells:
        raise column_error(name, f"{quoted(words[0].examples[0])} {_none_is(kind, advice)}")


def _none_is(kind: str, advice: str) -> str:
    return f"is not a {kind}, nor is any other cell; {advice}"


def _holds_coded_numbers(kind: pa.DataType) -> bool:
    return pa.types.is_dictionary(kind) and family(kind.value_type) == "number"


def read_plain(column: Column, reading: Reading, allow_padding: bool) -> Numbers | None:
    """The quick way: typed values, or text that Arrow can cast. None if any cell needs more."""
    kind, habits = reading.kind, reading.habits
    # As text, a categorical of durations would lose its unit.
    are_coded = kind == "number" and all(_holds_coded_numbers(x.type) for x in column.parts)
    if not (are_coded or families(column) <= ({kind, "text"} if kind == "number" else {kind})):
        return None
    values, start, mark, may_group = np.empty(column.table.rows), 0, None, False
    for chunk in column.chunks():
        out = values[start : start + len(chunk)]
        start += len(chunk)
        chunk = chunk.dictionary_decode() if are_coded else chunk
        if family(chunk.type) in (kind, "null"):
            copy_numbers(on_clocks_of(habits.time_zone, chunk), out)
            continue
        text = chunk if is_plain_text(chunk.type) else chunk.cast(pa.string())
        if mark is None and may_hold(text, "."):
            mark, storage = ".", Storage.of(column)
            if storage.decimal_marks(habits.decimal_mark) != {mark}:
                return None
            may_group = habits.decimal_mark != mark and not storage.has_given_mark
        if habits.percent or not cast_numbers(text, out, column.table.nulls, allow_padding):
            return None
        if may_group and mark:
            may_group = may_count_thousands(text.drop_null()[:_PROBED], with_hundreds=False)
            if may_group and may_count_thousands(text.drop_null()):
                return None
    return checked(column, values, Reading(kind, replace(habits, decimal_mark=mark)))
