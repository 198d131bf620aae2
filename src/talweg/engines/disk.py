"""Workers on the threads of this process, over rows that lie on disk."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import pairwise
from operator import iadd

import numpy as np

from talweg.arrays import Floats
from talweg.engines.protocol import Steps, WorkerProgram
from talweg.engines.threads import ThreadEngine
from talweg.matrix.rows import Shard
from talweg.matrix.subsets import Arrays
from talweg.runtime.spill import Spill
from talweg.runtime.threads import Threads


class DiskEngine:
    """Hands one block of rows after another to a `ThreadEngine`. A worker has a share of each."""

    costly_rounds = False

    def __init__(
        self, blocks: Spill[Shard], sizes: Sequence[int], workers: int, threads: Threads
    ) -> None:
        self._blocks, self._sizes, self._workers, self._threads = blocks, sizes, workers, threads
        shares = np.diff(np.outer(sizes, np.arange(workers + 1)) // workers)
        self._starts = np.append(0, np.cumsum(shares[:, -1]))  # The last share is the largest.
        self.shard_sizes: list[int] = shares.sum(axis=0).tolist()

    def as_one(self) -> "DiskEngine":
        return DiskEngine(self._blocks, self._sizes, 1, self._threads)

    def _engine(self, block: int) -> ThreadEngine:
        return ThreadEngine(self._blocks[block], self._workers, self._threads)

    def total(self, function: Callable[[Shard], Floats]) -> Floats:
        return reduce(iadd, (self._engine(at).total(function) for at in range(len(self._blocks))))

    def collect(self, function: Callable[[Shard], Arrays]) -> list[Arrays]:
        """With no view of a block, as even an empty one would keep all of that in memory."""
        parts = (x for at in range(len(self._blocks)) for x in self._engine(at).collect(function))
        return [[x if x.base is None else x.copy() for x in part] for part in parts]

    def run_rounds(
        self, program: WorkerProgram, steps: Steps, server: Floats, workers: Floats
    ) -> None:
        """Batches follow each other from the first one's place, so an epoch loads a block once."""
        taken = np.cumsum(steps.batch_sizes) - steps.batch_sizes
        places = (steps.offsets[0, 0] + taken) % self._starts[-1]
        # A lone worker's merge changes nothing, so its round can end with a block.
        tau = steps.tau if self._workers > 1 or steps.drift else 1
        blocks = np.searchsorted(self._starts, places[::tau], "right") - 1
        changes = [0, *(np.flatnonzero(np.diff(blocks)) + 1).tolist(), len(blocks)]
        for first, stop in pairwise(changes):
            block, own = blocks[first], slice(first * tau, stop * tau)
            part = steps.part(own.start, own.stop)
            part.offsets[:] = (
                places[own.start] - self._starts[block] + taken[own] - taken[own.start]
            )
            self._engine(int(block)).run_rounds(program, part, server, workers)
