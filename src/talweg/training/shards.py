"""What training needs of the place where the rows live."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from talweg.arrays import Floats, Integers
from talweg.models.losses import Loss
from talweg.rules import Rule
from talweg.tables.rows import Rows


class Shard(NamedTuple):
    """A worker's shuffled rows: `start` to `stop` of `rows` and `targets`."""

    rows: Rows
    targets: Floats
    start: int
    stop: int


class Steps(NamedTuple):
    """A run of local steps, merged after every `tau` and after the last."""

    offsets: Integers
    """For each worker and step, where in its shard the batch begins. Batches wrap around."""
    batch_sizes: Integers
    rates: Floats
    taken: int
    """Steps before these."""
    tau: int
    drift: float
    l2: float


class Engine(Protocol):
    @property
    def shard_sizes(self) -> Sequence[int]: ...

    def total(self, function: Callable[[Shard], Floats]) -> Floats:
        """The sum of `function` over the shards, always added in the same order."""

    def run_rounds(
        self, loss: Loss, rule: Rule, steps: Steps, server: Floats, workers: Floats
    ) -> None:
        """Alternate `worker.local_steps` and `consensus.merge`, updating both arrays in place."""
