"""The losses. Each is half a unit deviance, as a function of a row's score and target."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from talweg.arrays import Floats
from talweg.compiling.vector_math import exp, log1p_of_fraction

Terms = Callable[[float, float], tuple[float, float, float]]


@dataclass(frozen=True)
class Loss:
    name: str
    terms: Terms
    """The loss and its first two derivatives by the score. Kernels compile this."""
    mean: Callable[[Floats], Floats]
    """From scores to expected targets."""
    best_constant: Callable[[float], tuple[float, float]]
    """From the targets' mean to the best single score and its mean loss. Unless the loss
    classifies, the targets are standardised."""
    peak_curvature: float
    quadratic: bool
    classifies: bool
    reported_as: str
    reported_factor: float
    """The usual figure, such as the mean squared error, over the mean of the loss."""


def _squared(score: float, target: float) -> tuple[float, float, float]:
    error = score - target
    return 0.5 * error * error, error, 1.0


def _logistic(score: float, target: float) -> tuple[float, float, float]:
    odds = exp(-abs(score))  # Of the less likely class, so that nothing overflows or cancels.
    unlikely = odds / (1.0 + odds)
    likely_target = 1.0 if score > 0 else 0.0
    surprise = likely_target - target
    slope = surprise - unlikely if score > 0 else surprise + unlikely
    return log1p_of_fraction(odds) + surprise * score, slope, unlikely * (1.0 - unlikely)


def _sigmoid(scores: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-scores))


def _best_constant_squared(mean: float) -> tuple[float, float]:
    return mean, 0.5


def _best_constant_logistic(mean: float) -> tuple[float, float]:
    score = math.log(mean / (1 - mean))
    return score, -math.log1p(-mean) - mean * score


SQUARED = Loss(
    name="squared",
    terms=_squared,
    mean=np.asarray,
    best_constant=_best_constant_squared,
    peak_curvature=1.0,
    quadratic=True,
    classifies=False,
    reported_as="mean squared error",
    reported_factor=2.0,
)
LOGISTIC = Loss(
    name="logistic",
    terms=_logistic,
    mean=_sigmoid,
    best_constant=_best_constant_logistic,
    peak_curvature=0.25,
    quadratic=False,
    classifies=True,
    reported_as="log loss",
    reported_factor=1.0,
)
LOSSES = {loss.name: loss for loss in (SQUARED, LOGISTIC)}
