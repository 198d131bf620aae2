"""Predictions or other rows as the sheets of an Excel workbook."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

import pyarrow as pa

from talweg.errors import TalwegError, quoted
from talweg.writing.cells import check_flat, spelled

Sheet = list[list[Any]]
"""Rows of cells. The first has the headings."""

MAX_ROWS = 1_048_575
"""Below the headings."""
_MAX_COLUMNS = 16_384
_MAX_CHARACTERS = 32_767
_LARGEST = {int: 10**15, float: math.inf}  # Excel would round a longer id.
_BATCH_ROWS = 1 << 12


def check_rows(rows: int) -> None:
    if rows > MAX_ROWS:
        raise TalwegError(f"a sheet holds at most {MAX_ROWS:,} rows; write .parquet or .csv")


@contextmanager
def workbook(file: BinaryIO, schema: pa.Schema) -> Iterator[Callable[[pa.Table], None]]:
    check_flat(schema, "a sheet")
    with _book(file, is_streamed=True) as book:
        append, rows = _sheet(book, "predictions", schema.names), 0

        def write(table: pa.Table) -> None:
            nonlocal rows
            check_rows(rows := rows + len(table))
            for batch in table.to_batches(_BATCH_ROWS):
                for values in zip(*map(_values, batch.columns), strict=True):
                    append(values)

        yield write


def write_sheets(file: BinaryIO, sheets: Mapping[str, Sheet]) -> None:
    """By their titles."""
    with _book(file, is_streamed=False) as book:  # Each streamed sheet keeps a file open.
        for title, (headings, *rows) in sheets.items():
            check_rows(len(rows))
            append = _sheet(book, title, headings)
            for values in rows:
                append(values)


@contextmanager
def _book(file: BinaryIO, is_streamed: bool) -> Iterator[Any]:
    from xlsxwriter import Workbook

    with TemporaryDirectory(prefix="talweg-") as folder:
        book = Workbook(file, {"constant_memory": is_streamed, "tmpdir": folder, "use_zip64": True})
        yield book
        book.close()


def _sheet(book: Any, title: str, headings: Sequence[Any]) -> Callable[[Sequence[Any]], None]:
    """Gives a function that adds a row."""
    if len(headings) > _MAX_COLUMNS:
        raise TalwegError(f"a sheet holds at most {_MAX_COLUMNS:,} columns; write .parquet or .csv")
    sheet, rows = book.add_worksheet(title), count()
    day, moment = (
        book.add_format({"num_format": x}) for x in ("yyyy-mm-dd", "yyyy-mm-dd hh:mm:ss")
    )

    def put(row: int, column: int, value: Any) -> None:
        if isinstance(value, bool):
            sheet.write_boolean(row, column, value)
        elif isinstance(value, int | float) and abs(value) < _LARGEST[type(value)]:
            sheet.write_number(row, column, value)
        elif getattr(value, "year", 0) > 1900:  # Excel has no earlier days.
            sheet.write_datetime(row, column, value, moment if hasattr(value, "hour") else day)
        elif value is not None:
            if len(text := str(value)) > _MAX_CHARACTERS:
                raise TalwegError(
                    f"column {quoted(headings[column])} has a cell of more than a sheet's "
                    f"{_MAX_CHARACTERS:,} characters; write .parquet or .csv"
                )
            sheet.write_string(row, column, text)

    def append(values: Sequence[Any]) -> None:
        row = next(rows)
        for column, value in enumerate(values):
            put(row, column, value)

    append(headings)
    sheet.set_column(0, len(headings) - 1, 19)  # Or dates would show as ####.
    return append


def _values(cells: pa.Array) -> list[Any]:
    """Whatever a sheet has no type for is text, such as a time with its zone."""
    cells = cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
    kind, types = cells.type, pa.types
    if types.is_timestamp(kind) and not kind.tz:
        return cells.cast(pa.timestamp("us"), safe=False).to_pylist()
    if types.is_decimal(kind):
        return [
            float(x) if x is not None and len(x.as_tuple().digits) <= 15 else x
            for x in cells.to_pylist()
        ]
    is_native = types.is_integer, types.is_floating, types.is_boolean, types.is_date
    return (cells if any(test(kind) for test in is_native) else spelled(cells)).to_pylist()
