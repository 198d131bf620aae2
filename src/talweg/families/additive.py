"""The additive model: linear in the knots of its curves and pairs. `talweg.additive` finds them."""

from dataclasses import dataclass, field

import numpy as np

from talweg.arrays import Floats
from talweg.families.linear import Linear


@dataclass(frozen=True)
class Additive(Linear):
    shares: Floats = field(default_factory=lambda: np.empty(0), compare=False)
    """For each feature, its share of the training rows' weight."""
    errors: Floats = field(default_factory=lambda: np.empty(0), compare=False)
    """For each output and feature of a main effect, the posterior deviation of its weight."""

    name = "additive"
