"""The `jobs` exchange: a pass or a round is one ordinary Spark job over cached blocks."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import groupby

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.engines.blocks import changed_rows, merge_by_rows, round_over, steps_of, total_over
from talweg.engines.protocol import Steps, WorkerProgram
from talweg.matrix.rows import Shard
from talweg.matrix.subsets import Arrays
from talweg.spark.dataset import ObjectDataset, ShuffleRecord
from talweg.spark.gathering import MOST_FETCHED
from talweg.spark.inputs import partition_id
from talweg.spark.shuffle import WorkerBlock

Work = Callable[[int, Iterator[Shard]], Floats]
"""From a worker's position and its blocks to its result, whose last axis is the weights'."""
Combine = Callable[[int, Floats], Floats]
"""From a first column, and every worker's result from that column on, to their combination."""
Slice = tuple[int, Floats]

_SLICE_COLUMNS = 1 << 15


class JobsEngine:
    costly_rounds = True

    def __init__(self, blocks: ObjectDataset[WorkerBlock]) -> None:
        """`blocks` is cached, with a partition for each worker. Those with no rows are left out."""
        self._blocks = blocks
        rows = dict(blocks.map(_count_rows).start("shuffle the rows").result())
        self._positions = {owner: at for at, owner in enumerate(rows)}
        self.shard_sizes = list(rows.values())

    def as_one(self) -> "JobsEngine":
        return self

    def total(self, function: Callable[[Shard], Floats]) -> Floats:
        return self._run(partial(_total, function), _added, "make a pass over the rows")

    def collect(self, function: Callable[[Shard], Arrays]) -> list[Arrays]:
        return self._blocks.map(partial(_each, function)).start("sample the rows").result()

    def run_rounds(
        self, program: WorkerProgram, steps: Steps, server: Floats, workers: Floats
    ) -> None:
        sizes = np.array(self.shard_sizes)
        for first in range(0, len(steps.rates), steps.tau):
            part = steps.part(first, first + steps.tau)
            work = partial(_round, program, part, server, workers, sizes)
            merged = self._run(work, partial(_merged, server, sizes, steps.drift), "run a round")
            server[:] = merged[: len(server)]
            workers[:] = merged[len(server) :].reshape(workers.shape)
            if not np.isfinite(server).all():
                return  # Training rolls the steps back.

    def _run(self, work: Work, combine: Combine, purpose: str) -> Floats:
        """Results travel in slices, so that executors can combine them and send the driver one."""
        slices = self._blocks.map(partial(_sliced, work, self._positions, self.shard_sizes))
        is_direct, reducers = len(self.shard_sizes) <= MOST_FETCHED, len(self.shard_sizes)
        if not is_direct:
            slices = slices.shuffled(reducers, partial(_addressed, reducers))
            slices = slices.map(partial(_combined, combine))
        fetched = iter(sorted(slices.start(purpose).result(), key=lambda each: each[0]))
        combined = _combined(combine, fetched) if is_direct else fetched
        return np.concatenate([values for _, values in combined], axis=-1)


def _count_rows(blocks: Iterator[WorkerBlock]) -> Iterator[tuple[int, int]]:
    rows = Counter[int]()
    for _, owner, shard in blocks:
        rows[owner] += shard.size
    return iter(rows.items())


def _each(function: Callable[[Shard], Arrays], blocks: Iterator[WorkerBlock]) -> Iterator[Arrays]:
    return (function(block.shard) for block in blocks)


def _sliced(
    work: Work, positions: Mapping[int, int], sizes: list[int], blocks: Iterator[WorkerBlock]
) -> Iterator[Slice]:
    for owner, own in groupby(blocks, key=lambda block: block.owner):
        if (at := positions.get(owner)) is None:
            raise changed_rows()
        result = work(at, _counted(own, sizes[at]))
        for first in range(0, max(result.shape[-1], 1), _SLICE_COLUMNS):
            yield first, result[..., first : first + _SLICE_COLUMNS]


def _counted(blocks: Iterator[WorkerBlock], rows: int) -> Iterator[Shard]:
    for _, _, shard in blocks:
        rows -= shard.size
        yield shard
    if rows:
        raise changed_rows()


def _addressed(reducers: int, slices: Iterator[Slice]) -> Iterator[ShuffleRecord[Slice]]:
    for first, values in slices:
        yield first // _SLICE_COLUMNS % reducers, (first, partition_id()), (first, values)


def _combined(combine: Combine, slices: Iterator[Slice]) -> Iterator[Slice]:
    for first, own in groupby(slices, key=lambda each: each[0]):
        yield first, combine(first, np.array([values for _, values in own]))


def _total(function: Callable[[Shard], Floats], _: int, blocks: Iterator[Shard]) -> Floats:
    return total_over(function, blocks)


def _added(_: int, results: Floats) -> Floats:
    with np.errstate(over="ignore", invalid="ignore"):  # Training deals with divergence.
        return results.sum(axis=0)


def _round(
    program: WorkerProgram,
    steps: Steps,
    server: Floats,
    workers: Floats,
    sizes: Integers,
    worker: int,
    blocks: Iterator[Shard],
) -> Floats:
    held = np.concatenate([server, workers[worker]])
    round_over(program, blocks, sizes[worker], steps_of(worker, steps), held)
    return held


def _merged(server: Floats, sizes: Integers, drift: float, first: int, held: Floats) -> Floats:
    """The server's lines, then those that each worker keeps to itself."""
    merged = server[:, first : first + held.shape[-1]].copy()
    merge_by_rows(merged, held, sizes, drift)
    return np.concatenate([merged, *held[:, len(server) :]])
