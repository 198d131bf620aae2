"""Prediction intervals, by normalised conformal prediction on held-out rows.

A row's conformity score is its residual over the semi-deviation, on that side, of rows with a like
prediction. So intervals widen where errors do, and lean the way that they do.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from talweg.arrays import Floats
from talweg.errors import TalwegError, counted

_MOST_BINS, _ROWS_A_BIN = 20, 200
_MOST_LEVELS = 2_000


@dataclass(frozen=True)
class Calibration:
    rows: int
    is_relative: bool
    """Whether residuals count in roots of the prediction, as suits a log link past the bins."""
    is_positive: bool
    """Whether no target was below zero."""
    centres: Floats
    """Of the bins of predictions."""
    spreads: Floats
    """For each bin, the semi-deviations below and above."""
    levels: Floats
    """They ascend. Each is the share of new rows whose score is within its limit."""
    limits: Floats

    @classmethod
    def of(cls, means: Floats, targets: Floats, weights: Floats, is_relative: bool) -> Self:
        count = min(_MOST_BINS, max(1, len(means) // _ROWS_A_BIN))
        edges = np.quantile(means, np.arange(1, count) / count, method="lower")
        bins = np.unique(np.searchsorted(edges, means), return_inverse=True)[1]

        def mean_of(values: Floats) -> Floats:
            return np.bincount(bins, weights * values) / np.bincount(bins, weights)

        residuals = (targets - means) / _units(means, is_relative)
        unit = np.abs(residuals).max() or 1.0  # So that no square overflows.
        squares = np.square([(side * residuals / unit).clip(0) for side in (-1, 1)])
        # One more row of the usual size keeps a bin's spread from being zero.
        usual = np.average(squares.sum(axis=0), weights=weights) / np.bincount(bins)
        spreads = unit * np.sqrt([mean_of(own) + usual / _ROWS_A_BIN + 1e-100 for own in squares])
        facts = len(means), is_relative, bool(targets.min() >= 0), mean_of(means), spreads
        below, above = cls(*facts, means, means)._spreads_at(means)
        scores = np.maximum((means - targets) / below, (targets - means) / above)
        order = np.argsort(scores)
        # A weight may be a count or a precision, so a share has to hold by weight and by rows.
        by_weight, by_rows = (
            np.cumsum(x[order]) / (x.sum() + x.mean()) for x in (weights, weights > 0)
        )
        levels = np.minimum(by_weight, by_rows)
        # Wide intervals are the usual ones, so the levels that are kept crowd towards 1.
        shares = 1 - np.linspace(1, 0, _MOST_LEVELS) ** 2
        kept = np.unique(np.rint(shares * (len(order) - 1)).astype(np.int64))
        return cls(*facts, levels[kept], scores[order[kept]])

    def limit(self, level: float) -> float:
        if (at := int(np.searchsorted(self.levels, level - 1e-12))) == len(self.levels):
            needed = math.ceil(level / (1 - level) - 1e-9)
            raise TalwegError(
                f"an interval of {level:g} needs at least {needed:,} "
                f"held-out rows, and the model was calibrated on {counted(self.rows, 'row')}"
            )
        return float(self.limits[at])

    def bounds(self, means: Floats, level: float) -> tuple[Floats, Floats]:
        below, above = self.limit(level) * self._spreads_at(means)
        least = 0.0 if self.is_positive else -math.inf
        return np.maximum(means - below, least), np.maximum(means + above, least)

    def _spreads_at(self, means: Floats) -> Floats:
        spreads = np.array([np.interp(means, self.centres, side) for side in self.spreads])
        return spreads * _units(means, self.is_relative)


def _units(means: Floats, is_relative: bool) -> Floats | float:
    return np.sqrt(means) + 1e-100 if is_relative else 1.0
