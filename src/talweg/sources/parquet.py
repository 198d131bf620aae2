"""Parquet files as sources."""

import base64
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import accumulate
from pathlib import Path
from threading import Lock

import pyarrow as pa
import pyarrow.parquet as pq

from talweg.errors import TalwegError, quoted
from talweg.runtime import transfers
from talweg.runtime.files import File
from talweg.sources.live_rows import LiveRows
from talweg.tables.arrow_types import family
from talweg.tables.chunks import sliced
from talweg.tables.table import Cells, Origin, Source, footprint

PARQUET_SUFFIXES = {".parquet", ".parq", ".pq"}
_BATCH_ROWS = 1 << 16  # Decoded numbers are still in cache when they are converted.
_FEW_ROWS = 1 << 10  # In a row group: too few to make up for the cost of a dictionary.
_BUFFER_BYTES = 1 << 16
_DECODED_BYTES = 8

# Spark's timestamps would wrap around after the year 2262 as nanoseconds.
_open_reader = partial(pq.ParquetFile, coerce_int96_timestamp_unit="us", pre_buffer=False)


def is_parquet(file: File) -> bool:
    if Path(file.name).suffix.lower() in PARQUET_SUFFIXES:
        return True
    with file.in_place() as stream:
        return stream.read_at(4, 0) == b"PAR1"


def open_parquet(file: File, groups: range | None = None, live: LiveRows | None = None) -> Origin:
    """The whole file, or only some of its row groups."""
    opened = (_BucketFile if file.is_in_bucket else _File)(file)
    wanted = range(len(opened.group_rows)) if groups is None else groups

    def sources(most_bytes: int) -> Iterator[Source]:
        start, taken = wanted.start, 0
        for group in wanted:
            size = opened.footprint(group)
            if taken + size > most_bytes and group > start:
                yield opened.whole_groups(range(start, group))
                start, taken = group, 0
            if size > most_bytes:
                yield from opened.within_group(group, most_bytes)
                start = group + 1
            else:
                taken += size
        if start < wanted.stop or not wanted:
            yield opened.whole_groups(range(start, wanted.stop))

    rows = range(opened.starts[wanted.start], opened.starts[wanted.stop])
    origin = Origin(file.label, opened.names, len(rows), sources, opened.type_of)
    return live.of(origin, opened.ids(), rows) if live else origin


def row_group_sizes(file: File) -> list[int]:
    return _File(file).group_rows


