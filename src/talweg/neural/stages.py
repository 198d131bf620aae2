"""Training a network: ever longer stages at one rate while held-out rows gain, then a last one.

A stage is judged by the average of its weights (Polyak and Ruppert), which is about what lowering
the rate would give. So training can stop after any stage, and need not know its length beforehand.
The last stage starts from the best average, takes all rows, and lowers the rate to zero.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from time import perf_counter

import numpy as np

from talweg.arrays import Floats
from talweg.engines.protocol import Engine, Steps
from talweg.errors import TalwegError
from talweg.neural.plan import NetworkPlan, Stage
from talweg.neural.program import AVERAGE, MERGED, WEIGHTS, NetworkSteps
from talweg.rules import RULES
from talweg.selection.holdout import Losses
from talweg.solvers.monitor import FitMonitor
from talweg.solvers.rounds import MOST_ROLLBACKS, ConsensusState

Judge = Callable[[Sequence[float], Floats], list[Losses]]
"""From factors of the network's outputs, and its weights, to the held-out losses."""

_FIRST_STEPS = 48
_LENGTHENING, _LAST_STAGE = 0.35, 0.25  # A stage's rows, over those of all before it.
_LAST_PASS = 0.3  # Measuring a row's loss, over training on it.
_PATIENCE = 2
_FEWEST_STAGES = 7  # What the model below has left is slow to be found.
_GAIN_A_MILLION_ROWS = 0.005
_MOST_EPOCHS = 400
_DIVERGED = 3.0
_SPOILT = 1.02  # The last stage's loss, over the best before it.
_FEW_JUDGES = 500
_FACTORS = 1.0, 0.75, 0.5, 0.25


