"""The plan of a network's training: options filled in for a table, and the steps of a stage."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from talweg.engines.protocol import Engine, Steps
from talweg.options import METHODS, Options
from talweg.rules import RULES, grown_batch_size
from talweg.torch.consensus.momentum import Momentum

_RULE, _DECAY = "adamw", 0.1
_LARGEST_BATCH = 4_096
_WARMING_STEPS = 32
_LONE_ROUND = 256  # A lone worker's rounds only let it hear Ctrl-C.
_ROUND, _COSTLY_ROUND = 16, 32


class Stage(NamedTuple):
    """Where one ends."""

    taken: int
    seen: int
    """The rows in one worker's steps so far."""
    loss: float = math.nan
    """Held out, with the network's outputs times the best `factor`."""
    factor: float = 0.0


@dataclass(frozen=True)
class NetworkPlan:
    optimizer: str
    learning_rate: float
    decay: float
    tau: int
    drift: float
    batch_size: int
    """Each worker's, at first."""
    batch_growth: float
    momentum: Momentum | None
    tuned: bool
    """Whether workers share their rule's state and the rate is not constant, unlike the paper."""
    shard_sizes: tuple[int, ...]

    @classmethod
    def of(cls, options: Options, engine: Engine) -> "NetworkPlan":
        method, tuned = METHODS[options.method], options.method == "auto"
        name, shards = (
            options.optimizer or (_RULE if tuned else method.optimizer),
            engine.shard_sizes,
        )
        usual = (
            _LONE_ROUND if len(shards) == 1 else _COSTLY_ROUND if engine.costly_rounds else _ROUND
        )
        tau = options.tau or (usual if tuned else method.tau)
        momentum = Momentum.default(len(shards) if tuned else 1, tau)
        rate = RULES[name].rate * (1.75 if RULES[name].adaptive else 0.3) * momentum.rate_factor
        batch = min(4 * math.sqrt(sum(shards)), _LARGEST_BATCH) / math.sqrt(len(shards))
        return cls(
            name,
            options.learning_rate or rate,
            _DECAY * tuned * momentum.decay_factor,
            tau,
            method.drift if options.drift is None else options.drift,
            min(options.batch_size or 32 * math.ceil(batch / 32), max(shards)),
            options.batch_growth,
            momentum if momentum.coefficient else None,
            tuned,
            tuple(shards),
        )

    def steps(self, stages: list[Stage], rows: float, cools: bool) -> Steps:
        """For about so many rows a worker, after these `stages`. The batch grows with each."""
        (taken, seen, *_), shards = stages[-1], self.shard_sizes
        batch = grown_batch_size(
            self.batch_size, self.batch_growth, len(stages) - 1, 1, max(shards)
        )
        count = math.ceil(rows / batch)
        count += -count % self.tau if self.momentum else 0  # It looks ahead as a round begins.
        steps, rates = np.arange(count), np.full(count, self.learning_rate)
        if self.tuned:
            rates *= (
                1 - steps / count if cools else ((taken + steps + 1) / _WARMING_STEPS).clip(0, 1)
            )
        offsets = np.tile(seen + batch * steps, (len(shards), 1))
        return Steps(offsets, np.full(count, batch), rates, taken, self.tau, self.drift)
