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
from talweg.cluster.flows import Flow, Parcel
from talweg.cluster.reading import Part, Scan
from talweg.engines.blocks import deputy_of
from talweg.preparing.encoding import Encoding
from talweg.preparing.packing import assemble
from talweg.tables.encoding.packs import Pack, PackedCodes, joined_numbers
from talweg.tables.hashing import mixed
from talweg.tables.rows import Shard

TABLES = TRAINING, VALIDATION = range(2)

_ENOUGH_HANDS, _MOST_HANDS = 32, 256
_BLOCK_BYTES = 1 << 26
_BLOCK_CELLS = _BLOCK_BYTES // 4
_HANDS_A_BLOCK = 4
_ODD_FACTOR = np.uint64(0x9E3779B97F4A7C15)


class Block(NamedTuple):
    table: int
    owner: int
    shard: Shard


class _Piece(NamedTuple):
    table: int
    owner: int
    content: Integers
    """A training pack or a validation shard, which stays pickled until it is needed."""


@dataclass(frozen=True)
class Deal:
    """Who gets which rows. Each row of a part goes to a hand, and each hand to a worker."""

    workers: int
    hands: int
    seed: int
    hashed: Sequence[str] | None
    """If the rows' order can change, the columns whose cells choose a row's hand."""
    with_deputies: bool

    @classmethod
    def of(cls, scan: Scan, workers: int, seed: int, with_deputies: bool = False) -> Self:
        """With enough hands for a block to mix many parts, and few enough for long pieces."""
        blocks = scan.cells / workers / _BLOCK_CELLS
        each = min(_HANDS_A_BLOCK * blocks, _ENOUGH_HANDS / workers) if blocks > 1 else 1
        hands = min(workers * math.ceil(each), _MOST_HANDS)
        hashed = None if scan.keeps_order else list(scan.encoding.encoder.used_names)
        return cls(workers, hands, seed, hashed, with_deputies)

    def blocks(self, tables: Sequence[Flow[Part]], encoding: Encoding) -> Flow[Block]:
        """A partition for each worker, of encoded and shuffled rows."""
        dealt = tables[0].shuffled(self.workers, self._addressed, tables[1:])
        return dealt.map(partial(self._assembled, encoding))

    def _addressed(self, parts: Iterator[Part]) -> Iterator[Parcel[_Piece]]:
        for source, part, rows in parts:
            table = TRAINING if isinstance(rows, Pack) else VALIDATION
            for hand, own in self._cut(rows, [self.seed, source, part]):
                owner = (source * self.hands + hand if table == TRAINING else source) % self.workers
                piece = _Piece(table, owner, np.frombuffer(pickle.dumps(own, 5), np.uint8))
                # Neighbours in this order come from all over the table, even a sorted one.
                place = table, owner, hand, hash((source, part)), source, part
                deputy = deputy_of(owner, self.workers) if self.with_deputies else owner
                yield from ((holder, place, piece) for holder in {owner, deputy})

    def _cut(self, rows: Pack | Shard, seed: list[int]) -> Iterator[tuple[int, Pack | Shard]]:
        if self.hands == 1 or not isinstance(rows, Pack):
            yield 0, rows
            return
        if self.hashed is not None:
            hands = _hashes(rows, self.hashed) % np.uint64(self.hands)
        else:
            hands = np.random.default_rng(seed).integers(self.hands, size=rows.rows)
        order = np.argsort(hands := hands.astype(np.uint8), kind="stable")
        for hand, (start, stop) in enumerate(pairwise([0, *np.bincount(hands).cumsum()])):
            if stop > start:
                yield hand, rows.take(order[start:stop])

    def _assembled(self, encoding: Encoding, pieces: Iterator[_Piece]) -> Iterator[Block]:
        for (table, owner), own in groupby(pieces, key=lambda piece: piece[:2]):
            contents = (piece.content for piece in own)
            if table == VALIDATION:
                yield from (Block(table, owner, pickle.loads(each.data)) for each in contents)
                continue
            seeds = np.random.default_rng([self.seed, owner])
            for packs in _grouped(contents):
                shard = assemble(packs, encoding, int(seeds.integers(2**63)), most_threads=1)
                packs.clear()
                yield Block(table, owner, shard)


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
