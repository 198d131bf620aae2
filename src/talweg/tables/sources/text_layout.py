"""Where the table is in a text file: its separator and its header."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from talweg.tables import names
from talweg.tables.cells.spelled_numbers import may_group_by_points
from talweg.tables.levels import NULL_MARKERS
from talweg.tables.sources.text_end import COMPARED_ROWS, is_plainly_data

_SAMPLE_ROWS = 100
_MOST_TITLE_ROWS = 30
_SEPARATORS = "\t;|,"  # In a tie the comma loses, because it also appears inside numbers.
_NUMBER = re.compile(r"[+-]?[\d.,]+([eE][+-]?\d+)?")
_LONG_CELL = re.compile(r'(^|[\t;|,"])[^\t;|,"\r\n]{5000,}')


@dataclass(frozen=True)
class Layout:
    separator: str
    header: list[str]
    lines_above_data: int
    sample: list[list[str]]
    headings: Sequence[str] = ()
    """The header's cells as the file has them, if it has a header."""
    has_only_points: bool = False
    """Whether the first rows leave no doubt that every decimal mark is a point."""


class _Split(NamedTuple):
    """The first rows under one separator."""

    separator: str
    lines: list[str]
    rows: list[list[str]]
    ends: list[int]
    """The number of each row's last line."""
    width: int
    header_row: int
    merit: tuple[bool, bool, int]
    """Whether it has a wanted name, and several columns; and its rows of the usual width."""


def find_layout(lines: list[str], expected: Collection[str]) -> Layout | None:
    """The layout of a file that begins with `lines`, or None if it is blank."""
    # Long cells say nothing of the layout, and the csv module refuses them.
    limit = csv.field_size_limit()
    lines = [_LONG_CELL.sub(r"\1...", line) if len(line) > limit else line for line in lines]
    wanted = set(map(names.loose, expected))
    if layout := _usual_layout(lines[:_SAMPLE_ROWS], wanted):
        return layout
    readings, text = [lines], "".join(lines)
    if "\\" in text and '\\"' in text:  # Spark's way to write a quote in a cell.
        readings.append([line.replace("\\\\", "").replace('\\"', "") for line in lines])

    def best(marks: Sequence[str]) -> _Split | None:
        splits = (_split(reading, mark, wanted) for reading in readings for mark in marks)
        return max(filter(None, splits), key=lambda split: split.merit, default=None)

    # A separator that the text lacks gives one column, which cannot beat several with a name.
    split = best([mark for mark in _SEPARATORS if mark in text])
    if split is None or not all(split.merit):
        split = best(_SEPARATORS)
    return split and _layout(split, wanted)


def _usual_layout(lines: list[str], wanted: set[str]) -> Layout | None:
    """A first line of names, and commas only between cells. Then few rows have to be split."""
    if not lines or not _has_plain_cells(lines):
        return None
    split = _split(few := lines[: COMPARED_ROWS + 1], ",", wanted)
    if not split or split.header_row or split.merit != (True, True, len(few)):
        return None
    if split.width != lines[0].count(",") + 1 or any(map(_NUMBER.fullmatch, split.rows[0])):
        return None
    return replace(_layout(split, wanted), has_only_points=True)


def _has_plain_cells(lines: list[str]) -> bool:
    """Whether commas separate the cells and do nothing else, and points are decimal marks."""
    text, commas = "".join(lines), lines[0].count(",")
    if not commas or "\\" in text or any(mark in lines[0] for mark in _SEPARATORS[:-1]):
        return False
    return text.count(",") == commas * len(lines) and not may_group_by_points(text)


def has_only_plain_rows(text: str, rows: int) -> bool:
    """Whether a text's `rows` below its first line have plain cells, and the last is no total."""
    lines = text.split("\n", _SAMPLE_ROWS)[:-1]
    last, above = text[text.rfind("\n", 0, -1) + 1 :], lines[1 : min(rows, COMPARED_ROWS + 1)]
    own, *others = (line.strip().replace('"', "").split(",") for line in (last, *above))
    return _has_plain_cells(lines) and is_plainly_data(own, others, rows - 1)


def _split(lines: list[str], separator: str, wanted: set[str]) -> _Split | None:
    rows, ends = [], []
    with suppress(csv.Error):  # Not this separator, or a fault that the full parse will name.
        for end, cells in _cells(lines, separator):
            if any(row := list(map(str.strip, cells))):
                rows.append(row)
                ends.append(end)
                if len(rows) == _SAMPLE_ROWS:
                    break
    if not rows:
        return None
    widths = Counter(map(len, rows))
    width = max(widths, key=lambda width: (width > 1, widths[width], width))
    at, named = _header_row(rows, width, wanted)
    return _Split(separator, lines, rows, ends, width, at, (named, width > 1, widths[width]))


def _cells(lines: list[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """Of each row, after the number of its last line."""
    if '"' not in "".join(lines):
        return enumerate((line.split(separator) for line in lines), 1)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return ((reader.line_num, cells) for cells in reader)


def _layout(split: _Split, wanted: set[str]) -> Layout:
    separator, lines, rows, ends, width, at, (named, *_) = split
    full = [row for row in rows if len(row) == width]
    by_position = not named and any(map(names.POSITIONAL.fullmatch, wanted))
    # A wanted name may be a cell of the first row by chance, as `0` or `first` may.
    may_be_data = not named or _repeats_a_number(full[0]) or not wanted.isdisjoint(names.ENDS)
    if by_position or (may_be_data and len(rows[at]) != width - 1 and _begins_with_data(full)):
        at = rows.index(full[0])
        header = [names.positional_name(index) for index in range(width)]
        if _begins_with_headings(full):
            return Layout(separator, header, ends[at], rows[at + 1 :], full[0])
        return Layout(separator, header, ends[at - 1] if at else 0, rows[at:])
    header, above, sample = rows[at], ends[at], rows[at + 1 :]
    if not any(header[width:]) and not any(any(row[len(header) :]) for row in sample):
        header = [*header, *[""] * width][:width]  # A separator at the end of only some lines.
    elif len(header) == width - 1 and lines[above].startswith('"'):
        header = ["", *header]  # R's write.table gives its row names no heading.
    filled = [name or f"Unnamed: {index}" for index, name in enumerate(header)]
    return Layout(separator, filled, above, sample, header)


def _header_row(rows: list[list[str]], width: int, wanted: set[str]) -> tuple[int, bool]:
    """The header's place under any titles, and whether it has one of the wanted names."""
    filled = [len(row) - row.count("") for row in rows]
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
