"""The loss's Hessian, from all rows or by importance sampling.

The Hessian only steers L-BFGS. Gradients always come from every row, so the sample changes
how fast the optimum is reached, and not where it is.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.compiling.kernels import kernel
from talweg.losses.kernel import CURVATURE
from talweg.matrix.gram import add_gram
from talweg.matrix.products import add_transposed, multiply
from talweg.matrix.rows import Rows, Shard
from talweg.solvers.hessian.sparsity import Sparsity
from talweg.solvers.objective import Objective, Point
from talweg.solvers.passes import PassSpec


def curvatures_of(cells: Floats) -> Floats:
    return cells[CURVATURE:]


def hessian_sums(
    objective: Objective,
    sparsity: Sparsity,
    point: Point,
    factors_of: Callable[[Floats], Floats] = curvatures_of,
) -> Floats:
    """`XᵀDX` over the total weight, a line an output. `Sparsity.parts` takes it apart.

    `factors_of` gives the `D` of some rows from their cells at `point`.
    """
    # A feature's squares times its rarity add up to its equal share of the sample.
    share = min(sparsity.sample, 1e100) / sparsity.height / objective.spec.share
    rarity = share / np.maximum(objective.features.squares[: sparsity.height], 1.0)
    arguments = objective.spec, factors_of, sparsity, point.weights, rarity
    own = partial(_shard_hessian, *arguments, max(point.mean_curvature, 1e-300))
    sums = objective.total(own, len(point.weights) + len(rarity))
    sums /= point.total_weight
    return sums.reshape(objective.family.outputs, -1)


def _shard_hessian(
    spec: PassSpec,
    factors_of: Callable[[Floats], Floats],
    sparsity: Sparsity,
    weights: Floats,
    rarity: Floats,
    mean_curvature: float,
    shard: Shard,
) -> Floats:
    """A row's probability grows with `rarity` times its squared features, and with its curvature.

    So rare levels and outliers are all taken, and the rest are weighted up.
    """
    sums = np.zeros((spec.family.outputs, sparsity.size))
    diagonals, blocks, firsts = sparsity.parts(sums)
    paired = shard.rows if sparsity.is_whole else shard.rows.up_to_feature(sparsity.height)
    squares = np.zeros_like(firsts)
    # A level is its own square.
    only_levels = sparsity.height >= sparsity.dense and not shard.rows.has_sparse
    # Numbers that are held as float32 are far enough from collinear for its products to steer by.
    is_rough = factors_of is curvatures_of and not shard.rows.precise
    kind = np.float32 if is_rough and sparsity.dense == sparsity.features > 100 else np.float64
    is_constant = spec.loss.quadratic and factors_of is curvatures_of
    for start, cells in spec.chunks(weights, shard, scores=not is_constant):
        curvatures = factors_of(cells)
        if sparsity.height > 1 or sparsity.is_whole:
            picked, factors = _sample(paired, start, curvatures, sparsity, rarity, mean_curvature)
            add_gram(paired, picked, factors, sparsity.dense, kind, diagonals, blocks)
        for output in range(0 if sparsity.is_whole else len(sums)):  # From every row.
            add_transposed(shard.rows, start, curvatures[output], firsts[output], 1.0)
            if not only_levels:
                add_transposed(shard.rows, start, curvatures[output], squares[output], 2.0)
    if not sparsity.is_whole:
        unpaired = sparsity.height if sparsity.height > 1 else 0
        diagonals[:, unpaired:] = (firsts if only_levels else squares)[:, unpaired:]
    return sums.ravel()


def _sample(
    rows: Rows, start: int, curvatures: Floats, sparsity: Sparsity, rarity: Floats, mean: float
) -> tuple[Integers, Floats]:
    """Some of the rows from `start`, and their curvatures over their probabilities."""
    usual = curvatures[0] if len(curvatures) == 1 else curvatures.mean(axis=0)
    if sparsity.sample == math.inf:
        [picked] = usual.nonzero()
        return start + picked, curvatures.take(picked, axis=1)
    picked, probabilities = np.empty(len(usual), np.int64), np.empty(len(usual))
    multiply(rows, start, rarity, probabilities, 2.0)
    count = _pick_rows(start, usual, mean, picked, probabilities)
    return picked[:count], curvatures.take(picked[:count] - start, axis=1) / probabilities[:count]


@kernel
def _pick_rows(
    start: int, curvatures: Floats, mean_curvature: float, picked: Integers, probabilities: Floats
) -> int:
    """Systematic sampling. `probabilities` come in without the curvatures' part."""
    for row in range(len(probabilities)):
        probability = probabilities[row] * 0.5 * (1.0 + curvatures[row] / mean_curvature)
        probabilities[row] = (probability if probability < 1.0 else 1.0) if curvatures[row] else 0.0
    count, credit = 0, 0.5
    for row in range(len(probabilities)):  # The rows are shuffled, so no dice are needed.
        credit += probabilities[row]
        if credit >= 1.0:
            picked[count], probabilities[count] = start + row, probabilities[row]
            count, credit = count + 1, credit - 1.0
    return count
