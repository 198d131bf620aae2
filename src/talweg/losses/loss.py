"""What every loss declares."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from talweg.arrays import Flags, Floats

LossParams = tuple[float, ...]
"""The value of the loss's parameter, then how far its kink is rounded off, if it has one."""

Derivatives = Callable[[float, float, LossParams], tuple[float, float, float]]
"""From a row's score and target to its loss, and that loss's two derivatives by the score."""


class Parameter(NamedTuple):
    name: str
    """That of its option, or if it is estimated, of its key in the summary."""
    default: float
    low: float
    high: float
    log_likelihood: Callable[[Floats, Floats, float], Floats] | None = None
    """Of means, targets and the parameter. With it, the fit estimates the parameter."""


@dataclass(frozen=True)
class Loss:
    name: str
    derivatives: Derivatives
    """Kernels compile this. The second derivative is the row's observed information."""
    link: Literal["identity", "log", "logit", "softmax"]
    degree: float | Callable[[float], float] | None
    """Targets and means times c give c ** degree times the loss. It may depend on the parameter.

    With None there is no such power, so the targets keep their unit and never become rates.
    """
    reported_as: str
    reported_factor: float = 1.0
    """The usual figure, such as the mean squared error, over the mean of the loss."""
    parameter: Parameter | None = None
    damped: Derivatives | None = None
    """For the solver's steps: with a little more curvature where the information vanishes."""
    targets: Literal["any", "zero or more", "above zero"] = "any"
    quadratic: bool = False
    robust: bool = False
    """Whether the objective is that of the target over its spread."""
    kinked: bool = False

    @property
    def log_likelihood(self) -> Callable[[Floats, Floats, float], Floats] | None:
        return self.parameter.log_likelihood if self.parameter else None

    @property
    def option(self) -> str | None:
        """The one that sets its parameter."""
        return self.parameter.name if self.parameter and not self.log_likelihood else None

    @property
    def estimates(self) -> str | None:
        """The name of its parameter, if a fit estimates that."""
        return self.parameter.name if self.parameter and self.log_likelihood else None

    @property
    def takes_rates(self) -> bool:
        """Whether an exposure may divide the target. If not, it shifts the score."""
        return self.degree is not None or self.link != "log"

    def outputs(self, classes: int) -> int:
        return classes if self.link == "softmax" else 1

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
