"""Where the table is in a text file: its separator, its header, and its end."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pyarrow as pa

from talweg.tables import names
from talweg.tables.spelled_numbers import parse_numbers

SAMPLE_LINES = 5_000
_SAMPLE_ROWS = 100
_MOST_TITLE_ROWS = 30
_SEPARATORS = "\t;|,"  # In a tie the comma loses, because it also appears inside numbers.
_NUMBER = re.compile(r"-?[\d.,]+")
_TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)


@dataclass(frozen=True)
class Layout:
    separator: str
    header: list[str]
    lines_above_data: int
    sample: list[list[str]]
    merit: tuple[bool, bool, int]


def find_layout(lines: list[str], expected: Collection[str]) -> Layout | None:
    """The layout of a file that begins with `lines`, or None if it is blank."""
    # Long cells say nothing of the layout, and the csv module refuses them.
    lines = [re.sub(r'[^\t;|,"\r\n]{5000,}', "...", x) if len(x) > 5000 else x for x in lines]
    wanted = set(map(names.loose, expected))
    layouts = [layout for mark in _SEPARATORS if (layout := _layout(lines, mark, wanted))]
    return max(layouts, key=lambda layout: layout.merit, default=None)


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
    if not named and any(map(names.POSITIONAL.fullmatch, wanted)):
        at = [len(row) for row in rows].index(width)
        header = [names.positional_name(index) for index in range(width)]
        return Layout(separator, header, records[at - 1][0] if at else 0, rows[at:], merit)
    header, above, sample = rows[at], records[at][0], rows[at + 1 :]
    if not any(any(row[len(header) :]) for row in sample) and not any(header[width:]):
        header = [*header, *[""] * width][:width]  # A separator at the end of only some lines.
    elif len(header) == width - 1 and lines[above].startswith('"'):
        header = ["", *header]  # R's write.table gives its row names no heading.
    header = [name or f"Unnamed: {index}" for index, name in enumerate(header)]
    return Layout(separator, header, above, sample, merit)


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


def rows_above_total(table: pa.Table, decimal_mark: str | None) -> int:
    """The rows before a last one that says `Total` and is one. Remarks may stand below it."""
    for row in range(len(table) - 1, max(1, len(table) - 6), -1):
        cells = [cell for column in table.columns if (cell := column[row].as_py())]
        if len(cells) < 2:
            continue
        if _TOTAL.fullmatch(cells[0].strip()):
            for column in table.columns:
                text = column[: row + 1].combine_chunks().fill_null("")
                values = parse_numbers(text, {decimal_mark or "."})
                if values[-1] and abs(np.nansum(values[:-1]) / values[-1] - 1) < 0.001:
                    return row
        break
    return len(table)
