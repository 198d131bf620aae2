"""Training sees targets of unit scale, so that no rate or tolerance depends on their unit."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from talweg.arrays import Floats
from talweg.engines.protocol import Engine
from talweg.errors import TalwegError
from talweg.losses.loss import Loss, LossParams
from talweg.matrix.rows import Shard
from talweg.solvers.passes import TargetTransform

_BINS_A_UNIT = 1024
_UNITS = 4  # Quartiles lie within two standard deviations of the mean.
_NORMAL_IQR = 1.349


@dataclass(frozen=True)
class Scaling:
    loss: Loss
    parameter: float
    """The value of the loss's parameter."""
    centre: float
    unit: float
    """0 for a constant target."""
    intercepts: Floats
    """About the best scores without features."""
    total_weight: float
    mean_weight: float
    informative: float
    """The share of the rows that would tell as much if no kind of target were rare."""

    @property
    def transform(self) -> TargetTransform:
        factor = 1 / self.unit if self.unit else 0.0
        offset_factor = factor if self.loss.link == "identity" else 1.0
        return TargetTransform(
            (self.parameter, 0.0), self.centre, factor, offset_factor, 1 / self.mean_weight
        )

    @property
    def params(self) -> LossParams:
        """For targets in their own unit. Huber's delta counts in spreads."""
        in_spreads = self.loss.robust and not self.loss.kinked
        return self.parameter * (self.unit or 1.0) if in_spreads else self.parameter, 0.0

    @property
    def _degree(self) -> float:
        degree = self.loss.degree
        return degree(self.parameter) if callable(degree) else degree or 0.0

    @property
    def unit_noise(self) -> float:
        """A dispersion of 1, for scaled targets and weights."""
        return 1 / (self.mean_weight * self.unit**self._degree)

    def reported_loss(self, mean_loss: float) -> float:
        return max(mean_loss, 0.0) * self.loss.reported_factor * self.unit**self._degree

    def reported_objective(self, value: float) -> float:
        return value if self.loss.robust else value * self.unit**self._degree

    def penalty(self, own: float, power: int) -> float:
        """The factor of `Σ |w| ** power` that has the same optimum on scaled targets."""
        if self.loss.robust or not own or not self.unit:
            return own
        exponent = power * (self.loss.link == "identity") - self._degree
        return min(own * self.unit**exponent, 1e100)

    @property
    def score_unit(self) -> float:
        return self.unit if self.loss.link == "identity" else 1.0

    @property
    def score_centre(self) -> float:
        return math.log(self.unit) if self.loss.link == "log" else self.centre


def learn_scaling(engine: Engine, loss: Loss, parameter: float, classes: int) -> Scaling:
    rows = sum(engine.shard_sizes)
    sums = engine.total(partial(_moments, loss, classes, 0.0, 1.0))
    weight, peak = sums[:2].tolist()
    mean, square, mean_offset = (sums[2:5] / weight).tolist()
    centre, unit, informative = 0.0, 1.0, 1.0
    if loss.classifies:
        shares = sums[5:] / weight if loss.link == "softmax" else np.array([1 - mean, mean])
        logs = np.log(np.maximum(shares, 1e-300))
        intercepts = logs - logs.mean() if loss.link == "softmax" else np.diff(logs) - mean_offset
        informative = min(1.0, 4 * (1 - float(shares.max())))
    elif loss.link == "log":
        if not mean > 0:
            raise TalwegError(f"every target is 0, so the {loss.name} loss has no optimum")
        unit = 1.0 if loss.degree is None else mean
        intercepts = np.array([math.log(mean / unit) - mean_offset])
        informative = min(1.0, 4 * float(sums[5]) / rows)
    else:
        centre, variance, intercepts = mean, square - mean * mean, np.zeros(1)
        if 1e-3 * square < variance < math.inf and square > 1e-200:
            unit = math.sqrt(variance)
        else:
            centre, unit = _careful_spread(engine, loss, mean, peak)
        if loss.robust and unit:
            centre, unit = _robust_spread(engine, centre, unit)
        unit = 1.0 if loss.degree is None else unit
    return Scaling(loss, parameter, centre, unit, intercepts, weight, weight / rows, informative)


def _values(shard: Shard, less_offsets: bool) -> tuple[Floats, Floats | None]:
    """The targets, and their weights if they have any."""
    rows = slice(shard.start, shard.stop)
    values = shard.targets[rows]
    if less_offsets and len(shard.offsets):
        values = values - shard.offsets[rows]
    return values, shard.weights[rows] if len(shard.weights) else None


def _moments(loss: Loss, classes: int, centre: float, unit: float, shard: Shard) -> Floats:
    values, weights = _values(shard, less_offsets=loss.link == "identity")
    if (centre, unit) != (0.0, 1.0):
        values = (values - centre) / unit
    offsets = shard.offsets[shard.start : shard.stop]
    weighted = values if weights is None else values * weights
    with np.errstate(over="ignore"):
        sums = [
            len(values) if weights is None else weights.sum(),
            max(values.max(initial=0), -values.min(initial=0)),
            weighted.sum(),
            weighted @ values,
            offsets.sum() if weights is None or not len(offsets) else offsets @ weights,
        ]
    if loss.link == "softmax":
        sums += np.bincount(values.astype(int), weights, classes).tolist()
    elif loss.link == "log":
        sums.append(np.count_nonzero(values))
    return np.array(sums, np.float64)


def _careful_spread(engine: Engine, loss: Loss, mean: float, peak: float) -> tuple[float, float]:
    """The mean and deviation where a large offset or an extreme scale has cost them digits."""
    if not peak > 1e-280:
        return mean, 0.0
    sums = engine.total(partial(_moments, loss, 0, mean, peak))
    shift, square = (sums[2:4] / sums[0]).tolist()
    centre, deviation = mean + shift * peak, math.sqrt(max(square - shift * shift, 0.0)) * peak
    return centre, deviation if deviation > 2 * math.ulp(centre) else 0.0


def _robust_spread(engine: Engine, mean: float, deviation: float) -> tuple[float, float]:
    """The median, and the interquartile range as a normal's deviation, to three digits or so.

    Outliers inflate the deviation, so the histogram zooms in until the quartiles are apart. If they
    never are, most targets are one value, and the deviation has to do.
    """
    centre, unit = mean, deviation
    while unit > 1e-13 * abs(centre) and unit > 1e-30 * deviation:
        below = np.cumsum(engine.total(partial(_histogram, centre, unit)))
        bins = np.searchsorted(below, below[-1] * (np.array([0.25, 0.5, 0.75]) + 1e-9))
        low, middle, high = (bins / _BINS_A_UNIT - _UNITS).tolist()
        centre += middle * unit
        if high - low > 0.25:
            return centre, (high - low) * unit / _NORMAL_IQR
        unit *= high - low + 2 / _BINS_A_UNIT
    return centre, deviation


def _histogram(centre: float, unit: float, shard: Shard) -> Floats:
    values, weights = _values(shard, less_offsets=True)
    places = (np.clip((values - centre) / unit, -_UNITS, _UNITS) + _UNITS) * _BINS_A_UNIT + 0.5
    return np.bincount(places.astype(int), weights, 2 * _UNITS * _BINS_A_UNIT + 1).astype(float)
