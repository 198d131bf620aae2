"""The additive model: linear in the knots of its curves and pairs. `talweg.additive` finds them."""

from dataclasses import dataclass, field

import numpy as np

from talweg.arrays import Floats
from talweg.families.base import Family
from talweg.families.linear import Linear
from talweg.options import Options


@dataclass(frozen=True)
class Additive(Linear):
    shares: Floats = field(default_factory=lambda: np.empty(0), compare=False)
    """For each feature, its share of the training rows' weight."""
    errors: Floats = field(default_factory=lambda: np.empty(0), compare=False)
    """For each output and feature of a main effect, the posterior deviation of its weight."""

    importances: Floats = field(default_factory=lambda: np.empty(0), compare=False)
    """For each term, in the order of the features, the deviation of its part of the scores."""

    name, is_centred = "additive", True

    @classmethod
    def of(cls, features: int, outputs: int, options: Options, earlier: Family | None) -> Family:
        """Over encoded rows, which have no curves, it is the linear model."""
        return Linear(features, outputs)
