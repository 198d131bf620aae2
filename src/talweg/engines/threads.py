"""Workers on the threads of this process."""

from collections.abc import Callable
from functools import reduce
from itertools import pairwise
from operator import iadd

import numpy as np

from talweg.arrays import Floats
from talweg.compiling.barrier import break_barrier, new_barrier
from talweg.engines.protocol import Steps, Team, WorkerProgram
from talweg.matrix.rows import Shard
from talweg.matrix.subsets import Arrays
from talweg.runtime.threads import Threads


class ThreadEngine:
    """Deals shuffled rows evenly to `workers`, which may be more than there are threads."""

    costly_rounds = False

    def __init__(self, whole: Shard, workers: int, threads: Threads) -> None:
        self._whole, self._threads = whole, threads
        self._bounds = whole.start + np.arange(workers + 1) * (whole.stop - whole.start) // workers
        self._shards = [whole._replace(start=a, stop=b) for a, b in pairwise(self._bounds.tolist())]
        self.shard_sizes: list[int] = np.diff(self._bounds).tolist()

    def as_one(self) -> "ThreadEngine":
        return ThreadEngine(self._whole, 1, self._threads)

    def total(self, function: Callable[[Shard], Floats]) -> Floats:
        # A few shards at a time, as each may return a Hessian.
        at_once = self._threads.count
        waves = (self._shards[at : at + at_once] for at in range(0, len(self._shards), at_once))
        parts = (part for wave in waves for part in self._threads.map(function, wave))
        return reduce(iadd, parts)

    def collect(self, function: Callable[[Shard], Arrays]) -> list[Arrays]:
        return list(self._threads.map(function, self._shards))

    def run_rounds(
        self, program: WorkerProgram, steps: Steps, server: Floats, workers: Floats
    ) -> None:
        shares = np.array(self.shard_sizes) / sum(self.shard_sizes)
        held = np.concatenate([np.zeros((len(workers), *server.shape)), workers], axis=1)
        team = Team(self._whole, self._bounds, shares, self._threads.count, new_barrier())

        def take_part(thread: int) -> None:
            try:
                program.run_rounds(team, thread, steps, server, held)
            except BaseException:
                break_barrier(team.barrier)
                raise

        try:
            self._threads.together(take_part)
        finally:
            break_barrier(team.barrier)  # After Ctrl-C, this stops the threads at their next merge.
        workers[:] = held[:, len(server) :]
