"""Reading a column that is known to hold numbers or dates."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa

from talweg.arrays import Floats
from talweg.columns.checks import checked
from talweg.columns.column_types import ColumnType, Numbers
from talweg.columns.dates import COMPACT, NEVER, on_clocks_of
from talweg.columns.levels import is_plain_text, matches, read_levels
from talweg.columns.numbers import cast_numbers, may_count_thousands
from talweg.columns.storage import Storage, column_error, families
from talweg.columns.texts import FIRST, STRAY_WORDS, Texts
from talweg.diagnostics import Note, Topic
from talweg.errors import TalwegError, listed, quoted
from talweg.tables.arrow_types import family
from talweg.tables.buffers import copy_numbers, may_hold
from talweg.tables.table import Column

_PROBED = 16
_DATE_ORDER = Topic("column {column:quoted} was read with the {first} first, as its dates show")


def read_numbers(
    column: Column, column_type: ColumnType, notes: list[Note], advice: str | None
) -> Numbers:
    """Read a column that has to hold numbers or dates.

    `advice` is for when it holds none. Without any, that is no error.
    """
    found, kind = families(column), column_type.kind
    if found and found <= {"number", "date"} and found != {kind}:
        cells = read_levels(column).text
        if not len(cells):  # pandas makes floats of an empty column.
            return checked(column, np.full(column.table.rows, np.nan), column_type)
        if kind != "date" or not matches(cells, f"^(?:{COMPACT}|{NEVER})$").any():
            types = listed({str(part.type) for part in column.parts})
            problem = f"expected {kind}s, but its type is {types}"
            raise column.error(f"{problem}; {advice or 'store it alike in all files'}")
    if numbers := read_plain(column, column_type, allow_padding=True):
        return numbers
    text = Texts(Storage.of(column), read_levels(column), column_type.parsing, column)
    text.kind = "date" if kind == "date" else "number"
    # One part of a longer table may hold nothing but stray words.
    if advice and column.table.is_whole and text.words.any() and not text.readable(text.kind).any():
        raise text.error(text.words, _none_is(kind, advice))
    return text.numbers(column, notes)


def read_as_trained(
    column: Column, trained: ColumnType, notes: list[Note], earlier: Sequence[Note]
) -> Floats:
    """Read one part of a column to be scored. The `earlier` parts' notes say what they found."""
    name, column_type, table = column.name, trained, column.table
    for note in _DATE_ORDER.among(earlier, name) if trained.kind == "date" else ():
        parsing = replace(trained.parsing, day_first=note["day_first"])
        column_type = replace(trained, parsing=parsing)
    advice = "it held such values in training"
    try:
        numbers = read_numbers(column, column_type, notes, advice)
    except TalwegError:
        is_open = column_type.kind == "date" and column_type.parsing.day_first is None
        if not (is_open and (settled := _as_a_later_part_shows(column, column_type))):
            raise
        numbers = read_numbers(column, settled, notes, advice)
    if (
        trained.parsing.day_first is None
        and (found := numbers.column_type.parsing.day_first) is not None
    ):
        notes.append(_DATE_ORDER(column=name, first=FIRST[found], day_first=found))
    if table.is_last and table.first_row and np.isnan(numbers.low):
        refuse_words(name, trained.kind, [*earlier, *notes], table.first_row + table.rows, advice)
    return numbers.values


def _as_a_later_part_shows(column: Column, column_type: ColumnType) -> ColumnType | None:
    """With the order of day and month, which one part's dates may leave open."""
    for part in () if column.table.is_last else column.table.all_parts():
        if part.first_row > column.table.first_row:
            with suppress(TalwegError):
                found = read_numbers(part.column(column.name), column_type, [], None).column_type
                if found.parsing.day_first is not None:
                    return found
    return None


def refuse_words(name: str, kind: str, notes: Sequence[Note], cells: int, advice: str) -> None:
    """If the `notes` of a column's parts count this many words, which no one part can tell."""
    words = STRAY_WORDS.among(notes, name)
    if sum(note.count for note in words) >= cells:
        raise column_error(name, f"{quoted(words[0].examples[0])} {_none_is(kind, advice)}")


def _none_is(kind: str, advice: str) -> str:
    return f"is not a {kind}, nor is any other cell; {advice}"


def _holds_coded_numbers(kind: pa.DataType) -> bool:
    return pa.types.is_dictionary(kind) and family(kind.value_type) == "number"


def read_plain(column: Column, column_type: ColumnType, allow_padding: bool) -> Numbers | None:
    """The quick way: typed values, or text that Arrow can cast. None if any cell needs more."""
    kind, parsing = column_type.kind, column_type.parsing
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
            copy_numbers(on_clocks_of(parsing.time_zone, chunk), out)
            continue
        text = chunk if is_plain_text(chunk.type) else chunk.cast(pa.string())
        if mark is None and may_hold(text, "."):
            mark, storage = ".", Storage.of(column)
            if storage.decimal_marks(parsing.decimal_mark) != {mark}:
                return None
            may_group = parsing.decimal_mark != mark and not storage.has_given_mark
        if parsing.percent or not cast_numbers(text, out, column.table.nulls, allow_padding):
            return None
        if may_group and mark:
            may_group = may_count_thousands(text.drop_null()[:_PROBED], with_hundreds=False)
            if may_group and may_count_thousands(text.drop_null()):
                return None
    return checked(column, values, ColumnType(kind, replace(parsing, decimal_mark=mark)))
