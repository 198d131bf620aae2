"""Preparing a table that has to be read in parts: first into packs, then into shuffled blocks."""

import math
from collections.abc import Iterator

import numpy as np

from talweg.columns.packs import Pack
from talweg.matrix.rows import BYTE_LEVELS, Shard
from talweg.options import Options
from talweg.preparing.encoding import Encoding
from talweg.preparing.packing import Profile, assemble, merge_profiles, read_part, settle
from talweg.preparing.request import Request
from talweg.runtime.memory import release_freed
from talweg.runtime.progress import Progress
from talweg.runtime.spill import Spill
from talweg.sources.parts import Dataset
from talweg.tables.table import MAX_ROWS, Table
from talweg.targets.profile import Outside

_WORKING_BYTES = 64  # A row's target, weight and offset, and its cells with the threads.
_FEATURE_BYTES = 400  # Its level, and its place in the vectors of training.
_MANY_LEVELS = 1 << 19
_ENTRY_BYTES = 32  # A sparse entry is copied as it is stacked and shuffled.


class Parts:
    """Each loop over them reads the data anew, except that `whole` costs the first one nothing."""

    def __init__(self, dataset: Dataset, outside: Outside, room: int) -> None:
        self.dataset, self.room, self._outside = dataset, room, outside
        self._rest = _read(dataset, outside, room)
        self._ahead = [next(self._rest)]

    def whole(self) -> Table | None:
        """The only part, if there are no others. Ask before any loop."""
        first, _ = self._ahead[0]
        return first if first.is_whole else None

    def __iter__(self) -> Iterator[tuple[Table, Outside]]:
        if self._ahead:
            yield self._ahead.pop()
            yield from self._rest
        else:
            yield from _read(self.dataset, self._outside, self.room)


def _read(dataset: Dataset, outside: Outside, room: int) -> Iterator[tuple[Table, Outside]]:
    """As a method, it would form a cycle with its object, which kept the raw table in memory."""
    for part in dataset.parts(room):
        yield part, Outside(*(column and column.within(part) for column in outside))


def read_packs(
    parts: Parts, packs: Spill[Pack], options: Options, progress: Progress, request: Request
) -> tuple[Encoding, int] | Request:
    """Fill `packs`. Returns their encoding, and the number of blocks that they have to make."""
    packs.clear()
    profiles: list[Profile] = []
    progress("Reading", 0, parts.dataset.rows)
    for part, outside in parts:
        pack, profile = read_part(part, request, options.workers, outside)
        packs.add(pack.dealt((options.seed, part.first_row)))
        progress("Reading", part.first_row + part.rows, parts.dataset.rows)
        del part, pack
        profiles = [_merged([*profiles, profile])]
        del profile
    if isinstance(outcome := settle(profiles[0], request), Request):
        return outcome
    release_freed()
    return outcome, _count_blocks(outcome, profiles[0], packs.bytes, parts.room)


def _merged(profiles: list[Profile]) -> Profile:
    """Long lists of levels take as much room to merge as a part does to read.

    It empties `profiles`, so that their room can be given back too.
    """
    counted = (stats.levels for profile in profiles for stats in profile.columns.values())
    if are_long := sum(len(levels.keys) for levels in counted if levels) > _MANY_LEVELS:
        release_freed()
    merged = merge_profiles(profiles)
    profiles.clear()
    if are_long:
        release_freed()
    return merged


def _count_blocks(encoding: Encoding, profile: Profile, packed_bytes: int, room: int) -> int:
    """One if all rows fit. Otherwise a block is made while the last is written, beside packs."""
    encoder = encoding.encoder
    row_bytes = _WORKING_BYTES + 8 * sum(term.size for term in encoder.dense)
    row_bytes += sum(1 if term.size <= BYTE_LEVELS else 4 for term in encoder.coded)
    row_bytes += 8 * len({source for term in encoder.derived for source in term.sources})
    entries = profile.rows * len(encoder.sparse) + (profile.matrix.entries if profile.matrix else 0)
    needed = packed_bytes + profile.rows * row_bytes + entries * _ENTRY_BYTES
    room = max(room - encoder.width * _FEATURE_BYTES // 2, room // 4)
    if needed <= 2 * room and profile.rows <= MAX_ROWS:
        return 1
    return min(max(math.ceil(needed / room), math.ceil(profile.rows / MAX_ROWS)), profile.rows)


def shuffled_blocks(
    packs: Spill[Pack], count: int, encoding: Encoding, options: Options, progress: Progress
) -> Iterator[Shard]:
    """Each takes an equal share of every pack, so it is a fair sample even of a sorted table."""
    for block in range(count):
        progress("Shuffling", block, count)
        shares = list(packs if count == 1 else _shares(packs, block, count))
        yield assemble(shares, encoding, options.seed + block, options.workers)


def _shares(packs: Spill[Pack], block: int, count: int) -> Iterator[Pack]:
    turns = np.arange(count)  # The rows that do not divide evenly go to each block in turn.
    for pack in packs:
        sizes = (turns + pack.rows) // count - turns // count
        start = sizes[:block].sum()
        turns += pack.rows
        yield pack.take(slice(start, start + sizes[block]))
