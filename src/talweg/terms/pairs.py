"""The cross of two categories: a level for each pair of levels that training met."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.columns.fitted import CategoryColumn
from talweg.columns.hashing import KeyIndex, mixed
from talweg.columns.level_counts import rarity
from talweg.errors import TalwegError, quoted
from talweg.figures import short
from talweg.runtime.cost_model import sizes
from talweg.tables.buffers import values_of
from talweg.terms.base import Inputs, Learnt, Stored, Term, WeightParts, taken
from talweg.terms.evidence import Evidence
from talweg.terms.expressions import Expression, Level, Lookup, Pair

_OTHER = "(other)"


@dataclass(frozen=True, eq=False)
class Pairs(Term):
    first: CategoryColumn
    second: CategoryColumn
    pairs: Integers
    """Each is `first level << 32 | second level`."""
    has_other: bool = False
    """Whether a last level stands for all other pairs, as there were too many."""

    kind, stored = "pairs", Stored.CODED

    @classmethod
    def learn(cls, table: Evidence) -> Iterator[Learnt]:
        most = sizes().most_levels
        for first, second in table.crosses(CategoryColumn, CategoryColumn):
            if first is second:
                raise TalwegError(
                    f"the category {quoted(first.name)} cannot be crossed with itself"
                )
            found, halves = table.pairs[first.name, second.name], []
            for column, keys in zip((first, second), found.values.flatten(), strict=True):
                spellings = table.columns[column.name].spellings
                assert spellings is not None
                halves.append(spellings.levels_of(values_of(keys, np.uint64), column))
            pairs, pair_at = np.unique(_pair_of(*halves), return_inverse=True)
            counts = np.bincount(pair_at, found.counts)
            if has_other := bool(len(pairs) > most or found.forgotten):
                kept = np.sort(np.argsort(rarity(counts.astype(np.int64), mixed(pairs)))[:most])
                pairs, counts = pairs[kept], counts[kept]
                counts = np.append(counts, found.cells - counts.sum())
            yield Learnt(cls(first, second, pairs, has_other), counts)

    @property
    def size(self) -> int:
        return len(self.pairs) + self.has_other

    @property
    def spares(self) -> int:
        """One for any unseen pair, and one for each level that may meet an unseen partner."""
        return 1 + self.first.size + self.second.size

    @cached_property
    def halves(self) -> tuple[Integers, Integers]:
        return (self.pairs >> np.uint64(32)).astype(np.int64), self.pairs.astype(np.uint32)

    @cached_property
    def _known(self) -> tuple[Integers, Integers]:
        """The pairs that can be told apart, and their levels. Any other has that after `pairs`."""
        levels = np.arange(len(self.pairs))
        if self.has_other:
            return self.pairs, levels
        first, second = np.arange(self.first.size + 1), np.arange(self.second.size + 1)
        half_known = _pair_of(first[:-1], second[-1:]), _pair_of(first[-1:], second[:-1])
        spares = self.size + np.arange(1, self.spares)
        return np.concatenate([self.pairs, *half_known]), np.append(levels, spares)

    @cached_property
    def _index(self) -> KeyIndex:
        return KeyIndex(self._known[0])

    def labels(self) -> list[str]:
        firsts, seconds = self.first.labels(), self.second.labels()
        pairs = zip(*(half.tolist() for half in self.halves), strict=True)
        return [f"{firsts[a]}:{seconds[b]}" for a, b in pairs] + [_OTHER] * self.has_other

    def transform(self, inputs: Inputs) -> tuple[Integers, Integers]:
        found = self._index.find(_pair_of(inputs[self.first], inputs[self.second]))
        return (found + 1).view(np.uint32), np.append(len(self.pairs), self._known[1])

    def export(self, weights: Floats) -> Expression:
        pairs, levels = self._known
        order, key = np.argsort(pairs), Pair(Level(self.first), Level(self.second))
        values = weights[:, np.append(levels[order], len(self.pairs))]
        return Lookup(key, pairs[order].astype(np.int64), values)

    def with_spares(self, weights: Floats, shares: Floats) -> Floats:
        """A penalty spreads a level's effect over its pairs, and an unseen partner must keep it."""
        first, second = self.halves
        levels, count = np.append(first, self.first.size + second), len(self.pairs)

        def totals(values: Floats) -> np.ndarray:
            return np.bincount(levels, np.tile(values[:count], 2), self.spares - 1)

        means = np.array([totals(line * shares) for line in weights]) / totals(shares).clip(1e-300)
        return np.hstack([super().with_spares(weights, shares), means])

    def transfer(self, old: Self, weights: Floats) -> WeightParts:
        first, second = self.halves
        codes, level_of = old.transform(
            {
                old.first: self.first.places_in(old.first)[first],
                old.second: self.second.places_in(old.second)[second],
            }
        )
        places = np.append(np.minimum(level_of[codes], old.size), [-1] * self.has_other)
        yield self, taken(weights, places.astype(np.int64))

    def change(self, feature: int) -> tuple[str, str]:
        if feature == len(self.pairs):
            return short(self.name), f"= {_OTHER}"
        first, second = (int(half[feature]) for half in self.halves)
        return short(self.name), f"= {self.first.text(first)}:{self.second.text(second)}"


def _pair_of(first: Integers, second: Integers) -> Integers:
    return first.astype(np.uint64) << np.uint64(32) | second.astype(np.uint64)
