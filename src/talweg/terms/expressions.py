"""The export form: the few primitives to which every term reduces, in the data's own units.

Whatever explains a model or ships it needs to know only these. Each gives one value for each line
of weights that it was made from.
"""

import math
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.columns.fitted import CategoryColumn, NumberColumn, UsedColumn
from talweg.terms.date_parts import PARTS, whole_hours

Row = Mapping[UsedColumn | None, Any]
"""A number's value (NaN if missing) or a category's level. Under None, any sparse features."""


class Level(NamedTuple):
    """It is the column's `size` if training never saw it."""

    column: CategoryColumn

    @property
    def size(self) -> int:
        return self.column.size + 1

    def evaluate(self, row: Row) -> int:
        return row[self.column]


class DatePart(NamedTuple):
    """A position among the part's labels, or one past them if the date is missing."""

    column: NumberColumn
    part: str

    @property
    def size(self) -> int:
        return len(PARTS[self.part].labels) + 1

    def evaluate(self, row: Row) -> int:
        part, days = PARTS[self.part], row[self.column]
        if math.isnan(days):
            return len(part.labels)
        return int(part.of_hours(whole_hours(days).astype(np.int64)))


class Interval(NamedTuple):
    """How many of the edges a number has reached, or one more than all if it is missing."""

    column: NumberColumn
    edges: Sequence[float]

    @property
    def size(self) -> int:
        return len(self.edges) + 2

    def evaluate(self, row: Row) -> int:
        value = row[self.column]
        return len(self.edges) + 1 if math.isnan(value) else bisect_right(self.edges, value)


class Pair(NamedTuple):
    """`first << 32 | second`."""

    first: "Key"
    second: "Key"

    @property
    def size(self) -> int:
        return self.first.size * self.second.size

    def evaluate(self, row: Row) -> int:
        return self.first.evaluate(row) << 32 | self.second.evaluate(row)


class Constant(NamedTuple):
    values: Floats

    def evaluate(self, row: Row) -> Floats:
        return self.values


class Affine(NamedTuple):
    column: NumberColumn
    centre: float
    slopes: Floats
    if_missing: Floats

    def evaluate(self, row: Row) -> Floats:
        value = row[self.column]
        return self.if_missing if math.isnan(value) else (value - self.centre) * self.slopes


class Lookup(NamedTuple):
    key: "Key"
    known: Integers
    """The keys that have values of their own. They ascend."""
    values: Floats
    """A column for each, and a last one for any other."""

    def for_every_key(self) -> Floats:
        """By key, then by line. Of a pair, the second runs fastest."""
        keys = np.arange(self.key.size)
        if isinstance(self.key, Pair):
            keys = keys // self.key.second.size << 32 | keys % self.key.second.size
        at = self.known.searchsorted(keys)
        return self.values.T[np.where(self.known.take(at, mode="clip") == keys, at, -1)]

    def position(self, row: Row) -> int | None:
        at = int(self.known.searchsorted(key := self.key.evaluate(row)))
        return at if at < len(self.known) and self.known[at] == key else None

    def evaluate(self, row: Row) -> Floats:
        return self.values[:, -1 if (at := self.position(row)) is None else at]


class Piecewise(NamedTuple):
    """Polynomials in the distance from each piece's start. A missing number gives 0."""

    column: NumberColumn
    starts: Floats
    """The first piece also holds below its start."""
    coefficients: Floats
    """By power from the highest, then by piece, then by line."""

    def evaluate(self, row: Row) -> Floats:
        if math.isnan(value := row[self.column]):
            return np.zeros(self.coefficients.shape[-1])
        piece = max(int(self.starts.searchsorted(value, "right")) - 1, 0)
        return np.polyval(self.coefficients[:, piece], value - self.starts[piece])


class Knots(NamedTuple):
    """A number's position: the index of a knot plus its way to the next. It is flat beyond them."""

    column: NumberColumn
    knots: Sequence[float]
    if_missing: float

    def evaluate(self, row: Row) -> Sequence[float]:
        if math.isnan(value := row[self.column]):
            return [self.if_missing]
        knots, at = self.knots, bisect_right(self.knots, value) - 1
        if not 0 <= at < len(knots) - 1:
            return [max(at, 0)]
        return [at + (value - knots[at]) / (knots[at + 1] - knots[at])]


class Interpolated(NamedTuple):
    """A table, read by linear interpolation along each axis."""

    axes: Sequence["Axis"]
    """Each gives a position."""
    values: Floats
    """By each axis in turn, then by line."""

    def evaluate(self, row: Row) -> Floats:
        values = self.values
        for axis in self.axes:
            at = int(position := axis.evaluate(row)[0])
            near = values[at]
            values = near + (position - at) * (values[at + 1] - near) if position > at else near
        return values


class Times(NamedTuple):
    first: "Expression"
    second: "Expression"

    def evaluate(self, row: Row) -> Floats:
        return self.first.evaluate(row) * self.second.evaluate(row)


class Dot(NamedTuple):
    """With these `columns` of the sparse features."""

    columns: Integers
    weights: Floats

    def evaluate(self, row: Row) -> Floats:
        return self.weights @ row[None][self.columns]


Key = Level | DatePart | Interval | Pair
Axis = Knots | Lookup
Expression = Constant | Affine | Lookup | Piecewise | Interpolated | Times | Dot


def standardised(column: NumberColumn, weights: Floats) -> Affine:
    """The column's standardised value times `weights`. A missing cell counts as the mean."""
    return Affine(column, column.mean, weights / column.scale, 0 * weights)
