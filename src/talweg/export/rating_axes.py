"""The rows of a rating table: a column's levels, its bands, or points along a number."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from talweg.arrays import Floats
from talweg.columns.fitted import MISSING, NumberColumn
from talweg.export.cells import limits_of, markers_of
from talweg.model.model import Model
from talweg.terms import expressions as form
from talweg.terms.bands import Bands
from talweg.terms.date_parts import PARTS
from talweg.terms.surface import UNSEEN

TOLERANCE = 1e-3
"""Of straight lines between a curve's points, as a share of the curve's range."""

_MOST_WHOLES = 150
_MICROSECONDS_A_DAY = 86_400 * 10**6


class Axis(NamedTuple):
    name: str
    levels: list[str | float]
    reading: str
    """How a cell finds its row."""
    base: int
    """The row of the base rate."""


class Axes:
    def __init__(self, model: Model) -> None:
        self._encoder, self._limits = model.encoder, limits_of(model.transformer)
        every = (axis for term in self._encoder.terms for axis in term.axes)
        self._edges = {axis.number: axis.edges for axis in every if isinstance(axis, Bands)}
        self._bases: dict[object, int] = {}
        for term in (x for x in self._encoder.coded if len(x.sources) == 1):
            shares, own = self._encoder.shares_of(term), model.encoder.features_of[term]
            # A level that the fit held at zero is the base of its coefficients too.
            held = np.flatnonzero(~model.weights[:, own].any(axis=0))
            lookup = term.exported_axis()
            assert isinstance(lookup, form.Lookup)
            level = held[0] if len(held) == 1 else shares.argmax()
            self._bases[_name_of(lookup.key)] = int(lookup.known[level])

    def of_key(self, key: form.Key) -> Axis:
        assert not isinstance(key, form.Pair)
        levels: list[str | float]
        if isinstance(key, form.Level):
            levels, reading = [*key.column.labels(), UNSEEN], "its level"
        elif isinstance(key, form.DatePart):
            levels, reading = [*PARTS[key.part].labels, MISSING], f"its {key.part}"
        else:
            every = Bands(key.column, self._edges[key.column], [*range(key.size)])
            levels, reading = [*every.labels()], "its band"
        reading += self._remarks(key.column) if isinstance(key.column, NumberColumn) else ""
        return Axis(name := _name_of(key), levels, reading, self._bases.get(name, 0))

    def along(self, column: NumberColumn, points: Floats, is_flat_beyond: bool) -> Axis:
        """With a last row for a missing cell. The `points` include the `base_of` the column."""
        ends = "flat" if is_flat_beyond or column in self._limits else "straight on"
        reading = f"between points; {ends} beyond them{self._remarks(column)}"
        levels = [*(_dates(points) if column.kind == "date" else points.tolist()), MISSING]
        return Axis(column.name, levels, reading, int(points.searchsorted(base_of(column))))

    def _remarks(self, column: NumberColumn) -> str:
        markers = markers_of(column, tuple(self._encoder.nulls))
        texts = _dates(markers[abs(markers) < 1e7]) if column.kind == "date" else markers.tolist()
        remarks = [f"; on the clocks of {zone}" for zone in [column.parsing.time_zone] if zone]
        return "".join(remarks + [f"; {text} counts as missing" for text in texts])


def base_of(column: NumberColumn) -> float:
    """Its mean, as a round number."""
    if not math.isfinite(column.scale):
        return column.mean
    rounded = round(column.mean, -math.floor(math.log10(column.scale / 2)))
    return rounded if column.low <= rounded <= column.high else column.mean


def ends_of(column: NumberColumn) -> Floats:
    """Of the training range, and the base between them. An older model has no range."""
    reach = 4 * column.scale if math.isfinite(column.scale) else 0.0
    ends = np.array([column.low, column.high])
    ends = np.where(np.isfinite(ends), ends, [column.mean - reach, column.mean + reach])
    return np.union1d(ends, [base_of(column)])


def points_for(column: NumberColumn, curve: Callable[[Floats], Floats], knots: Floats) -> Floats:
    """Each whole number of a short range, and halves of each interval until it is straight."""
    low, *_, high = ends = np.repeat(ends_of(column), 2)
    are_few = column.kind == "number" and low % 1 == high % 1 == 0 and high - low <= _MOST_WHOLES
    points = np.union1d(ends, np.arange(low, high) if are_few else [])
    knots = np.array([float(f"{knot:.13g}") for knot in knots])  # They were standardised.
    points = np.union1d(points, knots[(low < knots) & (knots < high)])
    heights = curve(points)
    tolerance = TOLERANCE * np.ptp(heights) + 1e-12 * np.abs(heights).max()
    added, left = [], list(pairwise(points))
    while left:
        start, stop = left.pop()
        heights = curve(np.linspace(start, stop, 5))
        if np.abs(heights - np.linspace(heights[0], heights[-1], 5)).max() > 0.9 * tolerance:
            added.append(
                middle := round((start + stop) / 2, 1 - math.floor(math.log10(stop - start)))
            )
            left += [(start, middle), (middle, stop)] * bool(start < middle < stop)
    return np.union1d(points, added)


def _name_of(key: form.Key) -> str:
    assert not isinstance(key, form.Pair)
    return key.column.name + (f".{key.part}" if isinstance(key, form.DatePart) else "")


def _dates(days: Floats) -> list[str]:
    times = np.rint(days * _MICROSECONDS_A_DAY).astype(np.int64).astype("datetime64[us]")
    return np.datetime_as_string(times, "auto").tolist()
