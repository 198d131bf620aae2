"""The rows that judge a model: runs of their split keys, which are hashes or dates."""

import math
from functools import reduce
from itertools import pairwise
from operator import add
from typing import NamedTuple

import numpy as np

from talweg.arrays import Flags
from talweg.columns.moments import Distribution
from talweg.engines.protocol import Engine
from talweg.errors import TalwegError, counted, quoted
from talweg.matrix.rows import SPLIT, Shard
from talweg.matrix.subsets import Arrays
from talweg.options import Options


class Fold(NamedTuple):
    """A row with no key is never held out."""

    low: float
    high: float
    is_in_time: bool
    """If so, only earlier rows are fitted."""

    def held_out(self, shard: Shard) -> Flags:
        keys = shard.own(shard.tags[SPLIT])
        return (keys >= self.low) & (keys < self.high)

    def kept(self, shard: Shard) -> Flags:
        keys = shard.own(shard.tags[SPLIT])
        return ~(keys >= self.low if self.is_in_time else self.held_out(shard))


def folds_of(engine: Engine, options: Options, is_in_time: bool) -> list[Fold]:
    """With as even rows as whole groups allow. In time, the first stretch is only fitted."""
    keys = reduce(add, (Distribution(*part) for part in engine.collect(_keys)))
    stretches = (options.cv or 1) + (is_in_time or not options.cv)
    if len(keys.points) < stretches:
        noun = "distinct row" if options.split_by is None else "date" if is_in_time else "group"
        owner = "the table" if options.split_by is None else quoted(options.split_by)
        raise TalwegError(
            f"{owner} has {counted(len(keys.points), noun)}, and this split needs {stretches}"
        )
    starts, below = [0], np.append(0, np.cumsum(keys.weights))
    for left in range(stretches, 1, -1):
        share = 1 / left if options.cv else 1 - (options.holdout or 0)
        wanted = below[starts[-1]] + share * (below[-1] - below[starts[-1]])
        nearest = int(np.abs(below - wanted).argmin())
        starts.append(min(max(nearest, starts[-1] + 1), len(keys.points) - left + 1))
    cuts = [-math.inf, *keys.points[starts[1:]].tolist(), math.inf]
    return [Fold(low, high, is_in_time) for low, high in pairwise(cuts)][-(options.cv or 1) :]


def _keys(shard: Shard) -> Arrays:
    found = Distribution.of(shard.own(shard.tags[SPLIT]), np.empty(0))
    return [found.points, found.weights]
