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
from talweg.losses.kernel import CURVATURE, LOSS, TARGET, WEIGHT, loss_derivatives, loss_ingredients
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
    "constant_loss": "that of a constant",
    "explained": "share of that explained",
    "gini": "Gini",
}
_TILE = 1 << 14
_CLEAR_ERRORS = 2.0
_LARGE_SHARE = 0.1  # Such a gain needs half the evidence, as one huge row can drown the rest.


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
    expected: float
    """The total of the predictions."""
    ranked: tuple[Ranked, ...]
    """Under a log link: the rows by their weights, and by their amounts."""

    @classmethod
    def of(cls, loss: Loss, means: Floats, targets: Floats, weights: Floats) -> Self:
        ranked: tuple[Ranked, ...] = ()
        if loss.link == "log":
            amounts = targets * weights if len(weights) else targets
            every, some = np.arange(len(means)), np.flatnonzero(targets)
            ranked = Ranked.of(means, weights, every), Ranked.of(means, amounts, some)
        return cls(*_error_sums(means, targets, weights), ranked)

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
            self.expected + other.expected,
            tuple(map(add, self.ranked, other.ranked)),
        )

    def metrics(self, loss: Loss) -> Metrics:
        actual = self.mean * self.weight
        return {
            "rmse": math.sqrt(self.squared / self.weight),
            "mae": self.absolute / self.weight,
            "r2": 1 - self.squared / self.spread if self.spread else None,
            **({"coverage": self.covered / self.weight} if loss.kinked else {}),
            **(_of_ranks(self.ranked, self.weight, actual, self.expected) if self.ranked else {}),
        }


