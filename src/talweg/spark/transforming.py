"""A model's outputs as new columns of a DataFrame, in the types that `pyspark.ml` expects."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
from pyspark.sql import Column, DataFrame, functions

from talweg.model.model import Model
from talweg.spark import PYSPARK
from talweg.spark.expressions import with_expressions
from talweg.spark.frames import FrameInput, named
from talweg.spark.scoring import own_names
from talweg.spark.sessions import is_connect

_OUTPUTS = "talweg_outputs"
_EXACT_IN_A_DOUBLE = 2**53


def with_predictions(model: Model, table: FrameInput, columns: Mapping[str, str]) -> DataFrame:
    """`columns` names the column for each output. An empty name leaves that output out."""
    names = own_names(table, model.encoder, model.target, with_target=False)
    table.plain_among(names.values())  # It refuses a name that two columns have.
    if (frame := with_expressions(model, table, names, _OUTPUTS)) is None:
        from talweg.spark.scoring_udf import with_udf  # It loads pandas.

        frame = with_udf(model, table, names, _OUTPUTS)
    means, scores = (
        [f"{_OUTPUTS}.{name}{at}" for at in range(model.family.outputs)]
        for name in ("mean", "score")
    )
    if model.target.labels is None:
        values = {"prediction": functions.col(means[0])}
    else:
        if len(means) == 1:
            means, scores = [f"1 - {means[0]}", *means], [f"-{scores[0]}", *scores]
        labels = functions.array(*map(functions.lit, _labels(model.target.labels)))
        values = {"prediction": functions.element_at(labels, named(_OUTPUTS)["likeliest"] + 1)}
        values |= {"probability": _vector(frame, means), "rawPrediction": _vector(frame, scores)}
    return frame.withColumns({x: values[key] for key, x in columns.items() if x}).drop(_OUTPUTS)


def _vector(frame: DataFrame, elements: Sequence[str]) -> Column:
    from pyspark.ml.functions import array_to_vector

    array = functions.expr(f"array({', '.join(elements)})")
    has_no_vectors = PYSPARK < (4, 0) and is_connect(frame.sparkSession)
    return array if has_no_vectors else array_to_vector(array)


def _labels(labels: pa.Array) -> list[Any]:
    """Spark's evaluators take only doubles for numbers."""
    values = labels.to_pylist()
    if pa.types.is_decimal(labels.type) and len(set(map(float, values))) == len(values):
        values = list(map(float, values))
    if all(type(x) is float or (type(x) is int and abs(x) <= _EXACT_IN_A_DOUBLE) for x in values):
        return list(map(float, values))
    return values
