"""Curved effects: a natural cubic spline, which goes on straight beyond its outer knots.

Scoring clips its number to the training range, so from there on the whole curve is flat.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from talweg.arrays import Floats
from talweg.tables.encoding.columns import Inputs, NumberColumn
from talweg.tables.encoding.moments import Distribution

MOST_KNOTS = 12
_TAIL = 0.005  # The share of the rows beyond each outer knot, so that no outlier is a knot.


@dataclass(frozen=True, eq=False)
class Spline:
    """The ways in which a number's effect may bend away from its straight line."""

    number: NumberColumn
    knots: Floats
    """Standardised."""
    bends: Floats
    """For each knot and feature, its value there.

    Over the training rows the features are standardised, and uncorrelated with each other and
    with the number. So they are as easy to fit as any other.
    """

    @property
    def name(self) -> str:
        return f"spline({self.number.name})"

    @property
    def sources(self) -> tuple[NumberColumn]:
        return (self.number,)

    @property
    def size(self) -> int:
        return self.bends.shape[1]

    @cached_property
    def _curves(self) -> Any:
        from scipy.interpolate import CubicSpline

        curves = CubicSpline(self.knots, self.bends, bc_type="natural")
        for end, outwards in ((0, -1.0), (-1, 1.0)):
            value, slope = self.bends[end], curves(self.knots[end], 1)
            at_start = value + min(outwards, 0.0) * slope
            line = np.stack([0 * value, 0 * value, slope, at_start])[:, None]
            curves.extend(line, [self.knots[end] + outwards])
        return curves

    def at(self, standardised: Floats) -> Floats:
        """One line of features for each value."""
        return self._curves(standardised)

    def values(self, inputs: Inputs) -> Iterator[Floats]:
        features = self.at((inputs[self.number.name] - self.number.mean) / self.number.scale)
        return (np.nan_to_num(feature) for feature in features.T)


def learn_spline(number: NumberColumn, distribution: Distribution) -> Spline | None:
    """None if the number has too few distinct values to bend."""
    points = number.standardised(distribution.points)
    if len(points) <= MOST_KNOTS:
        knots = np.unique(points)
    else:
        # Values that fill many quantiles, as zeros often do, must leave knots for the others.
        count = int(np.clip(len(points) // 4, 5, MOST_KNOTS))
        weights = np.minimum(distribution.weights, distribution.weights.sum() / count**2)
        knots = np.unique(
            Distribution(points, weights).quantiles(np.linspace(_TAIL, 1 - _TAIL, count))
        )
    if len(knots) < 3:
        return None
    # With 1 and the number, the curves through each inner knot alone span all natural splines.
    basis = np.column_stack([np.ones(len(knots)), knots, np.eye(len(knots))[:, 1:-1]])
    roots = np.sqrt(distribution.weights / distribution.weights.sum())
    factor: Any = np.linalg.qr(Spline(number, knots, basis).at(points) * roots[:, None], mode="r")
    factor *= np.sign(factor.diagonal())[:, None]
    return Spline(number, knots, np.linalg.solve(factor.T, basis.T).T[:, 2:].copy())
