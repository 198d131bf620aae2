"""How much another l2 could gain on new rows, by the curvature alone. Both ways are optimistic,
so where they promise little, no search is needed."""

import numpy as np

from talweg.arrays import Floats
from talweg.solvers.hessian.blocks import RANK_TOLERANCE
from talweg.solvers.lbfgs import LBFGS
from talweg.solvers.objective import Objective, Point

_LONG_TAIL = 0.01  # The share of a number's variance that its farthest row has.


def noise_cost(objective: Objective, point: Point, diagonal: Floats) -> float:
    """What the noise in the weights adds to the loss, which is all that a stronger l2 can save.

    A weight with the curvature `h` has about the variance `v = φ / (rows · (h + l2))`, for the
    dispersion `φ`, and that costs `h · v / 2`. Where the loss grows exponentially it costs
    `h · (exp(v / 2) - 1)`, which is far more for a level whose few counts are all 0.
    """
    curvatures = diagonal[:, 1:]
    halves = _dispersion(objective, point) / 2 / (curvatures + _ridge(objective)[:, 1:])
    if objective.loss.link == "log":
        sizes = np.square(objective.magnitudes[1:])
        halves = np.expm1(np.minimum(halves * sizes, 100)) / sizes
    return float((curvatures * halves).sum()) * _free_share(objective)


def hidden_gain(lbfgs: LBFGS) -> float:
    """What the loss could fall by without the penalty, beyond what fitting noise would explain.

    It is Newton's decrement of the loss, `gᵀH⁻¹g / 2`. On standardised columns that can be most of
    the loss, as where only the difference of two close ones matters.
    """
    objective, point, preconditioner = lbfgs.objective, lbfgs.point, lbfgs.preconditioner
    numbers = slice(1, objective.features.level_bounds[0])
    reach, pull = objective.features.reach, objective.penalty.gradient(point.weights)
    # The curvature of a long tail vanishes once its rows are fitted, and takes its column's along.
    has_tail = (np.square(reach[numbers]) > _LONG_TAIL * objective.rows).any()
    if has_tail and preconditioner.is_dated(objective, point):
        preconditioner.update(objective, point)
    diagonal = preconditioner.diagonal_at(point)
    # If one row is what curves a number, a quadratic says nothing of what lies beyond that row.
    gradient = objective.least_subgradient(point) - pull
    moves = np.abs(objective.family.linear(gradient)) * reach
    is_held = moves > 0.3 * np.maximum(preconditioner.centred_diagonal, RANK_TOLERANCE * diagonal)
    if has_tail and not objective.loss.quadratic and is_held[:, numbers].any():
        return point.mean_loss
    steps = preconditioner.unpenalised(objective, point).solve(gradient)
    decrement = float(gradient @ steps) / 2 * preconditioner.mean_curvature / point.mean_curvature
    held_back = (_ridge(objective) / (diagonal + _ridge(objective) + 1e-300))[diagonal > 0].sum()
    noise = _dispersion(objective, point) * float(held_back) * _free_share(objective)
    return min(decrement - noise / 2, point.mean_loss)


def _dispersion(objective: Objective, point: Point) -> float:
    """Over the rows. It is the derivatives' variance over their curvature, as in the sandwich."""
    curvature = max(point.mean_curvature, 1e-300) * objective.family.outputs
    return point.mean_square_gradient / curvature / objective.rows


def _free_share(objective: Objective) -> float:
    """Under softmax, one class's weights follow from the others'."""
    outputs = objective.family.outputs
    return max(outputs - 1, 1) / outputs


def _ridge(objective: Objective) -> Floats:
    return objective.family.linear(objective.penalty.ridge)
