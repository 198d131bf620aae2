"""Writing a table of predictions."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv
import pyarrow.parquet as pq

from talweg.errors import TalwegError
from talweg.files import replacing
from talweg.tables.arrow_types import family

# A lone sign and a signed number are no formulas.
_FORMULA = re.compile(r"(?![+-]?[\d.]*$)(?:[\t\r]|\s*[=+\-@])")


def writer_for(path: Path) -> Callable[[pa.Table], None]:
    """The file's suffix picks the format. An unknown one fails here, before any work."""
    write = {".parquet": _write_parquet, ".csv": _write_csv}.get(path.suffix.lower())
    if write is None:
        raise TalwegError(f"cannot write {path}: its name must end in .parquet or .csv")

    def write_whole(table: pa.Table) -> None:
        with replacing(path) as file:
            write(table, file)

    return write_whole


def _write_parquet(table: pa.Table, file: BinaryIO) -> None:
    repeating = [field.name for field in table.schema if not pa.types.is_floating(field.type)]
    pq.write_table(table, file, use_dictionary=repeating)


def _write_csv(table: pa.Table, file: BinaryIO) -> None:
    columns = [
        _inert(column) if family(column.type) == "text" else column for column in table.columns
    ]
    options = arrow_csv.WriteOptions(batch_size=1 << 16, quoting_header="none")
    arrow_csv.write_csv(pa.table(columns, table.column_names), file, options)


def _inert(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    distinct = text.unique()
    safe = [f"'{value}" if _FORMULA.match(value) else value for value in distinct.to_pylist()]
    return pa.array(safe, pa.string()).take(pc.index_in(text, distinct))
