"""What a Delta or Iceberg table says of one of its Parquet files, applied to that file's rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from talweg.arrays import Integers
from talweg.tables.table import Cells, Origin, Source, footprint


class Field(NamedTuple):
    """A column of the table as it is now."""

    name: str
    type: pa.DataType
    id: int | None
    stored_as: Sequence[str]
    """The names to look for, in a file whose columns have no ids."""


@dataclass(frozen=True, eq=False)
class LiveRows:
    fields: Sequence[Field]
    constants: Mapping[str, Any]
    """By a field's name, its value throughout a file that lacks it. The others are missing."""
    partition: str
    """The same for the files of one partition, and empty if the table has none."""
    deleted: Integers
    """Positions in the file, in order."""

    def of(self, stored: Origin, ids: Mapping[int, str], rows: range) -> Origin:
        """`stored` has these `rows` of the file, and its columns have the `ids`."""
        names = [field.name for field in self.fields]
        types = {field.name: field.type for field in self.fields}
        own = {}
        for field in self.fields:
            wanted = [ids.get(field.id)] if ids and field.id is not None else field.stored_as
            own[field.name] = next((x for x in wanted if x in stored.name_set), None)

        def live(source: Source) -> Source:
            deleted = self._among(source.first_row, source.first_row + source.rows)
            count = source.rows - len(deleted)

            def read(name: str) -> Cells:
                if (stored_name := own[name]) is None:
                    value = pa.scalar(self.constants.get(name), types[name])
                    return Cells(value.type, lambda: [pa.repeat(value, count)])
                cells = source.read(stored_name)
                return replace(cells, chunks=lambda: _without(deleted, cells))

            first_row = source.first_row - len(self._among(0, source.first_row))
            return replace(source, names=names, rows=count, read=read, first_row=first_row)

        def sources(most_bytes: int) -> Iterator[Source]:
            own_share = footprint(1, len(stored.names), 0) / footprint(1, len(names), 0)
            return map(live, stored.sources(int(most_bytes * min(own_share, 1))))

        def type_of(name: str) -> pa.DataType:
            return stored.type_of(stored_name) if (stored_name := own[name]) else types[name]

        count = len(rows) - len(self._among(rows.start, rows.stop))
        return Origin(stored.label, names, count, sources, type_of)

    def _among(self, start: int, stop: int) -> Integers:
        """The deleted of these rows, counted from the first."""
        return self.deleted[slice(*np.searchsorted(self.deleted, [start, stop]))] - start


def _without(deleted: Integers, cells: Cells) -> Iterator[pa.Array]:
    start = 0
    for chunk in cells.chunks():
        gone = deleted[slice(*np.searchsorted(deleted, [start, start + len(chunk)]))] - start
        start += len(chunk)
        yield chunk.take(np.delete(np.arange(len(chunk)), gone)) if len(gone) else chunk
