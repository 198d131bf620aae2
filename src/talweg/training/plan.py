"""The plan of the consensus rounds: options filled in for a table, and the steps that follow."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.rules import RULES, grown_batch_size
from talweg.training.objective import Objective
from talweg.training.options import METHODS, Options
from talweg.training.shards import Steps

GROWTH_EVERY = 5
"""Epochs between rises of the batch size, as in the Adadb paper."""

_PAPER_BATCH = 128
_PAPER_STEPS = 2_000
_TUNED_STEPS = 2_000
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
    squares = objective.features.squares
    method, tuned = METHODS[options.method], options.method == "auto"
    optimizer = options.optimizer or method.optimizer
    rule, shard = RULES[optimizer], max(objective.engine.shard_sizes)
    mean_square_norm = squares.sum() / objective.rows
    batch_size = _PAPER_BATCH
    if tuned:
        # A step updates every weight, so a wide model needs batches that outweigh that.
        outweighing = math.ceil(8 * len(squares) / mean_square_norm)
        batch_size = max(min(max(shard // _TUNED_STEPS, _PAPER_BATCH), 256), outweighing)
    batch_size = min(options.batch_size or batch_size, shard)
    if tuned:  # More workers take fewer steps each, and have the cores for another epoch.
        epochs = math.ceil(math.sqrt(objective.workers / 2))
    else:
        epochs = max(5, math.ceil(_PAPER_STEPS / math.ceil(shard / batch_size)))
    curvature = objective.loss.peak_curvature
    if rule.adaptive:
        # A flatter loss has its optimum further away, and many columns add up their moves.
        rate = rule.rate / math.sqrt(curvature * max(1, mean_square_norm / _USUAL_COLUMNS))
        if tuned:  # And more workers average more noise away.
            rate *= max(1, objective.workers / 8) ** (1 / 3)
    else:  # The trace of the Hessian bounds the curvature in any direction.
        rate = rule.rate / (curvature * mean_square_norm + objective.l2)
    return Plan(
        optimizer,
        options.learning_rate or float(rate),
        options.epochs or epochs,
        options.tau or method.tau,
        method.drift if options.drift is None else options.drift,
        batch_size,
        options.batch_growth,
        tuned,
    )


def planned_steps(
    plan: Plan, shard_sizes: Sequence[int], l2: float, seed: int
) -> Iterator[tuple[int, Steps]]:
    """The steps, in whole rounds of about an epoch, each with the epochs that are done by then.

    Every epoch cuts each shuffled shard into batches from a new random row, and takes them in
    random order. Rounds run on across the end of an epoch.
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
