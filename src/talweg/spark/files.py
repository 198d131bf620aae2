"""Files as tables on Spark. Tasks read them with talweg's readers, so a URI reads as its path."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from pyspark.sql import SparkSession

from talweg.diagnostics import Note
from talweg.errors import TalwegError
from talweg.runtime.files import File
from talweg.sources.data_files import DataFile, data_files, each_file
from talweg.sources.listing import size_of
from talweg.sources.location import Location
from talweg.sources.parts import Dataset
from talweg.sources.paths import origin_of
from talweg.sources.splits import splits
from talweg.spark import hadoop
from talweg.spark.dataset import ObjectDataset
from talweg.spark.inputs import Input
from talweg.spark.slots import count_slots
from talweg.spark.transport import numbered
from talweg.tables.names import Names
from talweg.tables.table import Origin, Source, Table
from talweg.writing.keys import Keys

Opener = Callable[[DataFile], Origin | None]

_PART_BYTES = 1 << 28
_FILE_BYTES_A_TASK = 1 << 27
_MOST_TASKS = 4_096


@dataclass(frozen=True)
class FileInput:
    origins: ObjectDataset[Origin]
    columns: Dataset
    """The files' different sets of columns, without any rows."""
    keeps_order = True

    @property
    def label(self) -> str:
        return self.columns.label

    @property
    def names(self) -> Names:
        return self.columns.names

    def resolve_target(self, wanted: str) -> str:
        return self.columns.resolve_target(wanted)

    def keys(self, names: Collection[str]) -> Keys:
        return Keys(self.columns, names)

    def parts(self, columns: Collection[str]) -> ObjectDataset[Table]:
        return self.origins.map(partial(_parts, self.columns.nulls))


def open_input(
    spark: SparkSession,
    location: Location,
    expected: Collection[str],
    nulls: Sequence[str],
    in_order: bool = False,
) -> Input:
    """The `expected` column names help to find a text's header."""
    opener = partial(origin_of, expected=list(expected), options=location.options)
    if not (listed := hadoop.list_files(spark, location)):
        files, notes = data_files(location)
        return reachable_files(spark, files, opener, nulls, notes)
    return listed.as_frame(location, nulls, in_order) or carried_files(listed, opener, nulls)


def reachable_files(
    spark: SparkSession,
    files: Sequence[DataFile],
    opener: Opener,
    nulls: Sequence[str],
    notes: Sequence[Note] = (),
) -> FileInput:
    """Tasks open them by themselves."""
    shares = splits(list(map(_for_executors, files)), _count_tasks(spark, files))
    origins = ObjectDataset(numbered(spark, len(shares)), partial(_opened, opener, shares, notes))
    if all(isinstance(x.place, Path) or x.groups is not None for x in chain(*shares)):
        return _input(origins, each_file(lambda x: _columns_of(opener(x)), files), files, nulls)
    return _input(origins, None, files, nulls)


def carried_files(listed: hadoop.Listed, opener: Opener, nulls: Sequence[str]) -> FileInput:
    """Spark brings each one's bytes to a task."""
    contents = listed.contents(_count_tasks(listed.frame.sparkSession, listed.files))
    origins = contents.map(partial(_opened_contents, opener, listed.notes))
    return _input(origins, None, listed.files, nulls)


def _input(
    origins: ObjectDataset[Origin],
    found: Iterable[Origin | None] | None,
    files: Sequence[DataFile],
    nulls: Sequence[str],
) -> FileInput:
    """Tasks look for the columns unless they were `found`, as the driver would fetch every file."""
    if found is None:
        found = origins.map(_distinct_columns).start("open the table").result()
    if not (columns := list(_distinct(found))):
        raise TalwegError(f"{files[0].place} is empty")
    return FileInput(origins, Dataset(columns, nulls))


def _count_tasks(spark: SparkSession, files: Sequence[DataFile]) -> int:
    slots, size = count_slots(spark), sum(size_of(data.place) or 0 for data in files)
    return min(slots * math.ceil((1 + size) / slots / _FILE_BYTES_A_TASK), _MOST_TASKS)


def _for_executors(data: DataFile) -> DataFile:
    if not isinstance(data.place, Path):
        return data
    if not data.place.is_file():
        raise TalwegError(f"{data.place} is not a regular file, so executors cannot read it")
    return replace(data, place=data.place.absolute())


def _opened(
    opener: Opener, shares: Sequence[Sequence[DataFile]], notes: Sequence[Note], numbers: Any
) -> Iterator[Origin]:
    for [number] in numbers:  # Not the task's, as one task may compute several partitions.
        for at, data in enumerate(shares[int(number)]):
            try:
                origin = opener(data)
            except OSError as error:
                raise TalwegError(
                    f"an executor cannot open what the driver could ({error}); a path must be the "
                    "same on every machine, or else give a URI such as hdfs://... or s3a://..."
                ) from error
            if origin:
                yield origin.with_notes(() if int(number) or at else notes)


def _opened_contents(
    opener: Callable[..., Origin | None], notes: Sequence[Note], contents: Iterator[hadoop.Content]
) -> Iterator[Origin]:
    for at, data, content in contents:
        if origin := opener(data, file=File(data.place, partial(Path.write_bytes, data=content))):
            yield origin.with_notes(() if at else notes)


def _parts(nulls: Sequence[str], origins: Iterator[Origin]) -> Iterator[Table]:
    if opened := list(origins):
        for part in Dataset(opened, nulls).parts(_PART_BYTES):
            yield replace(part, is_last=False)


def _columns_of(origin: Origin | None) -> Origin | None:
    """Without what holds the file's footer or copy, so that it can be kept and pickled."""
    if origin is None:
        return None
    types = {name: origin.type_of(name) for name in origin.names}
    return replace(origin, rows=None, sources=_no_rows, type_of=types.__getitem__)


def _no_rows(most_bytes: int) -> Iterator[Source]:
    return iter(())


def _distinct_columns(origins: Iterator[Origin]) -> Iterator[Origin | None]:
    return _distinct(map(_columns_of, origins))


def _distinct(origins: Iterable[Origin | None]) -> Iterator[Origin]:
    seen = set()
    for origin in filter(None, origins):
        if (key := tuple((name, origin.type_of(name)) for name in origin.names)) not in seen:
            seen.add(key)
            yield origin
