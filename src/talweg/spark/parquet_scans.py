"""A DataFrame that only scans Parquet files, read by talweg's own reader in place of the JVM's."""

import re
import secrets
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame

from talweg.errors import TalwegError
from talweg.runtime.files import File
from talweg.sources.data_files import DataFile, partitions_of
from talweg.sources.location import Location
from talweg.sources.parquet import open_parquet
from talweg.spark import hadoop
from talweg.spark.files import FileInput, carried_files, reachable_files
from talweg.spark.frames import FrameInput
from talweg.spark.inputs import Input
from talweg.spark.jobs import Job
from talweg.spark.sessions import is_connect
from talweg.spark.zones import session_zone
from talweg.tables.table import Cells, Origin, Source

_OPERATOR = re.compile(r"[ *+-]*(Scan parquet [\w.]*|ColumnarToRow|Project) \(\d+\)")
_DETAIL = re.compile(
    r"(\(\d+\) .*|(Output|Input) \[\d+\]: \[((?! AS ).)*\]|Batched: \w+|ReadSchema: .*"
    r"|Location: InMemoryFileIndex .*|)"
)
_WHOLE = {"tinyint": pa.int8(), "smallint": pa.int16(), "int": pa.int32(), "bigint": pa.int64()}
_SAME = _WHOLE | {"float": pa.float32(), "double": pa.float64(), "boolean": pa.bool_()}
_SAME |= {"string": pa.string(), "date": pa.date32()}
_TEXTS = pa.large_string(), pa.string_view()


def quickest(table: FrameInput) -> Input:
    """Its files if they provably hold its rows. Any doubt or fault leaves the reading to Spark."""
    with suppress(TalwegError, OSError):
        return _as_files(table) or table
    return table


def _as_files(table: FrameInput) -> FileInput | None:
    frame, spark = table.frame, table.frame.sparkSession
    kinds = dict(frame.dtypes)
    if table.vectors or len(kinds) < len(frame.columns):
        return None
    if not (scan := Job(spark, "plan the query", partial(_plain_scan, frame)).result()):
        return None
    stored, uris = scan
    in_files = {name for name in kinds if re.search(f"[<,]`?{re.escape(name)}`?:", stored)}
    zone = session_zone(spark) if "timestamp" in kinds.values() else None
    opener = partial(_as_spark_reads, kinds, in_files, zone)
    if all(uri.startswith("file:") for uri in uris):
        files = [DataFile(Path(unquote(re.sub("^file:(//)?", "", uri)))) for uri in uris]
        # Under Connect they are on another machine, whatever this one has by that name.
        return None if is_connect(spark) else reachable_files(spark, files, opener, table.nulls)
    paths = [hadoop.escaped(unquote(uri)) for uri in uris]
    # Whole files travel, where Spark would fetch only the columns that were chosen.
    if 2 * len(in_files) < len(hadoop.parquet_columns(spark, paths[0])):
        return None
    listed = hadoop.list_files(spark, Location.of(paths))
    if listed and len(listed.files) == len(uris) and listed.can_be_carried:
        return carried_files(listed, opener, table.nulls)
    return None


def _plain_scan(frame: DataFrame) -> tuple[str, list[str]] | None:
    """The schema that it asks of its files, and those, if its plan has nothing else in it."""
    spark, view = frame.sparkSession, f"talweg_{secrets.token_hex(8)}"
    if not (uris := sorted(frame.inputFiles())):
        return None
    frame.where("true").createTempView(view)  # Dropping a view of the frame itself uncaches it.
    try:
        [(plan,)] = spark.sql(f"EXPLAIN FORMATTED SELECT * FROM {view}").collect()
    finally:
        spark.catalog.dropTempView(view)
    tree, _, details = plan.removeprefix("== Physical Plan ==\n").partition("\n\n")
    if not (
        all(map(_OPERATOR.fullmatch, tree.splitlines()))
        and all(map(_DETAIL.fullmatch, details.splitlines()))
        and (schema := re.search(r"^ReadSchema: (.*)", details, re.MULTILINE))
        and " more field" not in schema[1]
        and not any("parquet.field.id" in field.metadata for field in frame.schema)
    ):
        return None
    # A file under two of its roots is read twice, and listed once.
    if re.search(r"^Location: .*, ", details, re.MULTILINE):
        once = spark.read.parquet(*(hadoop.escaped(unquote(uri)) for uri in uris))
        return (schema[1], uris) if once.count() == frame.count() else None
    return schema[1], uris


def _as_spark_reads(
    kinds: Mapping[str, str],
    in_files: set[str],
    zone: str | None,
    data: DataFile,
    file: File | None = None,
) -> Origin:
    """With the frame's columns and types. `in_files` are those that no Hive folder gives."""
    origin = open_parquet(file := file or File(data.place), data.groups)
    if any(kinds[x].startswith(("date", "timestamp")) for x in in_files) and _is_julian(file):
        raise TalwegError(f"{origin.label} has its early dates in the Julian calendar")
    folders, types, constants = partitions_of(data.place.parts[:-1]), {}, {}
    for name, kind in kinds.items():
        if name in in_files and name in origin.names:
            types[name] = _read_as(kind, origin.type_of(name), zone)
        elif name not in in_files and name in folders and kind in _SAME:
            with suppress(pa.ArrowInvalid):
                constants[name] = pa.scalar(folders[name] or None, pa.string()).cast(_SAME[kind])
                types[name] = _SAME[kind]
        if types.get(name) is None:
            raise TalwegError(f"{origin.label} does not hold the DataFrame's {name} as it is")

    def as_frame(source: Source) -> Source:
        def read(name: str) -> Cells:
            if name in constants:
                return Cells(types[name], lambda: [pa.repeat(constants[name], source.rows)])
            if (cells := source.read(name)).type == types[name]:
                return cells
            return Cells(types[name], lambda: (x.cast(types[name]) for x in cells.chunks()))

        return replace(source, names=list(kinds), read=read)

    def sources(most_bytes: int) -> Iterator[Source]:
        return map(as_frame, origin.sources(most_bytes))

    return replace(origin, names=list(kinds), sources=sources, type_of=types.__getitem__)


def _is_julian(file: File) -> bool:
    """As Spark 2 wrote dates, and later ones do under LEGACY settings. Spark converts them."""
    with file.in_place() as stream:
        keys = pq.read_metadata(stream).metadata or {}
    is_legacy = any(key.startswith(b"org.apache.spark.legacy") for key in keys)
    return is_legacy or keys.get(b"org.apache.spark.version", b"").startswith(b"2.")


def _read_as(kind: str, stored: Any, zone: str | None) -> Any:
    """The Arrow type that stands for Spark's `kind`, if the `stored` cells keep their meaning."""
    values = stored.value_type if pa.types.is_dictionary(stored) else stored
    if pa.types.is_timestamp(values) and values.unit != "ns":
        zones = {"timestamp": zone, "timestamp_ntz": None}
        return pa.timestamp("us", zones[kind]) if kind in zones else None
    if pa.types.is_decimal(values):
        return values if kind == f"decimal({values.precision},{values.scale})" else None
    if pa.types.is_nested(values):  # No model reads it, though it may be ignored.
        return values
    is_text = kind == "string" and values in _TEXTS
    is_unsigned = kind in _WHOLE and pa.types.is_unsigned_integer(values)
    return values if is_text or is_unsigned or values == _SAME.get(kind) else None
