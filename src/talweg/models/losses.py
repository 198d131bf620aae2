"""The losses. Each is half a unit deviance, as a function of a row's score and target."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from talweg.arrays import Flags, Floats
from talweg.compiling.vector_math import exp, log, log1p_of_fraction

Shape = tuple[float, ...]
"""The value of the loss's own option, then how far its kink is rounded off, if it has one."""

Terms = Callable[[float, float, Shape], tuple[float, float, float]]


@dataclass(frozen=True)
class Loss:
    name: str
    terms: Terms
    """The loss, its slope by the score, and a positive curvature. Kernels compile this.

    The curvature only steers steps, so where the true one vanishes it is a little more.
    """
    link: Literal["identity", "log", "logit", "softmax"]
    reported_as: str
    reported_factor: float = 1.0
    """The usual figure, such as the mean squared error, over the mean of the loss."""
    option: str | None = None
    """The option that begins its shape."""
    degree: float | None = None
    """Targets and means times c give c ** degree times the loss. None for 2 minus the option."""
    targets: Literal["any", "zero or more", "above zero"] = "any"
    quadratic: bool = False
    robust: bool = False
    """Whether the objective is that of the target over its spread."""
    kinked: bool = False

    @property
    def classifies(self) -> bool:
        return self.link in ("logit", "softmax")

    @property
    def usual_curvature(self) -> float:
        """For a target of unit scale."""
        return 0.25 if self.classifies else 1.0

    def mean(self, scores: Floats) -> Floats:
        """From scores, one line an output, to expected targets or probabilities."""
        with np.errstate(over="ignore"):
            if self.link == "softmax":
                odds = np.exp(scores - scores.max(axis=0))
                return odds / odds.sum(axis=0)
            if self.link == "logit":
                return 1 / (1 + np.exp(-scores))
            return np.exp(scores) if self.link == "log" else scores

    def refuses(self, targets: Floats) -> Flags:
        if self.targets == "above zero":
            return targets <= 0
        return targets < (-math.inf if self.targets == "any" else 0)

    def refusal(self, target: float) -> str:
        fitting = "squared" if target < 0 else "tweedie or poisson"
        return (
            f"the {self.name} loss needs targets that are {self.targets}, not {target:g}; "
            f"the {fitting} loss takes such a value"
        )


def _squared(score: float, target: float, shape: Shape) -> tuple[float, float, float]:
    error = score - target
    return 0.5 * error * error, error, 1.0


def _logistic(score: float, target: float, shape: Shape) -> tuple[float, float, float]:
    odds = exp(-abs(score))  # Of the less likely class, so that nothing overflows or cancels.
    unlikely = odds / (1.0 + odds)
    likely_target = 1.0 if score > 0 else 0.0
    surprise = likely_target - target
    slope = surprise - unlikely if score > 0 else surprise + unlikely
    return log1p_of_fraction(odds) + surprise * score, slope, unlikely * (1.0 - unlikely)


def _softmax(score: float, target: float, shape: Shape) -> tuple[float, float, float]:
    """One class's part. The score is its log probability, and the target 1 if it is the label."""
    chance = exp(score)
    return -target * score, chance - target, chance * (1.0 - chance)


def _poisson(score: float, target: float, shape: Shape) -> tuple[float, float, float]:
    mean = exp(score)
    return mean - target - target * (score - log(target)), mean - target, mean


def _gamma(score: float, target: float, shape: Shape) -> tuple[float, float, float]:
    ratio = target * exp(-score)
    return ratio - 1.0 + score - log(target), 1.0 - ratio, 0.9 * ratio + 0.1


def _tweedie(score: float, target: float, shape: Shape) -> tuple[float, float, float]:
    low, high = shape[0] - 1.0, 2.0 - shape[0]
    falling, rising = target * exp(-low * score), exp(high * score)
    own = exp(high * log(target)) if target > 0 else 0.0
    loss = (high * falling + low * rising - own) * (1.0 / (low * high))
    return loss, rising - falling, low * falling + high * rising


def _huber(score: float, target: float, shape: Shape) -> tuple[float, float, float]:
    error, delta = score - target, shape[0]
    slope = delta if error > delta else -delta if error < -delta else error
    return slope * (error - 0.5 * slope), slope, 1.0 if slope == error else 0.25 * slope / error


def _quantile(score: float, target: float, shape: Shape) -> tuple[float, float, float]:
    error, tilt, rounding = score - target, 0.5 - shape[0], shape[1]
    size = math.sqrt(error * error + rounding * rounding)
    inverse = 1.0 / (size + 1e-300)
    nearness = rounding * inverse
    curvature = 0.5 * inverse * (0.9 * nearness * nearness + 0.1)
    return 0.5 * size + tilt * error, 0.5 * error * inverse + tilt, curvature


_COUNTS: Literal["zero or more"] = "zero or more"
_ALL = [
    Loss("squared", _squared, "identity", "mean squared error", 2, degree=2, quadratic=True),
    Loss("logistic", _logistic, "logit", "log loss"),
    Loss("softmax", _softmax, "softmax", "log loss"),
    Loss("poisson", _poisson, "log", "mean Poisson deviance", 2, degree=1, targets=_COUNTS),
    Loss("gamma", _gamma, "log", "mean gamma deviance", 2, degree=0, targets="above zero"),
    Loss("tweedie", _tweedie, "log", "mean Tweedie deviance", 2, "tweedie_power", targets=_COUNTS),
    Loss("huber", _huber, "identity", "mean Huber loss", 1, "huber_delta", 2, robust=True),
    Loss(
        "quantile",
        _quantile,
        "identity",
        "pinball loss",
        1,
        "quantile",
        1,
        robust=True,
        kinked=True,
    ),
]
LOSSES = {loss.name: loss for loss in _ALL}
