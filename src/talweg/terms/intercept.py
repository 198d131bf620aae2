"""The score of a row that has no other feature."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from talweg.arrays import Floats
from talweg.penalties import PenaltyBlock
from talweg.terms.base import Inputs, Learnt, Stored, Term, WeightParts
from talweg.terms.evidence import Evidence
from talweg.terms.expressions import Constant, Expression


@dataclass(frozen=True)
class Intercept(Term):
    kind, stored, is_derived = "intercept", Stored.CONSTANT, False
    name, size = "(intercept)", 1

    @classmethod
    def learn(cls, table: Evidence) -> Iterator[Learnt]:
        yield Learnt(cls(), table.rows)

    def transform(self, inputs: Inputs) -> list[float]:
        return [1.0]

    def export(self, weights: Floats) -> Expression:
        return Constant(weights[:, 0])

    def penalty(self, l2: float, l1: float, direction: int = 0) -> PenaltyBlock:
        return PenaltyBlock(1)

    def coefficient_names(self) -> list[str]:
        return [self.name]

    def transfer(self, old: Self, weights: Floats) -> WeightParts:
        yield self, weights
