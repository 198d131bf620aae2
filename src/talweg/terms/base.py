"""What every kind of term provides. A kind joins the model by being listed in `registry.py`."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from enum import IntEnum
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from talweg.arrays import Flags, Floats, Integers
from talweg.columns.column_types import Numbers
from talweg.columns.fitted import UsedColumn
from talweg.figures import short
from talweg.penalties import PenaltyBlock
from talweg.terms.evidence import Evidence, TermOptions
from talweg.terms.expressions import Axis, Expression, Lookup

Inputs = Mapping[UsedColumn | None, Any]
"""For each row, a number's value or a category's level. Under None, any sparse features."""

WeightParts = Iterable[tuple["Term", Floats]]
"""Weights that add to those of these terms. The features run along the last axis."""


class Stored(IntEnum):
    """How rows hold a term's features, which come in this order. Each has its `transform`."""

    CONSTANT = 0
    DENSE = 1
    """An array of values for each feature."""
    AS_NAN = 2
    """Likewise, but rows hold only the NaNs of its number."""
    CODED = 3
    """One code a row, and the level of each code. From `size` on, the levels are spare ones."""
    SPARSE = 4
    """A CSR matrix."""
    INTERPOLATED = 5
    """The rows' positions on each axis of a table. Rows do not hold them."""


class Learnt(NamedTuple):
    term: "Term"
    squares: Floats | Integers | float
    """Each feature's sum of squares over the rows. For a level that is its count."""
    reach: Floats | float = 1.0
    """Each feature's largest magnitude."""


@dataclass(frozen=True, eq=False)
class Term(ABC):
    """Some adjacent features. Its fields are its state, which the model file holds by their names.

    By default each feature has one of the `labels`, and its weight is its effect.
    """

    kind: ClassVar[str]
    stored: ClassVar[Stored]
    is_derived: ClassVar[bool] = True
    """False if it is just how a column is taken."""
    is_periodic: ClassVar[bool] = False
    """Whether it reads numbers as they are, where other terms have them clipped."""

    @classmethod
    def summarise(cls, name: str, cells: Numbers, weights: Floats, options: TermOptions) -> Any:
        """What `learn` needs of a column of numbers, if anything. Two parts' summaries add up."""
        return None

    @classmethod
    def room(cls, options: TermOptions, columns: int) -> int:
        """The most dense features, or coded terms, that it may make of so many columns."""
        return columns + len(options.crosses)

    @classmethod
    @abstractmethod
    def learn(cls, table: Evidence) -> Iterable[Learnt]:
        """The table's terms of this kind."""

    @abstractmethod
    def transform(self, inputs: Inputs) -> Any:
        """The features of some rows."""

    @abstractmethod
    def export(self, weights: Floats) -> Expression:
        """Its part of the scores. `weights` has a line for each, `with_spares`."""

    @cached_property
    def sources(self) -> tuple[UsedColumn, ...]:
        values = (getattr(self, field.name) for field in fields(self))
        return tuple(value for value in values if isinstance(value, UsedColumn))

    @property
    def name(self) -> str:
        return ":".join(source.name for source in self.sources)

    @property
    def size(self) -> int:
        return len(self.labels())

    @property
    def is_curve(self) -> bool:
        """If so, its numbers are clipped to their training range."""
        return False

    @property
    def rises(self) -> bool | Flags:
        """Whether its features, or which of them, rise with its number in every row."""
        return False

    @property
    def axes(self) -> tuple["Term", ...]:
        """Its features are a table over the knots or levels of these terms."""
        return (self,)

    def labels(self) -> list[str]:
        return []

    def positions(self, inputs: Inputs) -> np.ndarray:
        """Of some rows along it, as an axis."""
        codes, level_of = self.transform(inputs)
        return level_of.astype(np.int32)[codes]

    def exported_axis(self) -> Axis:
        exported = self.export(np.arange(self.size + 1.0)[None])
        assert isinstance(exported, Lookup)
        return exported

    def penalty(self, l2: float, l1: float, direction: int = 0) -> PenaltyBlock:
        """Its number's `direction`, 1 or -1, is the sign of the weights of the rising features."""
        block = PenaltyBlock(self.size, l2, l1)
        if not direction:
            return block
        limits = np.where(self.rises, 0.0, -direction * np.inf)
        return block._replace(lower=limits) if direction > 0 else block._replace(upper=limits)

    def coefficient_names(self) -> Iterable[str]:
        return (f"{self.name}={label}" for label in self.labels())

    def in_own_units(self, weights: Floats) -> WeightParts:
        """Coefficients for cells that are not standardised."""
        yield self, weights

    def transfer(self, old: Self, weights: Floats) -> WeightParts:
        """Weights that score as the `weights` of an `old` model's term of the same name did."""
        places = {label: at for at, label in enumerate(old.labels())}
        yield self, taken(weights, np.array([places.get(label, -1) for label in self.labels()]))

    @property
    def levels_from(self) -> "Term | None":
        """If it has a feature for each level of a coded term, that term."""
        return self if self.stored == Stored.CODED else None

    @property
    def spares(self) -> int:
        """The further features that scoring has, for levels that training never saw."""
        return int(self.levels_from is not None)

    def with_spares(self, weights: Floats, shares: Floats) -> Floats:
        """An unseen level gets the mean of the weights, by their levels' `shares` of the rows."""
        return np.column_stack([weights, weights @ shares])

    def change(self, feature: int) -> tuple[str, str]:
        """For a reader: what changes, and how, when this feature goes up by 1."""
        return short(self.name), f"= {self.labels()[feature]}"

    def remark(self, column: UsedColumn) -> str:
        """For a reader: what it does with one of its columns."""
        others = [source for source in self.sources if source is not column] or [column]
        return f"crossed with {short(others[0].name)}" * (len(self.sources) > 1)


def taken(weights: Floats, places: Integers) -> Floats:
    """Zero for -1, and for one past the end."""
    return np.insert(weights, weights.shape[-1], 0.0, axis=-1)[..., places]


def levels_of_seen(seen: list[int], codes: int) -> Integers:
    """For each of so many codes, its place among the `seen`, or else the spare level after them."""
    levels = np.full(codes, len(seen))
    levels[seen] = np.arange(len(seen))
    return levels
