"""The loss's Hessian, from all rows or from a sample that misses nothing that matters.

The Hessian only steers the finish. Gradients always come from every row, so the sample changes
how fast the optimum is reached, and not where it is.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.compiling.kernels import kernel
from talweg.models.entries import gather, room_for_entries, up_to_feature
from talweg.models.linear import add_tile_gradient, score_tile
from talweg.models.terms import CURVATURE
from talweg.tables.rows import Rows, Shard, Sparse
from talweg.training.hessian_shape import MOST_ENTRIES, HessianShape
from talweg.training.objective import Objective, Point
from talweg.training.passes import Problem

_TILE = 1024


def curvatures_of(cells: Floats) -> Floats:
    return cells[CURVATURE:]


def hessian_sums(
    objective: Objective,
    shape: HessianShape,
    point: Point,
    factors_of: Callable[[Floats], Floats] = curvatures_of,
) -> Floats:
    """`XᵀDX` over the total weight, a line an output. `HessianShape.parts` takes it apart.

    `factors_of` gives the `D` of some rows from their cells at `point`.
    """
    # A feature's squares times its rarity add up to its equal share of the sample.
    share = min(shape.sample, 1e100) / shape.height / objective.problem.share
    rarity = share / np.maximum(objective.features.squares[: shape.height], 1.0)
    arguments = objective.problem, factors_of, shape, point.weights, rarity
    own = partial(_shard_hessian, *arguments, max(point.mean_curvature, 1e-300))
    sums = objective.total(own, len(point.weights) + len(rarity))
    sums /= point.total_weight
    return sums.reshape(objective.form.outputs, -1)


def feature_totals(features: int, shard: Shard, weighted: bool = True) -> Floats:
    """Each feature's sum over the rows."""
    totals, count = np.zeros(features), shard.stop - shard.start
    weights = shard.weights[shard.start : shard.stop]
    add_powers(
        shard.rows,
        shard.start,
        weights if weighted and len(weights) else np.ones(count),
        totals,
        1.0,
    )
    return totals


def _shard_hessian(
    problem: Problem,
    factors_of: Callable[[Floats], Floats],
    shape: HessianShape,
    weights: Floats,
    rarity: Floats,
    mean_curvature: float,
    shard: Shard,
) -> Floats:
    """A row is sampled with a chance that grows with `rarity` times its squared features, and with
    its curvature. So rare levels and outliers are all taken, and the rest are weighted up.
    """
    sums = np.zeros((problem.form.outputs, shape.size))
    diagonals, blocks, firsts = shape.parts(sums)
    paired = shard.rows if shape.is_whole else up_to_feature(shard.rows, shape.height)
    squares = np.zeros_like(firsts)
    # A level is its own square.
    only_levels = shape.height >= shape.dense and not len(shard.rows.sparse.starts)
    # Numbers that are held as float32 are far enough from collinear for its products to steer by.
    is_rough = factors_of is curvatures_of and not shard.rows.precise
    kind = np.float32 if is_rough and shape.dense == shape.features > 100 else np.float64
    for start, cells in problem.chunks(weights, shard):
        curvatures = factors_of(cells)
        if shape.height > 1 or shape.is_whole:
            picked, factors = _sample(paired, start, curvatures, shape, rarity, mean_curvature)
            _add_products(paired, picked, np.sqrt(factors), shape, kind, diagonals, blocks)
        for output in range(0 if shape.is_whole else len(sums)):  # From every row.
            add_powers(shard.rows, start, curvatures[output], firsts[output], 1.0)
            if not only_levels:
                add_powers(shard.rows, start, curvatures[output], squares[output], 2.0)
    if not shape.is_whole:
        unpaired = shape.height if shape.height > 1 else 0
        diagonals[:, unpaired:] = (firsts if only_levels else squares)[:, unpaired:]
    return sums.ravel()


