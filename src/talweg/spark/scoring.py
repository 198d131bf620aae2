"""Predictions and metrics of a table on Spark, computed on its executors."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, reduce
from operator import add
from typing import Any, TypeVar

from pyspark.sql import DataFrame

from talweg.diagnostics import Note, add_notes, merge_notes
from talweg.encoding.encoder import Encoder
from talweg.errors import TalwegError
from talweg.model.metrics import Metrics, Tally
from talweg.model.model import Model
from talweg.model.scoring import measured, score_part
from talweg.sources.location import Location
from talweg.spark.dataset import Summary
from talweg.spark.files import open_input
from talweg.spark.frames import FrameInput
from talweg.spark.gathering import gather, merged
from talweg.spark.inputs import Input
from talweg.spark.parquet_scans import quickest
from talweg.spark.sessions import CONFIGURED, open_session
from talweg.spark.vectors import Vectors, the_vector
from talweg.tables.names import element_names, find_columns
from talweg.tables.table import Table
from talweg.targets.outcomes import Target
from talweg.writing.keys import Keys

Result = TypeVar("Result")
Noted = tuple[Any, list[Note]]


def own_names(table: Input, encoder: Encoder, target: Target, with_target: bool) -> dict[str, str]:
    """The table's, for the columns that scoring needs."""
    needed = [*encoder.used_names, target.exposure, target.offset, with_target and target.name]
    wanted = [name for name in needed if isinstance(name, str)]
    found = find_columns(table.names, wanted, encoder.names, table.label)
    return dict(zip(wanted, found, strict=True))


def scored_columns(table: Input, encoder: Encoder, target: Target, with_target: bool) -> list[str]:
    """Those, and any weight that the table has."""
    names = list(own_names(table, encoder, target, with_target).values())
    weight = with_target and target.weight and table.names.find(target.weight)
    return [*names, weight] if weight else names


def columns_with(
    table: Input, model: Model, target: str | None, weight: str | None = None
) -> list[str]:
    """Likewise, with any `target` and its `weight` in place of the model's."""
    roles = replace(model.target, name=target or "", weight=weight or model.target.weight)
    return scored_columns(table, model.encoder, roles, with_target=target is not None)


def frame_to_score(
    model: Model, frame: DataFrame, vector: str | None, elements: int | None = None
) -> FrameInput:
    """`vector` supplies the model's sparse features, or that many `elements`: `x0`, `x1` and so on.

    A model from a file does not know how many. It takes them all unless the frame has an `x0`.
    """
    encoder, vectors = model.encoder, None
    if elements is None:
        known = set() if "x0" in frame.columns else {column.name for column in encoder.columns}
        elements = [name in known for name in element_names(len(known) + 1)].index(False)
    if vector and encoder.matrix and encoder.matrix.prefix:
        vectors = Vectors(vector, None, encoder.matrix.width)
    elif vector and encoder.matrix:  # Of a LIBSVM file, which does not say how wide it is.
        vectors = Vectors(vector, None, as_libsvm="numFeatures" in frame.schema[vector].metadata)
    elif vector and elements:
        vectors = Vectors(vector, elements)
    elif elements and "x0" in frame.columns:
        raise TalwegError("the model was fitted on a column of vectors, which the DataFrame lacks")
    return FrameInput(frame, encoder.nulls, vectors)


@contextmanager
def opened(
    model: Model, data: Any, master: str | None, others: Iterable[str], in_order: bool = False
) -> Iterator[Input]:
    """A DataFrame, or a `Location` that has the model's columns and these `others`."""
    encoder = model.encoder
    if isinstance(data, Location):
        with open_session(master or CONFIGURED) as spark:
            yield open_input(spark, data, [*others, *encoder.used_names], encoder.nulls, in_order)
        return
    is_read = encoder.matrix or "x0" in set(encoder.used_names) - set(data.columns)
    candidates = set(data.columns) - set(model.options.get("ignore", ())) if is_read else ()
    table = frame_to_score(model, data, the_vector(data, candidates))
    yield table if in_order else quickest(table)


def evaluate(
    model: Model, table: Input, notes: list[Note], target: str, weight: str | None = None
) -> Metrics:
    target = table.resolve_target(target)
    weight = weight and table.names.require(weight, table.label)
    columns = columns_with(table, model, target, weight)
    tally = total(table, columns, partial(_tally, model, target, weight), notes)
    return measured(model, [tally])


def _tally(model: Model, target: str, weight: str | None, part: Table, notes: list[Note]) -> Tally:
    weights = part.column(weight) if weight else None
    return score_part(model, part, notes, part.column(target), weights).tally


def total(
    table: Input,
    columns: Collection[str],
    measure: Callable[[Table, list[Note]], Result],
    notes: list[Note],
) -> Result:
    """The sum of what `measure` makes of each part."""
    sums = table.parts(columns).map(partial(_measured, measure))
    if (found := gather(sums, _added, "evaluate the model")) is None:
        raise TalwegError(f"{table.label} has no rows")
    add_notes(notes, found[1])
    return found[0]


def _measured(
    measure: Callable[[Table, list[Note]], Any], parts: Iterator[Table]
) -> Iterator[Summary[Noted]]:
    def each() -> Iterator[Noted]:
        for part in parts:
            yield measure(part, notes := list[Note]()), notes

    return map(Summary, merged(_added, each()))


def _added(parts: Sequence[Noted]) -> Noted:
    sums, notes = zip(*parts, strict=True)
    return reduce(add, sums), merge_notes(notes)


def each_part(
    model: Model,
    table: Input,
    notes: list[Note],
    make: Callable[[Table, list[Note], Keys], Result],
    receive: Callable[[Result], Any],
    keep: Collection[str],
) -> None:
    """Score in parallel, then fetch the partitions one by one."""
    kept = [table.names.require(name, table.label) for name in keep]
    parts = table.parts(kept + columns_with(table, model, None))
    with parts.map(partial(_made, make, table.keys(kept))).cached() as scored:
        add_notes(notes, gather(scored, merge_notes, "score the rows") or ())
        scored.without_summaries().each("send the predictions", receive)


def _made(
    make: Callable[[Table, list[Note], Keys], object], keys: Keys, parts: Iterator[Table]
) -> Iterator[Any]:
    notes: list[Note] = []
    for part in parts:
        yield make(part, notes, keys)
    yield Summary(notes)
