"""From a tile of scores to each row's loss, gradient and curvature. Kernels compile this."""

from typing import Any

from talweg.arrays import Floats
from talweg.compiling.kernels import INGREDIENT, reorders_sums
from talweg.compiling.vector_math import exp, log
from talweg.losses.loss import Derivatives, Loss, LossParams

row_derivatives: Derivatives = INGREDIENT
JOINT: bool = INGREDIENT

TARGET, WEIGHT, LOSS, SPARE, CURVATURE = range(5)
"""The lines of `cells`. From `CURVATURE` on there is one for each output."""


def loss_ingredients(loss: Loss, exact: bool = False) -> dict[str, Any]:
    """With `exact`, the curvatures are the rows' information."""
    derivatives = loss.derivatives if exact else loss.damped or loss.derivatives
    return {"row_derivatives": derivatives, "JOINT": loss.link == "softmax"}


@reorders_sums
def loss_derivatives(
    scores: Floats, cells: Floats, count: int, params: LossParams
) -> tuple[float, float, float]:
    """Turn `count` scores a line into gradients, and fill in losses and curvatures, all weighted.

    Returns the sums of the losses, the curvatures and the squared gradients.
    """
    if JOINT:
        _log_softmax(scores, cells, count)
    targets, weights, losses = cells[TARGET], cells[WEIGHT], cells[LOSS]
    total_loss = total_curvature = total_square = 0.0
    for output in range(len(scores)):
        line, curvatures = scores[output], cells[CURVATURE + output]
        for row in range(count):
            target = (1.0 if targets[row] == output else 0.0) if JOINT else targets[row]
            loss, gradient, curvature = row_derivatives(line[row], target, params)
            weight = weights[row]
            # A row that is left out may have an infinite loss.
            loss = weight * loss if weight else 0.0
            weighted = weight * gradient if weight else 0.0
            curvature = weight * curvature if weight else 0.0
            losses[row] = loss + (losses[row] if JOINT and output else 0.0)
            line[row], curvatures[row] = weighted, curvature
            total_loss += loss
            total_curvature += curvature
            total_square += weighted * gradient if weight else 0.0
    return total_loss, total_curvature, total_square


def _log_softmax(scores: Floats, cells: Floats, count: int) -> None:
    peaks, sums = cells[SPARE], cells[LOSS]
    for row in range(count):
        peaks[row], sums[row] = scores[0, row], 0.0
    for output in range(1, len(scores)):
        for row in range(count):
            peaks[row] = scores[output, row] if scores[output, row] > peaks[row] else peaks[row]
    for output in range(len(scores)):
        for row in range(count):
            sums[row] += exp(scores[output, row] - peaks[row])
    for row in range(count):
        sums[row] = log(sums[row])
    for output in range(len(scores)):
        for row in range(count):
            scores[output, row] = scores[output, row] - peaks[row] - sums[row]
