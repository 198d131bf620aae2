"""The cross of two numbers. A missing one counts as its mean."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from talweg.arrays import Floats
from talweg.columns.fitted import NumberColumn
from talweg.figures import short
from talweg.terms.base import Inputs, Learnt, Stored, Term, WeightParts
from talweg.terms.evidence import Evidence, TermOptions
from talweg.terms.expressions import Expression, Times, standardised
from talweg.terms.intercept import Intercept
from talweg.terms.missing import Missing
from talweg.terms.numeric import Numeric


@dataclass(frozen=True, eq=False)
class Product(Term):
    first: NumberColumn
    second: NumberColumn

    kind, stored = "product", Stored.DENSE
    size = 1

    @classmethod
    def room(cls, options: TermOptions, columns: int) -> int:
        return len(options.crosses)

    @classmethod
    def learn(cls, table: Evidence) -> Iterator[Learnt]:
        for first, second in table.crosses(NumberColumn, NumberColumn):
            a, b = table.columns[first.name], table.columns[second.name]
            yield Learnt(cls(first, second), a.squares, a.reach * b.reach)

    @property
    def is_curve(self) -> bool:
        return self.first is self.second

    def transform(self, inputs: Inputs) -> list[Floats]:
        first, second = (x.standardised(inputs[x]) for x in (self.first, self.second))
        return [first * second]

    def export(self, weights: Floats) -> Expression:
        return Times(standardised(self.first, weights[:, 0]), standardised(self.second, np.ones(1)))

    def coefficient_names(self) -> list[str]:
        return [self.name]

    def in_own_units(self, weights: Floats) -> WeightParts:
        own = weights / (self.first.scale * self.second.scale)
        yield from self._expanded(own, (1.0, -self.first.mean), (1.0, -self.second.mean))
        for number in (self.first, self.second):  # Its own coefficient misses such a row.
            yield Missing(number), -own * self.first.mean * self.second.mean

    def transfer(self, old: Self, weights: Floats) -> WeightParts:
        """Exact in the rows that miss neither number."""
        first, second = self.first.from_units_of(old.first), self.second.from_units_of(old.second)
        return self._expanded(weights, first, second)

    def _expanded(
        self, weights: Floats, first: tuple[float, float], second: tuple[float, float]
    ) -> WeightParts:
        """`weights · (a·x + b) · (c·y + d)`, multiplied out."""
        (a, b), (c, d) = first, second
        yield self, weights * a * c
        yield Numeric(self.first), weights * a * d
        yield Numeric(self.second), weights * b * c
        yield Intercept(), weights * b * d

    def change(self, feature: int) -> tuple[str, str]:
        steps = self.first.deviation_text, self.second.deviation_text
        return short(self.name), f"up by {steps[0]} and {steps[1]}"
