"""Predictions and metrics of a table on Spark, computed on its executors."""

from collections.abc import Collection, Iterator, Sequence
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from talweg.cluster.files import is_uri, open_input
from talweg.cluster.flows import Summary
from talweg.cluster.frames import FrameInput
from talweg.cluster.gathering import gather, merged
from talweg.cluster.inputs import Input
from talweg.cluster.sessions import open_session
from talweg.cluster.vectors import Vectors
from talweg.errors import TalwegError
from talweg.models.metrics import Metrics, Tally
from talweg.models.model import Model
from talweg.models.target import Target
from talweg.scoring import measured, score_part
from talweg.tables.encoding.encoder import Encoder, Findings
from talweg.tables.names import element_names
from talweg.tables.sources.location import Location
from talweg.tables.table import Table
from talweg.tables.writing.keys import Keys
from talweg.tables.writing.output import Write

Evaluation = tuple[Tally, Findings]


def scored_columns(table: Input, encoder: Encoder, target: Target, with_target: bool) -> list[str]:
    """The table's own names for the columns that scoring reads."""
    needed = [*encoder.used_names, target.exposure, target.offset, with_target and target.name]
    names = [table.names.require(name, table.label) for name in needed if isinstance(name, str)]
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
    if vector and encoder.matrix:  # A LIBSVM file does not say how wide it is.
        vectors = Vectors(vector, None, encoder.matrix.width if encoder.matrix.prefix else None)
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
    encoder, rows = model.encoder, 0

    def take(predictions: pa.Table) -> None:
        nonlocal rows
        write(predictions)
        rows += len(predictions)

    with open_session(master) as spark:
        table = open_input(spark, data, [*encoder.used_names, *keep], encoder.nulls, in_order=True)
        kept = [table.names.require(name, table.label) for name in keep]
        parts = table.parts(kept + scored_columns(table, encoder, model.target, with_target=False))
        with parts.map(partial(_predictions, model, table.keys(kept))).cached() as scored:
            findings.add(gather(scored, merge_findings, "score the rows") or Findings())
            scored.without_summaries().each("send the predictions", take)
    if not rows and is_uri(
        data.pattern
    ):  # Spark sends no part then, but the file needs its columns.
        nothing = np.empty((model.form.outputs, 0))
        write(model.predictions(nothing, nothing))
    return rows


def _predictions(model: Model, keys: Keys, parts: Iterator[Table]) -> Iterator[Any]:
    findings = Findings()
    for part in parts:
        yield keys.beside(part, score_part(model, part, findings).predictions)
    yield Summary(findings)
