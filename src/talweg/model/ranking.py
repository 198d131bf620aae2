"""The scores of one class in order, from which ROC AUC follows."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.compiling.kernels import kernel
from talweg.runtime.cost_model import sizes

_RANKED_BITS = 14  # Of a score's mantissa, once they are pooled. That moves AUC by under 1e-6.


@dataclass(frozen=True)
class Ranked:
    scores: Floats
    weights: Floats
    """Empty if each score has the weight 1."""
    is_pooled: bool = False
    """Whether the scores are rounded, and equal ones are merged, to bound the memory."""

    @classmethod
    def of(cls, scores: Floats, weights: Floats, rows: Integers) -> Self:
        own = scores.take(rows)
        if len(weights):
            order = np.argsort(own)
            return cls(own.take(order), weights.take(rows).take(order))._bounded()
        own.sort()
        return cls(own, weights)._bounded()

    def __add__(self, other: Self) -> "Ranked":
        is_pooled = self.is_pooled or other.is_pooled
        both = [each._pooled() if is_pooled else each for each in (self, other)]
        scores = np.concatenate([each.scores for each in both])
        if not any(len(each.weights) for each in both):
            scores.sort()
            return Ranked(scores, self.weights)._bounded()
        order = np.argsort(scores, kind="stable")  # It merges sorted runs in one pass.
        weights = np.concatenate([each._all_weights for each in both])
        merged = Ranked(scores.take(order), weights.take(order))
        return merged._pooled() if is_pooled else merged._bounded()

    def pairs_below(self, other: Self) -> float:
        """The weight of the pairs in which the other score is the higher. A tie counts half."""
        is_pooled = self.is_pooled or other.is_pooled
        low, high = (each._pooled() if is_pooled else each for each in (self, other))
        return _pairs_below(low.scores, low.weights, high.scores, high.weights)

    @property
    def _all_weights(self) -> Floats:
        return self.weights if len(self.weights) else np.ones(len(self.scores))

    def _bounded(self) -> Self:
        return self._pooled() if len(self.scores) > sizes().most_ranked else self

    def _pooled(self) -> Self:
        if self.is_pooled or not len(self.scores):
            return self
        scores = (self.scores.view(np.int64) & (-1 << (52 - _RANKED_BITS))).view(np.float64)
        firsts = np.flatnonzero(np.append(True, scores[1:] != scores[:-1]))
        if len(self.weights):
            weights = np.add.reduceat(self.weights, firsts)
        else:
            weights = np.diff(firsts, append=len(scores)).astype(np.float64)
        return type(self)(scores[firsts], weights, True)


@kernel
def _pairs_below(lows: Floats, low_weights: Floats, highs: Floats, high_weights: Floats) -> float:
    pairs = below = tied = 0.0
    at = 0
    for row in range(len(highs)):
        if row == 0 or highs[row] != highs[row - 1]:
            below, tied = below + tied, 0.0
            while at < len(lows) and lows[at] <= highs[row]:
                weight = low_weights[at] if len(low_weights) else 1.0
                if lows[at] < highs[row]:
                    below += weight
                else:
                    tied += weight
                at += 1
        pairs += (below + 0.5 * tied) * (high_weights[row] if len(high_weights) else 1.0)
    return pairs
