"""Files as tables on Spark. Tasks read a path with talweg's readers, and a URI with Spark's."""

import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from pyspark.sql import SparkSession, functions

from talweg.cluster.carriers import numbered
from talweg.cluster.flows import Flow
from talweg.cluster.frames import FrameInput
from talweg.cluster.inputs import Input
from talweg.cluster.jobs import Job
from talweg.cluster.slots import count_slots
from talweg.errors import TalwegError
from talweg.tables.names import Names, united
from talweg.tables.sources.location import Location
from talweg.tables.sources.parts import Dataset, open_dataset
from talweg.tables.sources.paths import Partitions, data_files, with_notes, with_partitions
from talweg.tables.sources.splits import parquet_splits
from talweg.tables.table import Table
from talweg.tables.writing.keys import Keys

Opener = Callable[[Sequence[str]], Dataset]
"""From the markers of a missing cell to one task's rows."""

_PART_BYTES = 1 << 28
_FILE_BYTES_A_TASK = 1 << 27
_MOST_TASKS = 4_096
_TEXT_FORMATS: Mapping[str, Mapping[str, str]] = {
    "csv": {"format": "csv"},
    "tsv": {"format": "csv", "sep": "\t"},
    "jsonl": {"format": "json"},
    "ndjson": {"format": "json"},
}


def is_uri(data: str) -> bool:
    return re.match(r"[a-zA-Z][\w+.-]+://", data) is not None


@dataclass(frozen=True)
class PathInput:
    spark: SparkSession
    openers: Sequence[Opener]
    names: Names
    first_file: Dataset
    keeps_order = True

    @property
    def label(self) -> str:
        return self.first_file.label

    def resolve_target(self, wanted: str) -> str:
        return self.names.find(wanted) or self.first_file.resolve_target(wanted)

    def keys(self, names: Collection[str]) -> Keys:
        nulls = self.first_file.nulls
        origins = [each for opener in self.openers if names for each in opener(nulls).origins]
        return Keys(Dataset(origins), names)

    def parts(self, columns: Collection[str]) -> Flow[Table]:
        read = partial(_parts, self.openers, self.first_file.nulls)
        return Flow(numbered(self.spark, len(self.openers)), read)


def open_input(
    spark: SparkSession,
    location: Location,
    expected: Collection[str],
    nulls: Sequence[str],
    in_order: bool = False,
) -> Input:
    """The `expected` column names help to find a text's header."""
    data = location.pattern
    if is_uri(data):
        return _open_uri(spark, data, nulls, in_order)
    files, notes = data_files(data)
    if special := next((file for file in files if not file.is_file()), None):
        raise TalwegError(f"{special} is not a regular file, so executors cannot read it")
    slots, size = count_slots(spark), sum(file.stat().st_size for file in files)
    tasks = min(slots * math.ceil((1 + size) / slots / _FILE_BYTES_A_TASK), _MOST_TASKS)
    openers: list[Opener] = [split.open for split in parquet_splits(data, tasks) or ()]
    if not openers:
        listed, step = [(file.absolute(), files[file]) for file in files], -(-len(files) // tasks)
        openers = [
            partial(_open_files, listed[at : at + step], list(expected), [] if at else notes)
            for at in range(0, len(listed), step)
        ]
    # One file at a time, as the footers of all would fill the driver.
    datasets = (_open_files([file], expected, [], list(nulls)) for file in files.items())
    first = next(datasets)
    names = united(dataset.origins[0].names for dataset in chain([first], datasets))
    return PathInput(spark, openers, names if len(files) > 1 else first.names, first)


def _open_files(
    files: Sequence[tuple[Path, Partitions]],
    expected: Collection[str],
    notes: Sequence[str],
    nulls: Sequence[str],
) -> Dataset:
    first, *others = (
        with_partitions(open_dataset(file, expected, nulls).origins[0], partitions)
        for file, partitions in files
    )
    return Dataset([with_notes(first, notes), *others], nulls)


def _parts(
    openers: Sequence[Opener], nulls: Sequence[str], numbers: Iterator[Any]
) -> Iterator[Table]:
    for [number] in numbers:  # Not the task's, as one task may compute several partitions.
        try:
            dataset = openers[int(number)](nulls)
        except (OSError, TalwegError) as error:
            raise TalwegError(
                f"an executor cannot open what the driver could ({error}); a path must be the "
                "same on every machine, or else give a URI such as hdfs://... or s3a://..."
            ) from error
        yield from (replace(part, is_last=False) for part in dataset.parts(_PART_BYTES))


def _open_uri(spark: SparkSession, uri: str, nulls: Sequence[str], in_order: bool) -> Input:
    """Parquet, unless the name ends as text does. CSV stays text: talweg finds what it means."""
    suffix = re.sub(r"\.(gz|bz2|zst)$", "", uri.rstrip("/").lower()).rpartition(".")[2]
    options = _TEXT_FORMATS.get(suffix, {"format": "parquet"})

    def load() -> FrameInput:
        frame = spark.read.options(header=True, escape='"', mode="FAILFAST").load(uri, **options)
        columns = frame.columns
        if in_order:  # Spark reads the largest files first.
            place = ["_metadata.file_path", "_metadata.file_block_start"]
            key = functions.struct(*place, functions.monotonically_increasing_id())
            frame = frame.withColumn("talweg place", key).orderBy("talweg place")
            frame = frame.drop("talweg place")
        label = re.sub(r"//[^/]*@", "//", uri)  # Without any password.
        return FrameInput(frame.toDF(*columns), nulls, None, label, options["format"] != "csv")

    return Job(spark, "open the table", load).result()