class _File:
    """What a file's footer says. It holds neither a descriptor nor a mapping."""

    def __init__(self, file: File) -> None:
        self._file = file
        with _reading(file), file.in_place() as stream:
            reader = _open_reader(stream)
            self._metadata, schema = reader.metadata, reader.schema_arrow
            self.names, self._schema = schema.names, schema
            groups = [self._metadata.row_group(at) for at in range(reader.num_row_groups)]
            self._types = dict(zip(self.names, schema.types, strict=True))
            self._meant = _meant_types(reader, self._types)
        self._types |= self._meant
        families = {name: family(kind) for name, kind in self._types.items()}
        plain = {name for name in self.names if families[name] == "text"}
        self._text = plain | {name for name in self.names if families[name] == "category"}
        if plain and groups:
            is_short = max(group.num_rows for group in groups) <= _FEW_ROWS
            self._text -= plain if is_short else set(_spelled_out(groups[0], plain))
        self._group_bytes = [group.total_byte_size for group in groups]
        self.group_rows: list[int] = [group.num_rows for group in groups]
        self.starts = list(accumulate(self.group_rows, initial=0))

    def type_of(self, name: str) -> pa.DataType:
        return self._types[name]

    def ids(self) -> dict[int, str]:
        """The columns by the numbers that last when they are renamed."""
        numbers = {x.name: (x.metadata or {}).get(b"PARQUET:field_id") for x in self._schema}
        return {int(number): name for name, number in numbers.items() if number}

    def _bytes(self, group: int) -> int:
        return self._group_bytes[group]

    def footprint(self, group: int) -> int:
        return footprint(self.group_rows[group], len(self.names), self._bytes(group))

    def whole_groups(self, groups: range) -> Source:
        """Each source maps the file anew, so that the pages it has read leave with it."""
        path = os.fsencode(self._file.path)
        with _reading(self._file), pa.memory_map(path) as mapped:
            # The buffer outlives the descriptor, so a table may have any number of files.
            reader = self._reader(pa.BufferReader(mapped.read_buffer()))
        start, stop = self.starts[groups.start], self.starts[groups.stop]
        runs = list(self._runs(groups))

        def chunks(name: str) -> Iterator[pa.Array]:
            for run, rows in runs:
                # Batches would each copy their row group's dictionary.
                if rows > _BATCH_ROWS and name not in self._text:
                    yield from self._batches(reader, run, name, _BATCH_ROWS)
                    continue
                with _reading(self._file):
                    table = reader.read_row_groups(run, [name], use_threads=False)
                yield from table.column(name).chunks

        return self._source(start, stop, chunks, sum(map(self._bytes, groups)))

    def _runs(self, groups: range) -> Iterator[tuple[list[int], int]]:
        """Row groups to read in one call, and their rows. Small ones are not worth a call each."""
        run, rows = [], 0
        for group in groups:
            run.append(group)
            rows += self.group_rows[group]
            if rows and (2 * rows > _BATCH_ROWS or group == groups[-1]):
                yield run, rows
                run, rows = [], 0

    def within_group(self, group: int, most_bytes: int) -> Iterator[Source]:
        """A row group can only be decoded from its start, so each column keeps its place."""
        rows, first = self.group_rows[group], self.starts[group]
        row_bytes = self._group_bytes[group] // max(rows, 1) + _DECODED_BYTES * len(self.names)
        step = max(1, most_bytes // footprint(1, len(self.names), row_bytes))
        with _reading(self._file):
            reader = self._reader(self._file.open(), buffer_size=_BUFFER_BYTES)
        cursors = {
            name: _Cursor(partial(self._batches, reader, [group], name, min(step, _BATCH_ROWS)))
            for name in self.names
        }

        def chunks(start: int, stop: int, name: str) -> list[pa.Array]:
            return cursors[name].between(start, stop)

        for start in range(0, max(rows, 1), step):
            stop = min(start + step, rows)
            read = partial(chunks, start, stop)
            yield self._source(first + start, first + stop, read, row_bytes * (stop - start))

    def _source(
        self, start: int, stop: int, chunks: Callable[[str], Iterable[pa.Array]], raw_bytes: int
    ) -> Source:
        def read(name: str) -> Cells:
            if name in self._meant:
                return Cells(self.type_of(name), lambda: self._as_meant(name, chunks(name)))
            return Cells(self.type_of(name), lambda: chunks(name))

        label = self._file.label
        return Source(label, self.names, stop - start, read, first_row=start, raw_bytes=raw_bytes)

    def _as_meant(self, name: str, chunks: Iterable[pa.Array]) -> Iterator[pa.Array]:
        kind = self._meant[name]
        for chunk in chunks:
            is_coded = pa.types.is_dictionary(chunk.type)
            try:
                yield chunk.cast(pa.dictionary(chunk.type.index_type, kind) if is_coded else kind)
            except pa.ArrowInvalid:
                raise TalwegError(
                    f"column {quoted(name)} of {self._file.label} starts as text, but has bytes "
                    "that are not UTF-8; ignore it, or store it as text"
                ) from None

    def _reader(self, stream: pa.NativeFile, **how: int) -> pq.ParquetFile:
        return _open_reader(
            stream,
            metadata=self._metadata,
            read_dictionary=list(self._text),
            **how,
            page_checksum_verification=True,
        )

    def _batches(
        self, reader: pq.ParquetFile, groups: Sequence[int], name: str, rows: int
    ) -> Iterator[pa.Array]:
        with _reading(self._file):
            for batch in reader.iter_batches(rows, groups, [name], use_threads=False):
                yield batch.column(name)


class _BucketFile(_File):
    """A request for each column would be slow, so row groups are read whole, and ahead of use."""

    def _bytes(self, group: int) -> int:
        return super()._bytes(group) + _DECODED_BYTES * self.group_rows[group] * len(self.names)

    def whole_groups(self, groups: range) -> Source:
        def read(run: list[int]) -> pa.Table:
            with self._file.in_place() as stream:
                return self._reader(stream, pre_buffer=True).read_row_groups(run)

        def chunks(name: str) -> list[pa.Array]:
            return [chunk for table in tables for chunk in table.result()[name].chunks]

        tables = [transfers.pool().submit(read, run) for run, _ in self._runs(groups)]
        start, stop = self.starts[groups.start], self.starts[groups.stop]
        return self._source(start, stop, chunks, sum(map(self._bytes, groups)))


def _meant_types(
    reader: pq.ParquetFile, types: Mapping[str, pa.DataType]
) -> dict[str, pa.DataType]:
    """Where a writer's convention says more than the type that it stored."""
    meant = {}
    for name, kind in types.items():
        if kind in (pa.binary(), pa.large_binary()):  # As Impala and old Hive keep text.
            first = next(reader.iter_batches(_FEW_ROWS, columns=[name], use_threads=False), None)
            text = pa.string() if kind == pa.binary() else pa.large_string()
            with suppress(pa.ArrowInvalid):
                if first and first[name].cast(text).null_count < len(first):
                    meant[name] = text
    if naive := {name for name, kind in types.items() if kind == pa.timestamp("us")}:
        # Spark's INT96 is an instant. Arrow can write any timestamp so, but notes what it was.
        noted = (reader.metadata.metadata or {}).get(b"ARROW:schema")
        written = noted and pa.ipc.read_schema(pa.py_buffer(base64.b64decode(noted)))
        for column in map(reader.schema.column, range(reader.metadata.num_columns)):
            if column.physical_type == "INT96" and column.path in naive:
                zone = written.field(column.path).type.tz if written else "UTC"
                meant[column.path] = pa.timestamp("us", zone)
    return meant


def _spelled_out(group: pq.RowGroupMetaData, plain: set[str]) -> Iterator[str]:
    """Text that its writer did not keep in a dictionary. Arrow would be slow to build one."""
    for column in map(group.column, range(group.num_columns)):
        if column.path_in_schema in plain and column.total_uncompressed_size > 4 * group.num_rows:
            yield column.path_in_schema


class _Cursor:
    """A column's place in its row group. The last rows asked for can be had again at no cost."""

    def __init__(self, batches: Callable[[], Iterator[pa.Array]]) -> None:
        self._batches, self._lock = batches, Lock()
        self._rewind()

    def _rewind(self) -> None:
        self._ahead = self._batches()
        self._held: deque[pa.Array] = deque()
        self._start = self._stop = 0

    def between(self, start: int, stop: int) -> list[pa.Array]:
        with self._lock:
            if start < self._start:
                self._rewind()
            while True:
                while self._held and self._start + len(self._held[0]) <= start:
                    self._start += len(self._held.popleft())
                if self._stop >= stop:
                    return list(sliced(self._held, start - self._start, stop - self._start))
                self._held.append(next(self._ahead))
                self._stop += len(self._held[-1])


@contextmanager
def _reading(file: File) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, PermissionError, MemoryError):
        raise
    except (pa.ArrowException, OSError, UnicodeError) as error:
        reason = " ".join(str(error).split())
        raise TalwegError(f"{file.label} is damaged, cut off or not Parquet: {reason}") from error
