"""Shuffling rows between executors: each part of the table is cut into pieces for many workers."""

import math
import pickle
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby, pairwise
from typing import NamedTuple, Self

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.columns.hashing import mixed
from talweg.columns.packs import Pack, PackedCodes, joined_numbers
from talweg.engines.blocks import backup_of
from talweg.matrix.rows import Shard
from talweg.preparing.encoding import Encoding
from talweg.preparing.packing import assemble
from talweg.spark.dataset import ObjectDataset, ShuffleRecord
from talweg.spark.reading import Part, Scan

TABLES = TRAINING, VALIDATION = range(2)

_ENOUGH_BUCKETS, _MOST_BUCKETS = 32, 256
_BLOCK_BYTES = 1 << 26
_BLOCK_CELLS = _BLOCK_BYTES // 4
_BUCKETS_A_BLOCK = 4
_ODD_FACTOR = np.uint64(0x9E3779B97F4A7C15)


class WorkerBlock(NamedTuple):
    table: int
    owner: int
    shard: Shard


class _Piece(NamedTuple):
    table: int
    owner: int
    content: Integers
    """A training pack or a validation shard, which stays pickled until it is needed."""


@dataclass(frozen=True)
class ShufflePlan:
    """Who gets which rows. Each row of a part goes to a bucket, and each bucket to a worker."""

    workers: int
    buckets: int
    seed: int
    hashed: Sequence[str] | None
    """If the rows' order can change, the columns whose cells choose a row's bucket."""
    with_backups: bool

    @classmethod
    def of(cls, scan: Scan, workers: int, seed: int, with_backups: bool = False) -> Self:
        """With enough buckets for a block to mix many parts, and few enough for long pieces."""
        work = scan.encoding.encoder.workload(scan.rows, scan.encoding.sparse_entries)
        blocks = work.cells / workers / _BLOCK_CELLS
        each = min(_BUCKETS_A_BLOCK * blocks, _ENOUGH_BUCKETS / workers) if blocks > 1 else 1
        buckets = min(workers * math.ceil(each), _MOST_BUCKETS)
        hashed = None if scan.keeps_order else list(scan.encoding.encoder.used_names)
        return cls(workers, buckets, seed, hashed, with_backups)

    def blocks(
        self, tables: Sequence[ObjectDataset[Part]], encoding: Encoding
    ) -> ObjectDataset[WorkerBlock]:
        """A partition for each worker, of encoded and shuffled rows."""
        dealt = tables[0].shuffled(self.workers, self._addressed, tables[1:])
        return dealt.map(partial(self._assembled, encoding))

    def _addressed(self, parts: Iterator[Part]) -> Iterator[ShuffleRecord[_Piece]]:
        for source, part, rows in parts:
            table = TRAINING if isinstance(rows, Pack) else VALIDATION
            for bucket, own in self._cut(rows, [self.seed, source, part]):
                owner = (
                    source * self.buckets + bucket if table == TRAINING else source
                ) % self.workers
                piece = _Piece(table, owner, np.frombuffer(pickle.dumps(own, 5), np.uint8))
                # Neighbours in this order come from all over the table, even a sorted one.
                place = table, owner, bucket, hash((source, part)), source, part
                backup = backup_of(owner, self.workers) if self.with_backups else owner
                yield from ((holder, place, piece) for holder in {owner, backup})

    def _cut(self, rows: Pack | Shard, seed: list[int]) -> Iterator[tuple[int, Pack | Shard]]:
        if self.buckets == 1 or not isinstance(rows, Pack):
            yield 0, rows
            return
        if self.hashed is not None:
            buckets = _hashes(rows, self.hashed) % np.uint64(self.buckets)
        else:
            buckets = np.random.default_rng(seed).integers(self.buckets, size=rows.rows)
        order = np.argsort(buckets := buckets.astype(np.uint8), kind="stable")
        for bucket, (start, stop) in enumerate(pairwise([0, *np.bincount(buckets).cumsum()])):
            if stop > start:
                yield bucket, rows.take(order[start:stop])

    def _assembled(self, encoding: Encoding, pieces: Iterator[_Piece]) -> Iterator[WorkerBlock]:
        for (table, owner), own in groupby(pieces, key=lambda piece: piece[:2]):
            contents = (piece.content for piece in own)
            if table == VALIDATION:
                yield from (WorkerBlock(table, owner, pickle.loads(each.data)) for each in contents)
                continue
            seeds = np.random.default_rng([self.seed, owner])
            for packs in _grouped(contents):
                shard = assemble(packs, encoding, int(seeds.integers(2**63)), most_threads=1)
                packs.clear()
                yield WorkerBlock(table, owner, shard)


def _hashes(pack: Pack, names: Iterable[str]) -> Integers:
    """Of each row's target and cells, however its part has packed them. A missing cell is 0."""
    hashes = np.zeros(pack.rows, np.uint64)
    for cells in (pack.targets, *map(pack.columns.__getitem__, names)):
        hashes *= _ODD_FACTOR
        if isinstance(cells, PackedCodes):
            hashes += cells.keys.take(cells.codes)
        else:
            hashes += _bits(joined_numbers([cells], [pack.rows]))
    if (matrix := pack.matrix) is not None:
        sums = np.cumsum(mixed(_bits(matrix.data) + matrix.indices.astype(np.uint64)))
        hashes += np.diff(np.append(np.uint64(0), sums)[matrix.indptr])
    return mixed(hashes)


def _bits(values: Floats) -> Integers:
    """With the high bytes first, where round numbers differ, as a product carries only upwards."""
    return np.where(np.isnan(values), 0.0, values).view(np.uint64).byteswap(inplace=True)


def _grouped(contents: Iterator[Integers]) -> Iterator[list[Pack]]:
    packs: list[Pack] = []
    size = 0
    for content in contents:
        packs.append(pickle.loads(content.data))
        if (size := size + len(content)) >= _BLOCK_BYTES:
            yield packs
            packs, size = [], 0
    if packs:
        yield packs
