"""The plan of the consensus rounds: options filled in for a table, and the steps that follow."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.rules import RULES, Rule, grown_batch_size
from talweg.training.objective import Objective
from talweg.training.options import METHODS, Options
from talweg.training.shards import Steps

GROWTH_EVERY = 5
"""Epochs between rises of the batch size, as in the Adadb paper."""

_PAPER_BATCH = 128
_ENOUGH_STEPS = 2_000
_USUAL_COLUMNS = 32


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


def make_plan(options: Options, objective: Objective) -> Plan:
    method, tuned = METHODS[options.method], options.method == "auto"
    optimizer, shard = options.optimizer or method.optimizer, max(objective.engine.shard_sizes)
    squares = objective.features.squares
    columns = float(squares.sum()) / objective.rows  # A row's mean squared norm.
    if tuned:
        # A step updates every weight, so a wide model needs batches that outweigh that.
        usual = min(max(shard // _ENOUGH_STEPS, _PAPER_BATCH), 256)
        batch_size = options.batch_size or max(usual, math.ceil(8 * len(squares) / columns))
        # More workers take fewer steps each, have the cores for more, and average more noise away.
        epochs = options.epochs or math.ceil(math.sqrt(objective.workers / 2))
        boldness = max(1, objective.workers / 8) ** (1 / 3)
    else:
        batch_size = options.batch_size or _PAPER_BATCH
        steps = math.ceil(shard / batch_size)
        epochs = options.epochs or max(5, math.ceil(_ENOUGH_STEPS / steps))
        # A constant rate leaves noise, which a longer run can afford to lessen.
        boldness = math.sqrt(min(1, _ENOUGH_STEPS / (steps * epochs)))
    return Plan(
        optimizer,
        options.learning_rate or _default_rate(RULES[optimizer], objective, columns, boldness),
        epochs,
        options.tau or method.tau,
        method.drift if options.drift is None else options.drift,
        min(batch_size, shard),
        options.batch_growth,
        tuned,
    )


def _default_rate(rule: Rule, objective: Objective, columns: float, boldness: float) -> float:
    curvature = objective.loss.peak_curvature
    if rule.adaptive:
        # A flatter loss has its optimum further away, and many columns add up their moves.
        return boldness * rule.rate / math.sqrt(curvature * max(1, columns / _USUAL_COLUMNS))
    # The trace of the Hessian bounds the curvature in any direction. A bolder rate may diverge.
    return min(boldness, 1) * rule.rate / (curvature * columns + objective.l2)


def planned_steps(
    plan: Plan, shard_sizes: Sequence[int], l2: float, seed: int
) -> Iterator[tuple[int, Steps]]:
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
            ready -= ready % plan.tau
        if ready:
            offsets, sizes, rates = (np.hstack(parts) for parts in zip(*waiting, strict=True))
            waiting = [(offsets[:, ready:], sizes[ready:], rates[ready:])]
            now = offsets[:, :ready].copy(), sizes[:ready], rates[:ready]
            yield epoch + 1, Steps(*now, taken, plan.tau, plan.drift, l2)
            taken += ready
