"""The rows on which penalties and terms are tried, brought to this machine.

They are chosen, ordered and dealt by their content. So the choice of a penalty depends neither on
the engine and its shuffle, nor on the order of the rows or the columns.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.columns.hashing import mixed
from talweg.engines.threads import ThreadEngine
from talweg.matrix.folds import deal_folds, hashed, place_salts
from talweg.matrix.products import projections
from talweg.matrix.rows import Shard
from talweg.matrix.subsets import Arrays, joined_rows, shard_of, taken_rows
from talweg.runtime.cost_model import sizes
from talweg.runtime.threads import Threads
from talweg.solvers.objective import Objective

_TIE_BITS = np.uint64(16)


class Sample(NamedTuple):
    shard: Shard
    hashes: Integers
    """Of each row's features."""
    keys: Integers
    """Of its features and its target. They ascend."""

    @property
    def feature_keys(self) -> Integers:
        """Less likely than the `hashes` to be equal by chance."""
        return self.hashes ^ (self.keys << (np.uint64(64) - _TIE_BITS))


def draw_sample(objective: Objective, shares: Floats | None, cells: float) -> Sample:
    """Of about so many `cells`. `shares` are those of the encoder."""
    share, salts = min(1.0, cells / objective.work.cells), _salts(objective, shares)
    parts = objective.collect(partial(_drawn, share, salts))
    # Few distinct rows are drawn in lumps. The first of the shuffled rows are then a better sample.
    if not all(parts) or not 0.5 <= sum(len(x[0]) for x in parts) / (share * objective.rows) <= 2:
        parts = objective.collect(partial(_first, share, salts))
    hashes, keys = (np.concatenate([part[at] for part in parts]) for at in (0, 1))
    order = np.argsort(keys)
    with Threads(objective.work._replace(rows=len(order)).effort, objective.workers) as threads:
        shard = joined_rows([part[2:] for part in parts], order, threads)
    return Sample(shard, hashes[order], keys[order])


@contextmanager
def sampled(objective: Objective, shares: Floats | None) -> Iterator[Objective]:
    """The objective on a sample in folds, with the same penalty on the summed loss.

    The best such penalty is the noise over the weights' variance, whatever the number of rows.
    """
    shard, hashes, _ = draw_sample(objective, shares, sizes().sample_cells)
    deal_folds(shard, hashes)
    share, features = shard.size / objective.rows, objective.features
    effort = objective.work._replace(rows=shard.size).effort
    with Threads(effort, objective.workers) as threads:
        yield replace(
            objective,
            engine=ThreadEngine(shard, min(Threads(effort).count, shard.size), threads),
            features=features._replace(
                squares=share * features.squares, occurrences=share * features.occurrences
            ),
            penalty=objective.penalty.scaled(1 / share),
        )


def _salts(objective: Objective, shares: Floats | None) -> Floats:
    """For each feature, a number that owes nothing to the place of its column."""
    bounds, angles = objective.features.level_bounds, objective.features.squares.copy()
    angles[: bounds[0]] = 0.0
    angles[bounds[0] : bounds[-1]] = 0.0 if shares is None else 1e6 * shares
    angles = angles.astype(np.float32).astype(np.float64)
    for start, stop in pairwise(bounds):
        angles[start:stop] += np.sqrt(np.arange(stop - start) + angles[start])
    return np.cos(angles)


def _drawn(share: float, salts: Floats, shard: Shard) -> Arrays:
    """Nothing, if they are far too many."""
    hashes = hashed(projections(shard, salts))
    [picked] = np.nonzero(hashes / 2.0**64 <= share)
    is_lump = len(picked) > 2 * share * shard.size + 1_000
    return [] if is_lump else _with_keys(shard, picked, hashes[picked], len(salts))


def _first(share: float, salts: Floats, shard: Shard) -> Arrays:
    shard = shard._replace(stop=shard.start + math.ceil(share * shard.size))
    return _with_keys(shard, np.arange(shard.size), hashed(projections(shard, salts)), len(salts))


def _with_keys(shard: Shard, picked: Integers, hashes: Integers, features: int) -> Arrays:
    """The hashes, the keys to sort by, and the rows.

    Equal hashes are nearly always of equal rows, but features with equal counts have equal salts.
    """
    rows = shard_of(arrays := taken_rows(shard, shard.start + picked))
    ties = hashed(projections(rows, place_salts(features))) >> (np.uint64(64) - _TIE_BITS)
    return [hashes, mixed(hashes + hashed(rows.targets)) << _TIE_BITS | ties, *arrays]
