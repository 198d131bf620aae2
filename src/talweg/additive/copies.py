"""Rows that are copies of one observation. They count in full, but are no further evidence."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from talweg.additive.axes import Axis
from talweg.arrays import Floats, Integers
from talweg.matrix.folds import are_separate
from talweg.selection.sample import Sample

_BEYOND_CHANCE = 10
_FEWEST_GROUPS = 20


class Copies(NamedTuple):
    starts: Integers | None = None
    """Of each run of copies among the sample's rows."""
    repeats: int = 1
    """Of the whole table, if equal rows are otherwise observations of their own."""

    def totals(self, gradients: Floats) -> Floats:
        """For each row, the sum over its observation, as in a cluster-robust variance."""
        if self.starts is None:
            return gradients if self.repeats == 1 else gradients * self.repeats
        counts = np.diff(self.starts, append=len(gradients))
        return np.add.reduceat(gradients, self.starts).repeat(counts)

    def inflation(self, gradients: Floats) -> float:
        """Of the noise. `gradients` has a line for each output.

        The mean size of a cluster is too little where a few are very large. The variance with
        clusters is then too much for all the other rows. This is their geometric mean.
        """
        if self.starts is None or not gradients.any():
            return float(self.repeats)
        counts = np.diff(self.starts, append=gradients.shape[1])
        squares = np.square(np.add.reduceat(gradients, self.starts, axis=1)).sum(axis=0)
        return math.sqrt(squares.sum() / (squares / np.square(counts)).sum())


def find_copies(sample: Sample, axes: Sequence[Axis]) -> Copies:
    keys = sample.keys
    starts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))
    counts = np.diff(starts, append=len(keys))
    if (pairs := float(counts @ (counts - 1.0))) < 0.01 * len(keys):
        return Copies()
    by_chance = float(len(keys)) ** 2
    for axis in axes:
        shares = np.bincount(some := axis.places.knots[:4096]) / len(some)
        by_chance *= float(shares @ shares)
    if pairs > _BEYOND_CHANCE * by_chance and not are_separate(sample.feature_keys, keys):
        return Copies(starts)
    is_telling = len(counts) >= _FEWEST_GROUPS and counts.min() < counts.max()
    return Copies(None, int(np.gcd.reduce(counts)) if is_telling else 1)
