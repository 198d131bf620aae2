"""The effect of a number's being missing."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from talweg.arrays import Floats
from talweg.columns.fitted import MISSING, NumberColumn, UsedColumn
from talweg.figures import short
from talweg.terms.base import Inputs, Learnt, Stored, Term, WeightParts
from talweg.terms.evidence import Evidence
from talweg.terms.expressions import Affine, Expression
from talweg.terms.intercept import Intercept


@dataclass(frozen=True)
class Missing(Term):
    number: NumberColumn

    kind, stored, is_derived = "missing", Stored.AS_NAN, False

    @classmethod
    def learn(cls, table: Evidence) -> Iterator[Learnt]:
        for number, fitted in table.each(NumberColumn):
            if number.has_missing and number.name not in table.options.replaced:
                yield Learnt(cls(number), fitted.stats.missing_numbers)

    def labels(self) -> list[str]:
        return [MISSING]

    def transform(self, inputs: Inputs) -> list[Floats]:
        return [1.0 * np.isnan(inputs[self.number])]

    def export(self, weights: Floats) -> Expression:
        return Affine(self.number, 0.0, 0 * weights[:, 0], weights[:, 0])

    def change(self, feature: int) -> tuple[str, str]:
        return short(self.name), "is missing"

    def remark(self, column: UsedColumn) -> str:
        return "missing cells have an effect of their own"


def where_present(number: NumberColumn, amount: Floats) -> WeightParts:
    """What adds `amount` to the score of each row that has the number."""
    yield Intercept(), amount
    yield Missing(number), -amount
