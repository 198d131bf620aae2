"""From the survey of a column to the way it is encoded, or the reason that it is left out."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from talweg.arrays import Floats, Integers
from talweg.errors import quoted
from talweg.tables.cells.readings import CODES, IDS, Kind, Reading
from talweg.tables.cells.spellings import alphabetical, merge_spellings
from talweg.tables.cells.storage_types import Storage
from talweg.tables.encoding.columns import (
    CONSTANT,
    EMPTY,
    UNIQUE,
    CategoryColumn,
    LeftOut,
    NumberColumn,
)
from talweg.tables.encoding.level_counts import MOST_LEVELS, LevelCounts, rarity
from talweg.tables.encoding.moments import Moments
from talweg.tables.encoding.survey import Survey
from talweg.tables.hashing import NULL_KEY, KeyIndex
from talweg.tables.levels import NULL_MARKERS, TEXT, Levels, as_text, is_null_marker

_MOST_SORTED = 10_000  # Beyond this the commonest come first, which keeps their weights in cache.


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


class Learnt(NamedTuple):
    """A column's encoding, with the sum of squares and the reach of each of its features."""

    column: NumberColumn | CategoryColumn | LeftOut
    survey: Survey
    squares: Floats | Integers | float = 0.0
    reach: float = 1.0
    spellings: Spellings | None = None


def learn_column(survey: Survey, verdict: Reading, notes: list[str]) -> Learnt:
    if verdict == IDS:
        return Learnt(LeftOut(survey.storage.name, UNIQUE), survey)
    if verdict == CODES and survey.levels:
        return _learn_category(survey, survey.levels, notes)
    if survey.moments and survey.unweighted and survey.moments.weight:
        return _learn_number(survey, verdict, survey.moments, survey.unweighted)
    if survey.levels and not survey.moments and not _are_all_gaps(survey.levels, survey.storage):
        return _learn_category(survey, survey.levels, notes)
    return Learnt(LeftOut(survey.storage.name, EMPTY), survey)


def _are_all_gaps(found: LevelCounts, storage: Storage) -> bool:
    few = len(found.values) <= len(NULL_MARKERS)
    return few and not storage.typed and bool(is_null_marker(as_text(found.values)).all())


def _learn_number(survey: Survey, verdict: Reading, moments: Moments, plain: Moments) -> Learnt:
    name, has_missing = survey.storage.name, survey.missing_numbers > 0
    if moments.deviation == 0 and not has_missing:
        return Learnt(LeftOut(name, CONSTANT), survey)
    # A constant with gaps has no scale: only its being missing can matter.
    mean, scale = moments.mean, moments.deviation or math.inf
    habits, mark = verdict.habits, _decimal_mark(survey, verdict)
    habits = habits if mark == habits.decimal_mark else replace(habits, decimal_mark=mark)
    kind: Kind = "date" if verdict.kind == "date" else "number"
    column = NumberColumn(name, kind, mean, scale, has_missing, habits, moments.low, moments.high)
    squares = plain.weight * (plain.mean_square(mean, scale) or 1.0)
    return Learnt(column, survey, squares, max(moments.high - mean, mean - moments.low) / scale)


def _decimal_mark(survey: Survey, verdict: Reading) -> str | None:
    """The one that the column's text showed, or else a decimal comma of its files."""
    shown = {reading.habits.decimal_mark for reading in (verdict, *survey.readings)} - {None}
    if len(shown) == 1:
        return shown.pop()
    return "," if survey.storage.decimal_marks() == {","} else None


def _learn_category(survey: Survey, found: LevelCounts, notes: list[str]) -> Learnt:
    name, levels = survey.storage.name, found.as_levels(missing=survey.rows - found.cells)
    if len(levels.values) > MOST_LEVELS:
        return _learn_hashed(survey, levels, notes)
    levels, merged = merge_spellings(levels, by_value=survey.storage.is_mixed)
    if merged:
        pairs = ", ".join(f"{quoted(rare)} as {quoted(usual)}" for rare, usual in merged)
        notes.append(f"column {quoted(name)} spells some levels in two ways; read {pairs}")
    if len(levels.values) <= _MOST_SORTED:
        levels = alphabetical(levels)
    else:
        order = np.argsort(rarity(levels.counts[:-1], levels.keys))
        levels = levels.regrouped(_places(order, len(order)), order)
    column = CategoryColumn(name, levels.text_and_null)
    if column.size == 1:
        return Learnt(LeftOut(name, CONSTANT), survey)
    spellings = Spellings(found.keys, levels.level_of)
    return Learnt(column, survey, levels.counts[: column.size], spellings=spellings)


def _learn_hashed(survey: Survey, levels: Levels, notes: list[str]) -> Learnt:
    """Spellings are not merged here: scoring could not tell a rare one from a level of its own."""
    name, keys = survey.storage.name, levels.keys
    kept = np.argsort(rarity(levels.counts[:-1], keys))[:MOST_LEVELS]
    null = pa.nulls(int(levels.counts[-1] > 0), TEXT)
    text = pa.concat_arrays([as_text(levels.values.take(kept)), null])
    column = CategoryColumn(name, text, buckets=MOST_LEVELS // 4)
    level_of = _places(kept, len(keys))
    level_of = np.append(np.where(level_of < 0, column.bucket_of(keys), level_of), len(kept))
    notes.append(
        f"column {quoted(name)} has more than {MOST_LEVELS:,} levels; "
        f"the rarer ones share {column.buckets:,} coefficients"
    )
    counts = np.bincount(level_of, levels.counts, column.size)
    return Learnt(column, survey, counts, spellings=Spellings(keys, level_of))


def _places(order: Integers, count: int) -> Integers:
    """Where each of `count` things stands in `order`, or -1."""
    places = np.full(count, -1)
    places[order] = np.arange(len(order))
    return places
