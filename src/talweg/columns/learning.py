"""From a column's statistics to the way it is read, or the reason that it is left out."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from talweg.arrays import Floats, Integers
from talweg.columns.column_types import CODES, IDS, ColumnType, Kind
from talweg.columns.fitted import CategoryColumn, LeftOut, NumberColumn, Reason
from talweg.columns.hashing import NULL_KEY, KeyIndex
from talweg.columns.histograms import level_histogram, number_histogram
from talweg.columns.level_counts import LevelCounts, rarity
from talweg.columns.levels import NULL_MARKERS, TEXT, Levels, as_text, is_null_marker
from talweg.columns.moments import Moments
from talweg.columns.spellings import alphabetical, merge_spellings
from talweg.columns.stats import ColumnStats
from talweg.columns.storage import Storage
from talweg.diagnostics import Note, Topic
from talweg.runtime.cost_model import sizes

_MOST_SORTED = 10_000  # Beyond this the commonest come first, which keeps their weights in cache.
_RESPELLED = Topic("column {column:quoted} spells some levels in two ways; read {pairs:respelled}")
_SENTINELS = Topic(
    "column {column:quoted} has {values} far from its other values, read as missing; "
    "--numeric keeps every number"
)
_HASHED = Topic(
    "column {column:quoted} has more than {levels:,} levels; "
    "the rarer ones share {buckets:,} coefficients"
)


@dataclass(frozen=True)
class Spellings:
    """Leads from the keys of the texts that training met to their levels."""

    keys: Integers
    level_of: Integers
    """For each key, and then for a missing cell."""

    @cached_property
    def _index(self) -> KeyIndex:
        return KeyIndex(np.append(self.keys, NULL_KEY))

    def levels_of(self, keys: Integers, column: CategoryColumn | None = None) -> Integers:
        """A key that was too rare to be remembered falls in one of the `column`'s buckets."""
        positions = self._index.find(keys)
        levels = self.level_of[positions]
        if column and column.buckets:
            levels[positions < 0] = column.bucket_of(keys[positions < 0])
        return levels


class FittedColumn(NamedTuple):
    """With the sum of squares and the largest magnitude of its values, or its levels' counts."""

    column: NumberColumn | CategoryColumn | LeftOut
    stats: ColumnStats
    squares: Floats | Integers | float = 0.0
    reach: float = 1.0
    spellings: Spellings | None = None


def learn_column(stats: ColumnStats, inferred: ColumnType, notes: list[Note]) -> FittedColumn:
    if inferred == IDS:
        return FittedColumn(LeftOut(stats.storage.name, Reason.UNIQUE), stats)
    if inferred == CODES and stats.levels:
        return _learn_category(stats, stats.levels, notes)
    if stats.moments and stats.unweighted and stats.moments.weight:
        if stats.sentinels:
            notes.append(
                _SENTINELS(column=stats.storage.name, values=" and ".join(stats.sentinels))
            )
        return _learn_number(stats, inferred, stats.moments, stats.unweighted)
    if stats.levels and not stats.moments and not _are_all_missing(stats.levels, stats.storage):
        return _learn_category(stats, stats.levels, notes)
    return FittedColumn(LeftOut(stats.storage.name, Reason.EMPTY), stats)


def _are_all_missing(found: LevelCounts, storage: Storage) -> bool:
    few = len(found.values) <= len(NULL_MARKERS)
    return few and not storage.typed and bool(is_null_marker(as_text(found.values)).all())


def _learn_number(
    stats: ColumnStats, inferred: ColumnType, moments: Moments, plain: Moments
) -> FittedColumn:
    name, has_missing = stats.storage.name, stats.missing_numbers > 0
    if moments.deviation == 0 and not has_missing:
        return FittedColumn(LeftOut(name, Reason.CONSTANT), stats)
    # A constant with missing cells has no scale: only its being missing can matter.
    mean, scale = moments.mean, moments.deviation or math.inf
    parsing, mark = inferred.parsing, _decimal_mark(stats, inferred)
    parsing = parsing if mark == parsing.decimal_mark else replace(parsing, decimal_mark=mark)
    kind: Kind = "date" if inferred.kind == "date" else "number"
    cells = moments.low, moments.high, stats.sentinels
    points = stats.sketch if stats.sketch is not None and len(stats.sketch) else np.array([mean])
    bins = number_histogram(points, plain.weight / stats.rows)
    column = NumberColumn(name, kind, mean, scale, has_missing, parsing, *cells, bins)
    squares = plain.weight * (plain.mean_square(mean, scale) or 1.0)
    return FittedColumn(
        column, stats, squares, max(moments.high - mean, mean - moments.low) / scale
    )


def _decimal_mark(stats: ColumnStats, inferred: ColumnType) -> str | None:
    """The one that the column's text showed, or else a decimal comma of its files."""
    shown = {x.parsing.decimal_mark for x in (inferred, *stats.column_types)} - {None}
    if len(shown) == 1:
        return shown.pop()
    return "," if stats.storage.decimal_marks() == {","} else None


def _learn_category(stats: ColumnStats, found: LevelCounts, notes: list[Note]) -> FittedColumn:
    name, levels = stats.storage.name, found.as_levels(missing=stats.rows - found.cells)
    if len(levels.values) > sizes().most_levels:
        return _learn_hashed(stats, levels, notes)
    levels, merged = merge_spellings(levels, by_value=stats.storage.is_mixed)
    if merged:
        notes.append(_RESPELLED(column=name, pairs=merged))
    if len(levels.values) <= _MOST_SORTED:
        levels = alphabetical(levels)
    else:
        order = np.argsort(rarity(levels.counts[:-1], levels.keys))
        levels = levels.regrouped(_places(order, len(order)), order)
    column = CategoryColumn(name, levels.text_and_null)
    if column.size == 1:
        return FittedColumn(LeftOut(name, Reason.CONSTANT), stats)
    spellings = Spellings(found.keys, levels.level_of)
    return _with_counts(column, stats, levels.counts[: column.size], spellings)


def _learn_hashed(stats: ColumnStats, levels: Levels, notes: list[Note]) -> FittedColumn:
    """Spellings are not merged here: scoring could not tell a rare one from a level of its own."""
    name, keys, most = stats.storage.name, levels.keys, sizes().most_levels
    kept = np.argsort(rarity(levels.counts[:-1], keys))[:most]
    null = pa.nulls(int(levels.counts[-1] > 0), TEXT)
    text = pa.concat_arrays([as_text(levels.values.take(kept)), null])
    column = CategoryColumn(name, text, buckets=most // 4)
    level_of = _places(kept, len(keys))
    level_of = np.append(np.where(level_of < 0, column.bucket_of(keys), level_of), len(kept))
    notes.append(_HASHED(column=name, levels=most, buckets=column.buckets))
    counts = np.bincount(level_of, levels.counts, column.size)
    return _with_counts(column, stats, counts, Spellings(keys, level_of))


def _with_counts(
    column: CategoryColumn, stats: ColumnStats, counts: Floats | Integers, spellings: Spellings
) -> FittedColumn:
    column = replace(column, histogram=level_histogram(counts, column.missing_level))
    return FittedColumn(column, stats, counts, spellings=spellings)


def _places(order: Integers, count: int) -> Integers:
    """Where each of `count` things stands in `order`, or -1."""
    places = np.full(count, -1)
    places[order] = np.arange(len(order))
    return places
