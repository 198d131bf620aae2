"""Preparing a table that fits in memory. Each column goes to its place as soon as it is read."""

from collections.abc import Callable

import numpy as np

from talweg.arrays import Floats
from talweg.preparing.encoding import Encoding, encoding_of, is_small
from talweg.preparing.request import Request
from talweg.preparing.targets import Outside, TargetRequest, read_targets, settle_target
from talweg.progress import Progress
from talweg.tables.bulk import Block
from talweg.tables.cells.checks import without_markers
from talweg.tables.cells.readings import Numbers
from talweg.tables.each_column import each_column
from talweg.tables.encoding.calendar import PARTS
from talweg.tables.encoding.columns import CategoryColumn, NumberColumn
from talweg.tables.encoding.crosses import count_pairs
from talweg.tables.encoding.encoder import Filling
from talweg.tables.encoding.matrix import MatrixProfile
from talweg.tables.encoding.profile import Learnt, learn_column
from talweg.tables.encoding.splines import MOST_KNOTS
from talweg.tables.encoding.survey import Survey, survey_block, survey_column, verdict
from talweg.tables.levels import Levels
from talweg.tables.order import shuffle
from talweg.tables.rows import Rows, Shard, Slots, in_order, needs_doubles
from talweg.tables.table import Column, Table
from talweg.threads import Threads


def encode_whole(
    whole: Table,
    request: Request,
    outside: Outside,
    seed: int,
    threads: Threads,
    progress: Progress,
) -> tuple[Encoding, Shard]:
    """What `packing` makes of the table as its only part, without a pack in between."""
    outcome = request.target
    while True:
        read, table = read_targets(whole, outcome, outside, tentative=False)
        if not isinstance(target := settle_target(read.profile, outcome), TargetRequest):
            break
        outcome = target
    order, weights = shuffle(table.rows, seed), read.weights
    per_row = [in_order(x, order) for x in (target.values([read.cells], [table.rows]), *read[1:3])]
    del read
    matrix = MatrixProfile.of(table)

    def encode(precise: bool) -> tuple[Encoding, Rows]:
        most = len(request.features) + len(request.crosses)
        room = most + MOST_KNOTS * len(request.splines), most * (1 + len(PARTS)), most
        slots = Slots(table.rows, order, precise, room)
        filling = Filling(slots, order, request.crossed.union(request.splines))
        crossed: dict[str, Levels | None] = {}

        def learn(cells: Numbers | Levels | None, survey: Survey, notes: list[str]) -> Learnt:
            name = survey.storage.name
            learnt = learn_column(survey, verdict(survey, request.wish(name), notes), notes)
            if isinstance(learnt.column, NumberColumn) and isinstance(cells, Numbers):
                filling.put_numbers(learnt.column, cells.values)
            elif isinstance(learnt.column, CategoryColumn) and isinstance(cells, Levels):
                assert learnt.spellings is not None
                level_of = learnt.spellings.level_of[cells.level_of]
                filling.put_codes(learnt.column, cells.codes, level_of)
                if name in request.crossed:
                    crossed[name] = cells
            return learnt

        notes = [*whole.notes, *target.notes]
        learnt = _each_feature(table, request, weights, learn, threads, notes, progress)
        pairs = count_pairs(request.crosses, crossed, table.rows)
        encoding = encoding_of(request, target, learnt, pairs, matrix, notes)
        return encoding, filling.rows(encoding.encoder, [table.sparse])

    encoding, rows = encode(precise=is_small(table.rows, request, matrix))
    if needs_doubles(rows, table.rows, threads):
        del rows
        encoding, rows = encode(precise=True)
    targets, weights, offsets = per_row
    folds = np.zeros(table.rows, np.uint8)
    return encoding, Shard(rows, targets, weights, offsets, folds, 0, table.rows)


def _each_feature(
    table: Table,
    request: Request,
    weights: Floats,
    learn: Callable[[Numbers | Levels | None, Survey, list[str]], Learnt],
    threads: Threads,
    notes: list[str],
    progress: Progress,
) -> list[Learnt]:
    """Surveys plain numbers a block at a time, and then each column that is left."""
    names = list(table.names)

    def of_block(block: Block) -> list[Learnt]:
        wishes = {names[at]: request.wish(names[at]) for at in block.positions.tolist()}
        values = without_markers(block.read(), table.nulls)
        return [learn(*found, []) for found in survey_block(wishes, values, weights)]

    def of_column(column: Column, notes: list[str]) -> Learnt:
        wish = request.wish(column.name)
        return learn(*survey_column(column, wish, weights, tentative=False), notes)

    learnt: dict[str, Learnt] = {}
    undeclared = [name for name in request.features if name not in request.categorical]
    if (bulk := table.bulk) and undeclared:
        blocks = bulk.blocks(np.array(list(map(table.names.position, undeclared))), whole=True)
        learnt = {x.column.name: x for some in threads.map(of_block, blocks) for x in some}
    if left := [name for name in request.features if name not in learnt]:
        found = each_column(table, left, of_column, threads, notes, progress)
        learnt |= zip(left, found, strict=True)
    return [learnt[name] for name in request.features]
