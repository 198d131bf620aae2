"""Feather and other Arrow IPC files as sources."""

from collections.abc import Iterator

import pyarrow as pa

from talweg.errors import TalwegError
from talweg.runtime.files import File
from talweg.tables.table import Cells, Origin, Source


def open_feather(file: File, has_footer: bool) -> Origin:
    """Without a footer it is in Arrow's format for streams."""

    def batches() -> Iterator[pa.Table]:
        """The first is empty, and has the columns."""
        with file.open() as stream:
            try:
                reader = (pa.ipc.open_file if has_footer else pa.ipc.open_stream)(stream)
                yield reader.schema.empty_table()
                if has_footer:
                    reader = map(reader.get_batch, range(reader.num_record_batches))
                for batch in reader:
                    batch.validate(full=True)  # Kernels trust its offsets.
                    yield pa.table(batch)
            except (pa.ArrowInvalid, pa.ArrowIndexError, OSError) as error:
                raise TalwegError(f"{file.label} is damaged or cut off: {error}") from error

    def source(table: pa.Table, first_row: int) -> Source:
        def read(name: str) -> Cells:
            return Cells(table[name].type, lambda: table[name].chunks)

        return Source(file.label, table.column_names, len(table), read, (), first_row, table.nbytes)

    def sources(most_bytes: int) -> Iterator[Source]:
        first_row = 0
        for table in batches():
            yield from source(table, first_row).cut(most_bytes)
            first_row += len(table)

    empty = source(next(batches()), 0)
    return Origin(file.label, empty.names, None, sources, empty.type_of)
