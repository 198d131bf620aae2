"""How good a model's scores are."""

import math

import numpy as np

from talweg.arrays import Floats
from talweg.compiling.kernels import INGREDIENT, reorders_sums, specialise
from talweg.models.losses import Loss, Terms

loss_terms: Terms = INGREDIENT


def measure(loss: Loss, scores: Floats, targets: Floats) -> dict[str, float | None]:
    """`loss` is the mean squared error or the log loss. A metric that is undefined is None."""
    total = specialise(_total_loss, loss_terms=loss.terms)(scores, targets)
    reported = loss.reported_factor * total / len(scores)
    if loss.classifies:
        return {"loss": reported, **_classification(scores, targets > 0)}
    variance = float(targets.var())
    return {
        "loss": reported,
        "rmse": math.sqrt(reported),
        "mae": float(np.abs(scores - targets).mean()),
        "r2": 1 - reported / variance if variance else None,
    }


@reorders_sums
def _total_loss(scores: Floats, targets: Floats) -> float:
    total = 0.0
    for row in range(len(scores)):
        total += loss_terms(scores[row], targets[row])[0]
    return total


def _classification(scores: Floats, positive: np.ndarray) -> dict[str, float | None]:
    ones, zeros = np.sort(scores[positive]), np.sort(scores[~positive])
    hits, false_alarms = int((ones > 0).sum()), int((zeros > 0).sum())
    # Twice the pairs in the right order, with a tie counting half.
    ordered = int(zeros.searchsorted(ones, "left").sum() + zeros.searchsorted(ones, "right").sum())
    return {
        "accuracy": (hits + len(zeros) - false_alarms) / len(scores),
        "precision": _ratio(hits, hits + false_alarms),
        "recall": _ratio(hits, len(ones)),
        "auc": _ratio(ordered, 2 * len(ones) * len(zeros)),
    }


def _ratio(part: int, whole: int) -> float | None:
    return part / whole if whole else None
