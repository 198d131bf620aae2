"""Rows grouped by their prediction, or by any other number, in bounded memory."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.compiling.kernels import kernel
from talweg.matrix.interpolation import search_tile

Key = TypeVar("Key")

_KEPT = 2_048
_TILE = 512
_SAMPLED = 16 * _KEPT


@dataclass(frozen=True)
class Groups:
    """From the lowest predictions to the highest. Rows of equal prediction are never parted,
    since the order of a file sorted by its target would then pass for skill."""

    lowest: Floats
    sums: Floats
    """Its lines are the weights, the weighted predictions, and each of the weighted outcomes."""

    @classmethod
    def of(cls, predictions: Floats, outcomes: Floats, weights: Floats) -> Self:
        """A sample gives the bounds, so the rows need no sorting. `weights` may be empty.

        `outcomes` may have several lines.
        """
        sample, outcomes = predictions, np.atleast_2d(outcomes)
        sums = np.zeros((_KEPT, 2 + len(outcomes)))
        if not len(sample):
            return cls(sample, sums[:0].T)
        if len(sample) > _SAMPLED:
            sample = sample[np.random.default_rng(0).integers(len(sample), size=_SAMPLED)]
        lowest = np.sort(sample)[np.arange(_KEPT) * len(sample) // _KEPT]
        _add_to_groups(predictions, outcomes, weights, lowest, np.empty(_TILE, np.uint64), sums)
        return cls(lowest[sums[:, 0] > 0], sums[sums[:, 0] > 0].T)

    def __add__(self, other: Self) -> "Groups":
        lowest, sums = np.append(self.lowest, other.lowest), np.hstack([self.sums, other.sums])
        return Groups(lowest, sums).merged(_KEPT)

    def merged(self, count: int) -> Self:
        """At most `count` groups, of about equal weight."""
        if not len(order := np.argsort(self.lowest)):
            return self
        lowest, sums = self.lowest[order], self.sums[:, order]
        firsts = np.flatnonzero(np.diff(lowest, prepend=-np.inf))
        lowest, sums = lowest[firsts], np.add.reduceat(sums, firsts, axis=1)
        middles = np.cumsum(sums[0]) - sums[0] / 2
        group_of = np.minimum(np.floor(middles * count / sums[0].sum()), count - 1)
        firsts = np.flatnonzero(np.diff(group_of, prepend=-1))
        return type(self)(lowest[firsts], np.add.reduceat(sums, firsts, axis=1))

    @property
    def predicted(self) -> Floats:
        return self.sums[1] / self.sums[0]

    @property
    def actual(self) -> Floats:
        return self.sums[2] / self.sums[0]

    @property
    def total(self) -> float:
        return float(self.sums[2].sum())

    def captured(self, shares: Floats) -> Floats:
        """The share of all outcomes in each share of the rows, highest predictions first."""
        weights, _, outcomes = np.cumsum(np.insert(self.sums[:, ::-1], 0, 0.0, axis=1), axis=1)
        return np.interp(shares, weights / weights[-1], outcomes / outcomes[-1])


def added(first: Mapping[Key, Any], second: Mapping[Key, Any]) -> dict[Key, Any]:
    """By key. One that only either has is kept."""
    return {**first, **second} | {key: x + second[key] for key, x in first.items() if key in second}


@kernel
def _add_to_groups(
    keys: Floats, outcomes: Floats, weights: Floats, lowest: Floats, groups: Integers, sums: Floats
) -> None:
    for start in range(0, len(keys), _TILE):
        own = keys[start : start + _TILE]
        search_tile(own, lowest, groups)
        for at in range(len(own)):
            group, weight = groups[at], weights[start + at] if len(weights) else 1.0
            sums[group, 0] += weight
            sums[group, 1] += weight * own[at]
            for line in range(len(outcomes)):
                sums[group, 2 + line] += weight * outcomes[line, start + at]
