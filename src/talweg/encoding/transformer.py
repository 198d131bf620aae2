"""Reading a table as an encoder was trained to.

Plain numbers go in blocks of many columns. Each column that is left is then read by itself.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from talweg.arrays import Flags, Floats, Integers
from talweg.columns.checks import without_markers
from talweg.columns.column_types import LARGEST
from talweg.columns.each_column import each_column
from talweg.columns.fitted import MISSING, CategoryColumn, NumberColumn, Reason, UsedColumn
from talweg.columns.levels import read_levels
from talweg.columns.sparse_stats import check_entries
from talweg.columns.storage import families
from talweg.columns.values import read_as_trained
from talweg.compiling.kernels import kernel
from talweg.diagnostics import EXAMPLES, Note, Topic, add_notes
from talweg.encoding.encoder import Encoder
from talweg.encoding.sinks import FeatureLayout, NoSink, RowSink, Sink
from talweg.matrix.rows import Rows
from talweg.runtime.cost_model import scoring_effort
from talweg.runtime.threads import Threads
from talweg.tables.buffers import number_runs
from talweg.tables.names import Names, find_columns
from talweg.tables.table import Column, Table
from talweg.terms.base import Inputs, Stored, Term
from talweg.terms.categorical import Categorical

_UNSEEN = "{count} with a level unseen in training, scored as the average row"
_UNSEEN_LEVELS = Topic("column {column:quoted} has " + _UNSEEN, "cell", is_unseen=True)
_UNSEEN_DERIVED = Topic("{column:quoted} has " + _UNSEEN, "row", is_unseen=True)
_IN_BUCKETS = Topic(
    "column {column:quoted} has {count} with a level that was rare or unseen in training, "
    "scored as its bucket",
    "cell",
    is_unseen=True,
)
_FIRST_MISSING = Topic(
    "column {column:quoted} had no missing cell in training; its mean stands in for {count}",
    "missing cell",
    is_unseen=True,
)
_OUTSIDE = Topic(
    "column {column:quoted} has {count} {where} the training range ({low} to {high}), {outcome}",
    "cell",
)


class Places(NamedTuple):
    """Where a table has the model's columns."""

    names: Names
    used: Integers
    """The position of each of `encoder.used`."""
    in_blocks: Integers
    """The positions, in order, of the numbers that may be read in blocks."""
    line_at: Integers
    """By position, for those."""


class Transformer:
    """All that can be worked out from an encoder before a table comes."""

    def __init__(self, encoder: Encoder, target: str) -> None:
        self.encoder, self.layout, self.target = encoder, FeatureLayout(encoder), target
        self.coded_at = {term: index for index, term in enumerate(encoder.coded)}
        self.inputs = {source for term in encoder.derived for source in term.sources}
        self.clips = bool(self.layout.is_clipped.any())
        self._last: Places | None = None

    def effort(self, table: Table) -> int:
        encoder = self.encoder
        numbers, others = (
            len(encoder.numbers),
            len(encoder.coded + encoder.sparse + encoder.interpolated),
        )
        return scoring_effort(table.rows, numbers, others, in_blocks=table.bulk is not None)

    def locate(self, table: Table) -> Places:
        """Raises one error for all the columns that the table lacks."""
        if (places := self._last) is None or places.names is not table.names:
            places = self._last = self._find(table.names, table.label)
        return places

    def apply(self, table: Table, sink: Sink, threads: Threads, notes: list[Note]) -> Inputs:
        """Returns the cells that the derived terms are made of."""
        reader = TableReader(self, table, sink, threads, notes, self.inputs)
        reader.read_columns(reader.read_blocks(self.locate(table)))
        reader.derive()
        add_notes(notes, reader.notes)
        return reader.inputs

    def rows(self, table: Table, threads: Threads, notes: list[Note]) -> Rows:
        """In the table's own order and in full precision, with spare levels."""
        self.apply(table, sink := RowSink(self.layout, table.rows), threads, notes)
        return sink.rows()

    def cells(self, table: Table, earlier: Sequence[Note]) -> Inputs:
        """Of every column, with no number clipped. It takes no notes, as scoring does that."""
        with Threads(for_rows=self.effort(table)) as threads:
            reader = TableReader(self, table, NoSink(), threads, earlier, set(self.encoder.used))
            reader.read_columns(self.encoder.used)
        return reader.inputs | reader.unclipped

    def _find(self, names: Names, label: str) -> Places:
        encoder, needed = self.encoder, (Reason.EXPOSURE, Reason.OFFSET)
        wanted = [*encoder.used_names, *(x for x, why in encoder.left_out.items() if why in needed)]
        found = find_columns(names, wanted, [*encoder.names, self.target], label)
        used = np.fromiter(map(names.position, found[: len(encoder.used)]), int)
        line_at = np.full(len(names), -1)
        for line, number in enumerate(self.layout.numbers):
            if number.kind == "number" and not (number in self.inputs or number.sentinels):
                line_at[used[encoder.used_names.position(number.name)]] = line
        return Places(names, used, np.flatnonzero(line_at >= 0), line_at)


