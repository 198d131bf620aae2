"""Shuffling rows between executors: each part of the table is cut into pieces for many workers."""

import math
import pickle
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby, pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from talweg.arrays import Integers
from talweg.engines.blocks import deputy_of
from talweg.preparing.encoding import Encoding
from talweg.preparing.packing import assemble
from talweg.spark.flows import Flow, Parcel
from talweg.spark.gathering import without_summaries
from talweg.tables.encoding.packs import Pack
from talweg.tables.rows import Shard

TABLES = TRAINING, VALIDATION = range(2)

_FEWEST_HANDS, _MOST_HANDS = 32, 256
_BLOCK_BYTES = 1 << 26


class Piece(NamedTuple):
    table: int
    source: int
    """The partition that it was read in."""
    part: int
    hand: int
    content: Integers
    """A training pack or a validation shard, which stays pickled until it has arrived."""

    @classmethod
    def of(cls, table: int, source: int, part: int, hand: int, rows: Pack | Shard) -> Self:
        return cls(table, source, part, hand, np.frombuffer(pickle.dumps(rows, 5), np.uint8))


class Block(NamedTuple):
    table: int
    owner: int
    shard: Shard


def count_hands(workers: int) -> int:
    """Enough for a block to mix many parts, and few enough for pieces to stay long."""
    return min(workers * math.ceil(_FEWEST_HANDS / workers), _MOST_HANDS)


def cut(pack: Pack, lots: Integers, hands: int) -> Iterator[tuple[int, Pack]]:
    """Each row goes to the hand that its random lot names."""
    chosen = (lots.view(np.uint64) % np.uint64(hands)).astype(np.uint8)
    mixed = pack.take(np.argsort(chosen, kind="stable"))
    for hand, (start, stop) in enumerate(pairwise([0, *np.bincount(chosen).cumsum()])):
        if stop > start:
            yield hand, mixed.take(slice(start, stop))


@dataclass(frozen=True)
class Deal:
    """Who gets which piece. That never depends on where in its partition a row was."""

    workers: int
    hands: int
    encoding: Encoding
    seed: int

    def blocks(self, tables: Sequence[Flow[Any]], with_deputies: bool = False) -> Flow[Block]:
        """A partition for each worker, of encoded and shuffled rows."""
        address = partial(_addressed, self.workers, self.hands, with_deputies)
        first, *others = (pieces.map(without_summaries) for pieces in tables)
        dealt = first.shuffled(self.workers, address, others)
        return dealt.map(partial(_assembled, self.encoding, self.seed))


def _addressed(
    workers: int, hands: int, with_deputies: bool, pieces: Iterator[Piece]
) -> Iterator[Parcel[tuple[int, int, Integers]]]:
    for table, source, part, hand, content in pieces:
        owner = (source * hands + hand if table == TRAINING else source) % workers
        # Neighbours in this order come from all over the table, even a sorted one.
        place = table, owner, hand, hash((source, part)), source, part
        for holder in {owner, deputy_of(owner, workers) if with_deputies else owner}:
            yield holder, place, (table, owner, content)


def _assembled(
    encoding: Encoding, seed: int, pieces: Iterator[tuple[int, int, Integers]]
) -> Iterator[Block]:
    for (table, owner), own in groupby(pieces, key=lambda piece: piece[:2]):
        contents = (content for _, _, content in own)
        if table == VALIDATION:
            yield from (Block(table, owner, pickle.loads(each.data)) for each in contents)
            continue
        seeds = np.random.default_rng([seed, owner])
        for packs in _grouped(contents):
            shard = assemble(packs, encoding, int(seeds.integers(2**63)), most_threads=1)
            packs.clear()
            yield Block(table, owner, shard)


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
