"""A worker's loop: mini-batch gradients and the local rule. Kernels compile these functions."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.compiling import vector_math
from talweg.compiling.barrier import wait
from talweg.compiling.intrinsics import read_column, write_column
from talweg.compiling.kernels import INGREDIENT, inlined, specialise
from talweg.consensus import merge
from talweg.engines.protocol import Steps, Team
from talweg.matrix.entries import wide_block, wide_blocks
from talweg.matrix.rows import Shard
from talweg.rules.updates import Rule, Update, Values
from talweg.solvers.passes import PassSpec, Scratch, TargetTransform, add_rows

update: Update = INGREDIENT
OPTIONS: Values = INGREDIENT
HELD: int = INGREDIENT
WIDTHS: tuple[int, ...] = INGREDIENT
DEPTH: int = INGREDIENT
LAZY: bool = INGREDIENT

Step = tuple[float, float, float]
"""What turns a batch's sum into its mean, the step counted from 1, and the learning rate."""


class PerWeight(NamedTuple):
    penalties: Floats
    """What a step adds to each weight's gradient, over that weight."""
    paces: Floats
    """The factors of the learning rate for the last features, if they need any."""
    lazy_from: int
    """From this feature on, a step moves only those that its batch has."""


@dataclass(frozen=True)
class LocalSteps:
    """A `WorkerProgram`: lines 4 to 11 of CASGD's Algorithm 1, with any rule."""

    spec: PassSpec
    rule: Rule
    each: PerWeight

    @property
    def name(self) -> str:
        return self.rule.update.__qualname__

    @property
    def _ingredients(self) -> dict[str, Any]:
        lazy = self.each.lazy_from < self.spec.family.features
        return {**self.spec.ingredients, **rule_ingredients(self.rule), "LAZY": lazy}

    def run_round(self, shard: Shard, steps: Steps, held: Floats) -> None:
        spec, run = self.spec, specialise(_local_steps, **self._ingredients)
        scratch = np.zeros(held.shape[1]), spec.scratch(shard.rows)
        run(spec.ready(shard), spec.transform, steps, self.each, 0, 0, held, *scratch)

    def run_rounds(
        self, team: Team, thread: int, steps: Steps, server: Floats, held: Floats
    ) -> None:
        spec, run = self.spec, specialise(_run_rounds, **self._ingredients)
        for start, stop in list(pairwise(team.bounds.tolist()))[thread :: team.threads]:
            spec.ready(team.whole._replace(start=start, stop=stop))
        scratch = np.zeros(server.shape[1]), spec.scratch(team.whole.rows)
        run(team, thread, spec.transform, steps, self.each, server, held, *scratch)


def rule_ingredients(rule: Rule) -> dict[str, Any]:
    return {
        "update": rule.update,
        "OPTIONS": tuple(rule.options.values()),
        "HELD": 1 + len(rule.state),
        "exp": vector_math.exp,
    }


def _run_rounds(
    team: Team,
    thread: int,
    transform: TargetTransform,
    steps: Steps,
    each: PerWeight,
    server: Floats,
    workers: Floats,
    gradient: Floats,
    scratch: Scratch,
) -> None:
    """In each round: this thread's workers' local steps, then its slice of the merge."""
    whole, bounds, shares, threads, barrier = team
    start, stop = len(gradient) * thread // threads, len(gradient) * (thread + 1) // threads
    for first in range(0, len(steps.rates), steps.tau):
        for k in range(thread, len(workers), threads):
            shard = Shard(*whole[:-2], bounds[k], bounds[k + 1])
            for line in range(len(server)):
                shared, own = server[line], workers[k, line]
                for weight in range(len(shared)):
                    own[weight] = shared[weight]
            _local_steps(shard, transform, steps, each, k, first, workers[k], gradient, scratch)
        if not wait(barrier, threads):
            return
        merge(server, workers, shares, steps.drift, start, stop)
        if not wait(barrier, threads):
            return


@inlined
def _local_steps(
    shard: Shard,
    transform: TargetTransform,
    steps: Steps,
    each: PerWeight,
    worker: int,
    first: int,
    held: Floats,
    gradient: Floats,
    scratch: Scratch,
) -> None:
    """One worker's round, from step `first` of `steps`. `gradient` is zero, and is left so."""
    rows, outputs = shard.stop - shard.start, len(scratch.tile.scores)
    paced = len(gradient) // (outputs * DEPTH) - len(each.paces)
    for index in range(first, min(first + steps.tau, len(steps.rates)) if rows else 0):
        size, at = min(steps.batch_sizes[index], rows), steps.offsets[worker, index] % rows
        add_rows(shard, transform, shard.start + at, size, held[0], gradient, scratch, held[:0])
        step = 1.0 / size, steps.taken + index + 1.0, steps.rates[index]
        _move_features(held, gradient, each.penalties, outputs, 0, min(paced, each.lazy_from), step)
        if DEPTH > 1:
            for feature in range(paced, each.lazy_from):
                _move_feature(held, gradient, each, outputs, feature, step)
        if LAZY:
            ahead = min(size, rows - at)
            for start, count in ((shard.start + at, ahead), (shard.start, size - ahead)):
                for block in range(wide_blocks(shard.rows)):
                    codes, base = wide_block(shard.rows, block, start, count)
                    if base >= each.lazy_from or not base:
                        _move_each(codes, base, held, gradient, each, outputs, step)


def _move_each(
    codes: Integers,
    first: int,
    held: Floats,
    gradient: Floats,
    each: PerWeight,
    outputs: int,
    step: Step,
) -> None:
    """Move the lazy features that a batch has."""
    penalties = each.penalties
    for at in range(len(codes)):
        feature = first + codes[at]
        if not gradient[feature]:  # An earlier row of the batch had it.
            continue
        if DEPTH > 1 or outputs > 1:
            _move_feature(held, gradient, each, outputs, feature, step)
        else:
            weight = np.uint64(feature)
            before = read_column(held, weight, HELD)
            write_column(held, weight, _moved(before, gradient[weight], penalties[weight], step))
            gradient[weight] = 0.0


def _move_feature(
    held: Floats, gradient: Floats, each: PerWeight, outputs: int, feature: int, step: Step
) -> None:
    from_end = feature - len(gradient) // (outputs * DEPTH)
    rate = step[2] * (each.paces[from_end] if -from_end <= len(each.paces) else 1.0)
    paced = step[0], step[1], rate
    _move_features(held, gradient, each.penalties, outputs, feature, feature + 1, paced)


def _move_features(
    held: Floats,
    gradient: Floats,
    penalties: Floats,
    outputs: int,
    start: int,
    stop: int,
    step: Step,
) -> None:
    features, first = len(gradient) // (outputs * DEPTH), 0
    for width in WIDTHS:
        for _ in range(outputs):
            move_weights(
                held, gradient, penalties, first + start * width, first + stop * width, step
            )
            first += features * width


def move_weights(
    held: Floats, gradient: Floats, penalties: Floats, start: int, stop: int, step: Step
) -> None:
    for weight in range(np.uint64(start), np.uint64(stop)):
        before = read_column(held, weight, HELD)
        write_column(held, weight, _moved(before, gradient[weight], penalties[weight], step))
        gradient[weight] = 0.0


def _moved(held: Values, total: float, penalty: float, step: Step) -> Values:
    return update(held, total * step[0] + penalty * held[0], step[1], step[2], OPTIONS)
