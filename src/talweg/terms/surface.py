"""A pair's effect: a table over two axes, each the knots of a number or the levels of a term."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from talweg.arrays import Floats
from talweg.columns.fitted import UsedColumn
from talweg.terms.base import Inputs, Learnt, Stored, Term, WeightParts
from talweg.terms.evidence import Evidence
from talweg.terms.expressions import Expression, Interpolated

UNSEEN = "(unseen)"


@dataclass(frozen=True, eq=False)
class Surface(Term):
    """The second axis runs fastest. An axis of levels ends with one for any that is unseen."""

    first: Term
    second: Term

    kind, stored = "surface", Stored.INTERPOLATED

    @classmethod
    def learn(cls, table: Evidence) -> list[Learnt]:
        """Only a fit finds them."""
        return []

    @property
    def axes(self) -> tuple[Term, ...]:
        return self.first, self.second

    @cached_property
    def sources(self) -> tuple[UsedColumn, ...]:
        return tuple(dict.fromkeys(self.first.sources + self.second.sources))

    @property
    def name(self) -> str:
        return f"{self.first.name}:{self.second.name}"

    @property
    def shape(self) -> tuple[int, int]:
        return self.first.size + self.first.spares, self.second.size + self.second.spares

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    def labels(self) -> list[str]:
        firsts, seconds = (axis.labels() + [UNSEEN] * axis.spares for axis in self.axes)
        return [f"{first}:{second}" for first in firsts for second in seconds]

    def transform(self, inputs: Inputs) -> list[Floats]:
        return [axis.positions(inputs) for axis in self.axes]

    def transfer(self, old: Self, weights: Floats) -> WeightParts:
        """Along one axis and then the other, as each carries its own weights over."""
        table = weights.reshape(*weights.shape[:-1], *old.shape)
        for axis, was in zip(self.axes[::-1], old.axes[::-1], strict=True):
            [(_, known)] = axis.transfer(was, table[..., : was.size])
            table = np.concatenate([known, table[..., was.size :]], axis=-1).swapaxes(-1, -2)
        yield self, table.reshape(*weights.shape[:-1], -1)

    def export(self, weights: Floats) -> Expression:
        axes = [axis.exported_axis() for axis in self.axes]
        return Interpolated(axes, weights.T.reshape(*self.shape, -1))