@dataclass
class TableReader:
    """One table on its way into a sink."""

    transformer: Transformer
    table: Table
    sink: Sink
    threads: Threads
    earlier: Sequence[Note]
    """On the parts before this one."""
    kept: Collection[UsedColumn]
    """The columns to keep as `inputs`."""
    inputs: dict[UsedColumn | None, Any] = field(default_factory=dict)
    unclipped: dict[UsedColumn | None, Any] = field(default_factory=dict)
    notes: list[Note] = field(default_factory=list)

    def read_blocks(self, places: Places) -> list[UsedColumn]:
        """Returns the columns that are left."""
        bulk, is_left = self.table.bulk, np.ones(len(places.names), bool)
        blocks = list(bulk.blocks(places.in_blocks)) if bulk and len(places.in_blocks) else []
        count = min(self.threads.count, len(blocks))
        share_no_row = len({block.first_row for block in blocks}) == len(blocks)

        def put(thread: int) -> None:
            lane = 0 if share_no_row else thread
            for positions, start, read in blocks[thread::count]:
                self._put_numbers(lane, places.line_at[positions], start, read())
                is_left[positions] = False

        list(self.threads.map(put, range(count)))
        return list(compress(self.transformer.encoder.used, is_left[places.used].tolist()))

    def read_columns(self, columns: Sequence[UsedColumn]) -> None:
        # A column's lane is fixed, so that the same table gives the same sums every time.
        names, lanes = [column.name for column in columns], min(self.threads.count, len(columns))
        known = {column.name: (column, at % lanes) for at, column in enumerate(columns)}

        def put(column: Column, _: list[Note]) -> None:
            trained, lane = known[column.name]
            if isinstance(trained, CategoryColumn):
                self._category(trained, column, lane)
            else:
                self._number(trained, column, lane)

        batches = [names[lane::lanes] for lane in range(lanes)]
        each_column(self.table, names, put, self.threads, [], batches=batches)
        position = self.transformer.encoder.used_names.position
        self.notes.sort(key=lambda note: position(note["column"]))

    def derive(self) -> None:
        encoder, inputs = self.transformer.encoder, self.inputs
        for term in encoder.derived:
            if term.stored == Stored.DENSE:
                first = encoder.features_of[term].start - 1
                for line, values in enumerate(term.transform(inputs), first):
                    self.sink.put_numbers(0, np.array([line]), 0, values[:, None])
            elif term.stored == Stored.CODED:
                codes, level_of = term.transform(self.unclipped if term.is_periodic else inputs)
                self.sink.put_codes(0, self.transformer.coded_at[term], codes, level_of)
                self._count_unseen(term, (level_of == term.size)[codes])
        if encoder.matrix:
            inputs[None] = encoder.matrix.read(self.table, encoder.clips_all, self.notes)
        matrices = [term.transform(inputs) for term in encoder.sparse]
        if matrices and not self.sink.put_sparse(matrices):
            check_entries(self.table)

    def _count_unseen(self, term: Term, unseen: Flags) -> None:
        encoder = self.transformer.encoder
        for source in term.sources:  # What is new in a column's own term has a note already.
            if isinstance(source, CategoryColumn):
                unseen &= self.inputs[source] < source.size
            elif encoder.line_of(source) is not None or source in encoder.on_knots:
                unseen &= ~np.isnan(self.inputs[source])
        if count := int(np.count_nonzero(unseen)):
            self.notes.append(_UNSEEN_DERIVED(count, column=term.name))

    def _number(self, known: NumberColumn, column: Column, lane: int) -> None:
        line, is_kept = self.transformer.encoder.line_of(known), known in self.kept
        if known.kind == "number" and families(column) == {"number"} and not is_kept:
            runs = number_runs(column.chunks())
        else:
            notes: list[Note] = []
            runs = iter([(0, read_as_trained(column, known.column_type, notes, self.earlier))])
            self.notes.extend(notes)
        for start, values in runs:
            seen = (values := without_markers(values, known.sentinels))[:, None]
            seen = seen if line is None else self._put_numbers(lane, np.array([line]), start, seen)
            if is_kept:
                self.unclipped[known], self.inputs[known] = values, seen[:, 0]
            if line is None and known in self.transformer.encoder.on_knots:
                self._count_unusual(known, values)

    def _count_unusual(self, known: NumberColumn, values: Floats) -> None:
        """Of a number with no line, which a curve takes as it is."""
        least, most = known.usual_range
        if beyond := np.count_nonzero(values < least) + np.count_nonzero(values > most):
            self._count_outside(known, int(beyond), True)
        if not known.has_missing and (missing := np.count_nonzero(np.isnan(values))):
            self.notes.append(_FIRST_MISSING(int(missing), column=known.name))

    def _put_numbers(self, lane: int, lines: Integers, start: int, values: np.ndarray) -> Floats:
        """Returns the values as the model takes them."""
        values = without_markers(values, self.table.nulls)
        if self.transformer.clips and self.transformer.layout.is_clipped[lines].any():
            self.sink.put_numbers(lane, lines, start, values := self._inspected(lines, values))
        elif not self.sink.put_numbers(lane, lines, start, values):
            self._inspected(lines, values)
        return values

    def _inspected(self, lines: Integers, values: np.ndarray) -> Floats:
        """A copy, clipped where the model is flat. Unusual cells are counted or refused."""
        layout = self.transformer.layout
        cells, counts = np.array(values.T, np.float64, order="C"), np.empty((3, len(lines)), int)
        _inspect(cells, layout.limits.take(lines, axis=1), counts)
        counts[0] *= layout.missing_features[lines] == 0
        for at in np.flatnonzero(counts.any(axis=0)):
            known, (missing, beyond, absurd) = layout.numbers[lines[at]], counts[:, at].tolist()
            if absurd:  # This raises the error.
                read_as_trained(self.table.column(known.name), known.column_type, [], ())
            if beyond:
                self._count_outside(known, beyond, bool(layout.is_clipped[lines[at]]))
            if missing:
                self.notes.append(_FIRST_MISSING(missing, column=known.name))
        return cells.T

    def _count_outside(self, known: NumberColumn, count: int, is_clipped: bool) -> None:
        column = self.table.column(known.name)
        if known.parsing.percent and families(column) == {"number"}:
            problem = "it held percentages in training, and these numbers are far outside"
            raise column.error(f"{problem} their range; give 20% as 0.2, or as text")
        low, high = (
            str(np.datetime64(int(x // 1), "D")) if known.kind == "date" else f"{x:.10g}"
            for x in (known.low, known.high)
        )
        where = "outside" if known in self.transformer.encoder.curved else "far outside"
        outcome = "scored as its nearer end" if is_clipped else "extrapolated"
        facts = {"where": where, "low": low, "high": high, "outcome": outcome}
        self.notes.append(_OUTSIDE(count, column=known.name, **facts))

    def _category(self, known: CategoryColumn, column: Column, lane: int) -> None:
        cells = read_levels(column)
        levels = known.levels_of(texts := cells.text_and_null)
        level_of, term = np.append(levels, 0)[cells.level_of], Categorical(known)
        if term in self.transformer.coded_at:  # Or else only a network reads it.
            self.sink.put_codes(lane, self.transformer.coded_at[term], cells.codes, level_of)
        if known in self.kept:
            self.inputs[known] = level_of.astype(np.int32)[cells.codes]
        if len(others := (levels >= len(known.levels)).nonzero()[0]):
            is_unseen = levels[others] == known.size
            for topic, new in (
                (_UNSEEN_LEVELS, others[is_unseen]),
                (_IN_BUCKETS, others[~is_unseen]),
            ):
                examples = texts.take(new[:EXAMPLES]).fill_null(MISSING).to_pylist()
                note = topic(cells.counts[new].sum(), examples, column=known.name)
                self.notes.extend([note] if len(new) else [])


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
