"""What a column holds in some parts of a table, and its type when all are merged.

Each part reads a column in the way that its own cells suggest. The type comes from all parts'
evidence together, and parts that read the column in another way have to be read again.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.columns.checks import without_markers
from talweg.columns.column_types import (
    CATEGORY,
    CODES,
    DECLARED_NUMBER,
    IDS,
    NUMBER,
    ColumnType,
    Numbers,
)
from talweg.columns.hashing import mixed
from talweg.columns.histograms import merge_sketches, sketch
from talweg.columns.identifiers import CYCLES, SAMPLED, are_numbered_rows, naming
from talweg.columns.inference import interpret, judge, plain_numbers, plain_type
from talweg.columns.level_counts import LevelCounts, merge_counts
from talweg.columns.levels import Levels, read_levels
from talweg.columns.moments import Moments
from talweg.columns.sentinels import as_nines, extremes, feature_sentinels
from talweg.columns.storage import DOUBLES, Storage, column_error, families
from talweg.columns.values import read_numbers
from talweg.diagnostics import Note, merge_notes
from talweg.errors import TalwegError
from talweg.tables.table import Column

ROWS_A_LEVEL = 20
"""With fewer, a cycle such as the weekdays adds more noise than it can explain."""
_FIRST_DATES = 256  # The rows by which one column of dates is compared with another.
_TRANSPOSED = 512  # Rows at a time, which stay in cache from one column to the next.
_SAVED_INDEX = re.compile(r"__index_level_\d+__|Unnamed: 0|\.\.\.1")
_AS_EVIDENCE = 1_024  # Of texts that are not to become levels, the commonest to keep.

Summary = TypeVar("Summary")


class ColumnOptions(NamedTuple):
    """What is asked of a column."""

    column_type: ColumnType | None = None
    """The type so far, or the user's."""
    categorical: bool = False
    is_quantity: bool = False
    """Whether a term takes it for one, so that it is no id whatever its name."""
    time_zone: str | None = None
    summarise: Callable[[Numbers, Floats], Mapping[str, Any]] | None = None
    """From its numbers and the rows' weights to `ColumnStats.for_terms`."""
    sentinels: tuple[str, ...] = ()
    """The numbers that are missing cells."""


class ColumnStats(NamedTuple):
    """Its summaries are None where no part was read in the way that they describe."""

    storage: Storage
    rows: int
    column_types: frozenset[ColumnType] = frozenset()
    """Those of the parts that have any cell."""
    levels: LevelCounts | None = None
    moments: Moments | None = None
    unweighted: Moments | None = None
    sketch: Floats | None = None
    for_terms: Mapping[str, Any] = {}
    """By kind of term, what that needs to know of the numbers. Those of two parts add up."""
    first_dates: Floats | None = None
    id_sample: Integers | None = None
    """If all cells are whole numbers with a telling name: their smallest hashes, sorted."""
    extremes: Counter[float] | None = None
    """If the lowest or the highest number may be a sentinel."""
    sentinels: tuple[str, ...] = ()
    """Those that were read as missing."""
    notes: Sequence[Note] = ()
    is_final: bool = False
    """Whether one reading took in all of its rows and found no fault."""
    fault: str | None = None
    """The error of its first faulty part. It waits until the other columns' errors are known."""

    @property
    def missing_numbers(self) -> int:
        return self.rows - round(self.unweighted.weight if self.unweighted else 0)

    def new_sentinels(self, inferred: ColumnType) -> tuple[str, ...]:
        """If there are any, the column has to be read again without them."""
        is_open = inferred.kind == "number" and not (self.sentinels or inferred.parsing.drops_text)
        if not (is_open and self.extremes and self.unweighted):
            return ()
        return feature_sentinels(self.extremes, self.unweighted)

    def agrees_with(self, inferred: ColumnType) -> bool:
        return inferred == IDS or all(
            column_type.fits(inferred) for column_type in self.column_types
        )


def read_cells(
    column: Column, options: ColumnOptions, tentative: bool
) -> tuple[Numbers | Levels, ColumnStats]:
    """The cells, and the evidence for its type. A `tentative` reading is that of one part."""
    notes: list[Note] = []
    is_final = options.column_type is None
    if options.categorical or options.column_type in (CATEGORY, CODES):
        cells: Numbers | Levels = read_levels(column)
    elif options.column_type:
        cells = read_numbers(column, options.column_type, notes, advice=None)
    else:
        try:
            cells = interpret(column, notes, options.time_zone)
        except TalwegError:
            if not tentative or "text" not in families(column):
                raise
            cells, notes, is_final = read_levels(column), [], False  # Other parts may explain it.
    if isinstance(cells, Numbers) and np.isnan(cells.low) and not options.column_type:
        cells = read_levels(column)  # `NA` is a level, should other parts hold a category.
        is_final = not len(cells.values)
    stats = ColumnStats(Storage.of(column), column.table.rows, notes=notes, is_final=is_final)
    if isinstance(cells, Numbers):
        text = LevelCounts.of(cells.text).bounded(_AS_EVIDENCE) if cells.text else None
        return cells, stats._replace(column_types=frozenset([cells.column_type]), levels=text)
    if not len(cells.values):
        return cells, stats
    column_type, levels = options.column_type or CATEGORY, LevelCounts.of(cells)
    if not (options.categorical or options.column_type) and levels.are_ids(column.name):
        column_type, levels = IDS, levels.bounded(_AS_EVIDENCE)
    return cells, stats._replace(column_types=frozenset([column_type]), levels=levels)


