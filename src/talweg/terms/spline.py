"""A curved effect: a natural cubic spline, which goes on straight beyond its outer knots.

Scoring clips its number to the training range, so from there on the whole curve is flat.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from talweg.arrays import Floats
from talweg.columns.column_types import Numbers
from talweg.columns.fitted import NumberColumn, UsedColumn
from talweg.columns.learning import FittedColumn
from talweg.columns.moments import Distribution
from talweg.diagnostics import Topic
from talweg.terms.base import Inputs, Learnt, Stored, Term, WeightParts
from talweg.terms.evidence import Evidence, TermOptions
from talweg.terms.expressions import Expression, Piecewise
from talweg.terms.missing import where_present
from talweg.terms.numeric import Numeric

MOST_KNOTS = 12
_TAIL = 0.005  # The share of the rows beyond each outer knot, so that no outlier is a knot.
_TOO_FEW = Topic("{column:quoted} has too few distinct values for a spline")


@dataclass(frozen=True, eq=False)
class Spline(Term):
    """The ways in which a number's effect may bend away from its straight line."""

    number: NumberColumn
    knots: Floats
    """Standardised."""
    basis: Floats
    """For each knot and feature, its value there.

    Over the training rows the features are standardised, and uncorrelated with each other and
    with the number. So they are as easy to fit as any other.
    """

    kind, stored, is_curve = "spline", Stored.DENSE, True

    @classmethod
    def summarise(cls, name: str, cells: Numbers, weights: Floats, options: TermOptions) -> Any:
        return Distribution.of(cells.values, weights) if name in options.splines else None

    @classmethod
    def room(cls, options: TermOptions, columns: int) -> int:
        return MOST_KNOTS * len(options.splines)

    @classmethod
    def learn(cls, table: Evidence) -> Iterator[Learnt]:
        for number in table.quantities(table.options.splines, "a spline"):
            fitted = table.columns[number.name]
            if spline := _fitted_to(number, fitted.stats.for_terms[cls.kind]):
                yield spline.learnt(fitted)
            else:
                table.notes.append(_TOO_FEW(column=number.name))

    def learnt(self, fitted: FittedColumn) -> Learnt:
        extremes = np.append(self.knots, [-fitted.reach, fitted.reach])
        return Learnt(self, fitted.squares, np.abs(self.curves(extremes)).max(axis=0))

    @property
    def name(self) -> str:
        return f"spline({self.number.name})"

    @property
    def size(self) -> int:
        return self.basis.shape[1]

    def _between_knots(self) -> Any:
        from scipy.interpolate import CubicSpline

        return CubicSpline(self.knots, self.basis, bc_type="natural")

    @cached_property
    def curves(self) -> Any:
        """From the standardised number to the features."""
        curves = self._between_knots()
        for end, outwards in ((0, -1.0), (-1, 1.0)):
            value, slope = self.basis[end], curves(self.knots[end], 1)
            at_start = value + min(outwards, 0.0) * slope
            line = np.stack([0 * value, 0 * value, slope, at_start])[:, None]
            curves.extend(line, [self.knots[end] + outwards])
        return curves

    def labels(self) -> list[str]:
        """Of the knots, at which the coefficients are the curve's heights."""
        return self.number.labels(self.knots * self.number.scale + self.number.mean)

    def transform(self, inputs: Inputs) -> Iterator[Floats]:
        features = self.curves((inputs[self.number] - self.number.mean) / self.number.scale)
        return (np.nan_to_num(feature) for feature in features.T)

    def export(self, weights: Floats) -> Expression:
        number, curves = self.number, self.curves
        units = number.scale ** np.arange(3.0, -1, -1)[:, None, None]
        starts = number.mean + number.scale * curves.x[:-1]
        return Piecewise(number, starts, curves.c @ weights.T / units)

    def in_own_units(self, weights: Floats) -> WeightParts:
        yield self, weights @ self.basis.T

    def transfer(self, old: Self, weights: Floats) -> WeightParts:
        """Exact at the new knots."""
        factor, offset = self.number.from_units_of(old.number)
        basis = np.column_stack([np.ones(len(self.knots)), self.knots, self.basis])
        own = weights @ np.linalg.solve(basis, old.curves(self.knots * factor + offset)).T
        yield self, own[..., 2:]
        yield Numeric(self.number), own[..., 1:2]
        yield from where_present(self.number, own[..., :1])

    def remark(self, column: UsedColumn) -> str:
        return f"a curve with {len(self.knots)} knots"


def _fitted_to(number: NumberColumn, distribution: Distribution) -> Spline | None:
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
    factor: Any = np.linalg.qr(
        Spline(number, knots, basis).curves(points) * roots[:, None], mode="r"
    )
    factor *= np.sign(factor.diagonal())[:, None]
    return Spline(number, knots, np.linalg.solve(factor.T, basis.T).T[:, 2:].copy())
