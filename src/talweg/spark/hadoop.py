"""Files that Spark reaches through Hadoop's connectors, with the keys in its configuration."""

import pickle
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession, functions
from pyspark.sql.types import StringType, StructField, StructType

from talweg.diagnostics import Note
from talweg.errors import TalwegError, listed
from talweg.runtime.uris import WEB, Place, Uri, place_of
from talweg.sources.data_files import DataFile, chosen, is_stored_by_tables, partitions_of
from talweg.sources.formats import suffix_of
from talweg.sources.listing import fixed_parts, size_of
from talweg.sources.location import Location
from talweg.sources.table_formats import MARKERS
from talweg.spark.dataset import ObjectDataset
from talweg.spark.frames import FrameInput
from talweg.spark.jobs import Job, collect
from talweg.spark.transport import FramePartitions, dealt

MOST_CARRIED_BYTES = 1 << 27
"""Of one file, which an executor's JVM then holds a few times over."""
_NO_CONNECTOR = "UnsupportedFileSystemException", "ClassNotFoundException"
_DENIED = "AccessControlException", "AccessDeniedException"
_LOGS = {"_delta_log": "*.json", "metadata": "*.metadata.json", ".hoodie": "*.properties"}
_TEXT_FORMATS = {
    ".csv": {"format": "csv"},
    ".tsv": {"format": "csv", "sep": "\t"},
    ".json": {"format": "json"},
    ".jsonl": {"format": "json"},
    ".ndjson": {"format": "json"},
}


class Content(NamedTuple):
    position: int
    data: DataFile
    content: memoryview


