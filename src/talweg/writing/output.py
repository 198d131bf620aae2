"""Writing a table of predictions, one part after another."""

import csv
import io
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import PurePath
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv
import pyarrow.parquet as pq

from talweg.errors import TalwegError
from talweg.runtime.files import replacing
from talweg.runtime.threads import Threads
from talweg.runtime.uris import PathLike, place_of
from talweg.sources.data_files import data_files
from talweg.sources.location import Location
from talweg.sources.splits import known_rows
from talweg.tables.arrow_types import family
from talweg.writing.cells import check_flat, spelled
from talweg.writing.workbook import check_rows, workbook

Write = Callable[[pa.Table], None]
Format = Callable[[BinaryIO, pa.Schema], AbstractContextManager[Write]]

_CELLS_A_TASK = 1 << 15
_FORMULA = r"^(?:[\t\r]|\s*[=+\-@])"
_SIGNED_NUMBER = r"^[+-]([\d.,]*|[\d.]+[eE][+-]?\d+)$"  # Or a lone sign: neither is a formula.


def writer_for(path: PathLike) -> AbstractContextManager[Write]:
    """Gives a function to call with one or more tables of one schema. The file appears at the end.

    The suffix picks the format. An unknown one fails here, before the block and any work.
    """
    place = place_of(path)
    start = {".parquet": _parquet, ".csv": _csv, ".xlsx": workbook}.get(
        PurePath(place.name).suffix.lower()
    )
    if start is None:
        raise TalwegError(f"cannot write {place}: its name must end in .parquet, .csv or .xlsx")
    return _writing(path, start)


def check_room(path: PathLike, data: Location) -> None:
    """Refuse before the work a table that is known to be too long for a sheet."""
    if place_of(path).name.lower().endswith(".xlsx"):
        check_rows(known_rows(data_files(data)[0]))


@contextmanager
def _writing(path: PathLike, start: Format) -> Iterator[Write]:
    with replacing(path) as file, ExitStack() as stack:
        append: Write | None = None

        def write(table: pa.Table) -> None:
            nonlocal append
            append = append or stack.enter_context(start(file, table.schema))
            append(table)

        yield write


@contextmanager
def _parquet(file: BinaryIO, schema: pa.Schema) -> Iterator[Write]:
    repeating = [field.name for field in schema if not pa.types.is_floating(field.type)]
    with pq.ParquetWriter(file, schema, use_dictionary=repeating) as writer:
        yield writer.write_table


@contextmanager
def _csv(file: BinaryIO, schema: pa.Schema) -> Iterator[Write]:
    check_flat(schema, "a CSV file")
    header = io.StringIO()  # Arrow would quote every name or none.
    csv.writer(header).writerow(_inert(pa.array(schema.names)).to_pylist())
    file.write(header.getvalue().removesuffix("\r\n").encode() + b"\n")
    options = arrow_csv.WriteOptions(include_header=False, batch_size=_CELLS_A_TASK)

    def text_of(table: pa.Table) -> pa.Buffer:
        sink = pa.BufferOutputStream()
        arrow_csv.write_csv(pa.table(list(map(_inert, table.columns)), schema.names), sink, options)
        return sink.getvalue()

    def write(table: pa.Table) -> None:
        """Spelling out the numbers takes longer than predicting them, so threads share it."""
        step = 1 + _CELLS_A_TASK // len(schema)
        with Threads(for_rows=len(table)) as threads:
            stretches = (table[start : start + step] for start in range(0, len(table), step))
            file.writelines(threads.map(text_of, stretches))

    yield write


def _inert(column: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if family(column.type) not in ("text", "category") or pa.types.is_boolean(column.type):
        return column
    text = spelled(column)
    runs = pc.match_substring_regex(text, _FORMULA)
    if not pc.any(runs).as_py():
        return text
    runs = pc.and_not(runs, pc.match_substring_regex(text, _SIGNED_NUMBER))
    return pc.if_else(runs, pc.utf8_replace_slice(text, 0, 0, "'"), text)
