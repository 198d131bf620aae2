"""Preparing a table whose parts are read apart, on one machine or on many.

    request = Request.of(dataset.names, dataset.label, target, options)
    while isinstance(request, Request):    # Once, unless the parts dispute what a column means.
        packs, profiles = zip(*(read_part(part, request) for part in parts))
        request = settle(merge_profiles(profiles), request)
    encoding = request
    shards = [assemble(some_packs, encoding, seed), ...]
    prepared = encoding.prepared(an_engine_over(shards))

Requests, packs, profiles, encodings and shards all pickle, and the last four compactly.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from talweg.arrays import Floats
from talweg.errors import TalwegError
from talweg.preparing.encoding import Encoding, encoding_of
from talweg.preparing.request import Request
from talweg.preparing.targets import (
    Outside,
    TargetProfile,
    TargetRequest,
    read_targets,
    settle_target,
)
from talweg.tables.cells.readings import IDS, Numbers
from talweg.tables.cells.storage_types import Storage
from talweg.tables.each_column import each_column, raise_together
from talweg.tables.encoding.columns import CategoryColumn
from talweg.tables.encoding.crosses import count_pairs
from talweg.tables.encoding.level_counts import LevelCounts, merge_counts
from talweg.tables.encoding.matrix import MatrixProfile
from talweg.tables.encoding.packs import Pack, Packed, joined_codes, joined_numbers, pack_cells
from talweg.tables.encoding.profile import learn_column
from talweg.tables.encoding.survey import Survey, merge_surveys, survey_column, verdict
from talweg.tables.levels import Levels
from talweg.tables.notes import add_notes
from talweg.tables.order import shuffle
from talweg.tables.rows import Rows, Shard, in_order, needs_doubles
from talweg.tables.table import Column, Table
from talweg.threads import Threads


@dataclass(frozen=True)
class Profile:
    """What some parts of a table hold. Its size does not grow with their rows."""

    target: TargetProfile
    columns: dict[str, Survey]
    pairs: dict[tuple[str, str], LevelCounts]
    matrix: MatrixProfile | None
    notes: list[str]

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

    def read(column: Column, _: list[str]) -> tuple[Packed, Survey]:
        try:
            cells, survey = survey_column(column, request.wish(column.name), targets.weights, True)
        except TalwegError as error:
            cells, survey = None, Survey(Storage.of(column), table.rows, fault=str(error))
        if not isinstance(cells, Numbers) and column.name in request.crossed:
            crossed[column.name] = cells
        return pack_cells(cells), survey

    names = [] if request.target.awaits_classes else request.features
    with Threads(table.rows, most_threads) as threads:
        found = dict(zip(names, each_column(table, names, read, threads, []), strict=True))
    columns = {name: packed for name, (packed, _) in found.items()}
    pack = Pack(targets.cells, targets.weights, targets.offsets, columns, table.sparse)
    surveys = {name: survey for name, (_, survey) in found.items()}
    pairs = count_pairs(request.crosses, crossed, table.rows)
    return pack, Profile(targets.profile, surveys, pairs, MatrixProfile.of(table), part.notes)


def merge_profiles(profiles: Sequence[Profile]) -> Profile:
    """The profile of all their parts, however those were grouped. There must be at least one."""
    crosses = {cross: None for profile in profiles for cross in profile.pairs}
    notes: list[str] = []
    add_notes(notes, (note for profile in profiles for note in profile.notes))
    return Profile(
        TargetProfile.merged([profile.target for profile in profiles]),
        {name: merge_surveys([p.columns[name] for p in profiles]) for name in profiles[0].columns},
        {at: merge_counts([p.pairs[at] for p in profiles if at in p.pairs]) for at in crosses},
        MatrixProfile.merged([profile.matrix for profile in profiles]),
        notes,
    )


def settle(profile: Profile, request: Request) -> Encoding | Request:
    """The encoding of a table with this profile, or the request for another reading of it."""
    target = settle_target(profile.target, request.target)
    if isinstance(target, TargetRequest):
        return replace(request, target=target)
    notes = [*profile.notes, *target.notes]
    surveys = profile.columns
    verdicts, errors = {}, {}
    for name, survey in surveys.items():
        try:
            verdicts[name] = verdict(survey, request.wish(name), notes)
        except TalwegError as error:
            errors[name] = error
    if disputed := {name: v for name, v in verdicts.items() if not surveys[name].agrees_with(v)}:
        ids = {name: IDS for name, reading in verdicts.items() if reading == IDS}
        return replace(request, readings={**request.readings, **ids, **disputed})
    raise_together(errors)  # Only now, as another reading may turn up more.
    learnt = [learn_column(surveys[name], verdicts[name], notes) for name in surveys]
    return encoding_of(request, target, learnt, profile.pairs, profile.matrix, notes)


def assemble(
    packs: Sequence[Pack], encoding: Encoding, seed: int, most_threads: int | None = None
) -> Shard:
    """The rows of all `packs`, encoded and shuffled. There may be none."""
    sizes, encoder = [pack.rows for pack in packs], encoding.encoder
    order = shuffle(count := sum(sizes), seed)

    def encode(precise: bool, threads: Threads) -> Rows:
        filling = encoder.filling(count, order, precise)

        def put(index: int) -> None:
            column = encoder.used[index]
            parts = [pack.columns[column.name] for pack in packs]
            if isinstance(column, CategoryColumn):
                locate = partial(encoding.spellings[column.name].levels_of, column=column)
                filling.put_codes(column, *joined_codes(parts, sizes, locate))
            else:
                filling.put_numbers(column, joined_numbers(parts, sizes))

        list(threads.map(put, range(len(encoder.used))))
        return filling.rows(encoder, [pack.matrix for pack in packs])

    with Threads(count, most_threads) as threads:
        rows = encode(encoding.small, threads)
        if needs_doubles(rows, count, threads):
            del rows
            rows = encode(True, threads)

    def per_row(parts: list[Floats]) -> Floats:
        return in_order(np.concatenate([np.empty(0), *parts]), order)

    targets = in_order(encoding.target.values([pack.targets for pack in packs], sizes), order)
    weights, offsets = per_row([p.weights for p in packs]), per_row([p.offsets for p in packs])
    return Shard(rows, targets, weights, offsets, np.zeros(count, np.uint8), 0, count)
