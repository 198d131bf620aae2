"""Parquet files as sources."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from talweg.errors import TalwegError
from talweg.tables.arrow_types import family
from talweg.tables.table import Cells, Source

PARQUET_SUFFIXES = {".parquet", ".parq", ".pq"}
_BATCH_ROWS = 1 << 16  # Decoded numbers are still in cache when they are converted.


def is_parquet(file: Path) -> bool:
    if file.suffix.lower() in PARQUET_SUFFIXES:
        return True
    if not file.is_file():  # Looking into a pipe would use up its first bytes.
        return False
    with file.open("rb") as stream:
        return stream.read(4) == b"PAR1"


def open_parquet(file: Path) -> Source:
    with _reading(file):
        # The buffer outlives the descriptor, so a table may have any number of files.
        with pa.memory_map(os.fsencode(file)) as mapped:
            content = mapped.read_buffer()
        # Spark's timestamps would wrap around after the year 2262 as nanoseconds.
        open_reader = partial(pq.ParquetFile, coerce_int96_timestamp_unit="us", pre_buffer=False)
        plain = open_reader(pa.BufferReader(content))
        metadata, schema = plain.metadata, plain.schema_arrow
        text = {field.name for field in schema if family(field.type) in ("text", "category")}
        reader = open_reader(
            pa.BufferReader(content),
            metadata=metadata,
            read_dictionary=list(text),
            memory_pool=pa.system_memory_pool(),  # Shares freed memory with NumPy.
            page_checksum_verification=True,
        )

    def chunks(name: str) -> Iterator[pa.Array]:
        with _reading(file):
            if name in text:  # Batches would each get a copy of their row group's dictionary.
                yield from reader.read([name], use_threads=False).column(name).chunks
            elif metadata.num_rows:
                for batch in reader.iter_batches(_BATCH_ROWS, columns=[name], use_threads=False):
                    yield batch.column(name)

    def read(name: str) -> Cells:
        return Cells(schema.field(name).type, lambda: chunks(name))

    return Source(str(file), schema.names, metadata.num_rows, read)


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        yield
    except (PermissionError, MemoryError):
        raise
    except (pa.ArrowException, OSError, UnicodeError) as error:
        reason = " ".join(str(error).split())
        raise TalwegError(f"{file} is damaged, cut off or not Parquet: {reason}") from error
