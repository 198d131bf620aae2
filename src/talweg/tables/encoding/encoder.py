"""The encoder: learnt from a training table, stored in the model, applied to any other table."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Any, TypeVar

import numpy as np
from pyarrow import types

from talweg.arrays import Floats, Integers
from talweg.errors import TalwegError, quoted
from talweg.progress import Progress, no_progress
from talweg.tables.cells.meaning import read_as_trained
from talweg.tables.cells.storage_types import families
from talweg.tables.encoding.calendar import Calendar
from talweg.tables.encoding.columns import MISSING, CategoryColumn, LeftOut, NumberColumn
from talweg.tables.encoding.crosses import Pairs, Product, Slopes
from talweg.tables.encoding.matrix import Matrix, read_matrix, sparse_entries, stacked
from talweg.tables.encoding.splines import Spline
from talweg.tables.levels import is_plain_text, keys_of, read_levels
from talweg.tables.names import Names
from talweg.tables.notes import EXAMPLES, CountingNote, add_notes
from talweg.tables.order import Order, as_stored
from talweg.tables.rows import BYTE_LEVELS, Lines, Rows, Slots
from talweg.tables.table import Column, Table
from talweg.threads import Threads

Encoded = NumberColumn | CategoryColumn
Derived = Calendar | Spline | Product | Slopes | Pairs
Term = Encoded | Derived | Matrix
"""Something that has `size` adjacent features."""
Result = TypeVar("Result")

_FEW_ROWS = 256  # Up to here, looking up each cell beats finding the distinct ones first.


@dataclass(frozen=True)
class Encoder:
    """Features come in this order: the intercept, the `dense` terms, the numbers' indicators of
    being missing, the levels of the `coded` terms, and the `sparse` terms."""

    columns: Sequence[Encoded | LeftOut]
    nulls: Sequence[str] = ()
    derived: Sequence[Derived] = ()
    matrix: Matrix | None = None

    @cached_property
    def used(self) -> list[Encoded]:
        return [column for column in self.columns if not isinstance(column, LeftOut)]

    @cached_property
    def used_names(self) -> Names:
        return Names(column.name for column in self.used)

    @cached_property
    def needed_roles(self) -> list[str]:
        """The columns that are no features, and that scoring reads all the same."""
        roles = "the exposure", "the offset"
        return [x.name for x in self.columns if isinstance(x, LeftOut) and x.reason in roles]

    @cached_property
    def numbers(self) -> list[NumberColumn]:
        return [column for column in self.columns if isinstance(column, NumberColumn)]

    @cached_property
    def categories(self) -> list[CategoryColumn]:
        return [term for term in self.coded if isinstance(term, CategoryColumn)]

    @cached_property
    def dense(self) -> list[NumberColumn | Spline | Product]:
        return [*self.numbers, *(x for x in self.derived if isinstance(x, Spline | Product))]

    @cached_property
    def coded(self) -> list[CategoryColumn | Calendar | Pairs]:
        """From the smallest to the largest."""
        terms = (*self.columns, *self.derived)
        found = [term for term in terms if isinstance(term, CategoryColumn | Calendar | Pairs)]
        return sorted(found, key=lambda term: term.size)

    @cached_property
    def sparse(self) -> list[Slopes | Matrix]:
        return [term for term in (*self.derived, self.matrix) if isinstance(term, Slopes | Matrix)]

    @cached_property
    def gap_features(self) -> dict[str, int]:
        first = 1 + sum(term.size for term in self.dense)
        with_gaps = [column.name for column in self.numbers if column.has_missing]
        return {name: first + index for index, name in enumerate(with_gaps)}

    @cached_property
    def level_bounds(self) -> list[int]:
        """Where each coded term's features start, and then where the sparse features do."""
        first = 1 + sum(term.size for term in self.dense) + len(self.gap_features)
        return list(accumulate((term.size for term in self.coded), initial=first))

    @cached_property
    def features_of(self) -> dict[Term, slice]:
        found: dict[Term, slice] = {}
        for start, terms in ((1, self.dense), (self.level_bounds[0], self.coded + self.sparse)):
            for term in terms:
                found[term] = slice(start, start := start + term.size)
        return found

    @property
    def width(self) -> int:
        """The number of all features."""
        return self.level_bounds[-1] + sum(term.size for term in self.sparse)

    def with_spare_levels(self, weights: Floats) -> Floats:
        """The weights for rows from `encode`, where an unseen level has a weight of zero.

        The features run along the last axis.
        """
        return np.insert(weights, self.level_bounds[1:], 0.0, axis=-1)

    def filling(self, rows: int, order: Order, precise: bool, spare_levels: int = 0) -> "Filling":
        few = sum(term.size + spare_levels <= BYTE_LEVELS for term in self.coded)
        room = sum(term.size for term in self.dense), few, len(self.coded) - few
        inputs = {source.name for term in self.derived for source in term.sources}
        return Filling(Slots(rows, order, precise, room), order, inputs, spare_levels)


