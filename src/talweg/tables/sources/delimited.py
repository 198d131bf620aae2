"""CSV and other delimited text as sources. Cells stay text: `meaning` says what they are."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from talweg.errors import TalwegError, counted, listed, quoted
from talweg.tables.buffers import may_hold
from talweg.tables.names import positional_name
from talweg.tables.notes import EXAMPLES, CountingNote, add_notes
from talweg.tables.sources.decimal_marks import decimal_marks
from talweg.tables.sources.read_options import EveryRow, ReadOptions
from talweg.tables.sources.text import MAX_LINE_BYTES, TextFile, block_size, count_bytes, lines_end
from talweg.tables.sources.text_layout import Layout, find_layout
from talweg.tables.table import Cells, Origin, Source, check_names, place_in

_ANY_BLOCK = 1 << 30  # So that Arrow does not cut a block again.
_FOOTER_ROWS = 50
_CHECKED_ROWS = 100  # After so many short rows in a block, they are how the file is written.
_TOTAL = r"(?i)^\s*(grand )?(totals?|sum|summe|gesamt)( \d{4})?:?\s*$"
_COMMENT = r"^#([ #]|[\d.]*$)|^-{3,}$"
_FLAGS = "check the file, or give --separator or --header-row"


def open_delimited(
    file: TextFile, head: list[bytes], expected: Collection[str], options: ReadOptions
) -> Origin:
    layout = find_layout(head, expected, options)
    if layout is None:
        below = f" from --header-row {options.header_row} on" if options.header_row else ""
        raise TalwegError(f"{file.label} is empty{below}")
    names, notes = _names(layout, file.label)
    check_names(names, file.label)
    start = sum(map(len, head[: layout.lines_above_data]))
    sources = _Reader(file, start, layout, names, options).sources
    # A separator at the end of each line makes no last column.
    columns = zip(names, layout.headings, layout.sample.columns, strict=True)
    used = [name for name, heading, cells in columns if heading or any(cells)] or names
    is_last = "last" in expected and "last" not in map(str.lower, names) and used[-1] != names[-1]
    target = used[-1] if is_last else None
    return Origin(file.label, names, None, sources, target=target, is_delimited=True).with_notes(
        notes
    )


def _names(layout: Layout, label: str) -> tuple[list[str], list[str]]:
    """The columns' names, and notes on the lines above the data."""
    notes = _remarks_note(layout.skipped)
    if layout.is_positional:
        if any(layout.headings):
            notes.append(f"skipped the header of {label}, as its columns are taken by position")
        return list(map(positional_name, range(len(layout.headings)))), notes
    names, renamed, seen = [], [], Counter[str]()
    for at, heading in enumerate(layout.headings):
        names.append(f"{heading}.{seen[heading]}" if seen[heading] else heading or f"Unnamed: {at}")
        renamed += names[-1:] if seen[heading] else []
        seen[heading] += bool(heading)
    if renamed:
        notes.append(f"columns that repeat a heading are called {listed(renamed)}")
    return names, notes


def _remarks_note(lines: Sequence[str]) -> list[str]:
    examples = list(dict.fromkeys(lines))[:EXAMPLES]
    return (
        [CountingNote("skipped ", len(lines), "line", " of remarks: ", examples)] if lines else []
    )


@dataclass
class _Block:
    text: bytearray
    table: pa.Table
    unclosed: bytes = b""
    """Its last row, if that ends inside quotes."""
    notes: list[str] = field(default_factory=list)
    fault: tuple[int, str] | None = None
    """A row, and what is wrong with it."""


