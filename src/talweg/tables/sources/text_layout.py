"""Where the table is in a text file: its separator, its header, and its end."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pyarrow as pa

from talweg.arrays import Floats
from talweg.tables import names
from talweg.tables.cells.spelled_numbers import parse_numbers
from talweg.tables.levels import NULL_MARKERS

END_ROWS = 5
"""A row of totals is among this many last ones."""

_SAMPLE_ROWS = 100
_MOST_TITLE_ROWS = 30
_SEPARATORS = "\t;|,"  # In a tie the comma loses, because it also appears inside numbers.
_NUMBER = re.compile(r"[+-]?[\d.,]+([eE][+-]?\d+)?")
_LONG_CELL = re.compile(r'(^|[\t;|,"])[^\t;|,"\r\n]{5000,}')
_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt)( \d{4})?:?", re.IGNORECASE)
_COMPARED_ROWS = 20
_FEWEST_TERMS = 8  # With fewer, a row may be the sum of those above it by chance.


@dataclass(frozen=True)
class Layout:
    separator: str
    header: list[str]
    lines_above_data: int
    sample: list[list[str]]
    merit: tuple[bool, bool, int]
    headings: Sequence[str] = ()
    """The header's cells as the file has them, if it has a header."""


def find_layout(lines: list[str], expected: Collection[str]) -> Layout | None:
    """The layout of a file that begins with `lines`, or None if it is blank."""
    # Long cells say nothing of the layout, and the csv module refuses them.
    lines = [_LONG_CELL.sub(r"\1...", line) if len(line) > 5000 else line for line in lines]
    readings = [lines]
    if any('\\"' in line for line in lines):  # Spark's way to write a quote in a cell.
        readings.append([line.replace("\\\\", "").replace('\\"', "") for line in lines])
    wanted = set(map(names.loose, expected))
    layouts = [_layout(reading, mark, wanted) for reading in readings for mark in _SEPARATORS]
    return max(filter(None, layouts), key=lambda layout: layout.merit, default=None)


