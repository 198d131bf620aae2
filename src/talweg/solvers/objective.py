"""The objective: the rows' mean loss, plus the penalty."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from talweg.arrays import Floats
from talweg.engines.protocol import Engine
from talweg.losses.loss import Loss
from talweg.matrix.rows import Shard
from talweg.matrix.subsets import Arrays
from talweg.penalties import Penalty, PenaltyBlock
from talweg.runtime.cost_model import Workload
from talweg.solvers.passes import SUMS, PassSpec
from talweg.solvers.predictor import Predictor

Result = TypeVar("Result")


def cached_pass(function: Callable[[Any], Result]) -> "cached_property[Result]":
    """A `cached_property` that may wait for an engine.

    In Python 3.11 all instances share that one's lock. A fit would hold it while waiting for the
    Spark slots of another fit, which waits for the lock.
    """
    cached = cached_property(function)
    vars(cached)["lock"] = nullcontext()
    return cached


class Point(NamedTuple):
    weights: Floats
    value: float
    gradient: Floats
    """Of all that is smooth. Empty if it was not asked for."""
    mean_loss: float
    mean_curvature: float
    mean_square_gradient: float
    total_weight: float


@dataclass
class Traffic:
    """Rounds, and the bytes that they send between the server and the workers, both ways."""

    rounds: int = 0
    bytes: int = 0

    def add(self, rounds: int, workers: int, floats: int) -> None:
        self.rounds += rounds
        self.bytes += rounds * workers * floats * 8


class FeatureStats(NamedTuple):
    """What training needs to know of the encoded features."""

    level_bounds: list[int]
    """Where each category's features start, and where the sparse features do."""
    squares: Floats
    """Each feature's sum of squares over the rows, unweighted. For a level, that is its count.

    It is 0 for a bucket or a sparse feature that no row has, and an estimate for the features of
    splines and of crosses with a number.
    """
    reach: Floats
    """Each feature's largest magnitude."""
    occurrences: Floats
    """The rows in which each feature is not zero."""