class _Reader:
    def __init__(
        self, file: TextFile, start: int, layout: Layout, names: list[str], options: ReadOptions
    ) -> None:
        self._file, self._start, self._names = file, start, names
        self._dialect, self._sample = layout.dialect, layout.sample
        self._headings, self._every_row = layout.headings, isinstance(options, EveryRow)
        self._schema = pa.schema([(name, pa.string()) for name in names])
        marks = decimal_marks(layout.sample.columns, layout.dialect.separator, options.decimal)
        self._marks = dict(zip(names, marks, strict=True))
        # A row like the header is no data if one of its headings is no value of its column.
        rows = [row for row in layout.sample.rows if row != layout.headings]
        telling = (
            at
            for at, heading in reversed(list(enumerate(layout.headings)))
            if re.search(r"[^\d.,+-]", heading) and all(row[at] != heading for row in rows)
        )
        self._telling = next(telling, None) if len(names) > 1 else None

    def sources(self, most_bytes: int) -> Iterator[Source]:
        """Rows are held back until enough follow to show that they are no footer."""
        size = block_size(most_bytes, len(self._names))
        # Each column of a source has a fixed cost. A part takes several, and so is nearly full.
        enough = most_bytes // 8
        held, notes = [self._schema.empty_table()], list[str]()
        first_row = taken = 0
        for block in self._blocks(size):
            held.append(table := block.table)
            add_notes(notes, block.notes)
            taken += table.get_total_buffer_size()
            if taken >= enough and (filled := _filled_rows(table)):
                rows = pa.concat_tables(held)
                if (passed := len(rows) - len(table) + filled - _FOOTER_ROWS) > 0:
                    yield from self._source(rows[:passed], first_row, []).cut(most_bytes)
                    held, first_row, taken = [rows[passed:]], first_row + passed, 0
        end = pa.concat_tables(held)
        kept = self._above_footer(end, first_row, notes) if len(self._names) > 1 else len(end)
        yield from self._source(end[:kept], first_row, notes).cut(most_bytes)

    def _source(self, table: pa.Table, first_row: int, notes: list[str]) -> Source:
        def read(name: str) -> Cells:
            return Cells(pa.string(), lambda: table[name].chunks, False, self._marks[name])

        held = table.get_total_buffer_size()
        return Source(self._file.label, self._names, len(table), read, notes, first_row, held)

    def _above_footer(self, end: pa.Table, first_row: int, notes: list[str]) -> int:
        """A spreadsheet pads its footer to the table's width, so that it parses as rows."""
        kept, remarks = _filled_rows(end), list[str]()
        while kept and len(remarks) < _FOOTER_ROWS // 2:
            if not self._sample.is_remark(cells := _cells(end, kept - 1)):
                break
            remarks.insert(0, " ".join(cells).strip())
            kept = _filled_rows(end[: kept - 1])
        add_notes(notes, _remarks_note(remarks))
        has_total = (
            bool(kept) and not self._every_row and self._is_only_total(_cells(end, kept - 1))
        )
        if not (remarks or has_total) and (self._every_row or len(self._names) <= 3):
            return len(end)
        if padding := len(end) - kept - len(remarks):
            notes.append(CountingNote("skipped ", padding, "row", " of bare separators at the end"))
        if has_total:
            place = place_in(self._file.label, first_row + kept - 1)
            notes.append(f"left out the totals in {place}")
        return kept - has_total

    def _is_only_total(self, last: list[str]) -> bool:
        at = next((at for at, cell in enumerate(last) if cell), 0)
        if not re.match(_TOTAL, last[at]):
            return False
        columns = (block.table.column(at) for block in self._blocks(block_size(_ANY_BLOCK)))
        return sum(len(_rows_where(pc.match_substring_regex(x, _TOTAL))) for x in columns) == 1

    def _blocks(self, size: int) -> Iterator[_Block]:
        """Blocks are parsed ahead, and one that proves to begin inside quotes is parsed again."""
        rows, unclosed, label = 0, b"", self._file.label
        for block in self._file.parsed(self._parse, size, self._start, _likely_rows_end):
            if unclosed:
                block = self._parse(bytearray(unclosed) + block.text)
            if block.fault:
                raise TalwegError(f"{place_in(label, rows + block.fault[0])} {block.fault[1]}")
            rows, unclosed = rows + len(block.table), block.unclosed
            if len(unclosed) > MAX_LINE_BYTES:
                break
            yield block
        if unclosed:
            raise TalwegError(f"{place_in(label, rows)} opens a quote that is never closed")

    def _parse(self, raw: bytearray) -> _Block:
        text, delimiter = self._dialect.standard(raw), self._dialect.delimiter
        has_quotes = b'"' in text
        # This line is too wide to be a row, and closes any open quote. So Arrow reports it
        # together with the row that it ends, if there is one.
        sentinel = '\x01"' + delimiter * len(self._names)
        table, ragged = self._arrow(text + sentinel.encode() if has_quotes else text, has_quotes)
        unclosed = ragged.pop().text.removesuffix(sentinel).encode() if has_quotes else b""
        block = _Block(raw, table, unclosed)
        if has_quotes and count_bytes(text, "\n") > len(table) + len(ragged) + bool(unclosed):
            block.fault = self._swallowing(table)
            if delimiter == "\t" and (unclosed.count(b"\n") > 1 or block.fault or ragged):
                # Many programs write tabs with no quoting. Then each line is a whole row.
                lines, uneven = self._arrow(text, False)
                if not uneven and len(self._names) > 1:
                    bare = (pc.replace_substring_regex(x, r'^"([^"]*)"$', r"\1") for x in lines)
                    block, ragged = _Block(raw, pa.table(list(bare), self._names)), []
        if ragged:
            self._add_ragged(block, ragged)
        self._drop_others(block, b"#" in text or (delimiter == " " and b"---" in text))
        return block

    def _arrow(self, text: bytes | bytearray, has_quotes: bool) -> tuple[pa.Table, list[Any]]:
        """The rows that are as wide as the header, and the others."""
        ragged: list[arrow_csv.InvalidRow] = []

        def keep(row: arrow_csv.InvalidRow) -> str:
            ragged.append(row)
            return "skip"

        table = arrow_csv.read_csv(
            pa.BufferReader(pa.py_buffer(text)),
            arrow_csv.ReadOptions(
                use_threads=False, block_size=_ANY_BLOCK, column_names=self._names
            ),
            arrow_csv.ParseOptions(
                delimiter=self._dialect.delimiter,
                quote_char=has_quotes and '"',
                ignore_empty_lines=len(self._names) > 1,  # In one column, they are its gaps.
                newlines_in_values=has_quotes,
                invalid_row_handler=keep,
            ),
            arrow_csv.ConvertOptions(
                check_utf8=False,
                column_types=self._schema,
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
        return table, ragged

    def _add_ragged(self, block: _Block, ragged: list[Any]) -> None:
        """Each such line is blank, a remark, a row whose last cells are missing, or a fault."""
        width, sample, delimiter = len(self._names), self._sample, self._dialect.delimiter
        # Spaces do not show which cell is missing. Nor may padding take far more room than text.
        may_pad = self._dialect.separator != " " and len(ragged) * width < 100 * len(block.text)
        places, rows, remarks, short = list[int](), list[str](), [], 0
        for count, (_, found, number, text) in enumerate(ragged):
            place = number - 1 - count
            if short < _CHECKED_ROWS or not 2 < found < width or text[0] in "#%/*" + delimiter:
                cells = [cell.strip() for _, row in self._dialect.rows([text]) for cell in row]
                if not any(cells) and len(cells) == found < width:
                    continue
                if any(cells) and sample.is_remark(cells):
                    remarks.append(text.strip())
                    continue
                is_shifted = cells[1:] and sample.misfits(cells)
                if any(cells[width:]) or is_shifted or not (cells and may_pad):
                    has = f"has {counted(found, 'cell')}, but the table has {width}: {quoted(text)}"
                    block.fault = place + len(rows), f"{has}; {_FLAGS}"
                    return
            short += found < width
            places.append(place)
            rows.append(
                text.rsplit(delimiter, max(0, found - width))[0] + delimiter * (width - found)
            )
        if rows:
            table, (added, _) = block.table, self._arrow("\n".join([*rows, ""]).encode(), True)
            order = np.insert(np.arange(len(table)), places, len(table) + np.arange(len(rows)))
            block.table = pa.concat_tables([table, added]).take(order)
        block.notes += _remarks_note(remarks)
        if short:
            before = "took the last cells as missing in "
            block.notes.append(CountingNote(before, short, "row", " shorter than the table"))

    def _drop_others(self, block: _Block, may_remark: bool) -> None:
        """Comments that happen to be as wide as a row, and the headers of joined files."""
        table, comments, headers = block.table, {}, np.empty(0, int)
        if may_remark and len(self._names) > 1:
            suspects = _rows_where(pc.match_substring_regex(table[0], _COMMENT))
            cells = zip(*(x.fill_null("").to_pylist() for x in table.take(suspects)), strict=True)
            for row, line in zip(suspects, cells, strict=True):
                if self._sample.is_remark([cell.strip() for cell in line]):
                    comments[row] = self._dialect.delimiter.join(line)
        if (at := self._telling) is not None:
            is_padded = self._dialect.delimiter == "|"
            match = pc.match_substring if is_padded else pc.ends_with
            headers = _rows_where(match(table[at], self._headings[at]))
            for column, heading in zip(table.columns, self._headings, strict=True):
                if len(headers):
                    cells = pc.utf8_trim(column.take(headers).fill_null(""), ' \t"\ufeff')
                    headers = headers[_rows_where(pc.equal(cells, heading))]
        if comments or len(headers):
            block.table = table.take(np.delete(np.arange(len(table)), [*comments, *headers]))
            block.notes += _remarks_note(list(comments.values()))
        if len(headers):
            note = CountingNote("skipped ", len(headers), "row", " that repeated the header")
            block.notes.append(note)

    def _swallowing(self, table: pa.Table) -> tuple[int, str] | None:
        """A stray quote makes one cell of all rows up to the next quote, which is valid CSV."""
        delimiter, sample = self._dialect.delimiter, self._sample
        for at, column in enumerate(table.columns):
            if not any(may_hold(chunk, "\n") for chunk in column.chunks):
                continue
            breaks, marks = (pc.count_substring(column, x) for x in ("\n", delimiter))
            is_even = pc.equal(marks, pc.multiply(breaks, table.num_columns - 1))
            for row in _rows_where(pc.and_(is_even, pc.greater(marks, 0))):
                first, second, *more = column[row].as_py().split("\n")
                parts = *second.split(delimiter)[:at], "", *first.split(delimiter)[1:]
                cells = [part.strip() for part in parts]
                is_row = len(cells) == sample.width and not sample.misfits(cells)
                if is_row and (sample.has_numbers(cells) or more or delimiter == "\t"):
                    taken = f"and so takes in the next {counted(1 + len(more), 'row')}"
                    return row, f"opens a quote that is never closed on its line, {taken}"
        return None


def _likely_rows_end(text: bytearray) -> int:
    """The last line's end that follows an even number of quotes, if there is one nearby."""
    end = last = lines_end(text)
    quotes = b'"' in text and count_bytes(text, '"') - text.count(b'"', end)
    while quotes % 2 and end and last - end < 1 << 13:
        before = text.rfind(b"\n", 0, end - 1) + 1
        quotes, end = quotes - text.count(b'"', before, end), before
    return end if end and not quotes % 2 else last


def _rows_where(flags: pa.ChunkedArray) -> np.ndarray:
    return pc.indices_nonzero(flags.combine_chunks()).to_numpy().astype(int)


def _cells(table: pa.Table, row: int) -> list[str]:
    return [(column[row].as_py() or "").strip() for column in table.columns]


def _filled_rows(table: pa.Table) -> int:
    """Those above the last rows that have no cell at all."""
    filled = 0
    for column in table.columns:
        if filled == len(table) or column[-1].is_valid:
            return len(table)
        filled += int(_rows_where(column[filled:].is_valid()).max(initial=-1)) + 1
    return filled
