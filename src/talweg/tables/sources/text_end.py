"""What a spreadsheet leaves below a table: bare separators, or a row of totals."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa

from talweg.arrays import Flags, Floats, Integers
from talweg.tables.cells.spelled_numbers import cast_numbers, parse_numbers
from talweg.tables.levels import TEXT

END_ROWS = 5
"""A row of totals is among this many last ones."""
COMPARED_ROWS = 20
"""And it is held against so many first ones."""

_NO_NUMBER = re.compile(r"^\D*$|[a-df-z]|\d[-/:]\d", re.IGNORECASE)  # Words and dates.
_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt)( \d{4})?:?", re.IGNORECASE)
_FEWEST_TERMS = 8  # With fewer, a row may be the sum of those above it by chance.


def rows_above_padding(table: pa.Table) -> int:
    """The rows before the bare separators that spreadsheets leave at the end.

    With few columns, such a row is as likely to be a real one in which every cell is missing.
    """
    rows, step = len(table), int(table.num_columns > 3 and table[0].null_count > 0)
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
    columns = (column.to_pylist() for column in end[start:].columns)
    last = [[(cell or "").strip() for cell in row] for row in zip(*columns, strict=True)]
    for row in range(len(end) - 1, max(1 - rows_before, start - 1), -1):
        own, above = last[row - start], rows_before + row
        if not (cells := list(filter(None, own))):
            continue
        says_so = bool(_TOTAL.fullmatch(cells[0]))
        others = [*first_rows[: min(above, COMPARED_ROWS)], *last[: row - start]]
        compared = [own, *(other for other in others if len(other) == width and other != own)]
        factor = _standing_out(above)
        is_ordinary = decimal_mark == "." and _is_ordinary(compared, factor)
        if says_so or not is_ordinary:
            summed, totals, stands_out = _possible_sums(compared, factor, decimal_mark)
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


def is_plainly_data(last: Sequence[str], first_rows: Sequence[Sequence[str]], above: int) -> bool:
    """Whether a last row, with decimal points and so many rows `above`, is surely no total."""
    cells = [cell for cell in map(str.strip, last) if cell]
    if len(cells) < 2 or _TOTAL.fullmatch(cells[0]):
        return False
    return _is_ordinary([last, *first_rows], _standing_out(above))


def _standing_out(terms: int) -> float:
    """How far a sum is above its terms. With both signs, that is the root of their count."""
    return max(2, math.sqrt(terms) / 10)


def _is_ordinary(rows: Sequence[Sequence[str]], factor: float) -> bool:
    """Whether `float` shows that no cell of the first row stands out, as a few cells mostly do."""
    with suppress(ValueError):
        for cell, *others in zip(*rows, strict=True):
            if not _NO_NUMBER.search(cell):
                least = abs(float(cell)) / factor
                if not any(least <= abs(float(other or 0)) < 1e150 for other in others):
                    return False
        return True
    return False


def _possible_sums(
    rows: Sequence[Sequence[str]], factor: float, decimal_mark: str
) -> tuple[Integers, Floats, Flags]:
    """The first row's numbers, but for zeros: their columns, and which are far above the rest."""
    numeric = np.array([at for at, cell in enumerate(rows[0]) if not _NO_NUMBER.search(cell)], int)
    text = pa.array([row[at] or None for at in numeric.tolist() for row in rows], TEXT)
    values = _numbers(text, decimal_mark).reshape(-1, len(rows))
    nonzero = values[:, 0] != 0
    totals, usual = values[nonzero, 0], abs(values[nonzero, 1:]).max(axis=1, initial=0)
    return numeric[nonzero], totals, (usual > 0) & (abs(totals) > usual * factor)


def _sums(
    blocks: Iterator[pa.Table], rows: int, columns: list[int], decimal_mark: str
) -> tuple[Floats, Floats]:
    """Of each column's first `rows`: the sum, and how many terms are not zero."""
    sums, terms = np.zeros((2, len(columns)))
    while rows > 0:
        block = next(blocks)
        for place, at in enumerate(columns):
            values = _numbers(block.column(at)[:rows].combine_chunks(), decimal_mark)
            sums[place] += values.sum()
            terms[place] += np.count_nonzero(values)
        rows -= len(block)
    return sums, terms


def _numbers(text: pa.Array, decimal_mark: str) -> Floats:
    """Zero for what is no finite number."""
    values: Floats = np.empty(len(text))
    if decimal_mark != "." or not cast_numbers(text, out=values):
        values = parse_numbers(text.fill_null(""), {decimal_mark})
    return np.where(abs(values) < 1e150, values, 0.0)
