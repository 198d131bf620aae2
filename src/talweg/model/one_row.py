"""Scoring one row of Python objects by the terms' export form, without a visit to each column."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date, datetime
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa

from talweg.arrays import Floats
from talweg.columns.checks import marker_numbers
from talweg.columns.column_types import LARGEST
from talweg.columns.fitted import CategoryColumn, UsedColumn
from talweg.columns.hashing import text_keys
from talweg.columns.levels import TEXT
from talweg.diagnostics import Note, add_notes
from talweg.encoding.encoder import Encoder
from talweg.encoding.sinks import RowSink
from talweg.encoding.transformer import TableReader, Transformer
from talweg.families.base import Family
from talweg.runtime.threads import Threads
from talweg.tables.buffers import SECONDS_A_DAY
from talweg.tables.table import Table
from talweg.terms.base import Stored
from talweg.terms.expressions import Expression, Lookup

_EPOCH = datetime(1970, 1, 1)
_REMEMBERED = 4_096  # Levels of each category.

CellReader = Callable[[Any], float | None]
"""From a cell to its value or level. None if that takes more than a look, or needs a note."""


class RowScorer:
    def __init__(self, transformer: Transformer, family: Family, lines: Floats) -> None:
        """`lines` are the family's, with the spare levels."""
        self._transformer, self._family, encoder = transformer, family, transformer.encoder
        limits: dict[Any, Floats] = dict(
            zip(transformer.layout.numbers, transformer.layout.limits.T, strict=False)
        )
        self._readers = [_reader(column, limits.get(column), encoder) for column in encoder.used]
        self._parts: list[tuple[Expression, bool]] = []
        self._derived: list[tuple[Lookup, bool]] = []
        start = 0
        for term in encoder.features_of:
            own = lines[:, start : (start := start + term.size + term.spares)]
            # A family may need each feature apart, and a row has all of a dense term's.
            masks = (
                np.eye(term.size) if term.stored == Stored.DENSE and not family.is_linear else [1]
            )
            self._parts += [(term.export(own * mask), term.is_periodic) for mask in masks]
            if term.is_derived and isinstance(lookup := self._parts[-1][0], Lookup):
                self._derived.append((lookup, term.is_periodic))

    def scores(self, table: Table, cells: Sequence[Any], notes: list[Note]) -> Floats | None:
        """`cells` are those of the table's only row. None leaves it to the way of any table."""
        transformer, used = self._transformer, self._transformer.encoder.used
        places = zip(used, self._readers, transformer.locate(table).used, strict=True)
        row: dict[Any, Any] = {column: read(cells[at]) for column, read, at in places}
        unclipped, found = row, []
        if left := [column for column, value in row.items() if value is None]:
            sink = RowSink(transformer.layout, 1)
            reader = TableReader(transformer, table, sink, Threads(1), notes, left)
            reader.read_columns(left)
            row |= {column: values.item() for column, values in reader.inputs.items()}
            unclipped = row | {column: values.item() for column, values in reader.unclipped.items()}
            found = reader.notes
        rows = row, unclipped
        if any(lookup.position(rows[raw]) is None for lookup, raw in self._derived):
            return None
        add_notes(notes, found)
        with np.errstate(all="ignore"):  # The caller refuses scores that are not finite.
            parts = np.array([part.evaluate(rows[raw]) for part, raw in self._parts])
            return self._family.row_scores(parts)


def _reader(column: UsedColumn, limits: Floats | None, encoder: Encoder) -> CellReader:
    if isinstance(column, CategoryColumn):
        return partial(_level, lru_cache(_REMEMBERED)(partial(_exact_level, column)))
    low, high = (-LARGEST, LARGEST) if limits is None else (max(limits[::2]), min(limits[1::2]))
    texts = *encoder.nulls, *column.sentinels
    markers = set(marker_numbers(texts).tolist()) if texts else ()
    is_date, low, high = column.kind == "date", float(low), float(high)

    def read(cell: Any) -> float | None:
        if cell is None or (type(cell) is float and cell != cell):
            return math.nan if column.has_missing else None
        if is_date:
            cell = None if encoder.nulls else _days(cell)
        cell = cell.item() if isinstance(cell, np.floating | np.int64 | np.int32) else cell
        is_plain = type(cell) in (float, int, bool) and low <= cell <= high and cell not in markers
        return float(cell) if is_plain else None

    return read


def _days(cell: Any) -> float | None:
    """pandas' missing time is a `datetime` too, and gives NaN."""
    if type(cell) is date:
        return float((cell - _EPOCH.date()).days)
    is_plain = isinstance(cell, datetime) and cell.tzinfo is None
    return (cell - _EPOCH).total_seconds() / SECONDS_A_DAY if is_plain else None


def _level(exact_level: Callable[[str | None], int | None], cell: Any) -> int | None:
    if type(cell) is float and (cell != cell or (cell.is_integer() and abs(cell) < 2**53)):
        cell = None if cell != cell else int(cell)
    if type(cell) in (int, bool):
        cell = str(cell).lower()
    return exact_level(cell) if cell is None or type(cell) is str else None


def _exact_level(column: CategoryColumn, text: str | None) -> int | None:
    with suppress(UnicodeEncodeError):  # Its column is named when it is read by itself.
        [level] = column.matcher.exact.find(text_keys(pa.array([text], TEXT))).tolist()
        return level if level >= 0 else None
    return None
