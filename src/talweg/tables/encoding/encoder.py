"""The encoder: learnt from a training table, stored in the model, applied to any other table."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.tables.encoding.calendar import Calendar
from talweg.tables.encoding.columns import CategoryColumn, LeftOut, NumberColumn
from talweg.tables.encoding.crosses import Pairs, Product, Slopes
from talweg.tables.encoding.matrix import Matrix, sparse_entries, stacked
from talweg.tables.encoding.splines import Spline
from talweg.tables.names import Names
from talweg.tables.notes import add_notes
from talweg.tables.order import Order
from talweg.tables.rows import BYTE_LEVELS, Lines, Rows, Slots

Encoded = NumberColumn | CategoryColumn
Derived = Calendar | Spline | Product | Slopes | Pairs
Term = Encoded | Derived | Matrix
"""Something that has `size` adjacent features."""


@dataclass(frozen=True)
class Encoder:
    """Features come in this order: the intercept, the `dense` terms, the numbers' indicators of
    being missing, the levels of the `coded` terms, and the `sparse` terms."""

    columns: Sequence[Encoded | LeftOut]
    nulls: Sequence[str] = ()
    derived: Sequence[Derived] = ()
    matrix: Matrix | None = None
    shares: Floats | None = None
    """For each level of the `coded` terms, its share of the training rows' weight.

    Without them, as before model format 3, an unseen level has a weight of zero.
    """
    clips_all: bool = False
    """Whether every number is clipped to its training range, and not only those with a curve."""
    named: bool = False
    """True if the table had names of its own, even such as an array's columns get."""

    @cached_property
    def used(self) -> list[Encoded]:
        return [column for column in self.columns if not isinstance(column, LeftOut)]

    @cached_property
    def used_names(self) -> Names:
        return Names(column.name for column in self.used)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    @cached_property
    def needed_roles(self) -> list[str]:
        """The columns that are no features, and that scoring reads all the same."""
        roles = "the exposure", "the offset"
        return [x.name for x in self.columns if isinstance(x, LeftOut) and x.reason in roles]

    @cached_property
    def numbers(self) -> list[NumberColumn]:
        return [column for column in self.columns if isinstance(column, NumberColumn)]

    @cached_property
    def categories(self) -> list[CategoryColumn]:
        return [term for term in self.coded if isinstance(term, CategoryColumn)]

    @cached_property
    def curved(self) -> set[NumberColumn]:
        """The numbers that have a spline, or are crossed with themselves."""
        squares = (x.first for x in self.derived if isinstance(x, Product) and x.first is x.second)
        return {*squares, *(x.number for x in self.derived if isinstance(x, Spline))}

    @cached_property
    def dense(self) -> list[NumberColumn | Spline | Product]:
        return [*self.numbers, *(x for x in self.derived if isinstance(x, Spline | Product))]

    @cached_property
    def coded(self) -> list[CategoryColumn | Calendar | Pairs]:
        """From the smallest to the largest."""
        terms = (*self.columns, *self.derived)
        found = [term for term in terms if isinstance(term, CategoryColumn | Calendar | Pairs)]
        return sorted(found, key=lambda term: term.size)

    @cached_property
    def sparse(self) -> list[Slopes | Matrix]:
        return [term for term in (*self.derived, self.matrix) if isinstance(term, Slopes | Matrix)]

    @cached_property
    def gap_features(self) -> dict[str, int]:
        first = 1 + sum(term.size for term in self.dense)
        with_gaps = [column.name for column in self.numbers if column.has_missing]
        return {name: first + index for index, name in enumerate(with_gaps)}

    @cached_property
    def level_bounds(self) -> list[int]:
        """Where each coded term's features start, and then where the sparse features do."""
        first = 1 + sum(term.size for term in self.dense) + len(self.gap_features)
        return list(accumulate((term.size for term in self.coded), initial=first))

    @cached_property
    def features_of(self) -> dict[Term, slice]:
        found: dict[Term, slice] = {}
        for start, terms in ((1, self.dense), (self.level_bounds[0], self.coded + self.sparse)):
            for term in terms:
                found[term] = slice(start, start := start + term.size)
        return found

    @property
    def width(self) -> int:
        """The number of all features."""
        return self.level_bounds[-1] + sum(term.size for term in self.sparse)

    @cached_property
    def with_levels(self) -> list[CategoryColumn | Calendar | Pairs | Slopes]:
        return [*self.coded, *(term for term in self.sparse if isinstance(term, Slopes))]

    def shares_of(self, term: CategoryColumn | Calendar | Pairs | Slopes) -> Floats:
        if self.shares is None:
            return np.zeros(term.size)
        at = self.features_of[term.second if isinstance(term, Slopes) else term]
        return self.shares[at.start - self.level_bounds[0] : at.stop - self.level_bounds[0]]

    def with_spare_levels(self, weights: Floats) -> Floats:
        """The weights for rows from an `Applier`, which gives what is unseen a spare level.

        That has the weighted mean of its term's weights. `weights` has the features along each
        line. A score is linear in one term's weights and factors, so it is the mean score too.
        """
        pieces, done = [], 0
        for term in self.with_levels:
            at, shares = self.features_of[term], self.shares_of(term)
            pieces += [weights[:, done : at.stop], (weights[:, at] @ shares)[:, None]]
            if isinstance(term, Pairs):
                pieces.append(term.means_by_level(weights[:, at], shares))
            done = at.stop
        return np.hstack([*pieces, weights[:, done:]])

    def filling(self, rows: int, order: Order, precise: bool) -> "Filling":
        few = sum(term.size <= BYTE_LEVELS for term in self.coded)
        room = sum(term.size for term in self.dense), few, len(self.coded) - few
        inputs = {source.name for term in self.derived for source in term.sources}
        return Filling(Slots(rows, order, precise, room), order, inputs)


