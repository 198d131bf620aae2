"""CSV and other delimited text as sources. Cells stay text: `meaning` says what they are."""

import codecs
import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import charset_normalizer
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from talweg.errors import TalwegError, counted, quoted
from talweg.tables import names
from talweg.tables.spelled_numbers import decimal_mark_of
from talweg.tables.table import Cells, Source

MAX_LINE_BYTES = 4 << 20
_SAMPLE_ROWS = 100
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # The first that fits: almost anything fits the last.
_SEPARATORS = "\t;|,"  # In a tie the comma loses, because it also appears inside numbers.
_TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)


@dataclass(frozen=True)
class _Layout:
    separator: str
    header: list[str]
    lines_above_data: int
    sample: list[list[str]]
    merit: tuple[bool, bool, int]


def open_delimited(file: Path, expected: Collection[str]) -> Source:
    content = _utf8(file)
    lines = content[: 2 * MAX_LINE_BYTES].splitlines(keepends=True)[: 50 * _SAMPLE_ROWS]
    if any(len(line) > MAX_LINE_BYTES for line in lines):
        raise _line_too_long(file)
    text = [line.decode(errors="replace") for line in lines]
    layouts = [layout for mark in _SEPARATORS if (layout := _layout(text, mark, expected))]
    if not layouts:
        raise TalwegError(f"{file} is empty")
    layout = max(layouts, key=lambda layout: layout.merit)
    start = sum(map(len, lines[: layout.lines_above_data]))
    table, notes = _without_footer(_parse(file, content, start, layout), file)
    cells = [cell for row in layout.sample for cell in row]
    mark = "." if layout.separator == "," else None
    mark = decimal_mark_of(cells) or mark or (None if layout.separator == ";" else ".")
    # Arrow sees a quote only directly after the separator, not after `, `.
    late_quotes = any(
        f'{layout.separator} "' in line for line in text[: layout.lines_above_data + 1]
    )

    def read(name: str) -> Cells:
        def chunks() -> Iterator[pa.Array]:
            for chunk in table.column(name).chunks:
                yield pc.ascii_trim(chunk, ' "') if late_quotes else chunk

        return Cells(pa.string(), chunks, typed=False, decimal_mark=mark)

    return Source(str(file), layout.header, len(table), read, notes)


def _utf8(file: Path) -> bytes:
    codec = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}.get(file.suffix.lower())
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


def _records(lines: list[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank, each with the number of its last line."""
    # Long cells say nothing of the layout, and the csv module refuses them.
    shortened = (re.sub(r'[^\t;|,"]{5000,}(?=[\s\S])', "...", line) for line in lines)
    reader = csv.reader(shortened, delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield reader.line_num, cells
    except csv.Error:  # Not this separator, or a fault that the full parse will name.
        return


def _layout(lines: list[str], separator: str, expected: Collection[str]) -> _Layout | None:
    """Find the header under any title lines, supposing that `separator` is the right one."""
    records = list(islice(_records(lines, separator), _SAMPLE_ROWS))
    if not records:
        return None
    rows = [row for _, row in records]
    widths = Counter(map(len, rows))
    width = max(widths, key=lambda width: (width > 1, widths[width], width))
    wanted = set(map(names.loose, expected))
    filled = [sum(map(bool, row)) for row in rows]
    full = [
        at for at, row in enumerate(rows) if filled[at] >= min(2, width) and len(row) >= width - 1
    ]
    first = full[0] if full else 0
    named = [
        at
        for at, row in enumerate(rows[:30])
        if (at in full or len(row) == width == 2)
        and not wanted.isdisjoint(map(names.loose, row))
        and (at <= first or not any(re.fullmatch(r"-?[\d.,]+", cell) for cell in row))
    ]
    merit = (bool(named), width > 1, widths[width])
    if not named and any(map(names.POSITIONAL.fullmatch, expected)):
        above = records[first - 1][0] if first else 0
        header = [names.positional_name(index) for index in range(width)]
        return _Layout(separator, header, above, rows[first:], merit)
    at = named[0] if named else first
    header, sample = rows[at], rows[at + 1 :]
    if not any(any(row[len(header) :]) for row in sample) and not any(header[width:]):
        header = [*header, *[""] * width][:width]  # A separator at the end of only some lines.
    header = [name or f"Unnamed: {index}" for index, name in enumerate(header)]
    return _Layout(separator, header, records[at][0], sample, merit)


def _parse(file: Path, content: bytes, start: int, layout: _Layout) -> pa.Table:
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
            table = parse(careful)
        except pa.ArrowInvalid:
            continue
        last = table.column(table.num_columns - 1)[-1].as_py() if len(table) else None
        if last and "\n" in last and not content[-100:].rstrip().endswith(b'"'):
            raise TalwegError(f"row {len(table)} of {file} opens a quote that is never closed")
        return table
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


def _without_footer(table: pa.Table, file: Path) -> tuple[pa.Table, list[str]]:
    """Drop what spreadsheets leave under the data: rows of bare separators, and a total."""
    step = 1
    while len(table) and table.num_columns > 1 and step:
        tail = table.slice(max(0, len(table) - step))
        if all(column.null_count == len(tail) for column in tail.columns):
            table, step = table.slice(0, len(table) - len(tail)), step * 2
        else:
            step //= 2
    if len(table) > 2:
        for column in table.columns:
            if word := column[-1].as_py():
                if (
                    _TOTAL.fullmatch(word.strip())
                    and pc.index(column, word).as_py() == len(table) - 1
                ):
                    note = f"skipped the last row of {file}, which begins with {quoted(word)}"
                    return table.slice(0, len(table) - 1), [note]
                break
    return table, []