def _sample(
    rows: Rows, start: int, curvatures: Floats, shape: HessianShape, rarity: Floats, mean: float
) -> tuple[Integers, Floats]:
    """Some of the rows from `start`, and their curvatures over their chances of being picked."""
    usual = curvatures[0] if len(curvatures) == 1 else curvatures.mean(axis=0)
    if shape.sample == math.inf:
        [picked] = usual.nonzero()
        return start + picked, curvatures.take(picked, axis=1)
    picked, chances = np.empty(len(usual), np.int64), np.empty(len(usual))
    count = _pick_rows(rows, start, rarity, usual, mean, picked, chances)
    return picked[:count], curvatures.take(picked[:count] - start, axis=1) / chances[:count]


@kernel
def add_powers(rows: Rows, start: int, factors: Floats, totals: Floats, power: float) -> None:
    """`totals += Σ factors[i] * features(start + i) ** power`."""
    for at in range(0, len(factors), _TILE):
        add_tile_gradient(rows, start + at, factors[at : at + _TILE], totals, power)


@kernel
def _pick_rows(
    rows: Rows,
    start: int,
    rarity: Floats,
    curvatures: Floats,
    mean_curvature: float,
    picked: Integers,
    chances: Floats,
) -> int:
    for at in range(0, len(chances), _TILE):
        score_tile(rows, start + at, rarity, chances[at : at + _TILE], 2.0)
    for row in range(len(chances)):
        chance = chances[row] * 0.5 * (1.0 + curvatures[row] / mean_curvature)
        chances[row] = (chance if chance < 1.0 else 1.0) if curvatures[row] else 0.0
    count, credit = 0, 0.5
    for row in range(len(chances)):  # The rows are shuffled, so no dice are needed.
        credit += chances[row]
        if credit >= 1.0:
            picked[count], chances[count] = start + row, chances[row]
            count, credit = count + 1, credit - 1.0
    return count


def _entries(rows: Rows, picked: Integers) -> Sparse:
    starts = rows.sparse.starts
    sparse_entries = int((starts[picked + 1] - starts[picked]).sum()) if len(starts) else 0
    entries = room_for_entries(rows, len(picked), sparse_entries)
    kernel(gather)(rows, picked, entries)
    return entries


def _add_products(
    rows: Rows,
    picked: Integers,
    roots: Floats,
    shape: HessianShape,
    kind: type,
    diagonals: Floats,
    blocks: Floats,
) -> None:
    """Levels meet the other features one by one, and numbers meet each other in BLAS."""
    near, batch = shape.dense, max(1, min(_TILE, MOST_ENTRIES // shape.dense))
    for at in range(0, len(picked), batch):
        entries = _entries(rows, picked[at : at + batch])
        for own, diagonal, block in zip(roots[:, at : at + batch], diagonals, blocks, strict=True):
            scaled = np.zeros((len(own), near))
            _add_level_products(entries, len(rows.number_columns), own, scaled, diagonal, block)
            scaled = scaled.astype(kind, copy=False)
            products = scaled.T @ scaled
            block[:near, :near] += products
            diagonal[:near] += products.diagonal()


@kernel
def _add_level_products(
    entries: Sparse, numbers: int, roots: Floats, scaled: Floats, diagonal: Floats, block: Floats
) -> None:
    """Also fills `scaled` with each row's intercept and numbers, times its root."""
    core = block.shape[1]
    for row in range(len(roots)):
        first, stop = entries.starts[row], entries.starts[row + 1]
        features, values = entries.features[first:stop], entries.values[first:stop]
        root, dense = roots[row], scaled[row]
        for at in range(numbers):
            dense[features[at]] = root * values[at]
        dense[0] = root
        in_core = numbers  # A row's further features ascend, so those of the core come first.
        for at in range(numbers, len(features)):
            level, value = features[at], root * values[at]
            products = block[level]
            diagonal[level] += value * value
            for feature in range(len(dense)):
                products[feature] += value * dense[feature]
            for other in range(numbers, in_core):
                products[features[other]] += value * root * values[other]
            in_core += level < core
