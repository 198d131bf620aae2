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

    def matrix(self, inputs: Inputs) -> Any:
        from scipy import sparse

        values, levels = self.first.standardised(inputs[self.first.name]), inputs[self.second.name]
        known = levels < self.size
        starts = np.append(0, np.cumsum(known))
        return sparse.csr_array((values[known], levels[known], starts), (len(known), self.size))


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
