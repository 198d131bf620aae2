"""Predictions and metrics of a table on Spark, computed on its executors."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial, reduce
from operator import add
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from talweg.cluster.files import open_input
from talweg.cluster.flows import Flow, Summary
from talweg.cluster.frames import FrameInput
from talweg.cluster.gathering import gather, merged
from talweg.cluster.inputs import Input
from talweg.cluster.sessions import CONFIGURED, open_session
from talweg.cluster.vectors import Vectors, the_vector
from talweg.errors import TalwegError
from talweg.models.metrics import Metrics, Tally
from talweg.models.model import Model
from talweg.models.target import Target
from talweg.scoring import Scored, measured, score_part
from talweg.tables.encoding.encoder import Encoder, Findings
from talweg.tables.encoding.lookup import find_columns
from talweg.tables.names import element_names
from talweg.tables.sources.location import Location
from talweg.tables.table import Table
from talweg.tables.writing.output import Write

Result = TypeVar("Result")
Evaluation = tuple[Tally, Findings]


def scored_columns(table: Input, encoder: Encoder, target: Target, with_target: bool) -> list[str]:
    """The table's own names for the columns that scoring reads."""
    needed = [*encoder.used_names, target.exposure, target.offset, with_target and target.name]
    wanted = [name for name in needed if isinstance(name, str)]
    names = find_columns(table.names, wanted, encoder.names, table.label)
    weight = with_target and target.weight and table.names.find(target.weight)
    return [*names, weight] if weight else names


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


def merge_findings(parts: Sequence[Findings]) -> Findings:
    merged = Findings()
    for part in parts:
        merged.add(part)
    return merged


def evaluate_files(model: Model, data: Location, master: str, findings: Findings) -> Metrics:
    expected = [model.target.name, *model.encoder.used_names]
    with open_session(master) as spark:
        return evaluate(model, open_input(spark, data, expected, model.encoder.nulls), findings)


def evaluate(model: Model, table: Input, findings: Findings) -> Metrics:
    parts = table.parts(scored_columns(table, model.encoder, model.target, with_target=True))
    found = gather(parts.map(partial(_tally, model)), _merge_evaluations, "evaluate the model")
    if found is None:
        raise TalwegError(f"{table.label} has no rows")
    findings.add(found[1])
    return measured(model, [found[0]])


def _tally(model: Model, parts: Iterator[Table]) -> Iterator[Summary[Evaluation]]:
    def evaluations() -> Iterator[Evaluation]:
        for part in parts:
            findings, target = Findings(), part.column(model.target.name)
            yield score_part(model, part, findings, target).tally, findings

    return map(Summary, merged(_merge_evaluations, evaluations()))


def _merge_evaluations(parts: Sequence[Evaluation]) -> Evaluation:
    tallies, findings = zip(*parts, strict=True)
    return reduce(add, tallies), merge_findings(findings)


def predict_files(
    model: Model,
    data: Location,
    master: str,
    findings: Findings,
    write: Write,
    keep: Collection[str],
) -> int:
    """Score in parallel, then pass the partitions to `write` one by one. Returns the rows."""
    encoder, counts, data = model.encoder, [], data.for_predictions()

    def take(predictions: pa.Table) -> None:
        write(predictions)
        counts.append(len(predictions))

    with open_session(master) as spark:
        table = open_input(spark, data, [*encoder.used_names, *keep], encoder.nulls, in_order=True)
        kept = [table.names.require(name, table.label) for name in keep]
        parts = table.parts(kept + scored_columns(table, encoder, model.target, with_target=False))
        keys = table.keys(kept)
        scoring = partial(_scored, model, lambda x: keys.beside(x.part, x.predictions), None, None)
        _fetch(parts.map(scoring), findings, take)
    if not counts:  # Spark sends no part of an empty DataFrame, but the file needs its columns.
        nothing = np.empty((model.form.outputs, 0))
        write(model.predictions(nothing, nothing))
    return sum(counts)


def score_on_spark(
    model: Model,
    data: Any,
    master: str | None,
    findings: Findings,
    take: Callable[[Scored], Result],
    target: Any = None,
    weight: Any = None,
) -> list[Result]:
    """What executors `take` from each scored part of a `Location` or a DataFrame, in order."""
    if not all(name is None or isinstance(name, str) for name in (target, weight)):
        raise TalwegError("on Spark the target and the weights must be the names of columns")
    encoder, results = model.encoder, list[Result]()
    with ExitStack() as stack:
        if isinstance(data, Location):
            spark = stack.enter_context(open_session(master or CONFIGURED))
            expected = [*filter(None, [target]), *encoder.used_names]
            data = data if target else data.for_predictions()
            table = open_input(spark, data, expected, encoder.nulls, in_order=not target)
        else:
            is_read = encoder.matrix or "x0" in set(encoder.used_names) - set(data.columns)
            others = set(data.columns) - set(model.options.get("ignore", ())) if is_read else ()
            table = frame_to_score(model, data, the_vector(data, others))
        target = target and table.resolve_target(target)
        weight = weight and table.names.require(weight, table.label)
        roles = replace(model.target, name=target, weight=weight or model.target.weight)
        parts = table.parts(scored_columns(table, encoder, roles, with_target=bool(target)))
        _fetch(parts.map(partial(_scored, model, take, target, weight)), findings, results.append)
    if not results:
        raise TalwegError(f"{table.label} has no rows")
    return results


def _scored(
    model: Model,
    take: Callable[[Scored], object],
    target: str | None,
    weight: str | None,
    parts: Iterator[Table],
) -> Iterator[Any]:
    findings = Findings()
    for part in parts:
        columns = (None if name is None else part.column(name) for name in (target, weight))
        yield take(score_part(model, part, findings, *columns))
    yield Summary(findings)


def _fetch(scoring: Flow[Any], findings: Findings, take: Callable[[Any], None]) -> None:
    with scoring.cached() as scored:
        findings.add(gather(scored, merge_findings, "score the rows") or Findings())
        scored.without_summaries().each("send the predictions", take)
