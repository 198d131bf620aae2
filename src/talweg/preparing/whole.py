"""Preparing a table that fits in memory. Each column goes to its place as soon as it is read."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from talweg.arrays import Floats
from talweg.columns.checks import without_markers
from talweg.columns.column_types import Numbers
from talweg.columns.each_column import each_column
from talweg.columns.fitted import CategoryColumn, NumberColumn
from talweg.columns.learning import FittedColumn, learn_column
from talweg.columns.level_counts import count_pairs
from talweg.columns.levels import Levels
from talweg.columns.sparse_stats import SparseStats
from talweg.columns.stats import ColumnStats, infer_type, summarise_block, summarise_column
from talweg.diagnostics import Note
from talweg.encoding.row_writer import RowWriter, room_for_any
from talweg.matrix.building import in_order, needs_float64
from talweg.matrix.rows import Rows, Shard
from talweg.matrix.shuffle import shuffle
from talweg.preparing.encoding import Encoding, encoding_of, is_small
from talweg.preparing.request import Request
from talweg.runtime.progress import Progress
from talweg.runtime.threads import Threads
from talweg.tables.bulk import Block
from talweg.tables.table import Column, Table
from talweg.targets.profile import Outside, TargetRequest, read_targets, settle_target


def encode_whole(
    whole: Table,
    outside: Outside,
    seed: int,
    threads: Threads,
    progress: Progress,
    request: Request,
) -> tuple[Encoding, Shard] | Request:
    """What `packing` makes of the table as its only part, without a pack in between."""
    read, table = read_targets(whole, request.target, outside, tentative=False)
    if isinstance(target := settle_target(read.profile, request.target), TargetRequest):
        return replace(request, target=target)
    order, weights = shuffle(table.rows, seed), read.weights
    per_row = [in_order(x, order) for x in (target.values([read.cells], [table.rows]), *read[1:3])]
    del read
    matrix = SparseStats.of(table)
    split_cells: list[Numbers | Levels | None] = [None]

    def encode(precise: bool) -> tuple[Encoding, Rows]:
        room = room_for_any(request.terms, len(request.features))
        writer = RowWriter(table.rows, order, precise, room, request.terms)
        crossed: dict[str, Levels | None] = {}

        def learn(
            cells: Numbers | Levels | None, stats: ColumnStats, notes: list[Note]
        ) -> FittedColumn:
            name = stats.storage.name
            learnt = learn_column(
                stats, infer_type(stats, request.column_options(name), notes), notes
            )
            if name == request.tags.split_by:
                split_cells[0] = cells
            if name in request.unused:
                return learnt
            if isinstance(learnt.column, NumberColumn) and isinstance(cells, Numbers):
                writer.put_numbers(learnt.column, cells.values)
            elif isinstance(learnt.column, CategoryColumn) and isinstance(cells, Levels):
                assert learnt.spellings is not None
                level_of = learnt.spellings.level_of[cells.level_of]
                writer.put_codes(learnt.column, cells.codes, level_of)
                if name in request.terms.crossed:
                    crossed[name] = cells
            return learnt

        notes = [*whole.notes, *target.notes]
        learnt = _each_feature(table, request, weights, learn, threads, notes, progress)
        pairs = count_pairs(request.terms.crosses, crossed, table.rows)
        encoding = encoding_of(request, target, learnt, pairs, matrix, notes)
        return encoding, writer.rows(encoding.encoder, [table.sparse])

    encoding, rows = encode(precise=is_small(table.rows, request, matrix))
    if needs_float64(rows, table.rows, threads):
        del rows
        encoding, rows = encode(precise=True)
    shard = Shard.of(rows, *per_row)
    shard = shard._replace(tags=in_order(request.tags.read(table, *split_cells), order))
    return encoding, request.tags.completed(shard, encoding.encoder.width)


def _each_feature(
    table: Table,
    request: Request,
    weights: Floats,
    learn: Callable[[Numbers | Levels | None, ColumnStats, list[Note]], FittedColumn],
    threads: Threads,
    notes: list[Note],
    progress: Progress,
) -> list[FittedColumn]:
    """Summarises plain numbers a block at a time, and then each column that is left."""
    names = list(table.names)

    def of_block(block: Block) -> list[FittedColumn]:
        wanted = {names[at]: request.column_options(names[at]) for at in block.positions.tolist()}
        values = without_markers(block.read(), table.nulls)
        return [learn(*found, []) for found in summarise_block(wanted, values, weights)]

    def of_column(column: Column, notes: list[Note]) -> FittedColumn:
        options = request.column_options(column.name)
        return learn(*summarise_column(column, options, weights, tentative=False), notes)

    learnt: dict[str, FittedColumn] = {}
    undeclared = [name for name in request.interpreted if name not in request.categorical]
    if (bulk := table.bulk) and undeclared:
        blocks = bulk.blocks(np.array(list(map(table.names.position, undeclared))), whole=True)
        learnt = {x.column.name: x for some in threads.map(of_block, blocks) for x in some}
    if left := [name for name in request.interpreted if name not in learnt]:
        found = each_column(table, left, of_column, threads, notes, progress)
        learnt |= zip(left, found, strict=True)
    return [learnt[name] for name in request.interpreted]