class Filling:
    """Rows in the making. Threads put in the table's own columns, and the rest follows."""

    def __init__(self, slots: Slots, order: Order, inputs: Collection[str], spare: int = 0) -> None:
        """Dates, and the columns named in `inputs`, are kept for the features derived from them."""
        self._slots, self._order, self._wanted, self._spare = slots, order, inputs, spare
        self._inputs: dict[str, np.ndarray] = {}

    def put_numbers(self, column: NumberColumn, values: Floats) -> None:
        self._slots.put_numbers((column, 0), values, column.mean, column.scale)
        if column.name in self._wanted or column.kind == "date":
            self._inputs[column.name] = values

    def put_codes(self, column: CategoryColumn, codes: Integers, level_of: Integers) -> None:
        self._slots.put_codes(column, codes, level_of, column.size + self._spare)
        if column.name in self._wanted:
            self._inputs[column.name] = level_of.astype(np.int32)[codes]

    def rows(
        self, encoder: Encoder, matrices: Sequence[Any], findings: "Findings | None" = None
    ) -> Rows:
        slots, inputs, spare = self._slots, self._inputs, self._spare
        for term in encoder.derived:
            if isinstance(term, Spline | Product):
                for index, values in enumerate(term.values(inputs)):
                    slots.put_numbers((term, index), values, 0.0, 1.0)
            elif isinstance(term, Calendar | Pairs):
                codes, level_of = term.codes(inputs)
                slots.put_codes(term, codes, level_of, term.size + spare)
                if findings:
                    self._count_unseen(term, (level_of == term.size)[codes], findings)
        numbers: Lines = [((x, 0), encoder.gap_features.get(x.name, 0)) for x in encoder.numbers]
        curves = encoder.dense[len(numbers) :]
        numbers += [((term, index), 0) for term in curves for index in range(term.size)]
        starts = [start + index * spare for index, start in enumerate(encoder.level_bounds)]
        matrix = stacked(matrices, encoder.matrix)
        blocks = [x.matrix(inputs) if isinstance(x, Slopes) else matrix for x in encoder.sparse]
        entries = sparse_entries(blocks, self._order, starts[-1])
        return slots.rows(numbers, list(zip(encoder.coded, starts, strict=False)), entries)

    def _count_unseen(self, term: Calendar | Pairs, unseen: np.ndarray, to: "Findings") -> None:
        for source in term.sources:  # What is new in a column itself has a note already.
            cells = self._inputs[source.name]
            unseen &= (
                cells < source.size if isinstance(source, CategoryColumn) else ~np.isnan(cells)
            )
        if count := int(np.count_nonzero(unseen)):
            outcome = " with a level unseen in training, which adds nothing to the score"
            note = CountingNote(f"{quoted(term.name)} has ", count, "row", outcome)
            to.add(Findings([note], {term.name: count}))


@dataclass
class Findings:
    """What reading a table turned up. One of these adds up the parts of a table."""

    notes: list[str] = field(default_factory=list)
    unseen: dict[str, int] = field(default_factory=dict)
    """For each column, its cells whose level, or whose being missing, training never saw."""

    def add(self, other: "Findings") -> None:
        add_notes(self.notes, other.notes)
        for name, count in other.unseen.items():
            self.unseen[name] = self.unseen.get(name, 0) + count


@dataclass(frozen=True)
class Features:
    """What training needs to know of the encoded features."""

    level_bounds: list[int]
    """Where each category's features start, and where the sparse features do."""
    squares: Floats
    """Each feature's sum of squares over the rows, unweighted. For a level, that is its count.

    It is 0 for a bucket or a sparse feature that no row has, and an estimate for the features of
    splines and of crosses with a number.
    """
    reach: Floats
    """Each feature's largest magnitude."""


