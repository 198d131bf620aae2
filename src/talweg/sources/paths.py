"""From paths and URIs to their files' rows."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from talweg.errors import TalwegError
from talweg.runtime.files import File
from talweg.sources.data_files import DataFile, Partitions, data_files, each_file
from talweg.sources.formats import open_file
from talweg.sources.location import Location
from talweg.sources.parquet import is_parquet, open_parquet
from talweg.sources.read_options import ReadOptions
from talweg.tables.table import Cells, Origin, Source, footprint


def open_origins(location: Location, expected: Collection[str]) -> list[Origin]:
    """Open every file. The `expected` column names help to find a text's header."""
    files, notes = data_files(location)
    origins = list(
        filter(None, each_file(lambda x: origin_of(x, expected, location.options), files))
    )
    if not origins:
        raise TalwegError(f"{files[0].place} is empty")
    return [origins[0].with_notes(notes), *origins[1:]]


def origin_of(
    data: DataFile, expected: Collection[str], options: ReadOptions, file: File | None = None
) -> Origin | None:
    """None if it is empty. `file` is for content that comes by other means."""
    file = file or File(data.place)
    origin: Origin | None
    if data.live or is_parquet(file):
        notes = [] if data.groups and data.groups.start else options.unused("Parquet")
        origin = open_parquet(file, data.groups, data.live).with_notes(notes)
    else:
        origin = open_file(file, expected, options)
    return origin and with_partitions(origin, data.partitions)


def with_partitions(origin: Origin, partitions: Partitions) -> Origin:
    """Add a column for each Hive folder, `key=value`."""
    values = {key: value for key, value in partitions.items() if key not in origin.names}
    if not values:
        return origin
    names = [*origin.names, *values]

    def widened(source: Source) -> Source:
        def read(name: str) -> Cells:
            if name not in values:
                return source.read(name)
            codes = np.zeros(source.rows, np.int32)
            missing = None if values[name] else np.ones(source.rows, bool)
            column = pa.DictionaryArray.from_arrays(codes, [values[name]], missing)
            return Cells(pa.string(), lambda: [column], typed=False)

        return replace(source, names=names, read=read)

    def sources(most_bytes: int) -> Iterator[Source]:
        own_share = footprint(1, len(origin.names), 0) / footprint(1, len(names), 0)
        return map(widened, origin.sources(int(most_bytes * own_share)))

    def type_of(name: str) -> pa.DataType:
        return pa.string() if name in values else origin.type_of(name)

    return replace(origin, names=names, sources=sources, type_of=type_of)
