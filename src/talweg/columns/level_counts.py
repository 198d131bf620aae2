"""How often each distinct value occurs, in a form that merges and stays bounded."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from talweg.arrays import Integers
from talweg.columns.hashing import NULL_KEY, KeyIndex, mixed
from talweg.columns.identifiers import SAMPLED, are_row_keys
from talweg.columns.levels import Levels, concatenated
from talweg.runtime.cost_model import sizes


@dataclass(frozen=True)
class LevelCounts:
    values: pa.Array
    keys: Integers
    counts: Integers
    forgotten: int = 0
    """The cells whose values were dropped to bound the size.

    The `SAMPLED` smallest keys are never dropped. Those are a random sample of the distinct values
    with exact counts, whereas a value that was dropped and met again is counted too low.
    """

    @classmethod
    def of(cls, levels: Levels) -> Self:
        return cls(levels.values, levels.keys, levels.counts[:-1])

    @property
    def cells(self) -> int:
        return int(self.counts.sum()) + self.forgotten

    def as_levels(self, missing: int = 0) -> Levels:
        """Levels with no rows, whose `level_of` leads from these values, and then from missing."""
        counts = np.append(self.counts, missing)
        return Levels(
            self.values, self.keys, counts, np.empty(0, np.uint32), np.arange(len(counts))
        )

    def bounded(self, commonest: int) -> Self:
        if len(self.keys) <= commonest + SAMPLED:
            return self
        is_kept = np.zeros(len(self.keys), bool)
        is_kept[np.argpartition(self.keys, SAMPLED)[:SAMPLED]] = True
        is_kept[np.argpartition(rarity(self.counts, self.keys), commonest)[:commonest]] = True
        kept, lost = np.flatnonzero(is_kept), self.forgotten + int(self.counts[~is_kept].sum())
        values, keys, counts = self.values.take(kept), self.keys[kept], self.counts[kept]
        return replace(self, values=values, keys=keys, counts=counts, forgotten=lost)

    def are_ids(self, name: str = "") -> bool:
        return are_row_keys(self.as_levels(), name, self.forgotten)


def rarity(counts: Integers, keys: Integers) -> Integers:
    """Sorts the commonest first, and in the same order however the values were found."""
    most = (1 << 24) - 1
    rare = (most - np.minimum(counts, most)).astype(np.uint64)
    return rare << np.uint64(40) | keys >> np.uint64(24)


def merge_counts(parts: Sequence[LevelCounts], commonest: int | None = None) -> LevelCounts:
    # Until the rare ones are dropped, positions stand in for the values, which may be long.
    found = _summed(parts).bounded(commonest or 2 * sizes().most_levels)
    return replace(found, values=concatenated([part.values for part in parts]).take(found.values))


def _summed(parts: Sequence[LevelCounts]) -> LevelCounts:
    index = KeyIndex()
    positions = index.add(np.concatenate([part.keys for part in parts]))
    counts = np.concatenate([part.counts for part in parts])
    totals = np.bincount(positions, counts, index.size).astype(counts.dtype)
    forgotten = sum(part.forgotten for part in parts)
    return LevelCounts(pa.array(index.firsts), index.keys.copy(), totals, forgotten)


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
