"""The consensus rounds, with a roll-back when the steps diverge."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import numpy as np

from talweg.arrays import Floats
from talweg.errors import TalwegError
from talweg.rules import RULES
from talweg.training.journal import Journal
from talweg.training.objective import Objective, Point
from talweg.training.plan import Plan, per_weight, planned_steps
from talweg.training.shards import Learner, Steps

_DIVERGED = 3.0  # Times the objective of the intercept alone.
_MOST_ROLLBACKS = 200
_CHECKED_FOR_FACTORS = 100_000  # Rows. Their pass is only a check, and costs half an epoch.
_ROWS_A_CHECKPOINT = 20_000_000


@dataclass(frozen=True)
class State:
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
    objective: Objective, plan: Plan, state: State, seed: int, journal: Journal, stage: str
) -> tuple[State, Point]:
    """Take the plan's steps from `state`, or from where the `stage` was last kept."""
    engine, learner = objective.engine, Learner(objective.problem, RULES[plan.optimizer])
    is_linear = not objective.form.rank
    checked = (
        objective if is_linear else objective.on(min(1.0, _CHECKED_FOR_FACTORS / objective.rows))
    )
    stage, anchor, taken = f"{stage}-{objective.workers}-workers", state, 0
    first = state.server[0]
    at_first = cache(lambda: _smooth(checked, checked.at(first, with_gradient=False)))
    if kept := journal.checkpoint.recall(stage):
        taken, rounds, rollbacks = kept["counts"].tolist()
        state = State(kept["server"], kept["workers"], rounds, rollbacks)
    journal.progress("Training", 0, plan.epochs)
    done = 0
    for epochs, steps in planned_steps(plan, engine.shard_sizes, per_weight(plan, objective), seed):
        if steps.taken + len(steps.rates) < taken:
            continue
        while True:
            state = state.copy()
            for part in _parts(steps, taken, objective, journal):
                part = part._replace(rates=part.rates * state.shrink)
                engine.run_rounds(learner, part, state.server, state.workers)
                state = replace(state, rounds=state.rounds + math.ceil(len(part.rates) / part.tau))
                counts = [part.taken + len(part.rates), state.rounds, state.rollbacks]
                journal.checkpoint.keep(
                    stage, server=state.server, workers=state.workers, counts=counts
                )
            point = checked.at(state.server[0], with_gradient=is_linear)
            if _smooth(checked, point) <= _DIVERGED * checked.baseline + objective.negligible:
                break
            # Steps cannot be blamed for where they began.
            if _smooth(checked, point) <= _DIVERGED * at_first():
                break
            state, taken = replace(anchor, rounds=state.rounds, rollbacks=state.rollbacks + 1), 0
            if state.rollbacks > _MOST_ROLLBACKS:
                raise TalwegError(f"{plan.optimizer} diverges on this table at any learning rate")
        journal.note(point, passes=epochs - done)
        journal.progress("Training", epochs, plan.epochs)
        anchor, done = state, epochs
    return state, point


def _smooth(objective: Objective, point: Point) -> float:
    """The part of the objective that the steps are sure to lower."""
    return (
        point.mean_loss if objective.form.rank else point.value - objective.l1_term(point.weights)
    )


def _parts(steps: Steps, taken: int, objective: Objective, journal: Journal) -> Iterator[Steps]:
    """The steps after those `taken`, in whole rounds, cut where a checkpoint is due."""
    count = length = len(steps.rates)
    if journal.checkpoint.folder:
        a_round = steps.tau * int(steps.batch_sizes[0]) * objective.workers
        rounds = 1 if objective.engine.costly_rounds else max(1, _ROWS_A_CHECKPOINT // a_round)
        length = steps.tau * rounds
    for first in range(max(0, taken - steps.taken), count, length):
        yield steps.part(first, first + length)
