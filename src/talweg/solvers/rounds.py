"""The consensus rounds, with a roll-back when the steps diverge."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import numpy as np

from talweg.arrays import Floats
from talweg.engines.protocol import Steps
from talweg.errors import TalwegError
from talweg.rules import RULES
from talweg.solvers.monitor import FitMonitor
from talweg.solvers.objective import Objective, Point
from talweg.solvers.plan import Plan, per_weight, planned_steps
from talweg.solvers.worker import LocalSteps

_DIVERGED = 3.0  # Times the objective of the intercept alone.
MOST_ROLLBACKS = 200
_CHECKED_ROWS = (
    100_000  # Unless the model is linear, a pass is only a check, and costs half an epoch.
)
_ROWS_A_CHECKPOINT = 20_000_000


@dataclass(frozen=True)
class ConsensusState:
    server: Floats
    workers: Floats
    rounds: int = 0
    rollbacks: int = 0

    @classmethod
    def fresh(cls, weights: Floats, plan: Plan, workers: int) -> Self:
        lines = len(RULES[plan.optimizer].state)
        private = 0 if plan.tuned else lines
        server = np.zeros((1 + lines - private, len(weights)))
        server[0] = weights
        return cls(server, np.zeros((workers, private, len(weights))))

    @property
    def shrink(self) -> float:
        """What the roll-backs have left of the learning rate."""
        return 0.25**self.rollbacks

    def copy(self) -> Self:
        return replace(self, server=self.server.copy(), workers=self.workers.copy())


def run_consensus(
    objective: Objective,
    plan: Plan,
    state: ConsensusState,
    seed: int,
    monitor: FitMonitor,
    stage: str,
) -> tuple[ConsensusState, Point]:
    """Take the plan's steps from `state`, or from where the `stage` was last kept."""
    engine, is_linear = objective.engine, objective.family.is_linear
    program = LocalSteps(objective.spec, RULES[plan.optimizer], per_weight(plan, objective))
    checked = objective if is_linear else objective.on(min(1.0, _CHECKED_ROWS / objective.rows))
    stage, anchor, taken = f"{stage}-{objective.workers}-workers", state, 0
    first = state.server[0]
    at_first = cache(lambda: _smooth(checked, checked.at(first, with_gradient=False)))
    if kept := monitor.checkpoint.recall(stage):
        taken, rounds, rollbacks = kept["counts"].tolist()
        state = ConsensusState(kept["server"], kept["workers"], rounds, rollbacks)
    monitor.progress("Training", 0, plan.epochs)
    done = 0
    for epochs, steps in planned_steps(plan, engine.shard_sizes, seed):
        if steps.taken + len(steps.rates) < taken:
            continue
        while True:
            state = state.copy()
            for part in _parts(steps, taken, objective, monitor):
                part = part._replace(rates=part.rates * state.shrink)
                engine.run_rounds(program, part, state.server, state.workers)
                state = replace(state, rounds=state.rounds + math.ceil(len(part.rates) / part.tau))
                counts = [part.taken + len(part.rates), state.rounds, state.rollbacks]
                monitor.checkpoint.keep(
                    stage, server=state.server, workers=state.workers, counts=counts
                )
            point = checked.at(state.server[0], with_gradient=is_linear)
            if _smooth(checked, point) <= _DIVERGED * checked.baseline + objective.negligible:
                break
            # Steps cannot be blamed for where they began.
            if _smooth(checked, point) <= _DIVERGED * at_first():
                break
            state, taken = replace(anchor, rounds=state.rounds, rollbacks=state.rollbacks + 1), 0
            if state.rollbacks > MOST_ROLLBACKS:
                raise TalwegError(f"{plan.optimizer} diverges on this table at any learning rate")
        monitor.record(point, passes=epochs - done)
        monitor.progress("Training", epochs, plan.epochs)
        anchor, done = state, epochs
    return state, point


def _smooth(objective: Objective, point: Point) -> float:
    """The part of the objective that the steps are sure to lower."""
    if not objective.family.is_linear:
        return point.mean_loss
    return point.value - objective.penalty.l1(point.weights)


def _parts(steps: Steps, taken: int, objective: Objective, monitor: FitMonitor) -> Iterator[Steps]:
    """The steps after those `taken`, in whole rounds, cut where a checkpoint is due."""
    count = length = len(steps.rates)
    if monitor.checkpoint.folder:
        a_round = steps.tau * int(steps.batch_sizes[0]) * objective.workers
        rounds = 1 if objective.engine.costly_rounds else max(1, _ROWS_A_CHECKPOINT // a_round)
        length = steps.tau * rounds
    for first in range(max(0, taken - steps.taken), count, length):
        yield steps.part(first, first + length)
