"""The terms' export form as a graph."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np

from talweg.arrays import Floats
from talweg.columns.fitted import NumberColumn
from talweg.errors import TalwegError, quoted
from talweg.export.cells import Cells
from talweg.export.graph import (
    Node,
    apply,
    clipped,
    constant,
    filled,
    flat_index,
    last_reached,
    table,
    take,
    total,
    where,
)
from talweg.model.model import Model
from talweg.terms import expressions as form
from talweg.terms.base import Term
from talweg.terms.date_parts import PARTS, whole_hours

_SPARSE = 4  # A lookup with so many keys for each known one is searched.
_FROM_MARCH = 719_468.0  # Days from 1 March of the year 0 to 1970.


class Walk:
    """Terms that read a column in the same way share the nodes for that."""

    def __init__(self, model: Model) -> None:
        self.model, self.cells = model, Cells(model.transformer)
        self._on_knots, self._date_part = cache(self._new_on_knots), cache(self._new_date_part)
        self._reached, self._centred = cache(self._new_reached), cache(self._new_centred)
        self._calendar, self._known = cache(self._new_calendar), cache(self._new_known)

    def summed(self, lines: Floats) -> Node:
        """`X·w` for each line."""
        terms = with_weights(self.model, lines)
        parts = [self.node(term.export(own)) for term, own in terms if own.any()]
        return total(parts or [np.zeros(len(lines))])

    def node(self, expression: form.Expression) -> Node:
        match expression:
            case form.Constant(values):
                return constant(values)
            case form.Affine(column, centre, slopes, if_missing):
                return filled(self._centred(column, centre) * slopes, if_missing)
            case form.Lookup():
                return self._lookup(expression)
            case form.Piecewise(column, starts, coefficients):
                edges, piece = self._reached(column, (*starts,), len(starts))
                distance = self.cells.clipped[column] - take(edges, piece)
                value, *lower = (take(table(power), piece) for power in coefficients)
                for coefficient in lower:  # Horner's rule.
                    value = value * distance + coefficient
                return filled(value, 0.0)
            case form.Interpolated(axes, values):
                return self._interpolated(list(map(self._axis, axes)), values)
            case form.Times(first, second):
                return self.node(first) * self.node(second)
        raise TalwegError(f"there is no export for {quoted(type(expression).__name__)}")

    def _lookup(self, lookup: form.Lookup) -> Node:
        key, values = lookup.key, lookup.values.T
        if not isinstance(key, form.Pair):
            return take(table(lookup.for_every_key()), self._key(key))
        first, second, width = self._key(key.first), self._key(key.second), key.second.size
        if key.size <= _SPARSE * len(values):
            return take(table(lookup.for_every_key()), flat_index([first, second], [width, 1]))
        # As doubles, since SQL's integers may have only 32 bits.
        known = table((lookup.known >> 32) * float(width) + (lookup.known & 0xFFFF_FFFF))
        wanted = apply("real", first) * float(width) + apply("real", second)
        at = last_reached(known, len(lookup.known), wanted)
        is_known = apply("equal", take(known, at), wanted)
        return take(table(values), where(is_known, at, len(lookup.known)))

    def _key(self, key: form.Key) -> Node:
        if isinstance(key, form.DatePart):
            return self._date_part(key.column, key.part)
        if isinstance(key, form.Interval):
            _, band = self._reached(key.column, (0.0, *key.edges), len(key.edges) + 1)
            return where(self._known(key.column), band, key.size - 1)
        assert isinstance(key, form.Level)
        return self.cells.clipped[key.column]

    def _axis(self, axis: form.Axis) -> tuple[Node, tuple[Node, Node] | None]:
        """An index, and between knots the weights of that knot and the next."""
        if isinstance(axis, form.Knots):
            return self._on_knots(axis.column, (*axis.knots,), axis.if_missing)
        places, key = axis.for_every_key()[:, 0].astype(np.int64), self._key(axis.key)
        return key if (places == np.arange(len(places))).all() else take(table(places), key), None

    def _interpolated(self, axes: list[tuple[Node, Any]], values: Floats) -> Node:
        *sizes, lines = values.shape
        strides = [int(np.prod(sizes[at + 1 :])) for at in range(len(sizes))]
        index = flat_index([at for at, _ in axes], strides)
        # A missing cell is at the last knot, and gives no weight to what lies beyond.
        beyond = sum(stride for (_, x), stride in zip(axes, strides, strict=True) if x)
        entries = table(np.pad(values.reshape(-1, lines), [(0, beyond), (0, 0)]))

        def read(axis: int, shift: int) -> Node:
            if axis == len(axes):
                return take(entries, index, shift)
            if (weights := axes[axis][1]) is None:
                return read(axis + 1, shift)
            near, far = read(axis + 1, shift), read(axis + 1, shift + strides[axis])
            return near * weights[0] + far * weights[1]

        return read(0, 0)

    def _new_centred(self, column: NumberColumn, centre: float) -> Node:
        return self.cells.clipped[column] - centre

    def _new_known(self, column: NumberColumn) -> Node:
        return apply("is_known", self.cells.unclipped[column])

    def _new_reached(self, column: NumberColumn, edges: Any, count: int) -> tuple[Node, Node]:
        return (own := table(edges)), last_reached(own, count, self.cells.clipped[column])

    def _new_on_knots(
        self, column: NumberColumn, knots: Any, if_missing: float
    ) -> tuple[Node, tuple[Node, Node] | None]:
        edges, at = self._reached(column, knots, len(knots) - 1)
        index = where(self._known(column), at, int(if_missing))
        if len(knots) == 1:
            return index, None
        start, cells = take(edges, at), clipped(self.cells.clipped[column], knots[0], knots[-1])
        way = filled((cells - start) / (take(edges, at, 1) - start), if_missing % 1)
        return index, (constant(1.0) - way, way)

    def _new_date_part(self, column: NumberColumn, part: str) -> Node:
        return apply("whole", filled(self._calendar(column)[part], float(len(PARTS[part].labels))))

    def _new_calendar(self, column: NumberColumn) -> dict[str, Node]:
        """By Neri and Schneider's Euclidean affine functions, whose years begin in March."""
        hours = whole_hours(self.cells.unclipped[column])
        days = hours // 24.0
        of_century = ((days + _FROM_MARCH) * 4.0 + 3.0) % 146_097.0 // 4.0
        of_year = (of_century * 4.0 + 3.0) % 1_461.0 // 4.0
        month = (of_year * 5.0 + 2.0) // 153.0
        return {
            "month": (month + 2.0) % 12.0,
            "day": of_year - (month * 153.0 + 2.0) // 5.0,
            "weekday": (days + 3.0) % 7.0,
            "hour": hours - days * 24.0,
        }


def with_weights(model: Model, lines: Floats) -> Iterator[tuple[Term, Floats]]:
    """Each term with its part of some lines of weights, and its spare levels."""
    lines, start = model.encoder.with_spares(lines), 0
    for term in model.encoder.features_of:
        yield term, lines[:, start : (start := start + term.size + term.spares)]
