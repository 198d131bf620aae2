"""The penalty on a model's parameters, made of a block for each term."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise, starmap
from typing import NamedTuple, Self

import numpy as np

from talweg.arrays import Floats


class PenaltyBlock(NamedTuple):
    """`ridge/2 · |w|² + wᵀ·roughness·w / 2 + lasso · |w|₁`, for `lower <= w <= upper`."""

    size: int
    ridge: float | Floats = 0.0
    lasso: float = 0.0
    roughness: Floats | None = None
    """Symmetric and positive semi-definite."""
    lower: float | Floats = -math.inf
    upper: float | Floats = math.inf

    @property
    def is_smooth(self) -> bool:
        return not (self.lasso or np.isfinite(self.lower).any() or np.isfinite(self.upper).any())


@dataclass(frozen=True, eq=False)
class Penalty:
    """Its blocks as vectors, with an entry for each parameter."""

    ridge: Floats
    lasso: Floats
    """Empty if the penalty is smooth, and so are the bounds."""
    lower: Floats
    upper: Floats
    roughness: Sequence[tuple[slice, Floats]]

    @classmethod
    def of(cls, blocks: Sequence[PenaltyBlock]) -> Self:
        lengths = [block.size for block in blocks]
        places = list(starmap(slice, pairwise(accumulate(lengths, initial=0))))
        ridge, roughness = np.empty(places[-1].stop), []
        for at, block in zip(places, blocks, strict=True):
            ridge[at] = block.ridge
            roughness += [] if block.roughness is None else [(at, block.roughness)]
        is_smooth = all(block.is_smooth for block in blocks)
        lasso, lower, upper = np.empty((3, 0 if is_smooth else len(ridge)))
        for at, block in zip(places, () if is_smooth else blocks, strict=False):
            lasso[at], lower[at], upper[at] = block.lasso, block.lower, block.upper
        return cls(ridge, lasso, lower, upper, roughness)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """On one vector of parameters after another. All are smooth, or none is."""
        starts = accumulate((len(part.ridge) for part in parts), initial=0)
        roughness = [
            (slice(start + at.start, start + at.stop), matrix)
            for start, part in zip(starts, parts, strict=False)
            for at, matrix in part.roughness
        ]
        vectors = zip(*((x.ridge, x.lasso, x.lower, x.upper) for x in parts), strict=True)
        ridge, lasso, lower, upper = map(np.concatenate, vectors)
        return cls(ridge, lasso, lower, upper, roughness)

    @property
    def is_smooth(self) -> bool:
        """Whether it has neither a lasso nor bounds."""
        return not len(self.lasso)

    @cached_property
    def has_bounds(self) -> bool:
        return bool(np.isfinite(self.lower).any() or np.isfinite(self.upper).any())

    @cached_property
    def is_zero(self) -> bool:
        """Within any bounds."""
        return not (self.lasso.any() or self.roughness or self.ridge.any())

    @cached_property
    def strength(self) -> float:
        """The largest ridge."""
        return float(self.ridge.max())

    def scaled(self, factor: float) -> Self:
        """With its quadratic part times `factor`."""
        roughness = [(at, factor * matrix) for at, matrix in self.roughness]
        return replace(self, ridge=factor * self.ridge, roughness=roughness)

    def holding(self, weights: Floats) -> Self:
        """With a ridge that pins those of the `weights` that are at a bound."""
        if not self.has_bounds:
            return self
        is_held = (weights == self.lower) | (weights == self.upper)
        return replace(self, ridge=np.where(is_held, 1e30, self.ridge))

    def gradient(self, weights: Floats) -> Floats:
        """Of the quadratic part. It is also that part's Hessian times `weights`."""
        gradient = self.ridge * weights
        for at, matrix in self.roughness:
            gradient[at] += matrix @ weights[at]
        return gradient

    def l1(self, weights: Floats) -> float:
        return 0.0 if self.is_smooth else float(self.lasso.dot(np.abs(weights)))

    def value(self, weights: Floats) -> float:
        if not (self.is_smooth or np.array_equal(self.projected(weights), weights)):
            return math.inf
        return float(self.gradient(weights).dot(weights)) / 2 + self.l1(weights)

    def projected(self, weights: Floats) -> Floats:
        """The nearest within the bounds."""
        return weights if self.is_smooth else weights.clip(self.lower, self.upper)

    def least_subgradient(self, weights: Floats, gradient: Floats) -> Floats:
        """Given the `gradient` of all that is smooth. It is zero only at the optimum."""
        if self.is_smooth:
            return gradient
        downwards = gradient + np.where(weights > 0, self.lasso, -self.lasso)
        upwards = gradient + np.where(weights < 0, -self.lasso, self.lasso)
        falls = np.maximum(downwards, 0) * (weights > self.lower)
        return falls + np.minimum(upwards, 0) * (weights < self.upper)
