"""Where a term's knots or levels lie along the side of a chart."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.columns.fitted import MISSING
from talweg.figures import short
from talweg.report.charts import GREY, Chart, Scale, Series, bent_ticks, ticks_within
from talweg.report.ranking import entry_text
from talweg.terms.base import Term
from talweg.terms.categorical import Categorical
from talweg.terms.curve import Curve

_MOST_LEVELS = 16
_LONG_TAIL = 4  # The whole range, over that of the middle nine tenths.
_SLOT = 0.25  # Of the knots' width, for missing cells or later dates.
_LONGEST = 14
_HISTOGRAM = 0.2  # Its height, over that of the chart's scale.


@dataclass(frozen=True)
class Ruler:
    title: str
    scale: Scale
    entries: Integers
    """The knots or levels that it shows."""
    places: Floats
    joined: int
    """So many of the first are knots on a line."""

    @classmethod
    def of(cls, axis: Term, rows: Floats) -> Self:
        if isinstance(axis, Curve):
            return cls._of_knots(axis, rows)
        entries, title = np.arange(axis.size), _cut(axis.name, 30)
        if isinstance(axis, Categorical) and axis.size > _MOST_LEVELS:
            entries = np.argsort(-rows, kind="stable")[:_MOST_LEVELS]
            title = f"{_cut(axis.name)}: {_MOST_LEVELS} of {axis.size:,}"
        return replace(
            cls.of_labels(title, [entry_text(axis, x) for x in entries]), entries=entries
        )

    @classmethod
    def of_labels(cls, title: str, labels: Sequence[str]) -> Self:
        ticks = {float(at): _cut(label) for at, label in enumerate(labels)}
        scale, entries = Scale(ticks, -0.5, len(ticks) - 0.5), np.arange(len(ticks))
        return cls(_cut(title, 40), scale, entries, 1.0 * entries, 0)

    def chart(
        self, title: str, caption: str, y_title: str, y: Scale, series: list[Series]
    ) -> Chart:
        """With this ruler along the bottom."""
        labels, slant = self.scale.ticks.values(), 0
        if not self.joined and max(map(len, labels)) > 44 / len(labels):
            slant = 38 if len(labels) <= _MOST_LEVELS else 65
        return Chart(title, caption, self.title, y_title, series, ("", ""), (self.scale, y), slant)

    def with_rows(self, rows: Floats, y: Scale) -> tuple[Scale, Series]:
        """The scale `y` with room below it, and there a histogram of the entries' `rows`."""
        (firsts, edges), height = self.cells(48), y.high - y.low
        floor, rows = y.low - 1.1 * _HISTOGRAM * height, np.add.reduceat(rows, firsts)
        densities = rows / (edges[1] - edges[0])
        tops = np.maximum(_HISTOGRAM * densities / densities.max(), 0.006 * (rows > 0.5)) * height
        bars = Series(edges, floor + np.outer([0, 1], tops), "rows", "", GREY, 0.45)
        return y._replace(low=floor), bars

    @classmethod
    def _of_knots(cls, curve: Curve, rows: Floats) -> Self:
        knots, title, is_date = curve.knots, _cut(curve.name, 30), curve.number.kind == "date"
        slots = [MISSING] * curve.number.has_missing
        if is_date and len(knots) > 2 and knots[-2] >= curve.number.high:
            knots, slots = knots[:-1], ["later", *slots]
        # A value that most rows have, as zero often is, must leave room for the others.
        weights = rows[: len(knots)].clip(1e-9, rows.sum() / 10)
        ranks = (np.cumsum(weights) - weights / 2) / weights.sum()
        low, middle, high = np.interp([0.05, 0.5, 0.95], ranks, knots)
        if len(knots) <= 3:
            places = np.arange(len(knots), dtype=float)
            ticks = {float(at): entry_text(curve, at) for at in range(len(knots))}
        elif np.ptp(knots) > _LONG_TAIL * (high - low):
            unit, title = (high - low) / 3, f"{title} (tails squeezed)"
            places = np.arcsinh((knots - middle) / unit)
            ticks = bent_ticks(
                places[[0, -1]],
                lambda x: np.arcsinh((x - middle) / unit),
                lambda place: middle + unit * np.sinh(place),
                is_date,
            )
        else:
            places, ticks = knots, ticks_within(knots[0], knots[-1], is_date)
        width = float(np.ptp(places)) or 1.0
        margin = width / max(len(knots) - 1, 1) / 2
        slot = max(_SLOT * width, 4 * margin)
        apart = places[-1] + margin + slot * (np.arange(len(slots)) + 0.5)
        ticks |= dict(zip(apart.tolist(), slots, strict=True))
        scale = Scale(ticks, places[0] - margin, places[-1] + margin + slot * len(slots))
        return cls(title, scale, np.arange(curve.size), np.append(places, apart), len(knots))

    def cells(self, most: int) -> tuple[Integers, Floats]:
        """Runs of entries, as their firsts, and both edges of each. Close knots share a run."""
        low, high, places = self.scale.low, self.scale.high, self.places
        runs = np.floor((places - low) / (high - low) * most)
        runs[self.joined :] = -1 - np.arange(len(places) - self.joined)
        firsts = np.flatnonzero(np.diff(runs, prepend=math.inf))
        edges = np.r_[low, (places[1:] + places[:-1]) / 2, high]
        starts, stops = edges[:-1].copy(), edges[1:].copy()
        if 0 < self.joined < len(places):  # What is on no line stands apart from it.
            stops[self.joined - 1] = places[self.joined - 1] + places[0] - low
            apart, half = slice(self.joined, None), (high - places[-1]) / 2
            starts[apart], stops[apart] = places[apart] - half, places[apart] + half
        return firsts, np.array([starts[firsts], stops[np.append(firsts[1:], 0) - 1]])


def _cut(text: str, longest: int = _LONGEST) -> str:
    return short(text[: longest - 1] + "…" if len(text) > longest else text)
