"""Workers on the threads of this process. Many rounds run in one compiled call."""

from collections.abc import Callable
from functools import reduce
from itertools import pairwise
from operator import iadd

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.compiling.kernels import specialise
from talweg.consensus import merge
from talweg.engines.barrier import break_barrier, new_barrier, wait
from talweg.tables.rows import Shard
from talweg.threads import Threads
from talweg.training.passes import Goal, Scratch
from talweg.training.shards import Arrays, Learner, Steps
from talweg.training.worker import ingredients, local_steps


class LocalEngine:
    """Deals shuffled rows evenly to `workers`, which may be more than there are threads."""

    costly_rounds = False

    def __init__(self, whole: Shard, workers: int, threads: Threads) -> None:
        self._whole, self._threads = whole, threads
        self._bounds = whole.start + np.arange(workers + 1) * (whole.stop - whole.start) // workers
        self._shards = [whole._replace(start=a, stop=b) for a, b in pairwise(self._bounds.tolist())]
        self.shard_sizes: list[int] = np.diff(self._bounds).tolist()

    def total(self, function: Callable[[Shard], Floats]) -> Floats:
        # A few shards at a time, as each may return a Hessian.
        at_once = self._threads.count
        waves = (self._shards[at : at + at_once] for at in range(0, len(self._shards), at_once))
        parts = (part for wave in waves for part in self._threads.map(function, wave))
        return reduce(iadd, parts)

    def collect(self, function: Callable[[Shard], Arrays]) -> list[Arrays]:
        return list(self._threads.map(function, self._shards))

    def run_rounds(self, learner: Learner, steps: Steps, server: Floats, workers: Floats) -> None:
        run = specialise(_run_rounds, **ingredients(learner, steps))
        shares = np.array(self.shard_sizes) / sum(self.shard_sizes)
        held = np.concatenate([np.zeros((len(workers), *server.shape)), workers], axis=1)
        barrier, threads, problem = new_barrier(), self._threads.count, learner.problem
        list(self._threads.map(problem.ready, self._shards))

        def take_part(thread: int) -> None:
            scratch = np.zeros(server.shape[1]), problem.scratch(self._whole.rows)
            team = (thread, threads, barrier)
            try:
                run(
                    self._whole,
                    self._bounds,
                    shares,
                    problem.goal,
                    steps,
                    server,
                    held,
                    scratch,
                    team,
                )
            except BaseException:
                break_barrier(barrier)
                raise

        try:
            self._threads.together(take_part)
        finally:
            break_barrier(barrier)  # After Ctrl-C, this stops the threads at their next merge.
        workers[:] = held[:, len(server) :]


def _run_rounds(
    whole: Shard,
    bounds: Integers,
    shares: Floats,
    goal: Goal,
    steps: Steps,
    server: Floats,
    workers: Floats,
    scratch: tuple[Floats, Scratch],
    team: tuple[int, int, Integers],
) -> None:
    """One thread's part: its workers' local steps, then its slice of the merge."""
    (gradient, tile), (thread, threads, barrier) = scratch, team
    start, stop = len(gradient) * thread // threads, len(gradient) * (thread + 1) // threads
    for first in range(0, len(steps.rates), steps.tau):
        for k in range(thread, len(workers), threads):
            shard = Shard(*whole[:5], bounds[k], bounds[k + 1])
            for line in range(len(server)):
                shared, own = server[line], workers[k, line]
                for weight in range(len(shared)):
                    own[weight] = shared[weight]
            local_steps(shard, goal, steps, k, first, workers[k], gradient, tile)
        if not wait(barrier, threads):
            return
        merge(server, workers, shares, steps.drift, start, stop)
        if not wait(barrier, threads):
            return
