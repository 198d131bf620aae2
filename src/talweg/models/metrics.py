"""How good a model's scores are. A tally of some rows adds to that of any others."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from talweg.arrays import Floats
from talweg.compiling.kernels import specialise
from talweg.models.losses import Loss, Shape
from talweg.models.terms import CURVATURE, TARGET, WEIGHT, into_slopes, loss_ingredients

Metrics = dict[str, float | None]
"""A metric that is undefined is None."""

_NAMES = {"rmse": "RMSE", "mae": "MAE", "r2": "R²", "auc": "ROC AUC", "f1": "macro F1"}
_TILE = 1 << 14
_MOST_RANKED = 1 << 21
_RANKED_BITS = 14  # Of a score's mantissa, once there are more. That moves AUC by under 1e-6.


@dataclass(frozen=True)
class Errors:
    """A regression's weighted sums."""

    weight: float
    mean: float
    spread: float
    """The targets' squared deviations from their mean."""
    squared: float
    absolute: float
    covered: float
    """The weight of the targets at or below their prediction."""

    @classmethod
    def of(cls, means: Floats, targets: Floats, weights: Floats) -> Self:
        weight, errors = float(weights.sum()), means - targets
        first = float(targets[0]) if len(targets) else 0.0  # So a constant has no spread at all.
        mean = first + float(weights @ (targets - first)) / (weight or 1.0)
        cells = np.square(targets - mean), np.square(errors), np.abs(errors), errors >= 0
        return cls(weight, mean, *(float(weights @ cell) for cell in cells))

    def __add__(self, other: Self) -> "Errors":
        weight, apart = self.weight + other.weight, other.mean - self.mean
        share = other.weight / (weight or 1.0)
        return Errors(
            weight,
            self.mean + share * apart,
            self.spread + other.spread + self.weight * share * apart * apart,
            self.squared + other.squared,
            self.absolute + other.absolute,
            self.covered + other.covered,
        )

    def metrics(self, loss: Loss) -> Metrics:
        return {
            "rmse": math.sqrt(self.squared / self.weight),
            "mae": self.absolute / self.weight,
            "r2": 1 - self.squared / self.spread if self.spread else None,
            **({"coverage": self.covered / self.weight} if loss.kinked else {}),
        }


@dataclass(frozen=True)
class Hits:
    """A classifier's weighted counts."""

    counts: Floats
    """By class: the rows that have it, those that were given it, and those that are both."""
    ranked: tuple[Floats, ...]
    """For each of two classes, its rows' scores in order, above their weights."""

    @classmethod
    def of(cls, scores: Floats, targets: Floats, weights: Floats) -> Self:
        classes, actual, given = max(2, len(scores)), targets.astype(np.intp), likeliest(scores)
        pairs = (actual, weights), (given, weights), (actual, weights * (actual == given))
        counts = np.array([np.bincount(labels, each, classes) for labels, each in pairs], float)
        own = [actual == label for label in range(2 * (classes == 2))]
        odds = scores[-1] - (scores[0] if len(scores) > 1 else 0.0)
        return cls(counts, tuple(_ranked(odds[rows], weights[rows]) for rows in own))

    def __add__(self, other: Self) -> "Hits":
        joined = (np.hstack(pair) for pair in zip(self.ranked, other.ranked, strict=True))
        return Hits(self.counts + other.counts, tuple(_ranked(*lines) for lines in joined))

    def metrics(self, loss: Loss) -> Metrics:
        actual, given, both = self.counts
        accuracy = float(both.sum() / actual.sum())
        if not self.ranked:
            seen = actual + given > 0
            return {
                "accuracy": accuracy,
                "f1": float(np.mean(2 * both[seen] / (actual + given)[seen])),
            }
        (zeros, zero_weights), (ones, one_weights) = self.ranked
        below = np.append(0.0, np.cumsum(zero_weights))
        # Twice the pairs in the right order, with a tie counting half.
        ordered = sum(
            one_weights @ below[zeros.searchsorted(ones, side)] for side in ("left", "right")
        )
        return {
            "accuracy": accuracy,
            "precision": _ratio(both[1], given[1]),
            "recall": _ratio(both[1], actual[1]),
            "auc": _ratio(ordered, 2 * actual[0] * actual[1]),
        }


@dataclass(frozen=True)
class Tally:
    rows: int
    rows_without_target: int
    weight: float
    total_loss: float
    details: Errors | Hits

    @classmethod
    def of(cls, loss: Loss, shape: Shape, scores: Floats, targets: Floats, weights: Floats) -> Self:
        """`scores` has a line for each output."""
        details = (
            Hits.of(scores, targets, weights)
            if loss.classifies
            else Errors.of(loss.mean(scores)[0], targets, weights)
        )
        total = _total_loss(loss, shape, scores, targets, weights)
        return cls(len(targets), 0, float(weights.sum()), total, details)

    def __add__(self, other: Self) -> "Tally":
        return Tally(*(own + vars(other)[name] for name, own in vars(self).items()))

    def metrics(self, loss: Loss) -> Metrics:
        return {
            "rows": self.rows,
            "rows_without_target": self.rows_without_target,
            "loss": loss.reported_factor * max(self.total_loss, 0.0) / self.weight,
            **self.details.metrics(loss),
        }


def likeliest(scores: Floats) -> np.ndarray:
    """The position of each row's most probable label."""
    return (scores[0] > 0).view(np.int8) if len(scores) == 1 else scores.argmax(axis=0)


def _total_loss(
    loss: Loss, shape: Shape, scores: Floats, targets: Floats, weights: Floats
) -> float:
    add_up, total = specialise(into_slopes, **loss_ingredients(loss)), 0.0
    cells = np.empty((CURVATURE + len(scores), min(_TILE, len(targets))))
    for start in range(0, len(targets), _TILE):
        rows = slice(start, start + _TILE)
        count = len(targets[rows])
        cells[TARGET, :count], cells[WEIGHT, :count] = targets[rows], weights[rows]
        total += add_up(scores[:, rows].copy(), cells, count, shape)[0]
    return total


def _ranked(scores: Floats, weights: Floats) -> Floats:
    if len(scores) and weights.min() == weights.max():
        scores = np.sort(scores)
    else:
        order = np.argsort(scores)
        scores, weights = scores[order], weights[order]
    if len(scores) > _MOST_RANKED:
        scores = (scores.view(np.int64) & (-1 << (52 - _RANKED_BITS))).view(np.float64)
        firsts = np.flatnonzero(np.diff(scores, prepend=-np.inf))
        scores, weights = scores[firsts], np.add.reduceat(weights, firsts)
    return np.array([scores, weights])


def _ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def named_metrics(metrics: Metrics, loss: Loss) -> Metrics:
    """Under the names that a person reads."""
    names = _NAMES | {"loss": loss.reported_as}
    return {names.get(key, key.replace("_", " ")): value for key, value in metrics.items()}
