"""A model's outputs from Python on the executors, where Spark's expressions cannot give them."""

import warnings
from collections.abc import Iterator, Mapping
from functools import partial

import pandas as pd
import pyarrow as pa
from pyspark.sql import Column, DataFrame, functions, types

from talweg.columns.fitted import CategoryColumn
from talweg.diagnostics import Note
from talweg.errors import TalwegWarning
from talweg.export.dialects import DIALECTS
from talweg.model.metrics import likeliest
from talweg.model.model import Model
from talweg.model.scoring import score_part
from talweg.spark.frames import FrameInput, Reader, in_sql, named
from talweg.spark.vectors import FIELDS
from talweg.spark.version_check import shipped
from talweg.spark.zones import session_zone


def with_udf(
    model: Model, table: FrameInput, own_names: Mapping[str, str], output: str
) -> DataFrame:
    """As `with_expressions`."""
    kinds = {field.name: field.dataType for field in table.frame.schema}
    names = table.plain_among(own_names.values())
    texts = {own_names[x.name] for x in model.encoder.used if isinstance(x, CategoryColumn)}
    sent = [f"{_for_pandas(x, kinds[x], x in texts)} as c{at}" for at, x in enumerate(names)]
    row: Column = functions.expr(f"struct({', '.join(sent) or '0 as nothing'})")
    for field in FIELDS if (vectors := table.vectors) else ():
        row = row.withField(field.name, functions.unwrap_udt(named(vectors.name))[field.name])  # type: ignore[union-attr]
    zones = {
        f"c{at}": session_zone(table.frame.sparkSession) if kind == types.TimestampType() else None
        for at, kind in enumerate(map(kinds.get, names))
        if isinstance(kind, types.TimestampType | types.TimestampNTZType)
    }
    reader = Reader(names, {}, (), table.label, table.nulls, vectors, table.untyped)
    task = shipped(partial(_outputs, model, reader, zones))
    # Spark tells the kind of a function by its type hints.
    task.__annotations__ = dict.fromkeys(task.__annotations__, Iterator[pd.DataFrame])
    lines = range(model.family.outputs)
    fields = [f"{name}{at} double" for name in ("mean", "score") for at in lines]
    udf = functions.pandas_udf(task, ", ".join([*fields, "likeliest int"]))  # type: ignore[attr-defined]
    return table.frame.withColumn(output, udf(row))


def _for_pandas(name: str, kind: types.DataType, is_category: bool) -> str:
    """pandas would round long ids, box decimals, and lose the zone and the years after 2262."""
    cell = in_sql(name)
    if isinstance(kind, types.LongType | types.DecimalType):
        return f"string({cell})" if is_category else f"double({cell})"
    if isinstance(kind, types.TimestampNTZType):
        return f"double({DIALECTS['spark'].local.replace('_0_', cell)})"
    return f"double(unix_micros({cell}))" if isinstance(kind, types.TimestampType) else cell


def _as_sent(zones: Mapping[str, str | None], rows: pd.DataFrame) -> pa.StructArray:
    """`zones` has the timestamps."""
    columns = {}
    for name in rows.columns.drop(FIELDS.names, errors="ignore"):
        cells = pa.chunked_array(pa.table({name: rows[name]})[name]).combine_chunks()
        if name in zones:
            cells = cells.cast(pa.int64(), safe=False).cast(pa.timestamp("us", zones[name]))
        columns[name] = cells
    if FIELDS[0].name in rows:
        parts = [pa.array(rows[field.name], field.type) for field in FIELDS]
        columns["vectors"] = pa.StructArray.from_arrays(
            parts, fields=FIELDS, mask=parts[0].is_null()
        )
    return pa.StructArray.from_arrays(list(columns.values()), list(columns))


def _outputs(
    model: Model, reader: Reader, zones: Mapping[str, str | None], batches: Iterator[pd.DataFrame]
) -> Iterator[pd.DataFrame]:
    notes = list[Note]()
    # One at a time, as pandas may give each batch of a column another type.
    for part in (part for rows in batches for part in reader.parts([_as_sent(zones, rows)])):
        scored = score_part(model, part, notes)
        lines = {"mean": scored.means, "score": scored.scores}
        columns = {f"{name}{at}": x for name, own in lines.items() for at, x in enumerate(own)}
        yield pd.DataFrame(columns | {"likeliest": likeliest(scored.scores, model.threshold)})
    for note in notes:
        warnings.warn(str(note), TalwegWarning, stacklevel=1)
