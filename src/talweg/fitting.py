"""From a table to a model on this machine: read, encode, shuffle, train."""

import math
from dataclasses import asdict, replace
from time import perf_counter

from talweg.arrays import Floats
from talweg.engines.blas import serial_blas
from talweg.engines.local import LocalEngine
from talweg.errors import TalwegError, counted, quoted
from talweg.models.losses import LOSSES
from talweg.models.model import Model
from talweg.models.target import Target, learn_target, rows_with_target
from talweg.progress import Progress, no_progress
from talweg.tables.encoder import Encoder, TrainingRows, learn_encoding
from talweg.tables.order import shuffle
from talweg.tables.profile import IGNORED, LeftOut, spread
from talweg.tables.rows import Slots, needs_doubles, standardised
from talweg.tables.table import Column, Table
from talweg.threads import Threads
from talweg.training.objective import Objective
from talweg.training.options import Options
from talweg.training.train import train

SMALL_CELLS = 10_000_000
"""Up to here a table is kept in float64 and solved to many digits."""


def fit_model(
    table: Table, target_column: Column, options: Options, progress: Progress = no_progress
) -> Model:
    """Fit `target_column`, which need not be one of the table's own, on all other columns."""
    began = perf_counter()
    if not table.rows:
        raise TalwegError(f"{table.label} has no rows")
    notes = table.notes
    inputs = [n for n in table.names if target_column.table is not table or n != target_column.name]
    ignored = {table.resolve(name) for name in options.ignore}
    categorical = {table.resolve(name) for name in options.categorical}
    if target_column.table is table and target_column.name in ignored:
        raise TalwegError(f"{quoted(target_column.name)} is the target, so it cannot be ignored")
    features = [name for name in inputs if name not in ignored]

    target, values = learn_target(target_column, LOSSES.get(options.loss or ""), notes)
    present = rows_with_target(target_column, values)
    table = table.where(present)
    if without_target := len(values) - table.rows:
        notes.append(f"left out {counted(without_target, 'row')} with no {quoted(target.name)}")
        values = values[present]
    centre, unit = _target_scale(target, values)
    order = shuffle(table.rows, options.seed)
    targets = standardised(values, order, centre, unit or math.inf)
    del values, present

    small = table.rows * len(features) <= SMALL_CELLS
    with Threads(table.rows, options.workers) as threads, serial_blas():

        def encode(precise: bool) -> tuple[TrainingRows, list[str]]:
            slots, found = Slots(table.rows, len(features), order, precise), list[str]()
            encoded = learn_encoding(table, features, categorical, slots, threads, found, progress)
            return encoded, found

        encoded, found = encode(precise=small)
        if needs_doubles(encoded.rows, table.rows):
            del encoded
            encoded, found = encode(precise=True)
        notes += found
        read = perf_counter()
        workers = min(options.workers or threads.count, table.rows)
        engine = LocalEngine(encoded.rows, targets, workers, threads)
        l2 = 1 / table.rows if options.l2 is None else options.l2
        objective = Objective(engine, encoded.features, target.loss, l2, float(targets.mean()))
        trained = train(objective, options, small, notes, progress)
    ended = perf_counter()

    by_name = {column.name: column for column in encoded.encoder.columns}
    columns = [by_name.get(name) or LeftOut(name, IGNORED) for name in inputs]
    encoder = replace(encoded.encoder, columns=columns)
    weights = trained.point.weights * unit
    weights[0] += centre
    summary = {
        "rows": table.rows,
        "rows_without_target": without_target,
        "target": target.name,
        "loss_function": target.loss.name,
        "loss": trained.point.mean_loss * target.loss.reported_factor * unit**2,
        "objective": trained.point.value * unit**2,
        "consensus_objective": trained.consensus_value * unit**2,
        **trained.facts,
        **_describe(encoder),
        "notes": notes,
        "seconds": {
            "read": read - began,
            "train": ended - read,
            **trained.seconds,
            "total": ended - began,
        },
    }
    return Model(target, encoder, weights, asdict(options), summary)


def _target_scale(target: Target, values: Floats) -> tuple[float, float]:
    """Training sees `(target - centre) / unit`, so that no learning rate depends on the unit.

    The optimum scales with the target, so this changes no result.
    """
    if target.loss.classifies:
        return 0.0, 1.0
    _, mean, deviation = spread(values, float(values.min()), float(values.max()))
    return mean, deviation


def _describe(encoder: Encoder) -> dict[str, object]:
    return {
        "features": encoder.level_bounds[-1] - 1,
        "numbers": [column.name for column in encoder.numbers if column.kind == "number"],
        "dates": [column.name for column in encoder.numbers if column.kind == "date"],
        "categories": {column.name: len(column.levels) for column in encoder.categories},
        "left_out": {c.name: c.reason for c in encoder.columns if isinstance(c, LeftOut)},
    }
