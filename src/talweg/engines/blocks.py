"""A round's two halves for workers in other processes, whose rows come as several blocks."""

from collections.abc import Callable, Iterable
from functools import reduce
from operator import iadd

from talweg.arrays import Floats, Integers
from talweg.compiling.kernels import specialise
from talweg.consensus import merge
from talweg.engines.protocol import Steps, WorkerProgram
from talweg.errors import TalwegError
from talweg.matrix.rows import Shard


def total_over(function: Callable[[Shard], Floats], blocks: Iterable[Shard]) -> Floats:
    return reduce(iadd, map(function, blocks))


def steps_of(worker: int, steps: Steps) -> Steps:
    """The steps as that worker needs them, without the other workers' batches."""
    return steps._replace(offsets=steps.offsets[worker : worker + 1])


def round_over(
    program: WorkerProgram, blocks: Iterable[Shard], rows: int, steps: Steps, held: Floats
) -> None:
    """One round of one worker's `steps`, on blocks of `rows` rows in all.

    Each batch is taken from the block in which it begins, so no block is needed twice.
    """
    offsets, start, done = steps.offsets[0] % rows, 0, 0
    for block in blocks:
        stop = start + block.size
        own = offsets[(start <= offsets) & (offsets < stop)] - start
        if len(own):
            part = steps.part(done, done + len(own))._replace(offsets=own[None])
            program.run_round(block, part, held)
        start, done = stop, done + len(own)


def merge_by_rows(server: Floats, held: Floats, rows: Integers, drift: float) -> None:
    """Merge what the workers hold into `server`. A worker with no `rows` has no say."""
    specialise(merge)(server, held, rows / rows.sum(), drift, 0, server.shape[1])


def backup_of(worker: int, workers: int) -> int:
    """The worker that holds a copy of this one's rows."""
    return (worker + 1) % workers


def changed_rows() -> TalwegError:
    return TalwegError(
        "the table gave other rows when a lost part was read again; "
        "write it to files first if its query is not deterministic"
    )
