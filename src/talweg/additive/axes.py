"""The axes that effects are tables over: a number's knots, or the levels of a coded term."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from talweg.additive.knots import as_standardised, knots_of, spread
from talweg.arrays import Floats, Integers
from talweg.columns.fitted import MISSING
from talweg.encoding.encoder import Encoder
from talweg.matrix.interpolation import Places, positions
from talweg.matrix.rows import Shard
from talweg.runtime.threads import Threads
from talweg.terms.bands import Bands
from talweg.terms.base import Term
from talweg.terms.calendar import Calendar
from talweg.terms.curve import Curve
from talweg.terms.numeric import Numeric

_INTERVALS = {"number": 256, "date": 4096}  # Each day of a decade may have an effect of its own.
_TAIL = 0.005
_HORIZON = 0.1  # Of the training dates' span: how far ahead the knot after the last one stands.


class Source(NamedTuple):
    """How encoded rows give their positions on an axis. It is small enough to send."""

    slot: int
    """Among the rows' numbers if it has knots, or else among their categories."""
    knots: Floats | None = None
    """Standardised."""
    if_missing: float = 0.0

    def places(self, shard: Shard) -> Places:
        if self.knots is None:
            return Places.of(shard.own(shard.rows.codes(self.slot)))
        values = shard.own(shard.rows.values[shard.rows.number_columns[self.slot, 0]])
        return Places.of(positions(values, self.knots, self.if_missing, np.float32))


@dataclass(frozen=True, eq=False)
class Axis:
    term: Term
    place: int
    """Among the table's axes. The coarser forms of an axis share it."""
    slot: int
    sample: Shard
    is_whole: bool
    """Whether the sample has all rows."""
    direction: int
    counts: Integers | None = None
    """Of the rows around each knot."""
    intervals: int = 0
    """Of a coarser form."""
    _places: list[Places] = field(default_factory=list, init=False)
    _coarser: list["Axis"] = field(default_factory=list, init=False)

    @cached_property
    def size(self) -> int:
        return self.term.size

    @cached_property
    def source(self) -> Source:
        if not isinstance(term := self.term, Curve):
            return Source(self.slot)
        knots = as_standardised(term.number, term.knots, self.sample.rows.precise)
        return Source(self.slot, knots, term.if_missing)

    @property
    def places(self) -> Places:
        """Of the sample's rows. Threads would queue for a `cached_property`."""
        if not self._places:
            self._places.append(self.source.places(self.sample))
        return self._places[0]

    @cached_property
    def ordered(self) -> int:
        """How many of its first entries lie along a line."""
        if isinstance(term := self.term, Curve):
            return len(term.knots) * (len(term.knots) > 1)
        if isinstance(term, Calendar | Bands):
            count = self.size - (term.labels()[-1] == MISSING)
            return count * (count > 1)
        return 0

    @cached_property
    def has_fractions(self) -> bool:
        """Whether effects on it need the moments of neighbouring knots."""
        if not self.ordered or self.direction:
            return bool(self.ordered)
        if not self.is_number:
            return False
        return not self.is_whole or bool(self.places.fractions.any())

    @property
    def is_time(self) -> bool:
        return isinstance(self.term, Curve) and self.term.number.kind == "date"

    @cached_property
    def gaps(self) -> Floats:
        """From each entry to the next, as a share of the axis. Infinite if they are unrelated."""
        gaps = np.full(self.size, math.inf)
        if self.ordered:
            gaps[: self.ordered - 1] = 1 / (self.ordered - 1)
            if self.is_time:
                gaps[self.ordered - 2] = _HORIZON
        return gaps

    @property
    def is_number(self) -> bool:
        return isinstance(self.term, Curve)

    def trend(self, is_fenced: bool) -> Floats:
        """Of a number: itself, standardised, with its mean for a missing cell.

        A fence stops it one width of the bulk beyond the bulk, in a tail that no line speaks for.
        """
        knots, counts = self.source.knots, self.counts
        assert knots is not None
        if is_fenced and counts is not None:
            below = np.cumsum(counts[:-1]) / max(counts.sum(), 1)
            low, high = knots[np.searchsorted(below, [_TAIL, 1 - _TAIL])]
            knots = knots.clip(2 * low - high, 2 * high - low) if high > low else knots
        return np.append(knots, np.zeros(self.size - len(knots)))

    def within(self, intervals: int) -> "Axis":
        """With no more than about so many, a power of two. Its knots are among any finer form's."""
        if not isinstance(term := self.term, Curve) or len(term.knots) <= intervals + 1:
            return self
        if 0 < self.intervals <= intervals:
            return self
        if not self._coarser:
            assert self.counts is not None
            half = 1 << (len(term.knots) - 2).bit_length() - 1
            half = min(half, (self.intervals or _INTERVALS[term.number.kind]) // 2)
            kept, counts = spread(self.counts, half)
            if self.is_time and kept[-2] != (last := len(term.knots) - 2):
                kept, counts = np.insert(kept, -1, last), np.append(counts, 0)
            coarser = Curve(term.number, term.knots[kept])
            self._coarser.append(replace(self, term=coarser, counts=counts, intervals=half))
        return self._coarser[0].within(intervals)


def axes_of(
    encoder: Encoder, sample: Shard, is_whole: bool, directions: Mapping[str, int], threads: Threads
) -> list[Axis]:
    """One for each number and each coded term of the linear model, in the order of the columns."""
    order = {column: at for at, column in enumerate(encoder.used)}
    terms = sorted(encoder.dense + encoder.coded, key=lambda term: order[term.sources[0]])
    coded_at, numbers = {term: at for at, term in enumerate(encoder.coded)}, sample.rows.numbers()

    def axis(place: int) -> Axis:
        term, counts = terms[place], None
        column = term.sources[0]
        if isinstance(term, Numeric):
            slot = encoder.features_of[term].start - 1
            knots, counts = knots_of(
                term.number, numbers[slot][: sample.size], _INTERVALS[column.kind]
            )
            term = Curve(term.number, knots)
        else:
            slot = coded_at[term]
        return Axis(term, place, slot, sample, is_whole, directions.get(column.name, 0), counts)

    axes = list(threads.map(axis, range(len(terms))))
    list(threads.map(attrgetter("places"), axes))
    return axes
