"""Reading a table as an encoder was trained to.

What is plain goes in bulk: the cells of a few rows as Python objects, and numbers as blocks. Each
column that is left, or that turns out to hold anything unusual, is then read by itself.
"""

from collections import Counter
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from talweg.arrays import Floats, Integers
from talweg.compiling.kernels import kernel
from talweg.tables.buffers import number_runs
from talweg.tables.bulk import Block, Bulk
from talweg.tables.cells.checks import without_markers
from talweg.tables.cells.readings import LARGEST
from talweg.tables.cells.storage_types import families
from talweg.tables.cells.values import read_as_trained
from talweg.tables.each_column import each_column
from talweg.tables.encoding.calendar import Calendar
from talweg.tables.encoding.columns import CategoryColumn, NumberColumn
from talweg.tables.encoding.crosses import Pairs, Product, Slopes
from talweg.tables.encoding.encoder import Encoder, Findings
from talweg.tables.encoding.layout import Layout, RowSink, Sink
from talweg.tables.encoding.lookup import find_columns
from talweg.tables.encoding.matrix import Matrix, check_entries, clipped, read_matrix, stacked
from talweg.tables.encoding.splines import Spline
from talweg.tables.encoding.surprises import Surprises, report_derived
from talweg.tables.hashing import JointIndex, text_keys
from talweg.tables.levels import TEXT, read_levels
from talweg.tables.names import Names
from talweg.tables.notes import add_notes
from talweg.tables.objects import NO_LEVEL, as_numbers, as_texts
from talweg.tables.rows import Rows
from talweg.tables.table import Column, Table
from talweg.threads import Threads

# Up to these rows, Python objects are the quickest way to read numbers, and to read levels.
_FEW_FOR_NUMBERS, _FEW_FOR_LEVELS = 8, 256


class _Places(NamedTuple):
    """Where a table has the columns that can be read in bulk. Positions ascend."""

    names: Names
    numbers: Integers
    categories: Integers
    both: Integers
    slot_at: Integers
    """By position: a number's line, or a category's term."""
    used_at: Integers
    """By position: the index into `encoder.used`."""


class Applier:
    """All that can be worked out from an encoder before a table comes."""

    def __init__(self, encoder: Encoder, target: str) -> None:
        self.target = target
        self.encoder, self.layout = encoder, Layout(encoder)
        self.slots = {term: at.start - 1 for term, at in encoder.features_of.items()}
        self.slots |= {term: index for index, term in enumerate(encoder.coded)}
        self.inputs = {source.name for term in encoder.derived for source in term.sources}
        self.clips = bool(self.layout.is_clipped.any())
        self._last: _Places | None = None

    @cached_property
    def levels(self) -> JointIndex:
        """Of the terms that are columns."""
        coded = self.encoder.coded
        return JointIndex([x.levels if isinstance(x, CategoryColumn) else None for x in coded])

    def effort(self, table: Table) -> int:
        """The work of reading `table`, as a count of rows for `Threads`."""
        encoder = self.encoder
        numbers = len(encoder.numbers) * (0.004 if table.bulk else 0.1)
        return int(table.rows * min(numbers + 0.2 * len(encoder.coded + encoder.sparse), 1))

    def locate(self, table: Table) -> _Places:
        """Raises one error for all the columns that the table lacks."""
        if (places := self._last) is None or places.names is not table.names:
            places = self._last = self._find(table.names, table.label)
        return places

    def apply(self, table: Table, sink: Sink, threads: Threads, findings: Findings) -> None:
        _Reading(self, table, sink, threads, findings).run(self.locate(table))

    def rows(self, table: Table, threads: Threads, findings: Findings) -> Rows:
        """In the table's own order and in full precision, with spare levels."""
        self.apply(table, sink := RowSink(self.layout, table.rows), threads, findings)
        return sink.rows()

    def _find(self, names: Names, label: str) -> _Places:
        encoder = self.encoder
        wanted = [*encoder.used_names, *encoder.needed_roles]
        find_columns(names, wanted, [*encoder.names, self.target], label)
        slot_at, used_at = np.zeros((2, len(names)), np.int64)
        kinds = np.full(len(names), "", "U8")
        for index, column in enumerate(encoder.used):
            if column.name in names and column.name not in self.inputs:
                position = names.position(column.name)
                slot_at[position], used_at[position] = self.slots[column], index
                kinds[position] = column.kind if isinstance(column, NumberColumn) else "category"
        numbers, categories = (np.flatnonzero(kinds == kind) for kind in ("number", "category"))
        return _Places(names, numbers, categories, np.flatnonzero(kinds), slot_at, used_at)