class Training:
    def __init__(self, engine: Engine, plan: NetworkPlan, judge: Judge, weights: Floats) -> None:
        self._engine, self._plan, self._judge = engine, plan, judge
        self._shard, self._workers = max(plan.shard_sizes), len(plan.shard_sizes)
        self._judged = AVERAGE if plan.tuned else WEIGHTS  # The paper's methods take no average.
        self._copies = 1 + (MERGED if plan.momentum else AVERAGE)
        lines = len(RULES[plan.optimizer].state)
        server = np.zeros((self._copies + lines * plan.tuned, len(weights)))
        server[: self._copies] = weights
        private = np.zeros((self._workers, lines * (not plan.tuned), len(weights)))
        self.state = self._best = ConsensusState(server, private)
        [self._below] = judge([0.0], weights)
        self.stages = [Stage(0, 0, self._below.mean)]
        self.epochs, self.ran_out = 0.0, False

    @property
    def chosen(self) -> Stage:
        return min(self.stages, key=lambda stage: stage.loss)

    def run(
        self, program: NetworkSteps, epochs: int | None, deadline: float, monitor: FitMonitor
    ) -> None:
        name, seconds_a_row = f"network-{self._workers}-workers", 1e-12
        if kept := monitor.checkpoint.recall(name):
            self.stages = [Stage(int(a), int(b), *rest) for a, b, *rest in kept["stages"].tolist()]
            self.state = ConsensusState(kept["server"], kept["workers"], *kept["counts"].tolist())
            self._best = ConsensusState(kept["best_server"], kept["best_workers"])
        resumed_at = len(self.stages)
        while (rows := self._next_rows(epochs)) > 0:
            began, seen = perf_counter(), self.stages[-1].seen
            owed = _LAST_STAGE * seen + _LAST_PASS * self._shard
            in_time = ((deadline - began) / seconds_a_row - owed) / (1 + _LAST_STAGE)
            if monitor.checkpoint.folder and len(self.stages) == resumed_at:  # Each run gains.
                in_time = max(in_time, rows / 2)
            self.ran_out = in_time < rows / 2
            if self.ran_out:
                break
            self._take_stage(
                program, steps := self._plan.steps(self.stages, min(rows, in_time), False)
            )
            seconds_a_row = (perf_counter() - began) / steps.batch_sizes.sum()
            monitor.checkpoint.keep(
                name,
                stages=np.array(self.stages),
                server=self.state.server,
                workers=self.state.workers,
                counts=[self.state.rounds, self.state.rollbacks],
                best_server=self._best.server,
                best_workers=self._best.workers,
            )
            if self.stages[-1].seen > seen:
                monitor.progress(
                    "Training the network", self.stages[-1].seen // self._shard, epochs
                )
        self.epochs = self.stages[-1].seen / self._shard

    @property
    def helps(self) -> bool:
        """Whether the held-out rows clearly gain by the network."""
        [losses] = self._judge([self.chosen.factor], self._best.server[self._judged])
        if losses.weight < _FEW_JUDGES:  # They may hold none of the rows where it is badly wrong.
            return losses.clearly_below(self._below, large_share=1.0, by_plain_gains=True)
        return losses.clearly_below(self._below, large_share=0.0)

    def finish(self, program: NetworkSteps) -> Floats:
        """The weights after the last stage, which takes the rows of this `program`."""
        chosen, state = self.chosen, self._best.copy()
        state.server[: self._copies] = best = self._best.server[self._judged]
        before = self.stages[: self.stages.index(chosen) + 1]
        steps = self._plan.steps(before, _LAST_STAGE * chosen.seen, cools=True)
        self._take_steps(program, steps, state)
        self.epochs += steps.batch_sizes.sum() / self._shard
        [losses] = self._judge([chosen.factor], state.server[WEIGHTS])
        # No held-out row has judged that stage, so it only counts for half.
        return (state.server[WEIGHTS] + best) / 2 if losses.mean < _SPOILT * chosen.loss else best

    def _next_rows(self, epochs: int | None) -> float:
        """For each worker. None are left once it is time for the last stage."""
        stages, seen = self.stages, self.stages[-1].seen
        rows = max(_LENGTHENING * seen, _FIRST_STEPS * self._plan.batch_size)
        if epochs:
            return min(rows, epochs * self._shard / (1 + _LAST_STAGE) - seen)
        if len(stages) <= _FEWEST_STAGES or seen < self._shard:
            return rows
        # The longer it has run, the more the next stages cost, and the more they must promise.
        worth = _GAIN_A_MILLION_ROWS * max(1, seen * self._workers / 1e6)
        worth += (seen / self._shard / _MOST_EPOCHS) ** 2
        return rows * (
            min(x.loss for x in stages[1:])
            < (1 - worth) * min(x.loss for x in stages[1:-_PATIENCE])
        )

    def _take_stage(self, program: NetworkSteps, steps: Steps) -> None:
        """If its steps diverge, they are undone and the rate is lowered."""
        self._take_steps(program, steps, state := self.state.copy())
        means = [x.mean for x in self._judge(_FACTORS, state.server[self._judged])]
        loss, factor = min(zip(means, _FACTORS, strict=True))
        # Targets have unit scale, and steps cannot be blamed for where they began.
        if loss > _DIVERGED * max(1, self.stages[-1].loss) or not np.isfinite(state.server).all():
            self.state = replace(self.state, rollbacks=self.state.rollbacks + 1)
            if self.state.rollbacks > MOST_ROLLBACKS:
                raise TalwegError(f"{self._plan.optimizer} diverges on this table at any rate")
            return
        self._best = state if loss < self.chosen.loss else self._best
        self.state, seen = replace(state, rounds=self.state.rounds), self.stages[-1].seen
        taken, seen = steps.taken + len(steps.rates), seen + int(steps.batch_sizes.sum())
        self.stages.append(Stage(taken, seen, loss, factor))

    def _take_steps(self, program: NetworkSteps, steps: Steps, state: ConsensusState) -> None:
        program = replace(program, averaged_from=steps.taken)
        steps = steps._replace(rates=steps.rates * self.state.shrink)
        self._engine.run_rounds(program, steps, state.server, state.workers)
        rounds = self.state.rounds + math.ceil(len(steps.rates) / steps.tau)
        self.state = replace(self.state, rounds=rounds)
