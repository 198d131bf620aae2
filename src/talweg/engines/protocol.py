"""What training needs of the place where the rows live, and what that needs of a worker."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from talweg.arrays import Floats, Integers
from talweg.matrix.rows import Shard
from talweg.matrix.subsets import Arrays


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

    def part(self, first: int, stop: int) -> "Steps":
        return self._replace(
            offsets=self.offsets[:, first:stop].copy(),
            batch_sizes=self.batch_sizes[first:stop],
            rates=self.rates[first:stop],
            taken=self.taken + first,
        )


class Team(NamedTuple):
    """Threads whose workers share one shard's arrays."""

    whole: Shard
    bounds: Integers
    """Of the workers' rows."""
    shares: Floats
    """Of the rows, for each worker."""
    threads: int
    barrier: Integers


class WorkerProgram(Protocol):
    """What happens between two merges. It pickles, and engines do not look inside.

    A worker's `held` is what the server holds, and below it the state that it keeps to itself.
    """

    @property
    def name(self) -> str:
        """Of the work. Its first time may be slow, as it is compiled."""

    def run_round(self, shard: Shard, steps: Steps, held: Floats) -> None:
        """One worker's `steps`, in place."""

    def run_rounds(
        self, team: Team, thread: int, steps: Steps, server: Floats, held: Floats
    ) -> None:
        """One thread's part of all rounds and merges, which are too short for a call each."""


class Engine(Protocol):
    costly_rounds: bool
    """Whether a round costs far more than a merge, so that a fit should ask for few."""

    @property
    def shard_sizes(self) -> Sequence[int]:
        """Each worker's rows, which it may hold as several shards."""

    def as_one(self) -> "Engine":
        """The same rows with a single worker, if they are in one process."""

    def total(self, function: Callable[[Shard], Floats]) -> Floats:
        """The sum of `function` over the shards, always added in the same order.

        `function` pickles, and returns a new flat array of the same length for every shard.
        """

    def collect(self, function: Callable[[Shard], Arrays]) -> list[Arrays]:
        """What `function`, which pickles, returns for each shard. The arrays hold numbers."""

    def run_rounds(
        self, program: WorkerProgram, steps: Steps, server: Floats, workers: Floats
    ) -> None:
        """Alternate the workers' rounds and `consensus.merge`, updating both arrays in place.

        `server` is the weights and any shared state, one line each. `workers[k]` is the state that
        worker k keeps to itself between rounds: no lines at all if the server shares it.
        """
