"""CSV and other delimited text as sources. Cells stay text: `meaning` says what they are."""

import codecs
import re
from collections.abc import Collection, Iterator
from pathlib import Path

import charset_normalizer
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from talweg.errors import TalwegError, counted, quoted
from talweg.tables.spelled_numbers import decimal_mark_of
from talweg.tables.table import Cells, Source
from talweg.tables.text_layout import (
    SAMPLE_LINES,
    Layout,
    find_layout,
    rows_above_padding,
    rows_above_total,
)

MAX_LINE_BYTES = 4 << 20
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # The first that fits: almost anything fits the last.


def open_delimited(file: Path, expected: Collection[str]) -> Source:
    content = _utf8(file)
    lines = content[: 2 * MAX_LINE_BYTES].splitlines(keepends=True)[:SAMPLE_LINES]
    if any(len(line) > MAX_LINE_BYTES for line in lines):
        raise _line_too_long(file)
    text = [line.decode(errors="replace") for line in lines]
    layout = find_layout(text, expected)
    if layout is None:
        raise TalwegError(f"{file} is empty")
    separator, above = layout.separator, layout.lines_above_data
    table = _parse(file, content, sum(map(len, lines[:above])), layout)
    if b'"' in content:
        _check_quotes(file, content, table, separator)
    mark = decimal_mark_of((cell for row in layout.sample for cell in row), separator)
    table, notes = table[: rows_above_padding(table)], []
    if (rows := rows_above_total(table, mark)) < len(table):
        table, notes = table[:rows], [f"skipped the totals in row {rows + 1} of {file}"]
    # Arrow sees a quote only directly after the separator, not after `, `.
    late_quotes = any(f'{separator} "' in line for line in text[: above + 1])

    def read(name: str) -> Cells:
        def chunks() -> Iterator[pa.Array]:
            for chunk in table.column(name).chunks:
                yield pc.ascii_trim(chunk, ' "') if late_quotes else chunk

        return Cells(pa.string(), chunks, False, mark, None if separator == ";" else ".")

    return Source(str(file), layout.header, len(table), read, notes)


def _utf8(file: Path) -> bytes:
    codec = COMPRESSIONS.get(file.suffix.lower())
    with file.open("rb") as raw:
        try:
            content = pa.input_stream(raw, compression=codec).read() if codec else raw.read()
        except OSError as error:
            raise TalwegError(f"{file} is damaged or cut off: {error}") from error
    matches = charset_normalizer.from_bytes(
        content,
        cp_isolation=_ENCODINGS,
        threshold=100,  # Tables of codes and symbols look like garbage to a judge of prose.
        preemptive_behaviour=False,
    )
    match = min(matches, key=lambda match: _ENCODINGS.index(match.encoding), default=None)
    if match is not None:
        content = content if match.encoding == "utf_8" else str(match).encode()
    if match is None or content.count(0, 0, 1000) > 10:
        raise TalwegError(f"{file} is neither Parquet nor text in UTF-8, UTF-16 or Windows-1252")
    return content.removeprefix(codecs.BOM_UTF8)


def _parse(file: Path, content: bytes, start: int, layout: Layout) -> pa.Table:
    schema = pa.schema([(name, pa.string()) for name in layout.header])
    body = pa.py_buffer(content).slice(start)
    if not re.compile(rb"\S").search(content, start):
        return schema.empty_table()
    ragged: list[arrow_csv.InvalidRow] = []

    def on_ragged(row: arrow_csv.InvalidRow) -> str:
        if row.text.replace(layout.separator, "").strip():
            ragged.append(row)
        return "error" if ragged else "skip"

    def parse(careful: bool) -> pa.Table:
        return arrow_csv.read_csv(
            pa.BufferReader(body),
            arrow_csv.ReadOptions(
                use_threads=not careful, block_size=MAX_LINE_BYTES, column_names=layout.header
            ),
            arrow_csv.ParseOptions(
                delimiter=layout.separator,
                ignore_empty_lines=len(schema) > 1,  # In one column, they are its missing cells.
                newlines_in_values=b'"' in content,
                invalid_row_handler=on_ragged if careful else None,
            ),
            arrow_csv.ConvertOptions(
                check_utf8=False, column_types=schema, null_values=[""], strings_can_be_null=True
            ),
        )

    for careful in (False, True):  # Only a parse on one thread knows the number of a row.
        try:
            return parse(careful)
        except pa.ArrowInvalid:
            continue
    if not ragged:
        raise _line_too_long(file)
    row = ragged[0]
    raise TalwegError(
        f"row {row.number} of {file} has {counted(row.actual_columns, 'cell')}, "
        f"but the header has {row.expected_columns}: {quoted(row.text)}"
    )


def _line_too_long(file: Path) -> TalwegError:
    return TalwegError(
        f"{file} has a line above the limit of {MAX_LINE_BYTES >> 20} MiB, or an unclosed quote"
    )


def _check_quotes(file: Path, content: bytes, table: pa.Table, separator: str) -> None:
    """A stray quote makes one cell of all rows up to the next quote, which is still valid CSV."""
    if not len(table) or content.count(b"\n") <= len(table) + 1:
        return
    last = table.columns[-1][-1].as_py() or ""
    if "\n" in last and not content[-100:].rstrip().endswith(b'"'):
        raise TalwegError(f"row {len(table)} of {file} opens a quote that is never closed")
    for column in table.columns:
        has_breaks = pc.match_substring(column, "\n")
        cells = column.filter(has_breaks)
        breaks, separators = (pc.count_substring(cells, x).to_numpy() for x in ("\n", separator))
        whole_rows = (separators == breaks * (table.num_columns - 1)) & (separators >= 3)
        if len(cells) and whole_rows.all():
            row = pc.index(has_breaks, True).as_py() + 1
            raise TalwegError(
                f"row {row} of {file} opens a quote that is never closed on its line, "
                f"and so takes in the next {counted(int(breaks[0]), 'row')}"
            )
