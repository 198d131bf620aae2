"""A straight line in a standardised number, or a date's trend."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from talweg.arrays import Floats
from talweg.columns.fitted import NumberColumn, UsedColumn
from talweg.figures import short
from talweg.terms.base import Inputs, Learnt, Stored, Term, WeightParts
from talweg.terms.evidence import Evidence
from talweg.terms.expressions import Expression, standardised
from talweg.terms.missing import where_present


@dataclass(frozen=True)
class Numeric(Term):
    number: NumberColumn

    kind, stored, is_derived = "numeric", Stored.DENSE, False
    size, rises = 1, True

    @classmethod
    def learn(cls, table: Evidence) -> Iterator[Learnt]:
        for number, fitted in table.each(NumberColumn):
            if number.name not in table.options.replaced:
                yield Learnt(cls(number), fitted.squares, fitted.reach)

    def transform(self, inputs: Inputs) -> list[Floats]:
        return [self.number.standardised(inputs[self.number])]

    def export(self, weights: Floats) -> Expression:
        return standardised(self.number, weights[:, 0])

    def coefficient_names(self) -> list[str]:
        return [self.name]

    def in_own_units(self, weights: Floats) -> WeightParts:
        yield self, (slopes := weights / self.number.scale)
        yield from where_present(self.number, -slopes * self.number.mean)

    def transfer(self, old: Self, weights: Floats) -> WeightParts:
        factor, offset = self.number.from_units_of(old.number)
        yield self, weights * factor
        yield from where_present(self.number, weights * offset)

    def remark(self, column: UsedColumn) -> str:
        return "a trend" * (column.kind == "date")

    def change(self, feature: int) -> tuple[str, str]:
        return short(self.name), f"up by {self.number.deviation_text}"
