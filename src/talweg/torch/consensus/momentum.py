"""Nesterov momentum on the server, as in DiLoCo (Douillard and others, 2023), with no tuning.

A merge leaves the ranks' mean. The next step adds `momentum` times the merge's move, which is
Nesterov's look-ahead, so a steady direction is followed `1 / (1 - momentum)` times as fast. That
alone does harm at a high rate. The default therefore adds two things:

- The local steps are smaller. On a `K`-th of the batch, an adaptive optimizer strays as far as it
  would on the whole batch at `1 / √K` of the rate. It then covers a `K`-th of the distance, which
  the momentum makes up, with half as much again for the rounds that it takes to build.
- The look-ahead has a trust region, relative to each tensor's norm as in LARS. A move that changes
  the weights by much is no guide to what lies beyond it.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor
from torch.optim import Optimizer

_TRUST = 0.04
_MOST_RANKS = 8  # Beyond it, momentum would take dozens of rounds to build.


class Momentum(NamedTuple):
    coefficient: float
    rate_factor: float = 1.0
    trust: float = math.inf
    """The longest look-ahead, over the norm of the weights."""

    @classmethod
    def default(cls, ranks: int, tau: int) -> "Momentum":
        """None for a lone rank and for `tau=1`, which have nothing to make up."""
        others = (min(ranks, _MOST_RANKS) - 1) * (1 - 1 / tau)
        return cls(1 - 1 / (1 + 1.5 * others), (1 + others) ** -0.5, _TRUST)

    @property
    def decay_factor(self) -> float:
        """Decoupled decay has no noise, and in all it should shrink the weights as under DDP."""
        return (1 - self.coefficient) / self.rate_factor

    def looked_ahead(self, weights: Tensor, velocity: Tensor) -> Tensor:
        if self.trust == math.inf:
            return weights - self.coefficient * velocity
        longest = (
            self.trust * torch.linalg.vector_norm(weights) / torch.linalg.vector_norm(velocity)
        )
        return weights - longest.nan_to_num(0).clamp(max=self.coefficient) * velocity

    @contextmanager
    def slowing(self, optimizer: Optimizer) -> Iterator[None]:
        """Lower the rates for one step. Schedulers and loggers go on seeing the user's."""
        originals = []
        for group in optimizer.param_groups if self.rate_factor < 1 else ():
            factors = {"lr": self.rate_factor}
            if group.get("decoupled_weight_decay"):
                factors["weight_decay"] = self.decay_factor
            for name, factor in factors.items():
                if group.get(name) is not None:
                    originals.append((group, name, group[name]))
                    group[name] = group[name] * factor
        try:
            yield
        finally:
            for group, name, value in originals:
                group[name] = value
