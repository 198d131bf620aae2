"""Where a number's knots go: at quantiles, and closer together in the tails."""

import math
from functools import cache

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.columns.fitted import NumberColumn
from talweg.tables.buffers import SECONDS_A_DAY

_SORTED_ROWS = 1 << 16


def knots_of(number: NumberColumn, values: Floats, intervals: int) -> tuple[Floats, Integers]:
    """From standardised values in a random order: knots in the data's own units, and their rows.

    A date has one more just after its last, which holds for all later dates.
    """
    if not math.isfinite(number.scale):
        return np.array([number.mean]), np.ones(1, np.int64)
    some = values[:_SORTED_ROWS]
    points, repeats = np.unique(some[~np.isnan(some)], return_counts=True)
    kept, counts = spread(repeats, intervals)
    knots = np.r_[number.low, _in_own_units(number, points[kept]), number.high]
    knots, counts = knots.clip(number.low, number.high), np.r_[0, counts, 0]
    for end in (number.low, number.high):
        knots[np.abs(knots - end) <= 1e-13 * max(abs(end), abs(number.mean))] = end
    if number.kind == "date":
        step = min(1.0, (number.high - number.low) / len(knots))
        knots, counts = np.append(knots, number.high + step), np.append(counts, 0)
    stored = as_standardised(number, knots, values.dtype == np.float64)
    firsts = np.flatnonzero(np.diff(np.maximum.accumulate(stored), prepend=-np.inf))
    return knots[firsts], np.add.reduceat(counts, firsts)


def spread(counts: Integers, intervals: int) -> tuple[Integers, Integers]:
    """Of points with these counts, which to keep, and the count that is nearest to each."""
    if len(counts) <= intervals + 1:
        return np.arange(len(counts)), counts
    # A value that fills many quantiles, as zero often does, must leave knots for the others.
    largest = np.sort(counts)[::-1][:intervals]
    levels = (counts.sum() - np.cumsum(largest) + largest) / np.arange(intervals, 0, -1)
    capped = np.minimum(counts, levels.min()) + 1e-3
    ranks, shares = np.cumsum(capped) - capped / 2, _chebyshev_nodes(intervals)
    places = np.interp(ranks[0] + shares * (ranks[-1] - ranks[0]), ranks, np.arange(len(ranks)))
    kept = np.unique(np.rint(places).astype(np.int64))
    return kept, np.add.reduceat(counts, np.append(0, (kept[:-1] + kept[1:]) // 2 + 1))


@cache
def _chebyshev_nodes(intervals: int) -> Floats:
    return (1 - np.cos(np.linspace(0, np.pi, intervals + 1))) / 2


def as_standardised(number: NumberColumn, values: Floats, precise: bool) -> Floats:
    """Exactly as rows hold them."""
    stored = (values - number.mean) * (1 / number.scale)
    return stored if precise else stored.astype(np.float32).astype(np.float64)


def _in_own_units(number: NumberColumn, stored: Floats) -> Floats:
    """Without the digits that storing them has made up."""
    values = stored.astype(np.float64) * number.scale + number.mean
    error = np.spacing(np.abs(stored)).astype(np.float64) * number.scale
    error += 2 * np.spacing(np.abs(values) + abs(number.mean))
    unit = 10.0 ** np.floor(-np.log10(error.clip(1e-290)))
    if number.kind == "date":
        unit = np.where(error * SECONDS_A_DAY < 0.5, SECONDS_A_DAY, SECONDS_A_DAY / 60)
    return np.rint(values * unit) / unit
