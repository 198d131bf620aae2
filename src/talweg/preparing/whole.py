"""Preparing a table that fits in memory. Each column goes to its place as soon as it is read."""

import numpy as np

from talweg.preparing.encoding import Encoding, encoding_of, is_small
from talweg.preparing.request import Request
from talweg.preparing.targets import Outside, TargetRequest, read_targets, settle_target
from talweg.progress import Progress
from talweg.tables.cells.meaning import Numbers
from talweg.tables.each_column import each_column
from talweg.tables.encoding.calendar import PARTS
from talweg.tables.encoding.columns import CategoryColumn, NumberColumn
from talweg.tables.encoding.crosses import count_pairs
from talweg.tables.encoding.encoder import Filling
from talweg.tables.encoding.matrix import MatrixProfile
from talweg.tables.encoding.profile import Learnt, learn_column
from talweg.tables.encoding.splines import MOST_KNOTS
from talweg.tables.encoding.survey import survey_column, verdict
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

        def learn(column: Column, notes: list[str]) -> Learnt:
            wish = request.wish(column.name)
            cells, survey = survey_column(column, wish, weights, tentative=False)
            learnt = learn_column(survey, verdict(survey, wish, notes), notes)
            if isinstance(learnt.column, NumberColumn) and isinstance(cells, Numbers):
                filling.put_numbers(learnt.column, cells.values)
            elif isinstance(learnt.column, CategoryColumn) and isinstance(cells, Levels):
                assert learnt.spellings is not None
                level_of = learnt.spellings.level_of[cells.level_of]
                filling.put_codes(learnt.column, cells.codes, level_of)
                if column.name in request.crossed:
                    crossed[column.name] = cells
            return learnt

        notes = [*whole.notes, *target.notes]
        learnt = each_column(table, request.features, learn, threads, notes, progress)
        pairs = count_pairs(request.crosses, crossed, table.rows)
        encoding = encoding_of(request, target, learnt, pairs, matrix, notes)
        return encoding, filling.rows(encoding.encoder, [table.sparse])

    encoding, rows = encode(precise=is_small(table.rows, request, matrix))
    if needs_doubles(rows, table.rows):
        del rows
        encoding, rows = encode(precise=True)
    targets, weights, offsets = per_row
    folds = np.zeros(table.rows, np.uint8)
    return encoding, Shard(rows, targets, weights, offsets, folds, 0, table.rows)