def encode(
    encoder: Encoder, table: Table, threads: Threads, findings: Findings, progress: Progress
) -> Rows:
    """Encode a table to be scored, in its own order and in full precision."""
    known_by_name = {column.name: column for column in encoder.used}
    roles = filter(table.names.find, encoder.needed_roles)
    if absent := [name for name in (*known_by_name, *roles) if name not in table.names]:
        # A column that is absent must not be mistaken for another whose name differs only in case.
        unclaimed = Names(name for name in table.names if name not in known_by_name)
        for name in absent:
            unclaimed.require(name, table.label)
    filling = encoder.filling(table.rows, as_stored(table.rows), precise=True, spare_levels=1)

    def apply(column: Column, notes: list[str]) -> int:
        known = known_by_name[column.name]
        if isinstance(known, NumberColumn):
            values = read_as_trained(column, known.reading, notes, findings.notes)
            return _encode_numbers(known, values, filling, notes)
        return _encode_levels(known, column, filling, notes)

    notes: list[str] = []
    counts = each_column(table, list(known_by_name), apply, threads, notes, progress)
    matrix = read_matrix(table, encoder.matrix, notes)
    findings.add(Findings(notes, {n: c for n, c in zip(known_by_name, counts, strict=True) if c}))
    return filling.rows(encoder, [matrix], findings)


def _encode_numbers(known: NumberColumn, values: Floats, into: Filling, notes: list[str]) -> int:
    into.put_numbers(known, values)
    if unseen := 0 if known.has_missing else int(np.count_nonzero(np.isnan(values))):
        subject = f"column {quoted(known.name)} had no missing cell in training"
        notes.append(CountingNote(f"{subject}; its mean stands in for ", unseen, "missing cell"))
    return unseen


def _encode_levels(known: CategoryColumn, column: Column, into: Filling, notes: list[str]) -> int:
    if 0 < column.table.rows <= _FEW_ROWS and (levels := _exact_levels(known, column)) is not None:
        into.put_codes(known, np.arange(len(levels), dtype=np.uint32), levels)
        return 0
    cells = read_levels(column)
    found = cells.text_and_null
    level_of = known.levels_of(found)
    into.put_codes(known, cells.codes, np.append(level_of, 0)[cells.level_of])
    outcomes = {
        " with a level unseen in training, scored as the average level: ": level_of == known.size,
        " with a level that was rare or unseen in training, scored as its bucket: ": (
            (level_of >= len(known.levels)) & (level_of < known.size)
        ),
    }
    unseen, subject = 0, f"column {quoted(known.name)} has "
    for outcome, new in outcomes.items():
        if count := int(cells.counts[: len(new)][new].sum()):
            examples = found.filter(new)[:EXAMPLES].fill_null(MISSING).to_pylist()
            notes.append(CountingNote(subject, count, "cell", outcome, examples))
            unseen += count
    return unseen


def _exact_levels(known: CategoryColumn, column: Column) -> Integers | None:
    """Each row's level, if all are spelled as in training."""
    keys = []
    for chunk in column.chunks():
        cells = chunk.dictionary_decode() if types.is_dictionary(chunk.type) else chunk
        kind = cells.type
        if not (is_plain_text(kind) or types.is_integer(kind) or types.is_boolean(kind)):
            return None
        keys.append(keys_of(cells))
    levels = known.matcher.exact.find(np.concatenate(keys))
    return levels if levels.min() >= 0 else None


def each_column(
    table: Table,
    wanted: Sequence[str],
    work: Callable[[Column, list[str]], Result],
    threads: Threads,
    notes: list[str],
    progress: Progress = no_progress,
) -> list[Result]:
    """Do `work` on the columns in parallel. Results and notes keep the columns' order."""

    def task(name: str) -> tuple[Result, list[str]] | str:
        column = table.column(name)
        if "unsupported" in families(column):
            return f"{quoted(column.name)} ({column.parts[0].type})"
        own_notes: list[str] = []
        return work(column, own_notes), own_notes

    results, unsupported = [], []
    progress("Reading", 0, len(wanted))
    for done, outcome in enumerate(threads.map(task, wanted), 1):
        if isinstance(outcome, str):
            unsupported.append(outcome)
        else:
            results.append(outcome[0])
            notes += outcome[1]
        progress("Reading", done, len(wanted))
    if unsupported:
        raise TalwegError(
            f"these columns have types that talweg cannot use: {', '.join(unsupported)}; "
            "convert them, or leave them out with --ignore"
        )
    return results
