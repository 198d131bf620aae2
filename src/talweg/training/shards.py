"""What training needs of the place where the rows live."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.rules import Rule
from talweg.tables.rows import Shard
from talweg.training.passes import Problem

Arrays = list[np.ndarray]


class PerWeight(NamedTuple):
    penalties: Floats
    """What a step adds to each weight's gradient, over that weight."""
    paces: Floats
    """The factors of the learning rate for the last features, if a model with factors has any."""
    lazy_from: int
    """From this feature on, a step moves only those that its batch has."""


class Steps(NamedTuple):
    """A run of local steps, merged after every `tau` and after the last."""

    offsets: Integers
    """For each worker and step, where the batch begins, modulo its shard's size. Batches wrap."""
    batch_sizes: Integers
    rates: Floats
    taken: int
    """Steps before these."""
    tau: int
    drift: float
    each: PerWeight

    def part(self, first: int, stop: int) -> "Steps":
        return self._replace(
            offsets=self.offsets[:, first:stop].copy(),
            batch_sizes=self.batch_sizes[first:stop],
            rates=self.rates[first:stop],
            taken=self.taken + first,
        )


@dataclass(frozen=True)
class Learner:
    """What a worker computes. It pickles, and engines need not look inside."""

    problem: Problem
    rule: Rule


class Engine(Protocol):
    costly_rounds: bool
    """Whether a round costs far more than a merge, so that a fit should ask for few."""

    @property
    def shard_sizes(self) -> Sequence[int]:
        """Each worker's rows, which it may hold as several shards."""

    def total(self, function: Callable[[Shard], Floats]) -> Floats:
        """The sum of `function` over the shards, always added in the same order.

        `function` pickles, and returns a new flat array of the same length for every shard.
        """

    def collect(self, function: Callable[[Shard], Arrays]) -> list[Arrays]:
        """What `function`, which pickles, returns for each shard. The arrays hold numbers."""

    def run_rounds(self, learner: Learner, steps: Steps, server: Floats, workers: Floats) -> None:
        """Alternate `worker.run_round` and `consensus.merge`, updating both arrays in place.

        `server` is the weights and any shared state, one line each. `workers[k]` is the state that
        worker k keeps to itself between rounds: no lines at all if the server shares it.
        """
