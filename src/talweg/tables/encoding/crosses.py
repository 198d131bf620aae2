"""Interactions of two columns. A missing number counts as its mean in them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from talweg.arrays import Floats, Integers
from talweg.tables.buffers import values_of
from talweg.tables.encoding.columns import CategoryColumn, Inputs, NumberColumn
from talweg.tables.encoding.level_counts import MOST_LEVELS, LevelCounts, rarity
from talweg.tables.encoding.profile import Spellings
from talweg.tables.hashing import NULL_KEY, KeyIndex, mixed
from talweg.tables.levels import Levels

_OTHER = "(other)"


@dataclass(frozen=True, eq=False)
class _Cross:
    first: Any
    second: Any

    @property
    def name(self) -> str:
        return f"{self.first.name}:{self.second.name}"

    @property
    def sources(self) -> tuple[NumberColumn | CategoryColumn, ...]:
        return self.first, self.second


@dataclass(frozen=True, eq=False)
class Product(_Cross):
    """Of two standardised numbers."""

    first: NumberColumn
    second: NumberColumn

    size = 1

    def values(self, inputs: Inputs) -> Iterator[Floats]:
        first, second = (x.standardised(inputs[x.name]) for x in (self.first, self.second))
        yield first * second


@dataclass(frozen=True, eq=False)
class Slopes(_Cross):
    """A standardised number, in a feature of its own for each level of a category."""

    first: NumberColumn
    second: CategoryColumn

    @property
    def size(self) -> int:
        return self.second.size

    def matrix(self, inputs: Inputs, spare: bool = False) -> Any:
        """For scoring, a `spare` last feature takes the unseen levels."""
        from scipy import sparse

        values, levels = self.first.standardised(inputs[self.first.name]), inputs[self.second.name]
        starts = np.arange(len(levels) + 1)
        return sparse.csr_array((values, levels.copy(), starts), (len(levels), self.size + spare))


@dataclass(frozen=True, eq=False)
class Pairs(_Cross):
    """A level for each pair of levels that training met."""

    first: CategoryColumn
    second: CategoryColumn
    pairs: Integers
    """See `pair_of`."""
    has_other: bool = False
    """Whether a last level stands for all other pairs, as there were too many."""

    @property
    def size(self) -> int:
        return len(self.pairs) + self.has_other

    @cached_property
    def _index(self) -> KeyIndex:
        return KeyIndex(self.pairs)

    def halves(self) -> tuple[Integers, Integers]:
        return (self.pairs >> np.uint64(32)).astype(np.int64), self.pairs.astype(np.uint32)

    def labels(self) -> list[str]:
        firsts, seconds = self.first.labels(), self.second.labels()
        pairs = zip(*(half.tolist() for half in self.halves()), strict=True)
        return [f"{firsts[a]}:{seconds[b]}" for a, b in pairs] + [_OTHER] * self.has_other

    def codes(self, inputs: Inputs) -> tuple[Integers, Integers]:
        """One code a row, and the level of each code."""
        found = self._index.find(pair_of(inputs[self.first.name], inputs[self.second.name]))
        return (found + 1).view(np.uint32), np.append(len(self.pairs), np.arange(len(self.pairs)))

    @property
    def spares(self) -> int:
        """One for any unseen pair, and one for each level that may meet an unseen partner."""
        return 1 + self.first.size + self.second.size

    def with_spares(self, levels: Integers, inputs: Inputs) -> Integers:
        """Each row's level, given that by `codes`, which knows only the first spare."""
        first, second = inputs[self.first.name], inputs[self.second.name]
        is_first_known = first < self.first.size
        is_half_known = (is_first_known != (second < self.second.size)) & (levels == self.size)
        known = np.where(is_first_known, first, self.first.size + second)
        return np.where(is_half_known, self.size + 1 + known, levels)

    def means_by_level(self, weights: Floats, shares: Floats) -> Floats:
        """For each level of either column, the weighted mean of its pairs' weights.

        A penalty spreads a level's own effect over its pairs, and an unseen partner must keep it.
        """
        first, second = self.halves()
        levels, count = np.append(first, self.first.size + second), len(self.pairs)

        def totals(values: Floats) -> np.ndarray:
            return np.bincount(levels, np.tile(values[:count], 2), self.spares - 1)

        return np.array([totals(line * shares) for line in weights]) / totals(shares).clip(1e-300)


def pair_of(first: Integers, second: Integers) -> Integers:
    return first.astype(np.uint64) << np.uint64(32) | second.astype(np.uint64)


def count_pairs(
    crosses: Sequence[tuple[str, str]], cells: Mapping[str, Levels | None], rows: int
) -> dict[tuple[str, str], LevelCounts]:
    """For the crosses of two categories, the rows of each pair of keys. None is all missing."""
    counts = {}
    for cross in crosses:
        if all(name in cells for name in cross):
            first, second = (_row_keys(cells[name], rows) for name in cross)
            index = KeyIndex()
            index.add(mixed(first) + second, count=True)
            halves = pa.StructArray.from_arrays([first[index.firsts], second[index.firsts]], "ab")
            counts[cross] = LevelCounts(halves, index.keys.copy(), index.counts.copy())
    return counts


def _row_keys(levels: Levels | None, rows: int) -> Integers:
    return levels.per_row(np.append(levels.keys, NULL_KEY)) if levels else np.full(rows, NULL_KEY)


def learn_pairs(
    first: CategoryColumn,
    second: CategoryColumn,
    found: LevelCounts,
    spellings: Mapping[str, Spellings],
) -> tuple[Pairs, np.ndarray]:
    """The cross, and the rows of each of its levels."""
    halves = [
        spellings[column.name].levels_of(values_of(keys, np.uint64), column)
        for column, keys in zip((first, second), found.values.flatten(), strict=True)
    ]
    pairs, pair_at = np.unique(pair_of(*halves), return_inverse=True)
    counts = np.bincount(pair_at, found.counts)
    if len(pairs) <= MOST_LEVELS and not found.forgotten:
        return Pairs(first, second, pairs), counts
    kept = np.sort(np.argsort(rarity(counts.astype(np.int64), mixed(pairs)))[:MOST_LEVELS])
    counts = np.append(counts[kept], found.cells - counts[kept].sum())
    return Pairs(first, second, pairs[kept], has_other=True), counts
