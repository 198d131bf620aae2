"""From a table to a model on this machine: read, encode, shuffle, train."""

from contextlib import AbstractContextManager
from dataclasses import replace
from time import perf_counter

from talweg.engines.blas import serial_blas
from talweg.engines.local import LocalEngine
from talweg.models.model import Model
from talweg.models.warm_start import carried, earlier_model
from talweg.preparing import Prepared, prepare
from talweg.preparing.unused_options import unused_options
from talweg.progress import Progress, no_progress
from talweg.tables.encoding.columns import LeftOut
from talweg.tables.encoding.encoder import Encoder
from talweg.tables.encoding.feature_names import FeatureNames
from talweg.tables.sources.location import Location
from talweg.tables.sources.parts import Dataset, open_dataset
from talweg.training.holdout import Validation
from talweg.training.options import Options
from talweg.training.train import Task, train


def fit_files(
    data: str | list[str], target: str, options: Options, progress: Progress = no_progress
) -> Model:
    def opened(given: str | list[str]) -> Dataset:
        return open_dataset(
            Location.of(given, options.read_options()), [target], list(options.null)
        )

    dataset = opened(data)
    validation = None if options.validation is None else (opened(options.validation), target)
    preparing = prepare(dataset, target, options, progress, validation=validation)
    return fit_prepared(preparing, options, progress)


def concluded(model: Model, options: Options, data: object, named: bool = True) -> Model:
    """With what only the caller of a fit knows: what kind of `data` it was given."""
    unused = unused_options(options, model, data)
    summary = {**model.summary, "notes": [*model.summary["notes"], *unused]}
    return replace(model, encoder=replace(model.encoder, named=named), summary=summary)


def fit_prepared(
    preparing: AbstractContextManager[Prepared], options: Options, progress: Progress = no_progress
) -> Model:
    began, earlier = perf_counter(), earlier_model(options.warm_start)
    with serial_blas(), preparing as prepared:
        read = perf_counter()
        encoder, target, notes = prepared.encoder, prepared.target, prepared.notes
        held_out = prepared.validation
        validation = Validation(held_out, encoder.with_spare_levels) if held_out else None
        warm = None if earlier is None else carried(earlier, encoder, target)
        facts = prepared.features, target.loss, len(target.labels or ()), prepared.small
        task = Task(prepared.engine, *facts, validation, warm, FeatureNames(encoder), LocalEngine)
        trained = train(task, options, notes, progress)
        rows = sum(prepared.engine.shard_sizes)
    if earlier and trained.facts["rank"] and not earlier.form.rank:
        notes.append("warm_start had no effect on the fit, as its model has no factors")
    if not (trained.facts["rank"] or validation):  # Validation has judged it with the clipping.
        encoder = replace(encoder, clips_all=False)
    ended = perf_counter()
    summary = {
        "rows": rows,
        "rows_without_target": prepared.rows_without_target,
        "target": target.name,
        "loss_function": target.loss.name,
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
    return Model(target, encoder, trained.lines, trained.shape, options.stored(), summary)


def _describe(encoder: Encoder) -> dict[str, object]:
    return {
        "features": encoder.width - 1,
        "numbers": [column.name for column in encoder.numbers if column.kind == "number"],
        "dates": [column.name for column in encoder.numbers if column.kind == "date"],
        "categories": {column.name: len(column.levels) for column in encoder.categories},
        "derived": [term.name for term in encoder.derived],
        "sparse_features": encoder.matrix.size if encoder.matrix else 0,
        "left_out": {c.name: c.reason for c in encoder.columns if isinstance(c, LeftOut)},
    }