@dataclass(frozen=True)
class Listed:
    frame: DataFrame
    """Spark's `binaryFile` rows."""
    paths: Sequence[str]
    """The `files` as Spark names them."""
    files: list[DataFile]
    notes: Sequence[Note]
    table: tuple[str, Uri] | None
    """The format and the root of a table that has a log of its live rows."""

    @property
    def can_be_carried(self) -> bool:
        return all((size_of(data.place) or 0) <= MOST_CARRIED_BYTES for data in self.files)

    def contents(self, tasks: int) -> ObjectDataset[Content]:
        """Each file whole, and in order, which Spark's own partitions would not keep."""
        count, tasks = len(self.files), min(tasks, len(self.files))
        rows = [
            (path, at, at * tasks // count, pickle.dumps(data))
            for at, (path, data) in enumerate(zip(self.paths, self.files, strict=True))
        ]
        schema = "path string, at int, task int, data binary"
        wanted = functions.broadcast(self.frame.sparkSession.createDataFrame(rows, schema))
        joined = self.frame.where(f"length <= {MOST_CARRIED_BYTES}").join(wanted, "path")
        ordered = dealt(joined, tasks, "task").sortWithinPartitions("at")
        sent = ordered.select(functions.struct("at", "data", "content"))
        return ObjectDataset(
            FramePartitions(sent, holds_records=False, partitions=tasks), _contents
        )

    def as_frame(
        self, location: Location, nulls: Sequence[str], in_order: bool
    ) -> FrameInput | None:
        """By Spark's own readers, if the files cannot be carried to talweg's."""
        spark = self.frame.sparkSession
        if self.table:
            return FrameInput(_live_rows(spark, location, *self.table), nulls, label=location.label)
        if self.can_be_carried:
            return None
        options = self._options(location)
        folders = {key for data in self.files for key in data.partitions}
        paths = list(map(escaped, self.paths))

        def load() -> FrameInput:
            # Spark would make 10 of `zip=010`, unless it is given the types.
            found = spark.read.load(paths, **options).schema
            fields = [StructField(x.name, StringType()) if x.name in folders else x for x in found]
            frame = spark.read.load(paths, schema=StructType(fields), **options)
            if in_order:  # Spark reads the largest files first.
                place = ["_metadata.file_path", "_metadata.file_block_start"]
                key = functions.struct(*place, functions.monotonically_increasing_id())
                frame = frame.withColumn("talweg place", key).orderBy("talweg place")
                frame = frame.drop("talweg place")
            untyped = found.names if options["format"] == "csv" else folders
            return FrameInput(frame, nulls, None, location.label, frozenset(untyped))

        return Job(spark, "open the table", load).result()

    def _options(self, location: Location) -> dict[str, str]:
        given = {name: x for name, x in vars(location.options).items() if x is not None}
        options = {"format": "parquet", "mergeSchema": "true"}
        options |= {"header": "true", "enforceSchema": "false", "escape": '"', "mode": "FAILFAST"}
        options |= _TEXT_FORMATS.get(suffix_of(self.files[0].place.name), {})
        if given.pop("separator", None):
            options["sep"] = str(location.options.delimiter)
        if encoding := given.pop("encoding", None):
            options["encoding"] = encoding
        if given:
            raise TalwegError(
                f"{location.label} has a file over {MOST_CARRIED_BYTES >> 20} MB, so Spark reads "
                f"it, and has no {listed(given)}; split the file, or give a path"
            )
        if any(data.partitions for data in self.files):
            options["basePath"] = re.sub(r"/[^/]*[*?[{].*", "", location.patterns[0])
        return options


def list_files(spark: SparkSession, location: Location) -> Listed | None:
    """None if tasks are to reach the files by themselves."""
    uris = [place for place in map(place_of, location.patterns) if isinstance(place, Uri)]
    has_keys = any(uri.is_in_bucket and (uri.login or uri.query) for uri in uris)
    if len(uris) < len(location.patterns) or has_keys or any(uri.scheme in WEB for uri in uris):
        return None
    try:
        frame = Job(spark, "open the table", lambda: _binary(spark, location.patterns)).result()
    except TalwegError as error:
        if uris[0].is_in_bucket and any(name in str(error.__cause__) for name in _NO_CONNECTOR):
            return None
        raise TalwegError(uris[0].without_keys(str(error))) from None
    rows = collect(frame.select("path", "length"), "list the files")
    paths: dict[Place, str] = {}
    files: dict[Uri, DataFile] = {}
    named = []
    for pattern in uris:
        depth = len(fixed_parts(pattern))
        for path, size in sorted(rows, key=lambda row: row.path.split("/")):
            place = _uri_of(path, pattern, size)
            if len(uris) == 1 or place.parts[:depth] == pattern.parts[:depth]:
                paths[place] = path
                files.setdefault(place, DataFile(place, partitions_of(place.parts[depth:-1])))
                named += [place] * (len(place.parts) == len(pattern.parts))
    if table := _table_of(spark, list(files)):
        return Listed(frame, [], [], [], table)
    kept, notes = chosen(list(files.values()), named, location.label, False, lambda _: True)
    return Listed(frame, [paths[data.place] for data in kept], kept, notes, None)


def parquet_columns(spark: SparkSession, path: str) -> list[str]:
    return Job(spark, "open the table", lambda: spark.read.parquet(path).columns).result()


def _binary(spark: SparkSession, patterns: Sequence[str]) -> DataFrame:
    frame = spark.read.load(list(patterns), "binaryFile", recursiveFileLookup=True)
    frame.schema  # noqa: B018  Spark Connect has not looked yet.
    return frame


def _table_of(spark: SparkSession, files: Sequence[Uri]) -> tuple[str, Uri] | None:
    """Spark's listing hides a table's log, so the files' folders are asked, a depth at a time."""
    folders = {x for file in files if is_stored_by_tables(file) for x in file.parents}

    def search() -> tuple[str, Uri] | None:
        for depth in sorted({len(folder.parts) for folder in folders}):
            alike = [folder for folder in folders if len(folder.parts) == depth]
            columns = zip(*(folder.parts for folder in alike), strict=True)
            glob = alike[0].at("/".join("*" if len(set(x)) > 1 else escaped(x[0]) for x in columns))
            logs = ",".join(f"{name}/{inside}" for name, inside in _LOGS.items())
            try:
                found = _binary(spark, [f"{_in_full(glob)}/{{{logs}}}"]).select("path").collect()
            except Exception as error:
                if isinstance(error, AnalysisException) or any(x in str(error) for x in _DENIED):
                    continue  # There is none, or the keys are for a folder further down.
                raise
            for log in (_uri_of(row.path, glob).parent for row in found):
                if log.parent in folders:
                    return MARKERS[log.name], log.parent
        return None

    return Job(spark, "open the table", search).result()


def _uri_of(path: str, pattern: Uri, size: int | None = None) -> Uri:
    """With the pattern's own host, since Hadoop fills in that of `hdfs:///data`."""
    return pattern.at(pattern.parts[0] + re.sub(r"^\w+:(//[^/]*)?", "", path), size)


def escaped(path: str) -> str:
    return re.sub(r"[][{}*?\\]", r"\\\g<0>", path)


def _in_full(uri: Uri) -> str:
    """Azure's containers stand where a login would."""
    return f"{uri.scheme}://{uri.login}@{uri.path}" if uri.login else str(uri)


def _live_rows(spark: SparkSession, location: Location, kind: str, root: Uri) -> DataFrame:
    def load() -> DataFrame:
        frame = spark.read.load(_in_full(root), kind.lower())
        frame.schema  # noqa: B018
        return frame

    problem = f"{root} is a table whose files hold deleted rows ({kind})"
    if list(map(place_of, location.patterns)) != [root]:
        raise TalwegError(f"{problem}; name that table alone, and whole")
    try:
        return Job(spark, "open it", load).result()
    except TalwegError as error:
        raise TalwegError(f"{problem}, and at this URI needs Spark's connector: {error}") from None


def _contents(structs: Iterator[pa.StructArray]) -> Iterator[Content]:
    for row in (row for rows in structs for row in rows):
        data = pickle.loads(row["data"].as_py())
        yield Content(row["at"].as_py(), data, memoryview(row["content"].as_buffer()))
