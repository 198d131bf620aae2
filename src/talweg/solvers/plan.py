"""The plan of the consensus rounds: options filled in for a table, and the steps that follow."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.engines.protocol import Steps
from talweg.matrix.rows import BYTE_LEVELS
from talweg.options import METHODS, Options
from talweg.rules import RULES, Rule, grown_batch_size
from talweg.runtime.cost_model import sizes
from talweg.solvers.objective import Objective
from talweg.solvers.worker import PerWeight

GROWTH_EVERY = 5
"""Epochs between rises of the batch size, as in the Adadb paper."""

_PAPER_BATCH = 128
_ENOUGH_STEPS = 2_000  # To get near the optimum from the intercept.
_ROUNDS_AN_EPOCH = 16
_LONGEST_ROUND = 256
_USUAL_COLUMNS = 32
_MOST_STEPS_A_ROUND = 4_096  # Or the plan itself would grow with the rows.


@dataclass(frozen=True)
class Plan:
    optimizer: str
    learning_rate: float
    epochs: int
    tau: int
    drift: float
    batch_size: int
    batch_growth: float
    tuned: bool
    """Whether workers share their rule's state and the rate falls to zero, unlike the paper."""
    lazy_from: int
    fewest_steps: int = 1
    """Between two checks for divergence, which are otherwise an epoch apart."""


def make_plan(options: Options, objective: Objective) -> Plan:
    method, tuned = METHODS[options.method], options.method == "auto"
    optimizer, shard = options.optimizer or method.optimizer, max(objective.engine.shard_sizes)
    usual = min(max(shard // _ENOUGH_STEPS, _PAPER_BATCH), 256) if tuned else _PAPER_BATCH
    if objective.engine.costly_rounds and tuned:
        usual = max(usual, shard // _MOST_STEPS_A_ROUND)
    lazy_from, tau = _first_lazy(objective, options.batch_size or usual), method.tau
    if tuned:
        # A step updates all weights but the lazy, and a merge all, so the rows must outweigh that.
        batch_size = options.batch_size or max(
            usual, math.ceil(8 * lazy_from / objective.work.entries)
        )
        tau = max(
            tau, math.ceil(16 * objective.family.features / (batch_size * objective.work.entries))
        )
        if objective.family.is_linear:  # On shuffled shards more rounds would only add traffic.
            tau = max(tau, min(shard // (batch_size * _ROUNDS_AN_EPOCH), _LONGEST_ROUND))
        # More workers take fewer steps each, have the cores for more, and average more noise away.
        epochs = options.epochs or math.ceil(math.sqrt(objective.workers / 2))
        boldness = max(1, objective.workers / 8) ** (1 / 3)
        if objective.engine.costly_rounds:
            epochs, tau = options.epochs or 1, math.ceil(shard / batch_size)
    else:
        batch_size = options.batch_size or usual
        steps = math.ceil(shard / batch_size)
        epochs = options.epochs or max(5, math.ceil(_ENOUGH_STEPS / steps))
        # A constant rate leaves noise, which a longer run can afford to lessen.
        boldness = math.sqrt(min(1, _ENOUGH_STEPS / (steps * epochs)))
    return Plan(
        optimizer,
        options.learning_rate or _default_rate(RULES[optimizer], objective, boldness),
        epochs,
        options.tau or tau,
        method.drift if options.drift is None else options.drift,
        min(batch_size, shard),
        options.batch_growth,
        tuned,
        lazy_from,
    )


def _first_lazy(objective: Objective, batch_size: int) -> int:
    """Where the features begin of which a batch has only a small part."""
    bounds, features = objective.features.level_bounds, objective.family.features
    many = max(sizes().lazy_levels * batch_size, BYTE_LEVELS)
    for start, stop in pairwise(bounds):
        if stop - start > many:
            return start
    sparse = features - bounds[-1] > many * max(1.0, objective.sparse_entries / 4)
    return bounds[-1] if sparse else features


def _default_rate(rule: Rule, objective: Objective, boldness: float) -> float:
    curvature = objective.loss.usual_curvature
    columns = float(objective.features.squares.sum()) / objective.rows  # A row's mean squared norm.
    if rule.adaptive:
        columns = (
            columns if objective.family.is_linear else objective.work.entries
        )  # `_paces` evens them out.
        # A flatter loss has its optimum further away, and many columns add up their moves.
        return boldness * rule.rate / math.sqrt(curvature * max(1, columns / _USUAL_COLUMNS))
    # The trace of the Hessian bounds the curvature in any direction. A bolder rate may diverge.
    return (
        min(boldness, 1)
        * rule.rate
        / (curvature * columns + float(objective.family.linear(objective.penalty.ridge).max()))
    )


def per_weight(plan: Plan, objective: Objective) -> PerWeight:
    return PerWeight(_penalties(plan, objective), _paces(plan, objective), plan.lazy_from)


def _penalties(plan: Plan, objective: Objective) -> Floats:
    """A lazy feature is penalised only in the batches that have it, and so much the more."""
    family, counts = objective.family, np.maximum(objective.features.occurrences, 1.0)
    if plan.lazy_from == family.features:
        return objective.penalty.ridge
    probabilities = -np.expm1(counts * (-plan.batch_size / objective.rows))
    probabilities[: plan.lazy_from] = 1.0
    penalties = objective.penalty.ridge.copy()
    for block in family.blocks(penalties).values():
        block /= probabilities[:, None]
    return penalties


def _paces(plan: Plan, objective: Objective) -> Floats:
    """L-BFGS follows only a linear model's steps, so others' must suit unscaled features."""
    if objective.family.is_linear or not RULES[plan.optimizer].adaptive:
        return np.empty(0)
    return 1 / objective.magnitudes[objective.features.level_bounds[-1] :]


def planned_steps(plan: Plan, shard_sizes: Sequence[int], seed: int) -> Iterator[tuple[int, Steps]]:
    """The steps, in whole rounds of about an epoch, each with the epochs that are done by then.

    Every epoch cuts each shuffled shard into batches from a new random row. Rounds run on across
    the end of an epoch.
    """
    random = np.random.default_rng([seed, 1])
    rows = np.array(shard_sizes)[:, None]
    waiting: list[tuple[Integers, Integers, Floats]] = []
    taken = planned = 0
    for epoch in range(plan.epochs):
        size = grown_batch_size(
            plan.batch_size, plan.batch_growth, epoch, GROWTH_EVERY, cap=max(shard_sizes)
        )
        count = math.ceil(max(shard_sizes) / size)
        order = np.tile(np.arange(count), (len(rows), 1))
        if epoch:  # The first epoch is random as it stands, and reading in order is quicker.
            order = random.permuted(order, axis=1)
        remaining = 1 - (epoch + np.arange(count) / count) / plan.epochs
        waiting.append(
            (
                (random.integers(rows) + order * size) % rows,
                np.full(count, size),
                plan.learning_rate * (remaining if plan.tuned else np.ones(count)),
            )
        )
        planned += count
        ready = planned - taken
        if epoch < plan.epochs - 1:
            ready = ready - ready % plan.tau if ready >= plan.fewest_steps else 0
        if ready:
            offsets, sizes, rates = (np.hstack(parts) for parts in zip(*waiting, strict=True))
            waiting = [(offsets[:, ready:], sizes[ready:], rates[ready:])]
            now = offsets[:, :ready].copy(), sizes[:ready], rates[:ready]
            yield epoch + 1, Steps(*now, taken, plan.tau, plan.drift)
            taken += ready
