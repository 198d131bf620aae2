"""Parquet files as sources."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate
from pathlib import Path
from threading import Lock

import pyarrow as pa
import pyarrow.parquet as pq

from talweg.errors import TalwegError
from talweg.files import File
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
    with file.open() as stream:
        return stream.read(4) == b"PAR1"


def open_parquet(file: File, groups: range | None = None) -> Origin:
    """The whole file, or only some of its row groups."""
    opened = _File(file.path)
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

    rows = opened.starts[wanted.stop] - opened.starts[wanted.start]
    return Origin(file.label, opened.names, rows, sources, opened.type_of)


def row_group_sizes(file: Path) -> list[int]:
    return _File(file).group_rows


class _File:
    """What a file's footer says. It holds neither a descriptor nor a mapping."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with _reading(path), pa.OSFile(os.fsencode(path)) as stream:
            reader = _open_reader(stream)
            self._metadata, schema = reader.metadata, reader.schema_arrow
            self.names = schema.names
            groups = [self._metadata.row_group(at) for at in range(reader.num_row_groups)]
        self._types = dict(zip(self.names, schema.types, strict=True))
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

    def footprint(self, group: int) -> int:
        return footprint(self.group_rows[group], len(self.names), self._group_bytes[group])

    def whole_groups(self, groups: range) -> Source:
        """Each source maps the file anew, so that the pages it has read leave with it."""
        with _reading(self._path), pa.memory_map(os.fsencode(self._path)) as mapped:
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
                with _reading(self._path):
                    table = reader.read_row_groups(run, [name], use_threads=False)
                yield from table.column(name).chunks

        return self._source(start, stop, chunks, sum(self._group_bytes[groups.start : groups.stop]))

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
        with _reading(self._path):
            reader = self._reader(pa.OSFile(os.fsencode(self._path)), buffer_size=_BUFFER_BYTES)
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
            return Cells(self.type_of(name), lambda: chunks(name))

        label = str(self._path)
        return Source(label, self.names, stop - start, read, first_row=start, raw_bytes=raw_bytes)

    def _reader(self, stream: pa.NativeFile, buffer_size: int = 0) -> pq.ParquetFile:
        return _open_reader(
            stream,
            metadata=self._metadata,
            read_dictionary=list(self._text),
            buffer_size=buffer_size,
            page_checksum_verification=True,
        )

    def _batches(
        self, reader: pq.ParquetFile, groups: Sequence[int], name: str, rows: int
    ) -> Iterator[pa.Array]:
        with _reading(self._path):
            for batch in reader.iter_batches(rows, groups, [name], use_threads=False):
                yield batch.column(name)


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
def _reading(file: Path) -> Iterator[None]:
    try:
        yield
    except (PermissionError, MemoryError):
        raise
    except (pa.ArrowException, OSError, UnicodeError) as error:
        reason = " ".join(str(error).split())
        raise TalwegError(f"{file} is damaged, cut off or not Parquet: {reason}") from error
