"""The cross of a number and a category: a slope for each level. A missing number is its mean."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from talweg.arrays import Floats
from talweg.columns.fitted import CategoryColumn, NumberColumn
from talweg.figures import short
from talweg.terms.base import Inputs, Learnt, Stored, Term, WeightParts, taken
from talweg.terms.categorical import Categorical
from talweg.terms.evidence import Evidence
from talweg.terms.expressions import Expression, Times, standardised


@dataclass(frozen=True, eq=False)
class Slopes(Term):
    number: NumberColumn
    category: CategoryColumn

    kind, stored, rises = "slopes", Stored.SPARSE, True

    @classmethod
    def learn(cls, table: Evidence) -> Iterator[Learnt]:
        for number, category in table.crosses(NumberColumn, CategoryColumn):
            counts, reach = table.columns[category.name].squares, table.columns[number.name].reach
            yield Learnt(cls(number, category), counts, reach)

    @property
    def size(self) -> int:
        return self.category.size

    @property
    def levels_from(self) -> Term:
        return Categorical(self.category)

    def labels(self) -> list[str]:
        return self.category.labels()

    def transform(self, inputs: Inputs) -> Any:
        from scipy import sparse

        values, levels = self.number.standardised(inputs[self.number]), inputs[self.category]
        starts = np.arange(len(levels) + 1)
        return sparse.csr_array((values, levels.copy(), starts), (len(levels), self.size + 1))

    def export(self, weights: Floats) -> Expression:
        return Times(self.levels_from.export(weights), standardised(self.number, np.ones(1)))

    def in_own_units(self, weights: Floats) -> WeightParts:
        yield self, (slopes := weights / self.number.scale)
        yield self.levels_from, -slopes * self.number.mean

    def transfer(self, old: Self, weights: Floats) -> WeightParts:
        """Exact in the rows that have the number."""
        factor, offset = self.number.from_units_of(old.number)
        own = taken(weights, self.category.places_in(old.category))
        yield self, own * factor
        yield self.levels_from, own * offset

    def change(self, feature: int) -> tuple[str, str]:
        level = self.category.text(feature)
        return short(self.name), f"up by {self.number.deviation_text} at {level}"