class _Reading:
    """One table on its way into a sink."""

    def __init__(
        self, applier: Applier, table: Table, sink: Sink, threads: Threads, findings: Findings
    ) -> None:
        self._applier, self._encoder, self._table = applier, applier.encoder, table
        self._sink, self._threads, self._findings = sink, threads, findings
        self._is_left = np.ones(len(applier.encoder.used), bool)
        self._inputs: dict[str, np.ndarray] = {}
        """As splines and crosses see them: clipped, if their columns are."""
        self._dates: dict[str, np.ndarray] = {}
        """As they are: a later date still has its own weekday."""
        self._surprises = Surprises()

    def run(self, places: _Places) -> None:
        table, encoder = self._table, self._encoder
        if bulk := table.bulk:
            tried_numbers = table.rows <= _FEW_FOR_LEVELS and self._objects(bulk, places)
            if len(places.numbers) and not tried_numbers:
                self._blocks(list(bulk.blocks(places.numbers)), places)
        if left := self._is_left.nonzero()[0].tolist():
            self._columns([encoder.used[index] for index in left])
        self._surprises.report(encoder, self._findings)
        for term in encoder.derived:
            if not isinstance(term, Slopes):
                self._derive(term)
        if encoder.sparse and not self._sink.put_sparse(list(map(self._sparse, encoder.sparse))):
            check_entries(table)

    def _sparse(self, term: Slopes | Matrix) -> Any:
        if isinstance(term, Slopes):
            return term.matrix(self._inputs, spare=True)
        matrix = read_matrix(self._table, term, notes := list[str]())
        add_notes(self._findings.notes, notes)
        matrix = stacked([matrix], term)
        if term.reach is None or not self._encoder.clips_all:
            return matrix
        return clipped(matrix, term.reach)

    def _objects(self, bulk: Bulk, places: _Places) -> bool:
        """Says whether it tried the numbers too."""
        numbers, categories, slot_at = places.numbers, places.categories, places.slot_at
        with_numbers = len(numbers) > 0 and self._table.rows <= _FEW_FOR_NUMBERS
        wanted = places.both if with_numbers else categories
        if not len(wanted) or (cells := bulk.objects(wanted)) is None:
            return False
        if with_numbers:
            own = cells[:, wanted.searchsorted(numbers)] if len(categories) else cells
            values, plain = as_numbers(own)
            self._is_left[places.used_at[numbers[plain]]] = False
            self._put_numbers(0, slot_at[numbers[plain]], 0, values)
        if len(categories):
            own = cells[:, wanted.searchsorted(categories)] if with_numbers else cells
            self._levels(as_texts(own), categories, places)
        return with_numbers

    def _levels(self, texts: list[str | None], positions: Integers, places: _Places) -> None:
        """`texts` has the cells of the categories at these positions, row after row."""
        try:
            keys = text_keys(pa.array(texts, TEXT)).reshape(-1, len(positions))
        except UnicodeEncodeError:
            return  # Its column will be named when it is read by itself.
        terms, used = places.slot_at[positions], places.used_at[positions]
        levels = self._applier.levels.find(keys, terms)
        if levels.min() < 0:
            is_done = levels.min(axis=0) >= 0
            for at in (~is_done).nonzero()[0].tolist():
                is_done[at] = self._inexact(terms[at], texts[at :: len(terms)], levels[:, at])
            terms, used, levels = terms[is_done], used[is_done], levels[:, is_done]
        self._is_left[used] = False
        self._sink.put_levels(terms, levels)

    def _inexact(self, term: int, texts: list[str | None], levels: Integers) -> bool:
        """Fills in the negative `levels`, unless their cells have to be read with their column."""
        known, rows = self._encoder.coded[term], (levels < 0).nonzero()[0]
        assert isinstance(known, CategoryColumn)
        lost = [texts[row] for row in rows.tolist()]
        counts = Counter(lost)
        if NO_LEVEL in counts or any(x.strip() in self._table.nulls for x in counts if x):
            return False
        distinct = sorted(counts, key=lambda text: text is None)
        array = pa.array(distinct, TEXT)
        found = known.levels_of(array)
        level_of = dict(zip(distinct, found.tolist(), strict=True))
        levels[rows] = [level_of[text] for text in lost]
        cells = np.array([counts[text] for text in distinct])
        self._surprises.add_levels(known, array, found, cells)
        return True

    def _blocks(self, blocks: list[Block], places: _Places) -> None:
        count = min(self._threads.count, len(blocks))
        share_no_row = len({block.first_row for block in blocks}) == len(blocks)

        def put(thread: int) -> None:
            lane = 0 if share_no_row else thread
            for positions, start, read in blocks[thread::count]:
                self._put_numbers(lane, places.slot_at[positions], start, read())
                self._is_left[places.used_at[positions]] = False

        list(self._threads.map(put, range(count)))

    def _columns(self, columns: list[NumberColumn | CategoryColumn]) -> None:
        # A column's lane is fixed, so that the same table gives the same sums every time.
        names, lanes = [column.name for column in columns], min(self._threads.count, len(columns))
        known = {column.name: (column, at % lanes) for at, column in enumerate(columns)}

        def put(column: Column, notes: list[str]) -> None:
            trained, lane = known[column.name]
            if isinstance(trained, CategoryColumn):
                self._category(trained, column, lane)
            else:
                self._number(trained, column, lane, notes)
                self._surprises.add_notes(column.name, notes)

        batches = [names[lane::lanes] for lane in range(lanes)]
        each_column(self._table, names, put, self._threads, [], batches=batches)

    def _number(self, known: NumberColumn, column: Column, lane: int, notes: list[str]) -> None:
        line, is_input = np.array([self._applier.slots[known]]), known.name in self._applier.inputs
        if known.kind == "number" and families(column) == {"number"} and not is_input:
            runs = number_runs(column.chunks())
        else:
            runs = iter([(0, read_as_trained(column, known.reading, notes, self._findings.notes))])
        for start, values in runs:
            taken = self._put_numbers(lane, line, start, values[:, None])
            if is_input:
                self._dates[known.name], self._inputs[known.name] = values, taken[:, 0]

    def _put_numbers(self, lane: int, lines: Integers, start: int, values: np.ndarray) -> Floats:
        """Returns the values as the model takes them."""
        values = without_markers(values, self._table.nulls)
        if self._applier.clips and self._applier.layout.is_clipped[lines].any():
            self._sink.put_numbers(lane, lines, start, values := self._inspected(lines, values))
        elif not self._sink.put_numbers(lane, lines, start, values):
            self._inspected(lines, values)
        return values

    def _inspected(self, lines: Integers, values: np.ndarray) -> Floats:
        """A copy, clipped where the model is flat. Unusual cells are counted or refused."""
        layout, numbers = self._applier.layout, self._encoder.numbers
        cells, counts = np.array(values.T, np.float64, order="C"), np.empty((3, len(lines)), int)
        _inspect(cells, layout.limits.take(lines, axis=1), counts)
        counts[0] *= layout.gaps[lines] == 0
        for at in np.flatnonzero(counts.any(axis=0)):
            known, (missing, beyond, absurd) = numbers[lines[at]], counts[:, at].tolist()
            if absurd:
                read_as_trained(self._table.column(known.name), known.reading, [], ())  # It raises.
            if beyond and known.habits.percent:
                column = self._table.column(known.name)
                if families(column) == {"number"}:
                    problem = "it held percentages in training, and these numbers are far outside"
                    raise column.error(f"{problem} their range; give 20% as 0.2, or as text")
            if missing:
                self._surprises.add_gaps(known, missing)
            if beyond:
                self._surprises.add_outliers(known, beyond, self._encoder)
        return cells.T

    def _category(self, known: CategoryColumn, column: Column, lane: int) -> None:
        cells = read_levels(column)
        found = cells.text_and_null
        levels = known.levels_of(found)
        level_of = np.append(levels, 0)[cells.level_of]
        self._sink.put_codes(lane, self._applier.slots[known], cells.codes, level_of)
        if known.name in self._applier.inputs:
            self._inputs[known.name] = level_of.astype(np.int32)[cells.codes]
        self._surprises.add_levels(known, found, levels, cells.counts)

    def _derive(self, term: Spline | Product | Calendar | Pairs) -> None:
        slot = self._applier.slots[term]
        if isinstance(term, Spline | Product):
            for line, values in enumerate(term.values(self._inputs), slot):
                self._sink.put_numbers(0, np.array([line]), 0, values[:, None])
            return
        codes, level_of = term.codes(self._dates if isinstance(term, Calendar) else self._inputs)
        unseen = (level_of == term.size)[codes]
        if isinstance(term, Pairs) and unseen.any():
            codes = term.with_spares(level_of[codes], self._inputs).astype(codes.dtype)
            level_of = np.arange(term.size + term.spares)
        self._sink.put_codes(0, slot, codes, level_of)
        report_derived(term, unseen, self._inputs, self._findings)


@kernel
def _inspect(lines: Floats, limits: Floats, counts: Integers) -> None:
    """Count each line's cells that are missing, beyond their limits, and absurd. Then clip it."""
    for line in range(len(lines)):
        values, missing, beyond, absurd = lines[line], 0, 0, 0
        least, most, low, high = limits[0, line], limits[1, line], limits[2, line], limits[3, line]
        for at in range(len(values)):
            value = values[at]
            missing += np.isnan(value)
            beyond += (value < least) | (value > most)
            absurd += abs(value) > LARGEST
            values[at] = low if value < low else high if value > high else value
        counts[0, line], counts[1, line], counts[2, line] = missing, beyond, absurd
