"""The objective: `mean loss + l2/2 * |w|² + l1 * |w|₁`, the intercepts unpenalised."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np

from talweg.arrays import Floats
from talweg.models.form import Form
from talweg.models.losses import Loss
from talweg.tables.encoding.encoder import Features
from talweg.tables.rows import Shard
from talweg.training.passes import SUMS, Problem
from talweg.training.shards import Arrays, Engine


class Point(NamedTuple):
    weights: Floats
    value: float
    gradient: Floats
    """Of all but the l1 term. Empty if it was not asked for."""
    mean_loss: float
    mean_curvature: float
    mean_square_slope: float
    total_weight: float


@dataclass
class Traffic:
    """Rounds, and the bytes that they send between the server and the workers, both ways."""

    rounds: int = 0
    bytes: int = 0

    def add(self, rounds: int, workers: int, floats: int) -> None:
        self.rounds += rounds
        self.bytes += rounds * workers * floats * 8


@dataclass(frozen=True)
class Objective:
    engine: Engine
    features: Features
    problem: Problem
    intercepts: Floats
    """Those of the model without features."""
    occurrences: Floats
    """The rows in which each feature is not zero."""
    l2: float
    l1: float = 0.0
    factor_l2: Floats | float = 0.0
    """Each feature's penalty on its factors."""
    traffic: Traffic = field(default_factory=Traffic)

    @property
    def loss(self) -> Loss:
        return self.problem.loss

    @property
    def form(self) -> Form:
        return self.problem.form

    @property
    def workers(self) -> int:
        return len(self.engine.shard_sizes)

    @cached_property
    def rows(self) -> int:
        return max(1, round(sum(self.engine.shard_sizes) * self.problem.share))

    @cached_property
    def sparse_entries(self) -> float:
        """A row's mean."""
        own = self.occurrences[self.features.level_bounds[-1] :]
        return float(own.sum()) / sum(self.engine.shard_sizes)

    @property
    def magnitudes(self) -> Floats:
        """Each feature's usual size where it is not zero. Only sparse ones differ from 1."""
        sizes = np.sqrt(self.features.squares / np.maximum(self.occurrences, 1))
        return np.where(sizes > 1e-100, sizes, 1.0)

    @property
    def entries(self) -> float:
        """A row's mean number of features that are not zero."""
        bounds = self.features.level_bounds
        return bounds[0] + len(bounds) - 1 + self.sparse_entries

    @property
    def cells(self) -> float:
        """The work of one pass."""
        return self.rows * self.entries * self.form.outputs

    @property
    def negligible(self) -> float:
        """A value that rounding cannot tell from 0. A deviance is a difference of larger terms."""
        return 1e-12 if self.loss.link == "log" else 1e-19

    @property
    def start(self) -> Floats:
        weights = np.zeros(self.form.size)
        self.form.linear(weights)[:, 0] = self.intercepts
        return weights

    @cached_property
    def featureless(self) -> Point:
        """The point at `start`, without its gradient."""
        problem = replace(self.problem, form=Form(1, self.form.outputs))
        sums = self.total(partial(problem.featureless_sums, self.intercepts))
        loss, curvature, square, _ = (sums / max(sums[-1], 1e-300)).tolist()
        curvature /= self.form.outputs
        return Point(self.start, loss, sums[:0], loss, curvature, square, float(sums[-1]))

    @property
    def baseline(self) -> float:
        return self.featureless.mean_loss

    @cached_property
    def penalties(self) -> Floats:
        """Each weight's l2."""
        penalties = np.full(self.form.size, self.l2)
        self.form.linear(penalties)[:, 0] = 0.0
        self.form.factors(penalties)[:] = np.reshape(self.factor_l2, (-1, 1))
        return penalties

    def on(self, share: float | None = None, **goal: Any) -> Self:
        """The same on other rows, or with another shape of the loss."""
        problem = self.problem
        share = problem.share if share is None else share
        return replace(
            self, problem=replace(problem, goal=problem.goal._replace(**goal), share=share)
        )

    def with_l2(self, l2: float) -> Self:
        return replace(self, l2=l2)

    def unrounded(self) -> Self:
        return self.on(shape=(self.problem.goal.shape[0], 0.0))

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
        """One pass over the data."""
        with np.errstate(over="ignore", invalid="ignore"):  # The caller deals with divergence.
            sums = self.total(partial(self.problem.sums, weights, with_gradient), len(weights))
            weight = max(float(sums[-1]), 1e-300)
            sums /= weight
            gradient, (loss, curvature, square, _) = sums[:-SUMS], sums[-SUMS:].tolist()
            pull = self.penalties * weights
            if with_gradient:
                gradient += pull
            value = loss + float(pull.dot(weights)) / 2 + self.l1_term(weights)
            curvature /= self.form.outputs
            return Point(weights, value, gradient, loss, curvature, square, weight)

    def adopted(self, point: Point, other: Self) -> Point:
        """A point of an objective that differs only in its l2, without a pass."""
        pull = (self.penalties - other.penalties) * point.weights
        value = point.value + float(pull @ point.weights) / 2
        return point._replace(value=value, gradient=point.gradient + pull)

    def between(self, start: Point, end: Point, share: float) -> Point:
        """A quadratic's point that `share` of the way from `start` to `end`, without a pass."""
        step = (share - 1) * (end.weights - start.weights)
        gradient = end.gradient + (share - 1) * (end.gradient - start.gradient)
        gain = -float(step.dot(gradient) + step.dot(end.gradient)) / 2
        return self.predicted(end, step, gain, gradient)

    def recentred(self, point: Point) -> Point:
        """Under softmax, take away what all classes share. No probability changes."""
        if self.form.outputs == 1 or self.l1:
            return point
        shared = np.tile(self.form.linear(point.weights).mean(axis=0), self.form.outputs)
        pull = self.penalties * shared
        value, gradient = point.value - float(pull @ shared) / 2, point.gradient - pull
        return point._replace(weights=point.weights - shared, value=value, gradient=gradient)

    def penalty(self, weights: Floats) -> float:
        return float((self.penalties * weights).dot(weights)) / 2 + self.l1_term(weights)

    def l1_term(self, weights: Floats) -> float:
        return self.l1 * float(np.abs(self.form.linear(weights)[:, 1:]).sum()) if self.l1 else 0.0

    def l1_change(self, weights: Floats, step: Floats) -> float:
        return self.l1_term(weights + step) - self.l1_term(weights) if self.l1 else 0.0

    def noise(self, point: Point) -> float:
        """What rounding does to the value."""
        return 1e-13 * point.value + 1e-3 * self.negligible

    def is_local(self, step: Floats) -> bool:
        """Whether every row's curvature stays about the same along `step`, an outlier's too."""
        if self.loss.quadratic:
            return True
        return bool((np.abs(self.form.linear(step)) * self.features.reach).max() <= 0.1)

    def least_slope(self, point: Point) -> Floats:
        """The shortest subgradient, which is zero only at the optimum."""
        slope = point.gradient
        if self.l1:
            pull = np.copysign(self.l1, point.weights)
            np.copyto(pull, -slope.clip(-self.l1, self.l1), where=point.weights == 0)
            slope = slope + pull
            self.form.linear(slope)[:, 0] = self.form.linear(point.gradient)[:, 0]
        return slope

    def excess_bound(self, point: Point, least_curvatures: Floats | float = 0.0) -> float:
        """How far below `point` the minimum can be, if only the penalties curve: `|g|² / 2 l2`."""
        slope, bound = self.least_slope(point), point.value
        if self.l1:  # No better point has an l1 term above the present value.
            bound *= min(1.0, 2 * float(np.abs(slope).max()) / self.l1)
        curvatures = np.maximum(least_curvatures, max(self.l2, 1e-100))
        return min(bound, float(slope.dot(slope / curvatures)) / 2)

    def predicted(
        self, point: Point, step: Floats, gain: float, gradient: Floats | None = None
    ) -> Point:
        """Where a step ends that is known to win `gain`."""
        weights, value = point.weights + step, max(point.value - gain, 0.0)
        loss = max(value - self.penalty(weights), 0.0)
        return Point(weights, value, step[:0] if gradient is None else gradient, loss, *point[4:])


def count_occurrences(engine: Engine, features: Features) -> Floats:
    first_sparse, counts = features.level_bounds[-1], features.squares
    if first_sparse < len(counts):
        counts = engine.total(partial(_sparse_counts, len(counts)))
        counts[:first_sparse] = features.squares[:first_sparse]
    return counts


def _sparse_counts(features: int, shard: Shard) -> Floats:
    starts, found, _ = shard.rows.sparse
    own = found[starts[shard.start] : starts[shard.stop]]
    return np.bincount(own, minlength=features).astype(float)
