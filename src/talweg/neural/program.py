"""A worker's rounds on a network, for any engine."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch

from talweg.arrays import Floats
from talweg.compiling.barrier import wait
from talweg.compiling.kernels import specialise
from talweg.consensus import merge
from talweg.engines.protocol import Steps, Team
from talweg.matrix.folds import FOLDS
from talweg.matrix.rows import Shard
from talweg.neural.blueprint import Blueprint
from talweg.neural.learner import WEIGHT, Learner
from talweg.neural.pages import Pages, Reading
from talweg.neural.plan import NetworkPlan

WEIGHTS, AVERAGE, MERGED = range(3)
"""What the server holds before the rule's state. Only with momentum is there a `MERGED`: the
workers' mean after the round before the last."""

_AVERAGED_EVERY = 4


class Made:
    """What this process has made, and could make again. It is never sent."""

    def __init__(self) -> None:
        self.idle: list[Learner] = []
        self.pages: dict[Reading, tuple[Floats, dict[tuple[int, int], Pages]]] = {}
        """The targets of the block that was last read, and each worker's pages of it."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Made, ()


@dataclass(frozen=True)
class NetworkSteps:
    """A `WorkerProgram`."""

    blueprint: Blueprint
    plan: NetworkPlan
    device: str
    reading: Reading
    made: Made
    averaged_from: int = 0
    """The step after which the weights enter the `AVERAGE`."""

    name = "network"

    def run_rounds(
        self, team: Team, thread: int, steps: Steps, server: Floats, held: Floats
    ) -> None:
        threads = min(team.threads, len(held)) if self.device == "cpu" else 1
        shards = [team.whole._replace(start=a, stop=b) for a, b in pairwise(team.bounds.tolist())]
        start, stop = (server.shape[1] * x // threads for x in (thread, thread + 1))
        for first in range(0, len(steps.rates) if thread < threads else 0, steps.tau):
            part = steps.part(first, first + steps.tau)
            for k in range(thread, len(held), threads):
                held[k, : len(server)] = server
                self.run_round(shards[k], part._replace(offsets=part.offsets[k : k + 1]), held[k])
            if not specialise(wait)(team.barrier, threads):
                return
            specialise(merge)(server, held, team.shares, steps.drift, start, stop)
            if not specialise(wait)(team.barrier, threads):
                return

    def run_round(self, shard: Shard, steps: Steps, held: Floats) -> None:
        lines = torch.from_numpy(held)
        if (momentum := self.plan.momentum) and steps.taken % steps.tau == 0:
            merged = lines[WEIGHTS].clone()
            lines[WEIGHTS] = momentum.looked_ahead(merged, lines[MERGED] - merged)
            lines[MERGED] = merged
        with self._learner() as learner:
            own = {WEIGHTS: learner.weights, AVERAGE: torch.empty_like(learner.weights)}
            own |= dict(enumerate(learner.state, len(held) - len(learner.state)))
            for line, tensor in own.items():
                tensor.copy_(lines[line])
            learner.count.fill_(steps.taken)
            for at, batch in enumerate(self._pages(shard).batches(steps)):
                learner.step(batch, float(steps.rates[at]))
                count = steps.taken + at + 1 - self.averaged_from
                if count % _AVERAGED_EVERY == 0 or count < _AVERAGED_EVERY:
                    own[AVERAGE].lerp_(learner.weights, 1 / max(1, count // _AVERAGED_EVERY))
            for line, tensor in own.items():
                lines[line].copy_(tensor)

    def grouped_losses(self, factors: Sequence[float], weights: Floats, shard: Shard) -> Floats:
        """For each factor of the outputs, the groups of `Losses` and then their weight."""
        pages, done = self._pages(shard), 0
        groups = torch.from_numpy(pages.groups())
        with self._learner() as learner:
            learner.weights.copy_(torch.from_numpy(weights))
            sums = learner.weights.new_zeros((len(factors), FOLDS + 1), dtype=torch.float64)
            for page in pages:
                own = groups[done : (done := done + len(page))].to(self.device).long() % FOLDS
                sums.index_add_(1, own, learner.losses(page, factors))
                sums[:, -1] += page[:, WEIGHT].double().sum()
        return sums.cpu().numpy().ravel()

    @contextmanager
    def _learner(self) -> Iterator[Learner]:
        """One that no other thread is using."""
        try:
            learner = self.made.idle.pop()
        except IndexError:
            learner = Learner(self.blueprint, self.plan.optimizer, self.plan.decay, self.device)
        yield learner
        self.made.idle.append(learner)

    def _pages(self, shard: Shard) -> Pages:
        targets, made = self.made.pages.setdefault(self.reading, (shard.targets, {}))
        if targets is not shard.targets:
            _, made = self.made.pages[self.reading] = shard.targets, {}
        if (span := (shard.start, shard.stop)) not in made:
            made[span] = Pages(shard, self.reading, self.blueprint.embedding, self.device)
        return made[span]
