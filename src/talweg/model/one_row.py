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
from talweg.columns.fitted import CategoryColumn
from talweg.columns.hashing import text_keys
from talweg.columns.levels import TEXT
from talweg.diagnostics import Note, add_notes
from talweg.encoding.sinks import RowSink
from talweg.encoding.transformer import TableReader, Transformer
from talweg.families.base import Family
from talweg.runtime.threads import Threads
from talweg.tables.buffers import SECONDS_A_DAY
from talweg.tables.table import Table
from talweg.terms.base import Stored
from talweg.terms.expressions import Affine, Expression, Lookup

_EPOCH = datetime(1970, 1, 1)
_REMEMBERED = 4_096  # Levels of each category.
_PLAIN = {float, int, bool, np.float64, np.float32, np.int64, np.int32}


class RowScorer:
    def __init__(self, transformer: Transformer, family: Family, lines: Floats) -> None:
        """`lines` are the family's, with the spare levels."""
        self._transformer, self._family, encoder = transformer, family, transformer.encoder
        self._numbers, index = _NumberReader(transformer), encoder.used_names.position
        self._order = np.array([index(x.name) for x in encoder.numbers], int)
        self._categories = [
            (x, index(x.name), lru_cache(_REMEMBERED)(partial(_exact_level, x)))
            for x in encoder.used
            if isinstance(x, CategoryColumn)
        ]
        self._line_of: dict[Any, int] = {x: at for at, x in enumerate(encoder.numbers)}
        self._parts: list[tuple[Expression, bool]] = []
        self._derived: list[tuple[Lookup, bool]] = []
        start, affines = 0, []
        for term in encoder.features_of:
            own = lines[:, start : (start := start + term.size + term.spares)]
            # A family may need each feature apart, and a row has all of a dense term's.
            is_apart = term.stored == Stored.DENSE and not family.is_linear
            for part in (term.export(own * x) for x in (np.eye(term.size) if is_apart else [1])):
                if isinstance(part, Affine) and not term.is_derived:
                    affines.append(part)
                else:
                    self._parts.append((part, term.is_periodic))
                if term.is_derived and isinstance(part, Lookup):
                    self._derived.append((part, term.is_periodic))
        # A table may have thousands of these, so they are evaluated as arrays.
        self._affine_lines = np.array([self._line_of[x.column] for x in affines], int)
        self._centres = np.array([x.centre for x in affines])
        effects = [(x.slopes, x.if_missing) for x in affines]
        self._effects = np.reshape(effects, (len(affines), 2, len(lines))).swapaxes(0, 1).copy()

    def scores(self, table: Table, cells: Sequence[Any], notes: list[Note]) -> Floats | None:
        """`cells` are those of the table's only row. None leaves it to the way of any table."""
        transformer, line_of = self._transformer, self._line_of
        used = transformer.locate(table).used
        values, odd = self._numbers.read([cells[at] for at in used[self._order].tolist()])
        row: dict[Any, Any] = {x: values[line_of[x]] for x in transformer.inputs if x in line_of}
        row |= {x: _level(find, cells[used[at]]) for x, at, find in self._categories}
        unclipped, found = row, []
        if left := odd + [column for column, value in row.items() if value is None]:
            sink = RowSink(transformer.layout, 1)
            reader = TableReader(transformer, table, sink, Threads(1), notes, left)
            reader.read_columns(left)
            row |= {column: x.item() for column, x in reader.inputs.items()}
            unclipped = row | {column: x.item() for column, x in reader.unclipped.items()}
            values[[line_of[x] for x in odd]], found = [row[x] for x in odd], reader.notes
        rows = row, unclipped
        if any(lookup.position(rows[raw]) is None for lookup, raw in self._derived):
            return None
        add_notes(notes, found)
        with np.errstate(all="ignore"):  # The caller refuses scores that are not finite.
            centred = (values[self._affine_lines] - self._centres)[:, None]
            affine = np.where(np.isnan(centred), self._effects[1], centred * self._effects[0])
            others = [part.evaluate(rows[raw]) for part, raw in self._parts]
            return self._family.row_scores(np.concatenate([others, affine]))


class _NumberReader:
    def __init__(self, transformer: Transformer) -> None:
        encoder, layout = transformer.encoder, transformer.layout
        self._columns, self._has_nulls = encoder.numbers, bool(encoder.nulls)
        limits = {x: [*x.usual_range, -LARGEST, LARGEST] for x in encoder.on_knots}
        limits |= zip(layout.numbers, layout.limits.T.tolist(), strict=False)
        own = np.reshape([limits.get(x, [-LARGEST, LARGEST] * 2) for x in self._columns], (-1, 4))
        self._low, self._high = own[:, ::2].max(axis=1), own[:, 1::2].min(axis=1)
        self._may_miss = np.array([x.has_missing for x in self._columns], bool)
        self._dates = [at for at, x in enumerate(self._columns) if x.kind == "date"]
        texts = *encoder.nulls, *(text for x in self._columns for text in x.sentinels)
        self._markers = marker_numbers(texts) if texts else np.empty(0)

    def read(self, cells: list[Any]) -> tuple[Floats, list[Any]]:
        """Their values, and the columns whose cells take more than a look, or need a note."""
        for at in self._dates:
            cells[at] = math.inf if self._has_nulls else _days(cells[at])
        if not _PLAIN.issuperset(map(type, cells)):
            cells = [x if x is None or type(x) in _PLAIN else math.inf for x in cells]
        try:
            values = np.array(cells, float)
        except OverflowError:
            values = np.full(len(cells), math.inf)
        is_fine = (self._low <= values) & (values <= self._high) | np.isnan(values) & self._may_miss
        if len(self._markers):
            is_fine &= ~np.isin(values, self._markers)
        return values, [self._columns[at] for at in np.flatnonzero(~is_fine)]


def _days(cell: Any) -> float:
    """Infinite unless it is plain. pandas' missing time is a `datetime` too, and gives NaN."""
    if type(cell) is date:
        return (cell - _EPOCH.date()).days
    if isinstance(cell, datetime) and cell.tzinfo is None:
        return (cell - _EPOCH).total_seconds() / SECONDS_A_DAY
    return math.nan if cell is None or (type(cell) is float and cell != cell) else math.inf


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
