"""The geometry of line and point charts. The template turns it into SVG."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from talweg.arrays import Floats
from talweg.tables.buffers import SECONDS_A_DAY

GREY = 6  # The colours below it tell series apart.
_TICKS = 5
_LETTER, _LINE = 6.5, 11  # In pixels.
_SUFFIXES = [(1e9, "B"), (1e6, "M"), (1e4, "k")]

Style = Literal["line", "marked", "cloud", "guide", "dotted", "band", "rows", "cells", "strokes"]


@dataclass(frozen=True)
class Series:
    x: Floats
    y: Floats
    style: Style = "marked"
    """For rows and cells, `x` and `y` have a line for two opposite corners; for strokes, ends."""
    name: str = ""
    colour: int = 0
    opacity: float = 1.0


class Scale(NamedTuple):
    ticks: dict[float, str]
    low: float
    high: float


@dataclass(frozen=True)
class Axis:
    title: str
    scale: Scale
    start: float
    stop: float
    """The pixels of its two ends."""

    @property
    def ticks(self) -> dict[float, str]:
        return self.scale.ticks

    def pixels(self, values: Floats | float) -> Floats:
        _, low, high = self.scale
        shares = (np.asarray(values) - low) / (high - low)
        return np.round(self.start + shares * (self.stop - self.start), 1)

    def labelled(self, side_by_side: bool) -> list[float]:
        """The ticks whose labels have room, from the last one back."""
        kept, free = list[float](), math.inf
        for value, label in reversed(self.ticks.items()):
            half = (_LETTER * len(label) + 8 if side_by_side else _LINE) / 2
            if (place := abs(self.pixels(value) - self.start)) + half <= free:
                kept, free = [value, *kept], float(place - half)
        return kept


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    x_title: str
    y_title: str
    series: Sequence[Series]
    units: tuple[str, str] = ("", "")
    """For each axis: `%` shows shares as percentages, and anything else follows the number."""
    scales: tuple[Scale, Scale] | None = None
    """Without them, round numbers enclose the series."""
    slant: int = 0
    """Of the labels below it, in degrees."""

    @cached_property
    def x(self) -> Axis:
        left = 31 + _LETTER * max(map(len, self.y.ticks.values()), default=0)
        return Axis(self.x_title, self._scale(0), left, 400)

    @cached_property
    def y(self) -> Axis:
        longest = max(map(len, self._scale(0).ticks.values()), default=0)
        below = round(5.5 * longest * math.sin(math.radians(self.slant)))
        return Axis(self.y_title, self._scale(1), 236 - below, 10)

    def _scale(self, side: int) -> Scale:
        if self.scales:
            return self.scales[side]
        values = np.concatenate([(each.x, each.y)[side] for each in self.series])
        return round_scale(values, self.units[side])

    def rectangles(self, series: Series) -> str:
        """As a path, in whole pixels."""
        corners = np.rint([*self.x.pixels(series.x), *self.y.pixels(series.y)]).astype(int)
        return "".join(f"M{a},{c}H{b}V{d}H{a}" for a, b, c, d in corners.T.tolist() if c != d)

    def strokes(self, series: Series) -> str:
        ends = np.array([*self.x.pixels(series.x), *self.y.pixels(series.y)]).T.tolist()
        return "".join(f"M{a:g},{c:g} {b:g},{d:g}" for a, b, c, d in ends)

    def points(self, series: Series) -> list[str]:
        pairs = zip(self.x.pixels(series.x), self.y.pixels(series.y), strict=True)
        return [f"{x:g},{y:g}" for x, y in pairs]


def round_scale(values: Floats, unit: str = "") -> Scale:
    ticks = _ticks(values, unit)
    return Scale(ticks, min(ticks), max(ticks))


def ticks_within(low: float, high: float, is_date: bool = False) -> dict[float, str]:
    """Round numbers, or the starts of years, months and so on. A date is in days."""
    if not is_date:
        return {at: x for at, x in _ticks(np.array([low, high]), "").items() if low <= at <= high}
    ends = np.rint(np.array([low, high]) * SECONDS_A_DAY).astype(np.int64).astype("datetime64[s]")
    for unit in "YMDms":
        before, last = (ends - [1, 0]).astype(f"datetime64[{unit}]").astype(np.int64)
        if last - before > 1:
            break
    step = max(1, math.ceil((last - before) / (_TICKS if unit in "YM" else 3)))
    times = np.arange(before + 1, last + 1, step).astype(f"datetime64[{unit}]")
    days = times.astype("datetime64[s]").astype(np.int64) / SECONDS_A_DAY
    return {at: str(x).replace("T", " ") for at, x in zip(days.tolist(), times, strict=True)}


def bent_ticks(
    ends: Floats, bend: Callable[[Any], Any], unbend: Callable[[Any], Any], is_date: bool = False
) -> dict[float, str]:
    """For a scale that is not linear: the roundest value around each of some even places."""
    ticks, step = {}, (ends[1] - ends[0]) / _TICKS
    for place in np.linspace(ends[0], ends[1], _TICKS + 1):
        low, high = unbend((place + np.array([-0.27, 0.27]) * step).clip(*ends))
        if near := ticks_within(low, high, is_date):
            value = min(near, key=lambda x: (len(near[x].strip("0.,kMB")), abs(bend(x) - place)))
            ticks[float(bend(value))] = near[value]
    return ticks


def _ticks(values: Floats, unit: str) -> dict[float, str]:
    """Round numbers that enclose the values, each with its label."""
    low, high = float(values.min()), float(values.max())
    if high - low <= 1e-9 * max(-low, high, 1e-200):
        low, high = low - (abs(low) or 1) / 10, high + (abs(high) or 1) / 10
    power = 10.0 ** math.floor(math.log10((high - low) / _TICKS))
    step = next(n * power for n in (1, 2, 5, 10) if n * power * (_TICKS + 1) >= high - low)
    steps = range(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1)
    factor, largest = (100 if unit == "%" else 1), max(-low, high)
    size, suffix = next(
        (x for x in _SUFFIXES if x[0] <= largest < 1e12 and step >= x[0] / 10), (1, "")
    )
    size = 1e3 if suffix == "k" else size
    labels = {n * step: f"{n * step * factor / size:,.11g}{suffix * bool(n)}{unit}" for n in steps}
    return {at: label.replace("-", "\N{MINUS SIGN}") for at, label in labels.items()}
