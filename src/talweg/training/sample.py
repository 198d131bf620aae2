"""The rows on which penalties are tried, brought to this machine and dealt into folds.

They are chosen, ordered and dealt by their content. So the choice of a penalty depends neither on
the engine and its shuffle, nor on the order of the rows or the columns.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.tables.rows import NO_SPARSE, Rows, Shard, Sparse, padded
from talweg.threads import Threads
from talweg.training.curvature import feature_totals
from talweg.training.folds import deal_folds, hashed, place_salts, projections
from talweg.training.objective import Objective
from talweg.training.shards import Arrays, Engine

MOST_CELLS = 2e7
_CELLS_A_ROW = 100  # As `Threads` counts them.

LocalEngineOf = Callable[[Shard, int, Threads], Engine]
"""From rows in memory and a number of workers."""


@contextmanager
def sampled(objective: Objective, engine_of: LocalEngineOf) -> Iterator[Objective]:
    """The objective on the sample, with the same penalty on the summed loss.

    The best such penalty is the noise over the weights' variance, whatever the number of rows.
    """
    share, salts = min(1.0, MOST_CELLS / objective.cells), _salts(objective)
    drawn = objective.total(partial(_count_drawn, share, salts))[0] if share < 1 else 0
    # Few distinct rows are drawn in lumps. The first of the shuffled rows are then a better sample.
    is_even = 0.5 <= drawn / (share * objective.rows) <= 2
    shard = _joined(objective.collect(partial(_picked, share, salts if is_even else None)))
    # Equal sums are nearly always of equal rows, but features with equal counts have equal salts.
    keys, ties = (projections(shard, each) for each in (salts, place_salts(len(salts))))
    hashes = hashed(keys)
    order = np.lexsort((shard.targets, ties, hashes))
    shard = _joined([_taken(shard, order)])
    deal_folds(shard, hashes[order])
    share = shard.stop / objective.rows
    effort = int(share * objective.cells / _CELLS_A_ROW)
    with Threads(effort, objective.workers) as threads:
        yield replace(
            objective,
            engine=engine_of(shard, min(Threads(effort).count, shard.stop), threads),
            features=replace(objective.features, squares=share * objective.features.squares),
            occurrences=share * objective.occurrences,
            l2=objective.l2 / share,
        )


def _salts(objective: Objective) -> Floats:
    """For each feature, a number that owes nothing to the place of its column."""
    bounds = objective.features.level_bounds
    totals = objective.total(partial(feature_totals, objective.form.features))
    angles = totals.astype(np.float32).astype(np.float64)
    angles[: bounds[0]] = 0.0
    for start, stop in pairwise(bounds):
        angles[start:stop] += np.sqrt(np.arange(stop - start) + angles[start])
    return np.cos(angles)


def _drawn(share: float, salts: Floats, shard: Shard) -> Integers:
    return shard.start + np.flatnonzero(hashed(projections(shard, salts)) / 2.0**64 < share)


def _count_drawn(share: float, salts: Floats, shard: Shard) -> Floats:
    return np.array([len(_drawn(share, salts, shard))], float)


def _picked(share: float, salts: Floats | None, shard: Shard) -> Arrays:
    if salts is not None:
        return _taken(shard, _drawn(share, salts, shard))
    return _taken(shard, shard.start + np.arange(math.ceil(share * (shard.stop - shard.start))))


def _taken(shard: Shard, picked: Integers) -> Arrays:
    """Those rows, with their columns in order, as `_joined` wants them."""
    rows, (starts, features, values) = shard.rows, shard.rows.sparse
    columns = rows.number_columns, rows.byte_columns, rows.word_columns
    stored = rows.doubles if rows.precise else rows.singles, rows.bytes, rows.words
    cells = [x.take(picked, 1)[own[:, 0]] for x, own in zip(stored, columns, strict=True)]
    firsts, stops = (starts[picked], starts[picked + 1]) if len(starts) else (starts, starts)
    lengths = stops - firsts
    entries = np.repeat(stops - lengths.cumsum(), lengths) + np.arange(lengths.sum())
    by_row = [x[picked] if len(x) else x for x in (shard.targets, shard.weights, shard.offsets)]
    layout = [own[:, 1] for own in columns]
    return [*layout, *cells, *by_row, lengths, features[entries], values[entries]]


def _joined(parts: list[Arrays]) -> Shard:
    by_kind = list(zip(*parts, strict=True))
    targets, weights, offsets, lengths, *entries = map(np.concatenate, by_kind[6:])
    count = len(targets)
    numbers, few, many = (
        np.hstack([*own, np.zeros((len(own[0]), padded(count) - count), own[0].dtype)])
        for own in by_kind[3:6]
    )
    a, b, c = (np.column_stack([np.arange(len(own)), own]) for own in parts[0][:3])
    sparse = Sparse(np.append(0, lengths.cumsum()), *entries) if len(lengths) else NO_SPARSE
    precise = numbers.dtype == np.float64
    singles = np.empty((0, 0), np.float32) if precise else numbers
    doubles = numbers if precise else np.empty((0, 0))
    rows = Rows(precise, singles, doubles, few, many, a, b, c, sparse)
    return Shard(rows, targets, weights, offsets, np.zeros(count, np.uint8), 0, count)
