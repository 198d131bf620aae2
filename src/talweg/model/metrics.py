"""How good a model's scores are. A tally of some rows adds to that of any others.

Rows that are not weighted come with an empty array of weights.
"""

import math
from dataclasses import dataclass
from operator import add
from typing import Self

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.compiling.kernels import kernel, reorders_sums, specialise
from talweg.losses.kernel import CURVATURE, TARGET, WEIGHT, loss_derivatives, loss_ingredients
from talweg.losses.loss import Loss, LossParams
from talweg.model.ranking import Ranked

Metrics = dict[str, float | None]
"""A metric that is undefined is None."""

_NAMES = {
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R²",
    "auc": "ROC AUC",
    "f1": "macro F1",
    "log_likelihood": "mean log-likelihood",
}
_TILE = 1 << 14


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
        return cls(*_error_sums(means, targets, weights))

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
    ranked: tuple[Ranked, ...]
    """The rows of each class, if there are two."""

    @classmethod
    def of(cls, scores: Floats, targets: Floats, weights: Floats) -> Self:
        counts = np.zeros((3, max(2, len(scores))))
        _count(targets, likeliest(scores), weights, counts)
        if len(scores) > 2:
            return cls(counts, ())
        odds = scores[0] if len(scores) == 1 else scores[1] - scores[0]
        own = (np.flatnonzero(targets == label) for label in (0, 1))
        return cls(counts, tuple(Ranked.of(odds, weights, rows) for rows in own))

    def __add__(self, other: Self) -> "Hits":
        return Hits(self.counts + other.counts, tuple(map(add, self.ranked, other.ranked)))

    def metrics(self, loss: Loss) -> Metrics:
        actual, given, both = self.counts
        accuracy = float(both.sum() / actual.sum())
        if not self.ranked:
            seen = actual + given > 0
            return {
                "accuracy": accuracy,
                "f1": float(np.mean(2 * both[seen] / (actual + given)[seen])),
            }
        return {
            "accuracy": accuracy,
            "precision": _ratio(both[1], given[1]),
            "recall": _ratio(both[1], actual[1]),
            "auc": _ratio(self.ranked[0].pairs_below(self.ranked[1]), actual[0] * actual[1]),
        }


@dataclass(frozen=True)
class Tally:
    rows: int
    rows_without_target: int
    weight: float
    total_loss: float
    log_likelihood: float
    """Under a loss whose parameter is estimated. Deviances at two values do not compare."""
    details: Errors | Hits

    @classmethod
    def of(
        cls, loss: Loss, params: LossParams, scores: Floats, targets: Floats, weights: Floats
    ) -> Self:
        """`scores` has a line for each output."""
        log_likelihood = 0.0
        if loss.classifies:
            details: Errors | Hits = Hits.of(scores, targets, weights)
        else:
            details = Errors.of(means := loss.mean(scores)[0], targets, weights)
            if loss.log_likelihood:
                by_row = loss.log_likelihood(means, targets, params[0])
                log_likelihood = float(by_row @ weights if len(weights) else by_row.sum())
        total = _total_loss(loss, params, scores, targets, weights)
        weight = float(weights.sum() if len(weights) else len(targets))
        return cls(len(targets), 0, weight, total, log_likelihood, details)

    def __add__(self, other: Self) -> "Tally":
        return Tally(*(own + vars(other)[name] for name, own in vars(self).items()))

    def metrics(self, loss: Loss) -> Metrics:
        return {
            "rows": self.rows,
            "rows_without_target": self.rows_without_target,
            "loss": loss.reported_factor * max(self.total_loss, 0.0) / self.weight,
            **({"log_likelihood": self.log_likelihood / self.weight} if loss.estimates else {}),
            **self.details.metrics(loss),
        }


def likeliest(scores: Floats) -> np.ndarray:
    """The position of each row's most probable label."""
    return (scores[0] > 0).view(np.int8) if len(scores) == 1 else scores.argmax(axis=0)


def _total_loss(
    loss: Loss, params: LossParams, scores: Floats, targets: Floats, weights: Floats
) -> float:
    add_up, total = specialise(loss_derivatives, **loss_ingredients(loss)), 0.0
    cells = np.empty((CURVATURE + len(scores), min(_TILE, len(targets))))
    cells[WEIGHT] = 1.0
    for start in range(0, len(targets), _TILE):
        rows = slice(start, start + _TILE)
        count = len(targets[rows])
        cells[TARGET, :count] = targets[rows]
        if len(weights):
            cells[WEIGHT, :count] = weights[rows]
        total += add_up(scores[:, rows].copy(), cells, count, params)[0]
    return total


@kernel
@reorders_sums
def _error_sums(means: Floats, targets: Floats, weights: Floats) -> tuple[float, ...]:
    """The fields of `Errors`."""
    first = targets[0] if len(targets) else 0.0  # So a constant has no spread at all.
    total = above_first = spread = squared = absolute = covered = 0.0
    for row in range(len(targets)):
        weight = weights[row] if len(weights) else 1.0
        total += weight
        above_first += weight * (targets[row] - first)
    mean = first + (above_first / total if total else 0.0)
    for row in range(len(targets)):
        weight = weights[row] if len(weights) else 1.0
        deviation, error = targets[row] - mean, means[row] - targets[row]
        spread += weight * deviation * deviation
        squared += weight * error * error
        absolute += weight * abs(error)
        covered += weight if error >= 0 else 0.0
    return total, mean, spread, squared, absolute, covered


@kernel
def _count(targets: Floats, given: Integers, weights: Floats, counts: Floats) -> None:
    for row in range(len(targets)):
        actual, weight = int(targets[row]), weights[row] if len(weights) else 1.0
        counts[0, actual] += weight
        counts[1, given[row]] += weight
        counts[2, actual] += weight * (actual == given[row])


def _ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def named_metrics(metrics: Metrics, loss: Loss) -> Metrics:
    """Under the names that a person reads."""
    names = _NAMES | {"loss": loss.reported_as}
    return {names.get(key, key.replace("_", " ")): value for key, value in metrics.items()}