def summarise_column(
    column: Column, options: ColumnOptions, weights: Floats, tentative: bool
) -> tuple[Numbers | Levels | None, ColumnStats]:
    """The cells, unless they are ids or all missing, and all that their encoding depends on."""
    if options.column_type == IDS:
        return None, ColumnStats(Storage.of(column), column.table.rows, frozenset([IDS]))
    cells, stats = read_cells(column, options, tentative)
    if isinstance(cells, Levels):
        return None if stats.column_types <= {IDS} else cells, stats
    if options.sentinels:
        values = without_markers(cells.values, options.sentinels)
        low, high = (float(x.reduce(values, initial=np.nan)) for x in (np.fmin, np.fmax))
        cells = replace(cells, values=values, low=low, high=high)
    stats = _with_summaries(stats, cells, options, weights)
    if not options.column_type and _by_name(stats, is_part=tentative) == CODES:
        levels = read_levels(column)
        return levels, stats._replace(
            column_types=frozenset([CODES]), levels=LevelCounts.of(levels)
        )
    if not tentative and (found := stats.new_sentinels(cells.column_type)):
        return summarise_column(column, options._replace(sentinels=found), weights, False)
    return cells, stats


def summarise_block(
    wanted: Mapping[str, ColumnOptions], block: np.ndarray, weights: Floats
) -> Iterator[tuple[Numbers, ColumnStats]]:
    """Like `summarise_column`, for those of a block's columns that need no closer look."""
    lines = np.empty(block.shape[::-1])
    for start in range(0, len(block), _TRANSPOSED):
        lines[:, start : start + _TRANSPOSED] = block[start : start + _TRANSPOSED].T
    lows, highs = np.fmin.reduce(lines, axis=1).tolist(), np.fmax.reduce(lines, axis=1).tolist()
    for (name, options), values, low, high in zip(wanted.items(), lines, lows, highs, strict=True):
        if not (options.column_type or naming(name) or as_nines(low) or as_nines(high)) and (
            cells := plain_numbers(values, low, high)
        ):
            storage, column_types = Storage(name, DOUBLES), frozenset([cells.column_type])
            stats = ColumnStats(storage, len(values), column_types, is_final=True)
            yield cells, _with_summaries(stats, cells, options, weights)


def _with_summaries(
    stats: ColumnStats, cells: Numbers, options: ColumnOptions, weights: Floats
) -> ColumnStats:
    values, low, high = cells.values, cells.low, cells.high
    moments, is_date = Moments.of(values, weights, low, high), cells.column_type.kind == "date"
    return stats._replace(
        moments=moments,
        unweighted=Moments.of(values, np.empty(0), low, high) if len(weights) else moments,
        sketch=sketch(values),
        for_terms=options.summarise(cells, weights) if options.summarise else {},
        first_dates=values[:_FIRST_DATES].copy() if is_date else None,
        id_sample=_id_sample(cells, stats.storage, options),
        extremes=extremes(values) if as_nines(low) or as_nines(high) else None,
        sentinels=options.sentinels,
    )


def _id_sample(cells: Numbers, storage: Storage, options: ColumnOptions) -> Integers | None:
    is_declared = options.is_quantity or options.column_type == DECLARED_NUMBER
    if is_declared or cells.column_type.kind == "date" or not naming(storage.name):
        return None
    values = cells.values[~np.isnan(cells.values)]
    are_whole = (values == np.floor(values)).all()
    return _smallest([mixed(values.view(np.uint64))]) if are_whole else None


def _by_name(stats: ColumnStats, is_part: bool = False) -> ColumnType | None:
    """The type of whole numbers whose name says that they are no quantity, if they bear it out.

    Of a part, it is a guess at the type in all parts.
    """
    sample, moments, named = stats.id_sample, stats.unweighted, naming(stats.storage.name)
    if sample is None or not len(sample) or moments is None:
        return None
    if named in CYCLES:
        count = CYCLES[named]
        is_full = moments.high - moments.low == count - 1 and stats.rows >= ROWS_A_LEVEL * count
        is_cycle = moments.low >= 0 and moments.high <= count and (is_full or is_part)
        return CODES if is_cycle else None
    if named == "noun" and moments.high - moments.low >= 2 * stats.rows:
        return None
    if are_numbered_rows(sample, round(moments.weight)):
        return IDS
    return CODES if named == "id" else None


