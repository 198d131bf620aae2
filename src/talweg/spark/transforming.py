"""A model's outputs as new columns of a DataFrame, in the types that `pyspark.ml` expects."""

import warnings
from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, functions
from pyspark.sql.pandas.functions import arrow_udf
from pyspark.sql.pandas.types import from_arrow_type

from talweg.arrays import Floats
from talweg.diagnostics import Note
from talweg.errors import TalwegWarning
from talweg.model.metrics import likeliest
from talweg.model.model import Model
from talweg.model.scoring import Scored, score_part
from talweg.spark.frames import FrameInput, Reader
from talweg.spark.scoring import scored_columns
from talweg.spark.version_check import shipped

_OUTPUTS = "talweg outputs"
_PER_CLASS = ("probability", "rawPrediction")
_EXACT_IN_A_DOUBLE = 2**53


def with_predictions(model: Model, table: FrameInput, columns: Mapping[str, str]) -> DataFrame:
    """`columns` names the column for each output. An empty name leaves that output out."""
    from pyspark.ml.functions import array_to_vector

    reader = table.reader(scored_columns(table, model.encoder, model.target, with_target=False))
    labels, named = _labels(model), {output: name for output, name in columns.items() if name}
    task = shipped(partial(_outputs, model, reader))
    # Spark tells the kind of a function by its type hints.
    task.__annotations__ = dict.fromkeys(task.__annotations__, Iterator[pa.Array])
    kind = from_arrow_type(pa.float64() if labels is None else _class_outputs(labels))
    outputs = arrow_udf(task, kind)(reader.column())  # type: ignore[call-overload]
    if labels is None:
        return table.frame.withColumns(dict.fromkeys(named.values(), outputs))
    values = {}
    for output, name in named.items():
        value = functions.col(f"`{_OUTPUTS}`.{output}")
        values[name] = array_to_vector(value) if output in _PER_CLASS else value
    return table.frame.withColumn(_OUTPUTS, outputs).withColumns(values).drop(_OUTPUTS)


def _class_outputs(labels: pa.Array) -> pa.StructType:
    per_class = [(name, pa.list_(pa.float64())) for name in _PER_CLASS]
    return pa.struct([("prediction", labels.type), *per_class])


def _labels(model: Model) -> pa.Array | None:
    """Spark's evaluators take only doubles for numbers."""
    if (labels := model.target.labels) is None:
        return None
    values = labels.to_pylist()
    if pa.types.is_decimal(labels.type) and len(set(map(float, values))) == len(values):
        values = list(map(float, values))
    if all(type(x) is float or (type(x) is int and abs(x) <= _EXACT_IN_A_DOUBLE) for x in values):
        return pa.array(values, pa.float64())
    return pa.array(values)


def _outputs(model: Model, reader: Reader, structs: Iterator[pa.StructArray]) -> Iterator[pa.Array]:
    notes, labels = list[Note](), _labels(model)
    for part in reader.parts(structs):
        scored = score_part(model, part, notes)
        yield pa.array(scored.means[0]) if labels is None else _classes(scored, labels)
    for note in notes:
        warnings.warn(str(note), TalwegWarning, stacklevel=1)


def _classes(scored: Scored, labels: pa.Array) -> pa.StructArray:
    scores, means = scored.scores, scored.means
    predictions = labels.take(likeliest(scores, scored.model.threshold))
    if len(scores) == 1:
        scores, means = np.vstack([-scores, scores]), np.vstack([1 - means, means])
    arrays = [predictions, _per_row(means), _per_row(scores)]
    return pa.StructArray.from_arrays(arrays, type=_class_outputs(labels))


def _per_row(lines: Floats) -> pa.Array:
    starts = np.arange(0, lines.size + 1, len(lines), dtype=np.int32)
    return pa.ListArray.from_arrays(starts, lines.T.ravel())
