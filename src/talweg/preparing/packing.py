"""Preparing a table whose parts are read apart, on one machine or on many.

Each part becomes a pack and a profile. The merged profiles `settle` the encoding, by which any
packs are assembled into a shard. All of these pickle compactly.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from talweg.arrays import Floats
from talweg.columns.column_types import IDS, Numbers
from talweg.columns.each_column import each_column, raise_together
from talweg.columns.fitted import CategoryColumn
from talweg.columns.learning import learn_column
from talweg.columns.level_counts import LevelCounts, count_pairs, merge_counts
from talweg.columns.levels import Levels
from talweg.columns.packs import Pack, Packed, joined_codes, joined_numbers, pack_cells
from talweg.columns.sparse_stats import SparseStats
from talweg.columns.stats import ColumnStats, infer_type, merge_stats, summarise_column
from talweg.columns.storage import Storage
from talweg.diagnostics import Note, merge_notes
from talweg.encoding.row_writer import RowWriter, room_for
from talweg.errors import TalwegError
from talweg.matrix.building import in_order, needs_float64
from talweg.matrix.rows import Rows, Shard
from talweg.matrix.shuffle import shuffle
from talweg.preparing.encoding import Encoding, encoding_of
from talweg.preparing.request import Request
from talweg.runtime.threads import Threads
from talweg.tables.table import Column, Table
from talweg.targets.profile import (
    Outside,
    TargetProfile,
    TargetRequest,
    read_targets,
    settle_target,
)


@dataclass(frozen=True)
class Profile:
    """What some parts of a table hold. Its size does not grow with their rows."""

    target: TargetProfile
    columns: dict[str, ColumnStats]
    pairs: dict[tuple[str, str], LevelCounts]
    matrix: SparseStats | None
    notes: list[Note]

    @property
    def rows(self) -> int:
        """Those that training uses."""
        return self.target.rows


def read_part(
    part: Table, request: Request, most_threads: int | None = None, outside: Outside | None = None
) -> tuple[Pack, Profile]:
    """Read each column of `part` once. It may have no rows."""
    targets, table = read_targets(part, request.target, outside, tentative=True)
    crossed: dict[str, Levels | None] = {}
    split_cells: list[Numbers | Levels | None] = [None]

    def read(column: Column, _: list[Note]) -> tuple[Packed, ColumnStats]:
        try:
            cells, stats = summarise_column(
                column, request.column_options(column.name), targets.weights, True
            )
        except TalwegError as error:
            cells, stats = None, ColumnStats(Storage.of(column), table.rows, fault=str(error))
        if not isinstance(cells, Numbers) and column.name in request.terms.crossed:
            crossed[column.name] = cells
        if column.name == request.tags.split_by:
            split_cells[0] = cells
        return pack_cells(cells), stats

    names = [] if request.target.awaits_classes else request.interpreted
    with Threads(table.rows, most_threads) as threads:
        found = dict(zip(names, each_column(table, names, read, threads, []), strict=True))
    columns = {name: packed for name, (packed, _) in found.items()}
    tags = list(request.tags.read(table, *split_cells))
    pack = Pack(targets.cells, targets.weights, targets.offsets, columns, table.sparse, tags)
    all_stats = {name: stats for name, (_, stats) in found.items()}
    pairs = count_pairs(request.terms.crosses, crossed, table.rows)
    return pack, Profile(targets.profile, all_stats, pairs, SparseStats.of(table), part.notes)


def merge_profiles(profiles: Sequence[Profile]) -> Profile:
    """The profile of all their parts, however those were grouped. There must be at least one."""
    crosses = {cross: None for profile in profiles for cross in profile.pairs}
    notes = merge_notes(profile.notes for profile in profiles)
    return Profile(
        TargetProfile.merged([profile.target for profile in profiles]),
        {name: merge_stats([p.columns[name] for p in profiles]) for name in profiles[0].columns},
        {at: merge_counts([p.pairs[at] for p in profiles if at in p.pairs]) for at in crosses},
        SparseStats.merged([profile.matrix for profile in profiles]),
        notes,
    )


def settle(profile: Profile, request: Request) -> Encoding | Request:
    """The encoding of a table with this profile, or the request for another reading of it."""
    target = settle_target(profile.target, request.target)
    if isinstance(target, TargetRequest):
        return replace(request, target=target)
    notes = [*profile.notes, *target.notes]
    all_stats = profile.columns
    inferred, errors = {}, {}
    for name, stats in all_stats.items():
        try:
            inferred[name] = infer_type(stats, request.column_options(name), notes)
        except TalwegError as error:
            errors[name] = error
    if disputed := {name: v for name, v in inferred.items() if not all_stats[name].agrees_with(v)}:
        ids = {name: IDS for name, column_type in inferred.items() if column_type == IDS}
        return replace(request, column_types={**request.column_types, **ids, **disputed})
    raise_together(errors)  # Only now, as another reading may turn up more.
    if found := {x: new for x in inferred if (new := all_stats[x].new_sentinels(inferred[x]))}:
        return replace(request, sentinels={**request.sentinels, **found})
    learnt = [learn_column(all_stats[name], inferred[name], notes) for name in all_stats]
    return encoding_of(request, target, learnt, profile.pairs, profile.matrix, notes)


def assemble(
    packs: Sequence[Pack], encoding: Encoding, seed: int, most_threads: int | None = None
) -> Shard:
    """The rows of all `packs`, encoded and shuffled. There may be none."""
    sizes, encoder = [pack.rows for pack in packs], encoding.encoder
    order = shuffle(count := sum(sizes), seed)

    def encode(precise: bool, threads: Threads) -> Rows:
        writer = RowWriter(count, order, precise, room_for(encoder), encoding.terms)

        def put(index: int) -> None:
            column = encoder.used[index]
            parts = [pack.columns[column.name] for pack in packs]
            if isinstance(column, CategoryColumn):
                locate = partial(encoding.spellings[column.name].levels_of, column=column)
                writer.put_codes(column, *joined_codes(parts, sizes, locate))
            else:
                writer.put_numbers(column, joined_numbers(parts, sizes))

        list(threads.map(put, range(len(encoder.used))))
        return writer.rows(encoder, [pack.matrix for pack in packs])

    with Threads(count, most_threads) as threads:
        rows = encode(encoding.small, threads)
        if needs_float64(rows, count, threads):
            del rows
            rows = encode(True, threads)

    def per_row(parts: list[Floats]) -> Floats:
        return in_order(np.concatenate([np.empty(0), *parts]), order)

    targets = in_order(encoding.target.values([pack.targets for pack in packs], sizes), order)
    weights, offsets = per_row([p.weights for p in packs]), per_row([p.offsets for p in packs])
    lines = [per_row([p.tags[at] for p in packs]) for at in range(encoding.tags.lines)]
    shard = Shard.of(rows, targets, weights, offsets, np.reshape(lines, (len(lines), count)))
    return encoding.tags.completed(shard, encoder.width)