@dataclass(frozen=True)
class Objective:
    engine: Engine
    features: FeatureStats
    spec: PassSpec
    intercepts: Floats
    """Those of the model without features."""
    penalty: Penalty
    traffic: Traffic = field(default_factory=Traffic)

    @property
    def loss(self) -> Loss:
        return self.spec.loss

    @property
    def family(self) -> Predictor:
        return self.spec.family

    @property
    def workers(self) -> int:
        return len(self.engine.shard_sizes)

    @cached_property
    def rows(self) -> int:
        return max(1, round(sum(self.engine.shard_sizes) * self.spec.share))

    @cached_property
    def sparse_entries(self) -> float:
        """A row's mean."""
        own = self.features.occurrences[self.features.level_bounds[-1] :]
        return float(own.sum()) / sum(self.engine.shard_sizes)

    @cached_property
    def work(self) -> Workload:
        bounds, family = self.features.level_bounds, self.family
        a_row = bounds[0], len(bounds) - 1 + self.sparse_entries
        where = self.workers, self.engine.costly_rounds
        return Workload(self.rows, *a_row, family.outputs, family.depth, *where)

    @property
    def magnitudes(self) -> Floats:
        """Each feature's usual size where it is not zero. Only sparse ones differ from 1."""
        sizes = np.sqrt(self.features.squares / np.maximum(self.features.occurrences, 1))
        return np.where(sizes > 1e-100, sizes, 1.0)

    @property
    def negligible(self) -> float:
        """A value that rounding cannot tell from 0. A deviance is a difference of larger terms."""
        return 1e-12 if self.loss.link == "log" else 1e-19

    @property
    def start(self) -> Floats:
        weights = np.zeros(self.family.size)
        self.family.linear(weights)[:, 0] = self.intercepts
        return weights

    @cached_pass
    def featureless(self) -> Point:
        """The point at `start`, without its gradient."""
        spec = replace(self.spec, family=Predictor(1, self.family.outputs))
        sums = self.total(partial(spec.featureless_sums, self.intercepts))
        loss, curvature, square, _ = (sums / max(sums[-1], 1e-300)).tolist()
        curvature /= self.family.outputs
        return Point(self.start, loss, sums[:0], loss, curvature, square, float(sums[-1]))

    @property
    def baseline(self) -> float:
        return self.featureless.mean_loss

    @cached_property
    def least_ridge(self) -> float:
        return self._least(self.penalty.ridge)

    @cached_property
    def least_lasso(self) -> float:
        return 0.0 if self.penalty.is_smooth else self._least(self.penalty.lasso)

    def _least(self, strengths: Floats) -> float:
        """On any feature but the intercept."""
        return float(self.family.linear(strengths)[:, 1:].min(initial=1e100))

    def on(self, share: float | None = None, **transform: Any) -> Self:
        """The same on other rows, or with other parameters of the loss."""
        spec, share = self.spec, self.spec.share if share is None else share
        spec = replace(spec, transform=spec.transform._replace(**transform), share=share)
        return replace(self, spec=spec)

    def under(self, penalty: Penalty) -> Self:
        return replace(self, penalty=penalty)

    def of_family(self, family: Predictor) -> Self:
        """Any further blocks of parameters get no penalty."""
        further = Penalty.of([PenaltyBlock(family.size - self.family.size)])
        penalty = Penalty.joined([self.penalty, further])
        return replace(self, spec=replace(self.spec, family=family), penalty=penalty)

    def unrounded(self) -> Self:
        return self.on(params=(self.spec.transform.params[0], 0.0))

    def total(self, function: Callable[[Shard], Floats], floats_sent: int = 0) -> Floats:
        """One round: the sum of `function` over the shards."""
        total = self.engine.total(function)
        self.traffic.add(1, self.workers, floats_sent + len(total))
        return total

    def collect(self, function: Callable[[Shard], Arrays]) -> list[Arrays]:
        """One round: what `function` gives for each shard."""
        parts = self.engine.collect(function)
        self.traffic.add(1, 1, sum(array.nbytes for part in parts for array in part) // 8)
        return parts

    def at(self, weights: Floats, with_gradient: bool = True) -> Point:
        """One pass over the data, at the nearest weights within the bounds."""
        weights = self.penalty.projected(weights)
        with np.errstate(over="ignore", invalid="ignore"):  # The caller deals with divergence.
            sums = self.total(partial(self.spec.sums, weights, with_gradient), len(weights))
            weight = max(float(sums[-1]), 1e-300)
            sums /= weight
            gradient, (loss, curvature, square, _) = sums[:-SUMS], sums[-SUMS:].tolist()
            pull = self.penalty.gradient(weights)
            if with_gradient:
                gradient += pull
            value = loss + float(pull.dot(weights)) / 2 + self.penalty.l1(weights)
            curvature /= self.family.outputs
            return Point(weights, value, gradient, loss, curvature, square, weight)

    def adopted(self, point: Point, other: Self) -> Point:
        """A point of an objective that differs only in its quadratic penalty, without a pass."""
        pull = self.penalty.gradient(point.weights) - other.penalty.gradient(point.weights)
        value = point.value + float(pull @ point.weights) / 2
        return point._replace(value=value, gradient=point.gradient + pull)

    def between(self, start: Point, end: Point, share: float) -> Point:
        """A quadratic's point that `share` of the way from `start` to `end`, without a pass."""
        step = (share - 1) * (end.weights - start.weights)
        gradient = end.gradient + (share - 1) * (end.gradient - start.gradient)
        gain = -float(step.dot(gradient) + step.dot(end.gradient)) / 2
        return self.predicted(end, step, gain, gradient)

    def predicted(
        self, point: Point, step: Floats, gain: float, gradient: Floats | None = None
    ) -> Point:
        """Where a step ends that is known to win `gain`."""
        weights, value = self.penalty.projected(point.weights + step), max(point.value - gain, 0.0)
        loss = max(value - self.penalty.value(weights), 0.0)
        return Point(weights, value, step[:0] if gradient is None else gradient, loss, *point[4:])

    def recentred(self, point: Point) -> Point:
        """Under softmax, take away what all classes share. No probability changes."""
        if self.family.outputs == 1 or not self.penalty.is_smooth:
            return point
        shared = np.tile(self.family.linear(point.weights).mean(axis=0), self.family.outputs)
        pull = self.penalty.gradient(shared)
        value, gradient = point.value - float(pull @ shared) / 2, point.gradient - pull
        return point._replace(weights=point.weights - shared, value=value, gradient=gradient)

    def noise(self, point: Point) -> float:
        """What rounding does to the value."""
        return 1e-13 * point.value + 1e-3 * self.negligible

    def is_local(self, step: Floats) -> bool:
        """Whether every row's curvature stays about the same along `step`, an outlier's too."""
        if self.loss.quadratic:
            return True
        return bool((np.abs(self.family.linear(step)) * self.features.reach).max() <= 0.1)

    def least_subgradient(self, point: Point) -> Floats:
        return self.penalty.least_subgradient(point.weights, point.gradient)

    def excess_bound(self, point: Point, least_curvatures: Floats | float = 0.0) -> float:
        """How far below `point` the minimum can be, by strong convexity: `Σ g² / (2 · ridge)`."""
        gradient, bound = self.least_subgradient(point), point.value
        if self.least_lasso:  # No better point has an l1 term above the present value.
            bound *= min(1.0, 2 * float(np.abs(gradient).max()) / self.least_lasso)
        curvatures = np.maximum(self.penalty.ridge, least_curvatures + 1e-100)
        intercepts = self.family.linear(curvatures)[:, 0]
        np.maximum(intercepts, min(self.least_ridge, point.mean_curvature), out=intercepts)
        return min(bound, float(gradient.dot(gradient / curvatures)) / 2)
