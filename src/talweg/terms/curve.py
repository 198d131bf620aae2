"""A number's effect as straight lines between knots. It is flat beyond them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from talweg.arrays import Floats
from talweg.columns.fitted import MISSING, NumberColumn, UsedColumn
from talweg.matrix.interpolation import positions
from talweg.terms.base import Inputs, Learnt, Stored, Term, WeightParts
from talweg.terms.evidence import Evidence
from talweg.terms.expressions import Expression, Interpolated, Knots


@dataclass(frozen=True, eq=False)
class Curve(Term):
    """Its weights are its heights at the knots, and then the effect of any missing cell."""

    number: NumberColumn
    knots: Floats
    """They ascend, in the data's own units."""

    kind, stored = "curve", Stored.INTERPOLATED

    def __post_init__(self) -> None:
        if not (
            len(self.knots) and np.isfinite(self.knots).all() and (np.diff(self.knots) > 0).all()
        ):
            raise ValueError("a curve's knots must ascend")

    @classmethod
    def learn(cls, table: Evidence) -> list[Learnt]:
        """Only a fit finds them."""
        return []

    @property
    def size(self) -> int:
        return len(self.knots) + self.number.has_missing

    @cached_property
    def if_missing(self) -> float:
        """The position of a missing cell. If training saw none, that is the mean's."""
        if self.number.has_missing:
            return float(len(self.knots))
        return float(np.interp(self.number.mean, self.knots, np.arange(len(self.knots))))

    def labels(self) -> list[str]:
        return self.number.labels(self.knots) + [MISSING] * self.number.has_missing

    def positions(self, inputs: Inputs) -> Floats:
        return positions(inputs[self.number], self.knots, self.if_missing, np.float64)

    def transform(self, inputs: Inputs) -> list[Floats]:
        return [self.positions(inputs)]

    def exported_axis(self) -> Knots:
        return Knots(self.number, self.knots.tolist(), self.if_missing)

    def export(self, weights: Floats) -> Expression:
        return Interpolated([self.exported_axis()], weights.T)

    def transfer(self, old: Self, weights: Floats) -> WeightParts:
        """Exact at the new knots."""
        yield self, self.read_from(old, weights)

    def read_from(self, other: Self, weights: Floats) -> Floats:
        """Another curve's `weights`, which run along the last axis, at these knots."""
        cells = np.append(self.knots, [np.nan] * self.number.has_missing)
        fractions, at = np.modf(other.positions({other.number: cells}))
        near, far = (weights.take(at.astype(int) + x, -1, mode="clip") for x in (0, 1))
        return near + fractions * (far - near)

    def remark(self, column: UsedColumn) -> str:
        return "a curve"