def _smallest(samples: Sequence[Integers]) -> Integers:
    keys = np.concatenate(samples)
    return np.sort(np.partition(keys, SAMPLED)[:SAMPLED] if len(keys) > SAMPLED else keys)


def _first_dates(parts: Sequence[ColumnStats]) -> Floats | None:
    """A part with no date counts too, which keeps the rows in line with other columns'."""
    if all(part.first_dates is None for part in parts):
        return None
    found = (
        np.full(min(x.rows, _FIRST_DATES), np.nan) if x.first_dates is None else x.first_dates
        for x in parts[:_FIRST_DATES]
    )
    return np.concatenate(list(found))[:_FIRST_DATES]


def _sketch(parts: Sequence[ColumnStats]) -> Floats | None:
    found = [(x.sketch, x.rows - x.missing_numbers) for x in parts if x.sketch is not None]
    return merge_sketches(*zip(*found, strict=True)) if found else None


def _extremes(parts: Sequence[ColumnStats]) -> Counter[float] | None:
    if not any(part.extremes for part in parts):
        return None
    ends = Counter(x for part in parts if (m := part.moments) and m.weight for x in (m.low, m.high))
    values = sorted(sum((part.extremes for part in parts if part.extremes), ends))
    return Counter(values[:2] + values[-2:])


def merge_stats(parts: Sequence[ColumnStats]) -> ColumnStats:
    if len(parts) == 1:
        return parts[0]

    def merged(name: str, merge: Callable[[Sequence[Summary]], Summary]) -> Summary | None:
        found = [summary for part in parts if (summary := getattr(part, name)) is not None]
        return merge(found) if found else None

    column_types = frozenset().union(*(part.column_types for part in parts))
    levels = merged("levels", merge_counts)
    are_whole = all(part.id_sample is not None for part in parts if part.column_types)
    # Inference repeats any notes that count nothing, if they hold for the whole column.
    notes = merge_notes((note for note in part.notes if note.count) for part in parts)
    for_terms: dict[str, Any] = {}
    for kind, summary in (each for part in parts for each in part.for_terms.items()):
        for_terms[kind] = for_terms[kind] + summary if kind in for_terms else summary
    return ColumnStats(
        Storage.merged([part.storage for part in parts]),
        sum(part.rows for part in parts),
        column_types,
        levels if column_types <= {CATEGORY, CODES} else levels and levels.bounded(_AS_EVIDENCE),
        merged("moments", Moments.merged),
        merged("unweighted", Moments.merged),
        _sketch(parts),
        for_terms,
        _first_dates(parts),
        merged("id_sample", _smallest) if are_whole else None,
        _extremes(parts),
        max(part.sentinels for part in parts),
        notes,
        fault=merged("fault", lambda faults: faults[0]),
    )


def infer_type(stats: ColumnStats, options: ColumnOptions, notes: list[Note]) -> ColumnType:
    """How to read the column. If the evidence falls short: as a category, which yields it all."""
    storage, column_types = stats.storage, stats.column_types
    if stats.fault:
        raise TalwegError(stats.fault)
    if named := CODES if options.column_type == CODES else _by_name(stats):
        return named
    if (
        stats.moments
        and _SAVED_INDEX.fullmatch(storage.name)
        and options.column_type != DECLARED_NUMBER
    ):
        return IDS
    if CODES in column_types and stats.id_sample is not None:
        return NUMBER
    notes += stats.notes
    if options.categorical or not column_types:
        return CATEGORY
    if stats.is_final or options.column_type == IDS:
        return next(iter(column_types))
    if (asked := options.column_type) and asked != CATEGORY:
        if not stats.agrees_with(asked):
            problem = f"its {asked.kind}s are written in two ways that contradict each other"
            raise column_error(storage.name, f"{problem}; write them alike in all rows")
        return asked
    if stats.levels is None:
        kinds = {column_type.kind for column_type in column_types}
        return plain_type(storage, options.time_zone) if len(kinds) == 1 else CATEGORY
    as_numbers = column_types - {CATEGORY, IDS}
    try:
        found = stats.levels
        column_type = judge(storage, found.as_levels(), found.forgotten, options.time_zone, notes)
    except TalwegError:
        if as_numbers:
            return CATEGORY
        raise
    if as_numbers:
        return column_type if all(other.fits(column_type) for other in as_numbers) else CATEGORY
    return IDS if column_type == CATEGORY and found.are_ids(storage.name) else column_type
