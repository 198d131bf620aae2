"""The one way in for the commands and the estimators. It chooses between this machine and Spark.

A table is a location, a Spark DataFrame, or anything in memory that `inputs` can open. A target or
a weight is the name of one of its columns, or on this machine a value for each row.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from functools import cache, partial
from importlib import metadata
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from talweg.diagnostics import Note, Topic
from talweg.encoding.encoder import Encoder
from talweg.errors import TalwegError
from talweg.model.explaining import explained, explanation_of_no_rows
from talweg.model.metrics import Metrics
from talweg.model.model import Model
from talweg.model.scoring import Scored, measured, parts_to_score, score_part, scored_parts
from talweg.options import Options
from talweg.preparing.local import prepare
from talweg.runtime.progress import Progress, no_progress
from talweg.sources.location import Location, is_location
from talweg.sources.parts import Dataset, open_dataset
from talweg.sources.read_options import ReadOptions
from talweg.tables.table import Column, Table
from talweg.training.fitting import fit_prepared
from talweg.training.unused_options import unused_options
from talweg.writing.keys import Keys
from talweg.writing.output import Write

Result = TypeVar("Result")

_TARGET_AMONG_FEATURES = Topic(
    "X has a column {column:quoted}, as y is named; "
    "if that gives the answer away, drop it or call fit(X, {column:quoted})"
)


@dataclass(frozen=True)
class Caller:
    """How the caller wants tables to be read."""

    read_options: ReadOptions
    memory: int | str | None = None
    spark: str | None = None
    progress: Progress = no_progress
    owner: str = "the model"
    """For messages in the words of scikit-learn's."""
    notes: list[Note] = field(default_factory=list)
    """What reading them has turned up."""

    def located(self, data: Any) -> Any:
        return Location.of(data, self.read_options) if is_location(data) else data

    def opened(
        self,
        data: Any,
        nulls: Sequence[str],
        fitted: Encoder | None,
        target: Any,
        weight: Any = None,
        keep: Collection[str] = (),
    ) -> tuple[Dataset, Any, Any]:
        """On this machine: the table, with its target and its weights."""
        dataset = None
        if is_location(data):
            expected = [target] * isinstance(target, str) + [
                *(fitted.used_names if fitted else ()),
                *keep,
            ]
            dataset = open_dataset(self.located(data), expected, nulls)
            if _are_names(target, weight):
                return dataset, target, weight
        from talweg import inputs  # It loads scikit-learn, which the commands must not pay for.

        self.notes.extend(inputs.index_notes(data, y=target, sample_weight=weight))
        dataset = dataset or inputs.dataset_of(data, nulls, self.owner, fitted)
        columns = (
            inputs.column_of(target, dataset, "y"),
            inputs.column_of(weight, dataset, "sample_weight"),
        )
        return dataset, *columns


def fit(data: Any, target: Any, options: Options, caller: Caller, weight: Any = None) -> Model:
    unused = {}
    if not (is_location(data) or is_location(options.validation)):
        unused = dict.fromkeys(asdict(caller.read_options), "the table is not a file")
    if caller.spark is not None or _is_spark_frame(data):
        from talweg.spark.fitting import fit_on_spark

        require_names(target, weight)
        model = fit_on_spark(data, target, options, caller.progress)
        named = is_location(data) or "x0" in data.columns  # A vector's elements have no names.
        unused["memory"] = "Spark's own settings bound its memory"
        if _is_spark_frame(data) and caller.spark != "auto":
            unused["spark"] = "a DataFrame has its own session"
    elif options.exchange == "server":
        raise TalwegError("the server exchange is for Spark; give a master with --spark")
    else:
        model, named = _fit_here(data, target, options, caller, weight)
    notes = [*caller.notes, *model.summary.notes, *unused_options(options, model, unused)]
    now = datetime.now(UTC).isoformat(timespec="seconds")
    summary = replace(model.summary, notes=notes, version=_version(), fitted_at=now)
    return replace(model, encoder=replace(model.encoder, named=named), summary=summary)


@cache
def _version() -> str:
    return metadata.version("talweg")


def _fit_here(
    data: Any, target: Any, options: Options, caller: Caller, weight: Any
) -> tuple[Model, bool]:
    """Also says whether the table has names of its own."""
    nulls, validation = list(options.null), None
    dataset, column, weights = caller.opened(data, nulls, None, target, weight)
    name = getattr(target, "name", None)
    if isinstance(name, str) and name in dataset.names and name not in options.ignore:
        caller.notes.append(_TARGET_AMONG_FEATURES(column=name))
    if is_location(held_out := options.validation) and isinstance(target, str):
        validation = caller.opened(held_out, nulls, None, target)[:2]
    elif held_out is not None:
        from talweg.inputs import validation_pair

        features, outcomes = validation_pair(held_out, data, target)
        validation = caller.opened(features, nulls, None, outcomes)[:2]
    weights = weights if isinstance(weights, Column) else None
    preparing = prepare(
        dataset, column, options, caller.progress, sample_weight=weights, validation=validation
    )
    return fit_prepared(preparing, options, caller.progress), dataset.is_named


