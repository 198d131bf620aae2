"""An indicator for each level of a category."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.columns.fitted import CategoryColumn
from talweg.figures import short
from talweg.terms.base import Inputs, Learnt, Stored, Term, WeightParts, taken
from talweg.terms.evidence import Evidence
from talweg.terms.expressions import Expression, Level, Lookup


@dataclass(frozen=True)
class Categorical(Term):
    category: CategoryColumn

    kind, stored, is_derived = "categorical", Stored.CODED, False

    @classmethod
    def learn(cls, table: Evidence) -> Iterator[Learnt]:
        return (Learnt(cls(x), fitted.squares) for x, fitted in table.each(CategoryColumn))

    @property
    def size(self) -> int:
        return self.category.size

    def labels(self) -> list[str]:
        return self.category.labels()

    def transform(self, inputs: Inputs) -> tuple[Integers, Integers]:
        return inputs[self.category], np.arange(self.size + 1)

    def export(self, weights: Floats) -> Expression:
        return Lookup(Level(self.category), np.arange(self.size), weights)

    def transfer(self, old: Self, weights: Floats) -> WeightParts:
        yield self, taken(weights, self.category.places_in(old.category))

    def change(self, feature: int) -> tuple[str, str]:
        return short(self.name), f"= {self.category.text(feature)}"
