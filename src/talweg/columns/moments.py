"""Summaries of a column of numbers that merge."""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from talweg.arrays import Floats
from talweg.compiling.kernels import kernel, reorders_sums

_MOST_POINTS = 8_192


class Moments(NamedTuple):
    """Of the values that are present. The rest is NaN if their `weight` is 0."""

    weight: float
    mean: float
    deviation: float
    low: float
    high: float

    @classmethod
    def of(cls, values: Floats, weights: Floats, low: float, high: float) -> Self:
        """Empty `weights` are all 1."""
        return cls(*_measure(values, weights, low, _span(low, high)), low, high)

    @classmethod
    def merged(cls, parts: Sequence[Self]) -> Self:
        parts = [part for part in parts if part.weight] or parts[:1]
        low, high = min(part.low for part in parts), max(part.high for part in parts)
        weight = math.fsum(part.weight for part in parts)
        if not (span := _span(low, high)):
            return cls(weight, low, 0.0, low, high)
        mean = low + math.fsum(part.weight / weight * (part.mean - low) for part in parts)
        variance = math.fsum(part.weight / weight * part.mean_square(mean, span) for part in parts)
        return cls(weight, mean, math.sqrt(variance) * span, low, high)

    def mean_square(self, centre: float, unit: float) -> float:
        return (self.deviation / unit) ** 2 + ((self.mean - centre) / unit) ** 2


def _span(low: float, high: float) -> float:
    """Values that differ only by rounding are one value. So are those too small to divide by."""
    least = max(4 * math.ulp(max(-low, high)), sys.float_info.min * 1e20)
    return high - low if high - low > least else 0.0


@kernel
def _measure(
    values: Floats, weights: Floats, low: float, span: float
) -> tuple[float, float, float]:
    """In units of the span, so that neither a large offset nor a tiny scale costs digits."""
    weight, total, _ = _sums(values, weights, low, 1 / span if span else 0.0)
    if not span:
        return weight, low, 0.0
    mean = low + total / weight * span
    _, _, squares = _sums(values, weights, mean, 1 / span)
    return weight, mean, math.sqrt(squares / weight) * span


@reorders_sums
def _sums(
    values: Floats, weights: Floats, centre: float, factor: float
) -> tuple[float, float, float]:
    count = total = squares = 0.0
    for row in range(len(values)):
        present = not np.isnan(values[row])
        weight = (weights[row] if len(weights) else 1.0) if present else 0.0
        deviation = (values[row] - centre) * factor if present else 0.0
        count += weight
        total += weight * deviation
        squares += weight * deviation * deviation
    return count, total, squares


@dataclass(frozen=True)
class Distribution:
    """The distinct values and their weights. Beyond some thousands, neighbours are pooled."""

    points: Floats
    weights: Floats

    @classmethod
    def of(cls, values: Floats, weights: Floats) -> Self:
        present = ~np.isnan(values)
        if len(weights):
            points, point_of = np.unique(values[present], return_inverse=True)
            totals = np.bincount(point_of, weights[present])
        else:
            points, totals = np.unique(values[present], return_counts=True)
        if len(points) <= _MOST_POINTS:
            return cls(points, totals.astype(float))
        below = np.cumsum(totals) - totals
        shares = np.linspace(0, totals.sum(), _MOST_POINTS, endpoint=False)
        starts = np.unique(np.searchsorted(below[:-1], shares))
        pooled = np.add.reduceat(totals, starts).astype(float)
        return cls(
            points[0] + np.add.reduceat((points - points[0]) * totals, starts) / pooled, pooled
        )

    def __add__(self, other: Self) -> Self:
        return self.of(np.append(self.points, other.points), np.append(self.weights, other.weights))

    def quantiles(self, shares: Floats) -> Floats:
        # The margin keeps the rounding of the weights from choosing between two points.
        below = np.cumsum(self.weights) / self.weights.sum()
        return self.points[np.searchsorted(below[:-1], shares - 1e-9)]