def scored_here(
    model: Model, data: Any, caller: Caller, target: Any = None, weight: Any = None
) -> Iterator[Scored]:
    """The parts of a table that has the target, on this machine."""
    target = model.target.name if target is None else target
    dataset, target, weight = caller.opened(
        data, model.encoder.nulls, model.encoder, target, weight
    )
    return scored_parts(
        model, dataset, caller.notes, target, weight, caller.memory, caller.progress
    )


def evaluate(
    model: Model, data: Any, caller: Caller, target: Any = None, weight: Any = None
) -> Metrics:
    if not scores_on_spark(data, caller):
        parts = scored_here(model, data, caller, target, weight)
        return measured(model, (part.tally for part in parts))
    from talweg.spark import scoring

    require_names(target := model.target.name if target is None else target, weight)
    with scoring.opened(model, caller.located(data), caller.spark, [target]) as table:
        return scoring.evaluate(model, table, caller.notes, target, weight)


def predict(
    model: Model,
    data: Any,
    caller: Caller,
    take: Callable[[Scored, Keys], Result],
    receive: Callable[[Result], object],
    keep: Collection[str] = (),
) -> None:
    """`receive` gets, in order, what `take` makes of each part where that is scored."""
    _each_part(model, data, caller, partial(_scored, model, take), receive, keep)


def _scored(
    model: Model, take: Callable[[Scored, Keys], Result], part: Table, notes: list[Note], keys: Keys
) -> Result:
    return take(score_part(model, part, notes), keys)


def _each_part(
    model: Model,
    data: Any,
    caller: Caller,
    make: Callable[[Table, list[Note], Keys], Result],
    receive: Callable[[Result], object],
    keep: Collection[str],
    results: int = 1,
) -> None:
    """With so many `results` for each row and output. Spark has no part for an empty DataFrame."""
    data = caller.located(data).for_predictions() if is_location(data) else data
    if scores_on_spark(data, caller):
        from talweg.spark import scoring

        with scoring.opened(model, data, caller.spark, keep, in_order=True) as table:
            scoring.each_part(model, table, caller.notes, make, receive, keep)
        return
    dataset, _, _ = caller.opened(data, model.encoder.nulls, model.encoder, None, keep=keep)
    keys, results = Keys(dataset, keep), results * model.family.outputs
    for part in parts_to_score(dataset, results, caller.memory, caller.progress):
        receive(make(part, caller.notes, keys))


def explain(model: Model, data: Any, caller: Caller, write: Write, keep: Collection[str]) -> int:
    """Beside the columns to `keep`. Returns the rows that it wrote."""
    counts, results = [], len(model.contributions.names)

    def receive(explanations: pa.Table) -> None:
        write(explanations)
        counts.append(len(explanations))

    _each_part(model, data, caller, partial(explained, model), receive, keep, results)
    if not counts:
        write(explanation_of_no_rows(model))
    return sum(counts)


def write_predictions(
    model: Model, data: Any, caller: Caller, write: Write, keep: Collection[str]
) -> int:
    """Beside the columns to `keep`. Returns the rows."""
    counts = []

    def receive(predictions: pa.Table) -> None:
        write(predictions)
        counts.append(len(predictions))

    predict(model, data, caller, _beside_keys, receive, keep)
    if not counts:  # The file needs its columns all the same.
        nothing = np.empty((model.family.outputs, 0))
        write(model.predictions(nothing, nothing))
    return sum(counts)


def _beside_keys(scored: Scored, keys: Keys) -> pa.Table:
    return keys.beside(scored.part, scored.predictions)


def _is_spark_frame(data: object) -> bool:
    return type(data).__module__.startswith("pyspark.sql")


def scores_on_spark(data: object, caller: Caller) -> bool:
    return _is_spark_frame(data) or (caller.spark is not None and is_location(data))


def _are_names(*columns: object) -> bool:
    return all(name is None or isinstance(name, str) for name in columns)


def require_names(target: object, weight: object) -> None:
    for role, given in (("target", target), ("weights", weight)):
        if not _are_names(given):
            raise TalwegError(f"on Spark the {role} must be the name of a column")