class Filling:
    """Training rows in the making. Threads put in the table's own columns, and the rest follows."""

    def __init__(self, slots: Slots, order: Order, inputs: Collection[str]) -> None:
        """Dates, and the columns named in `inputs`, are kept for the features derived from them."""
        self._slots, self._order, self._wanted = slots, order, inputs
        self._inputs: dict[str, np.ndarray] = {}

    def put_numbers(self, column: NumberColumn, values: Floats) -> None:
        self._slots.put_numbers((column, 0), values, column.mean, column.scale)
        if column.name in self._wanted or column.kind == "date":
            self._inputs[column.name] = values

    def put_codes(self, column: CategoryColumn, codes: Integers, level_of: Integers) -> None:
        self._slots.put_codes(column, codes, level_of, column.size)
        if column.name in self._wanted:
            self._inputs[column.name] = level_of.astype(np.int32)[codes]

    def rows(self, encoder: Encoder, matrices: Sequence[Any]) -> Rows:
        slots, inputs, starts = self._slots, self._inputs, encoder.level_bounds
        for term in encoder.derived:
            if isinstance(term, Spline | Product):
                for index, values in enumerate(term.values(inputs)):
                    slots.put_numbers((term, index), values, 0.0, 1.0)
            elif isinstance(term, Calendar | Pairs):
                slots.put_codes(term, *term.codes(inputs), term.size)
        numbers: Lines = [((x, 0), encoder.gap_features.get(x.name, 0)) for x in encoder.numbers]
        curves = encoder.dense[len(numbers) :]
        numbers += [((term, index), 0) for term in curves for index in range(term.size)]
        matrix = stacked(matrices, encoder.matrix)
        blocks = [x.matrix(inputs) if isinstance(x, Slopes) else matrix for x in encoder.sparse]
        entries = sparse_entries(blocks, self._order, starts[-1])
        return slots.rows(numbers, list(zip(encoder.coded, starts, strict=False)), entries)


@dataclass
class Findings:
    """What reading a table turned up. One of these adds up the parts of a table."""

    notes: list[str] = field(default_factory=list)
    unseen: dict[str, int] = field(default_factory=dict)
    """For each column, its cells whose level, or whose being missing, training never saw."""

    def add(self, other: "Findings") -> None:
        add_notes(self.notes, other.notes)
        for name, count in other.unseen.items():
            self.unseen[name] = self.unseen.get(name, 0) + count


@dataclass(frozen=True)
class Features:
    """What training needs to know of the encoded features."""

    level_bounds: list[int]
    """Where each category's features start, and where the sparse features do."""
    squares: Floats
    """Each feature's sum of squares over the rows, unweighted. For a level, that is its count.

    It is 0 for a bucket or a sparse feature that no row has, and an estimate for the features of
    splines and of crosses with a number.
    """
    reach: Floats
    """Each feature's largest magnitude."""