def _records(lines: list[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank, each with the number of its last line."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield reader.line_num, cells
    except csv.Error:  # Not this separator, or a fault that the full parse will name.
        return


def _layout(lines: list[str], separator: str, wanted: set[str]) -> Layout | None:
    records = list(islice(_records(lines, separator), _SAMPLE_ROWS))
    if not records:
        return None
    rows = [row for _, row in records]
    widths = Counter(map(len, rows))
    width = max(widths, key=lambda width: (width > 1, widths[width], width))
    at, named = _header_row(rows, width, wanted)
    merit = (named, width > 1, widths[width])
    full = [row for row in rows if len(row) == width]
    by_position = any(map(names.POSITIONAL.fullmatch, wanted))
    is_data = len(rows[at]) != width - 1 and _begins_with_data(full)
    # A wanted name may be a cell of the first row by chance, as `0` or `first` may.
    by_chance = is_data and (_repeats_a_number(full[0]) or not wanted.isdisjoint(names.ENDS))
    if by_chance or (not named and (by_position or is_data)):
        at = rows.index(full[0])
        header = [names.positional_name(index) for index in range(width)]
        if _begins_with_headings(full):
            return Layout(separator, header, records[at][0], rows[at + 1 :], merit, full[0])
        return Layout(separator, header, records[at - 1][0] if at else 0, rows[at:], merit)
    header, above, sample = rows[at], records[at][0], rows[at + 1 :]
    if not any(any(row[len(header) :]) for row in sample) and not any(header[width:]):
        header = [*header, *[""] * width][:width]  # A separator at the end of only some lines.
    elif len(header) == width - 1 and lines[above].startswith('"'):
        header = ["", *header]  # R's write.table gives its row names no heading.
    filled = [name or f"Unnamed: {index}" for index, name in enumerate(header)]
    return Layout(separator, filled, above, sample, merit, header)


def _header_row(rows: list[list[str]], width: int, wanted: set[str]) -> tuple[int, bool]:
    """The header's place under any titles, and whether it has one of the wanted names."""
    filled = [sum(map(bool, row)) for row in rows]
    wide = [at for at, row in enumerate(rows[:_MOST_TITLE_ROWS]) if len(row) >= width - 1]
    first = next((at for at in wide if filled[at] >= min(2, width)), 0)
    for at in sorted(wide, key=lambda at: len(rows[at]) < width):
        row = rows[at]
        if wanted.isdisjoint(map(names.loose, row)):
            continue
        if at <= first:
            is_header = at == first or len(row) == width == 2
        else:  # Or it is data that happens to hold the name, as a column of `y` and `n` does.
            others = [other for n, other in enumerate(rows) if n != at and filled[n] >= filled[at]]
            pairs = (pair for other in others for pair in zip(row, other, strict=False))
            stands_out = filled[at] > max(filled[:at]) or not any(map(_NUMBER.fullmatch, row))
            is_header = stands_out and not any(a and a == b for a, b in pairs)
        if is_header:
            return at, True
    return first, False


def _begins_with_data(rows: list[list[str]]) -> bool:
    """Whether the first row is plainly like the others. Headings may be numbers, such as years."""
    evidence, strangers = _repeats_a_number(rows[0]), 0
    for first, *below in zip(*rows, strict=True):
        if _NUMBER.fullmatch(first):
            evidence |= not first.isdigit()
        elif first in below:
            evidence |= bool(first)
        elif first and any(map(_NUMBER.fullmatch, below)):
            return False
        elif first:
            strangers += 1
    return evidence and strangers <= len(rows[0]) / 4 and len(rows) > 2


def _begins_with_headings(rows: list[list[str]]) -> bool:
    """Whether the first row is plainly no data: words of its own, some of them above numbers."""
    above_numbers = False
    for first, *below in zip(*rows, strict=True):
        if _NUMBER.fullmatch(first) or first in below or first.lower() in NULL_MARKERS:
            return False
        cells = [cell for cell in below if cell.lower() not in NULL_MARKERS]
        is_word = not any(map(str.isdigit, first[:2]))
        above_numbers |= is_word and bool(cells) and all(map(_NUMBER.fullmatch, cells))
    return above_numbers


def telling_heading(layout: Layout) -> int | None:
    """A column whose heading is no value of it, so that a row like the header is no data."""
    headings = list(layout.headings)
    others = [row for row in layout.sample if row != headings]
    for at, heading in reversed(list(enumerate(headings)) if len(headings) > 1 else []):
        is_value = _NUMBER.fullmatch(heading) or any(heading in row[at : at + 1] for row in others)
        if heading and not is_value:
            return at
    return None


def _repeats_a_number(row: list[str]) -> bool:
    numbers = list(filter(_NUMBER.fullmatch, row))
    return len(set(numbers)) < len(numbers)


def rows_above_padding(table: pa.Table) -> int:
    """The rows before the bare separators that spreadsheets leave at the end.

    With few columns, such a row is as likely to be a real one in which every cell is missing.
    """
    rows, step = len(table), int(table.num_columns > 3)
    while rows and step:
        tail = table[max(0, rows - step) : rows]
        if all(column.null_count == len(tail) for column in tail.columns):
            rows, step = rows - len(tail), step * 2
        else:
            step //= 2
    return rows


def rows_above_total(
    end: pa.Table,
    rows_before: int,
    first_rows: Sequence[Sequence[str]],
    decimal_mark: str,
    blocks: Callable[[], Iterator[pa.Table]],
) -> int:
    """The rows of a table's `end` before a last one that holds the sums of its columns.

    Remarks may stand below it. The table's `blocks` are read only if there are sums to check.
    """
    width, start = end.num_columns, max(0, len(end) - END_ROWS)
    columns = (column[start:].fill_null("").to_pylist() for column in end.columns)
    last = [[cell.strip() for cell in row] for row in zip(*columns, strict=True)]
    for row in range(len(end) - 1, max(1 - rows_before, start - 1), -1):
        own, above = last[row - start], rows_before + row
        if not (cells := list(filter(None, own))):
            continue
        others = [*first_rows[: min(above, _COMPARED_ROWS)], *last[: row - start]]
        compared = [own, *(other for other in others if len(other) == width and other != own)]
        text = pa.array([cell for each in compared for cell in each], pa.string())
        values = np.nan_to_num(_numbers(text, decimal_mark)).reshape(-1, width)
        summed = np.flatnonzero(values[0])
        totals, sizes = values[0, summed], abs(values[1:, summed])
        # Even terms of both signs add up to about the root of their count.
        usual = sizes.max(axis=0, initial=0)
        stands_out = (usual > 0) & (abs(totals) > usual * max(2, above**0.5 / 10))
        says_so = bool(_TOTAL.fullmatch(cells[0]))
        if len(summed) and (says_so or stands_out.any()):
            sums, terms = _sums(blocks(), above, summed.tolist(), decimal_mark)
            adds_up = abs(sums / totals - 1) < 0.001
            fewest = _FEWEST_TERMS * (1 if 2 * adds_up.sum() >= len(summed) else 10)
            is_plain = (adds_up & stands_out).any() and terms[adds_up].sum() >= fewest
            if is_plain or (says_so and adds_up.any()):
                return row
        if len(cells) > 1:
            break
    return len(end)


def _sums(
    blocks: Iterator[pa.Table], rows: int, columns: list[int], decimal_mark: str
) -> tuple[Floats, Floats]:
    """Of each column's first `rows`: the sum, and how many terms are not zero."""
    sums, terms = np.zeros((2, len(columns)))
    while rows > 0:
        block = next(blocks)
        for place, at in enumerate(columns):
            values = np.nan_to_num(_numbers(block.column(at)[:rows].combine_chunks(), decimal_mark))
            sums[place] += values.sum()
            terms[place] += np.count_nonzero(values)
        rows -= len(block)
    return sums, terms


def _numbers(text: pa.Array, decimal_mark: str) -> Floats:
    """NaN for what is no finite number."""
    values = None
    if decimal_mark == ".":
        with suppress(pa.ArrowInvalid):
            values = text.cast(pa.float64()).to_numpy(zero_copy_only=False)
    if values is None:
        values = parse_numbers(text.fill_null(""), {decimal_mark})
    return np.where(abs(values) < 1e150, values, np.nan)