@dataclass(frozen=True)
class Hits:
    """A classifier's weighted counts."""

    counts: Floats
    """By class: the rows that have it, those that were given it, and those that are both."""
    ranked: tuple[Ranked, ...]
    """The rows of each class, if there are two."""
    expected: float = 0.0
    """Likewise, the total probability of the later."""

    @classmethod
    def of(
        cls, loss: Loss, scores: Floats, targets: Floats, weights: Floats, threshold: float | None
    ) -> Self:
        counts = np.zeros((3, max(2, len(scores))))
        _count(targets, likeliest(scores, threshold), weights, counts)
        if len(scores) > 2:
            return cls(counts, ())
        odds, own = log_odds(scores), (np.flatnonzero(targets == label) for label in (0, 1))
        ranked = tuple(Ranked.of(odds, weights, rows) for rows in own)
        return cls(counts, ranked, _weighted_sum(loss.mean(scores)[-1], weights))

    def __add__(self, other: Self) -> "Hits":
        ranked = tuple(map(add, self.ranked, other.ranked))
        return Hits(self.counts + other.counts, ranked, self.expected + other.expected)

    def metrics(self, loss: Loss) -> Metrics:
        actual, given, both = self.counts
        accuracy = float(both.sum() / actual.sum())
        if not self.ranked:
            seen = actual + given > 0
            return {
                "accuracy": accuracy,
                "f1": float(np.mean(2 * both[seen] / (actual + given)[seen])),
            }
        ranks = _of_ranks(self.ranked, actual[0], actual[1], self.expected)
        return {
            "accuracy": accuracy,
            "precision": _ratio(both[1], given[1]),
            "recall": _ratio(both[1], actual[1]),
            "auc": None if ranks["gini"] is None else (1 + ranks["gini"]) / 2,
            **ranks,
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
    constant_loss: float
    """NaN if the model has no constant to compare with."""
    squared_gains: float
    """Of each row's weighted loss over the constant's."""

    @classmethod
    def of(
        cls,
        loss: Loss,
        params: LossParams,
        scores: Floats,
        targets: Floats,
        weights: Floats,
        constant: Floats | None = None,
        threshold: float | None = None,
    ) -> Self:
        """`scores` has a line for each output, and so have the scores of the `constant`."""
        log_likelihood = 0.0
        if loss.classifies:
            details: Errors | Hits = Hits.of(loss, scores, targets, weights, threshold)
        else:
            details = Errors.of(loss, means := loss.mean(scores)[0], targets, weights)
            if loss.log_likelihood:
                by_row = loss.log_likelihood(means, targets, params[0])
                log_likelihood = _weighted_sum(by_row, weights)
        losses = row_losses(loss, params, scores, targets, weights)
        baseline = squares = math.nan
        if constant is not None:
            own = row_losses(loss, params, constant, targets, weights)
            with np.errstate(over="ignore", invalid="ignore"):
                baseline, squares = float(own.sum()), float(np.square(own - losses).sum())
        weight = float(weights.sum() if len(weights) else len(targets))
        sums = weight, float(losses.sum()), log_likelihood
        return cls(len(targets), 0, *sums, details, baseline, squares)

    def __add__(self, other: Self) -> "Tally":
        return Tally(*(own + vars(other)[name] for name, own in vars(self).items()))

    def metrics(self, loss: Loss) -> Metrics:
        unit = loss.reported_factor / self.weight
        return {
            "rows": self.rows,
            "rows_without_target": self.rows_without_target,
            "loss": unit * max(self.total_loss, 0.0),
            **(self._beside_constant(unit) if math.isfinite(self.constant_loss) else {}),
            **({"log_likelihood": self.log_likelihood / self.weight} if loss.estimates else {}),
            **self.details.metrics(loss),
        }

    def _beside_constant(self, unit: float) -> Metrics:
        """It beats the constant if a paired test says so."""
        baseline = max(self.constant_loss, 0.0)
        gain = baseline - max(self.total_loss, 0.0)
        error = math.sqrt(max(self.squared_gains - gain * gain / self.rows, 0.0))
        errors = _CLEAR_ERRORS / 2 if gain > _LARGE_SHARE * baseline else _CLEAR_ERRORS
        return {
            "constant_loss": unit * baseline,
            "explained": _ratio(gain, baseline),
            "beats_constant": gain > errors * error + 1e-9 * baseline,
        }


def log_odds(scores: Floats) -> Floats:
    """Of the later of two classes."""
    return scores[0] if len(scores) == 1 else scores[1] - scores[0]


def likeliest(scores: Floats, threshold: float | None = None) -> np.ndarray:
    """The position of each row's most probable label, or of two, the later above a `threshold`."""
    if threshold is None and len(scores) > 1:
        return scores.argmax(axis=0)
    cut = 0.0 if threshold is None else math.log(threshold / (1 - threshold))
    return (log_odds(scores) > cut).view(np.int8)


def row_losses(
    loss: Loss, params: LossParams, scores: Floats, targets: Floats, weights: Floats
) -> Floats:
    """Weighted."""
    derive, losses = specialise(loss_derivatives, **loss_ingredients(loss)), np.empty(len(targets))
    cells = np.empty((CURVATURE + len(scores), min(_TILE, len(targets))))
    cells[WEIGHT] = 1.0
    for start in range(0, len(targets), _TILE):
        rows = slice(start, start + _TILE)
        count = len(targets[rows])
        cells[TARGET, :count] = targets[rows]
        if len(weights):
            cells[WEIGHT, :count] = weights[rows]
        derive(scores[:, rows].copy(), cells, count, params)
        losses[rows] = cells[LOSS, :count]
    return losses


def _of_ranks(ranked: tuple[Ranked, ...], rows: float, actual: float, expected: float) -> Metrics:
    """Gini is twice the area between the ordered Lorenz curve and the diagonal."""
    below = _ratio(ranked[0].pairs_below(ranked[1]), rows * actual)
    gini = None if below is None else 2 * below - 1
    return {"gini": gini, "actual_over_expected": _ratio(actual, expected)}


def _weighted_sum(values: Floats, weights: Floats) -> float:
    return float(values @ weights if len(weights) else values.sum())


@kernel
@reorders_sums
def _error_sums(
    means: Floats, targets: Floats, weights: Floats
) -> tuple[float, float, float, float, float, float, float]:
    """The sums of `Errors`."""
    first = targets[0] if len(targets) else 0.0  # So a constant has no spread at all.
    total = above_first = spread = squared = absolute = covered = expected = 0.0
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
        expected += weight * means[row]
    return total, mean, spread, squared, absolute, covered, expected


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
    """The figures, under the names that a person reads."""
    names = _NAMES | {"loss": loss.reported_as}
    figures = ((key, value) for key, value in metrics.items() if key != "beats_constant")
    return {names.get(key, key.replace("_", " ")): value for key, value in figures}
