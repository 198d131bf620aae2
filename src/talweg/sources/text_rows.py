"""The lines below a header as Arrow parses them. Each is a row, a fault, or counted in a note."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from talweg.arrays import Integers
from talweg.diagnostics import Note, Topic, add_notes
from talweg.errors import TalwegError, counted, quoted
from talweg.sources.remarks import remarks_note
from talweg.sources.text import MAX_LINE_BYTES, TextFile
from talweg.sources.text_layout import Layout
from talweg.tables.table import place_in

_CHECKED_ROWS = 100  # After so many short rows in a block, they are how the file is written.
_COMMENT = r"^#([ #]|[\d.]*$)|^-{3,}$"
_SHORT_ROWS = Topic("took the last cells as missing in {count} shorter than the table", "row")
_REPEATED_HEADERS = Topic("skipped {count} that repeated the header", "row")


@dataclass
class _Block:
    text: bytearray
    table: pa.Table
    unclosed: bytes = b""
    """Its last row, if that ends inside quotes."""
    notes: list[Note] = field(default_factory=list)
    fault: tuple[int, str] | None = None
    """A row, and what is wrong with it."""


class RowParser:
    def __init__(self, file: TextFile, start: int, layout: Layout, names: list[str]) -> None:
        self._file, self._start, self._width = file, start, len(names)
        self._dialect, self._sample, self._headings = layout.dialect, layout.sample, layout.headings
        self.schema = pa.schema([(name, pa.string()) for name in names])
        # A row like the header is no data if one of its headings is no value of its column.
        rows = [row for row in layout.sample.rows if row != layout.headings]
        telling = (
            at
            for at, heading in enumerate(layout.headings)
            if re.search(r"[^\d.,+-]", heading) and all(row[at] != heading for row in rows)
        )
        self._telling = max(telling, default=None)

    def tables(self, size: int, notes: list[Note]) -> Iterator[pa.Table]:
        """Blocks are parsed ahead, and one that proves to begin inside quotes is parsed again."""
        rows, unclosed, label = 0, b"", self._file.label
        for block in self._file.parsed(self._parse, size, self._start):
            if unclosed:
                block = self._parse(bytearray(unclosed) + block.text)
            if block.fault:
                raise TalwegError(f"{place_in(label, rows + block.fault[0])} {block.fault[1]}")
            rows, unclosed = rows + len(block.table), block.unclosed
            if len(unclosed) > MAX_LINE_BYTES:
                break
            add_notes(notes, block.notes)
            yield block.table
        if unclosed:
            raise TalwegError(f"{place_in(label, rows)} opens a quote that is never closed")

    def _parse(self, raw: bytearray) -> _Block:
        text, delimiter = self._dialect.standard(raw), self._dialect.delimiter
        has_quotes = b'"' in text
        # This line is too wide to be a row, and closes any open quote. So Arrow reports it
        # together with the row that it ends, if there is one.
        sentinel = '\x01"' + delimiter * self._width
        table, ragged = self._arrow(text + sentinel.encode() if has_quotes else text, has_quotes)
        unclosed = ragged.pop().text.removesuffix(sentinel).encode() if has_quotes else b""
        block = _Block(raw, table, unclosed)
        lines = has_quotes and np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n"))
        if lines > len(table) + len(ragged) + bool(unclosed):
            block.fault = self._swallowing(table)
            if delimiter == "\t" and (unclosed.count(b"\n") > 1 or block.fault or ragged):
                # Many programs write tabs with no quoting. Then each line is a whole row.
                table, uneven = self._arrow(text, False)
                if not uneven and self._width > 1:
                    bare = [pc.replace_substring_regex(x, r'^"([^"]*)"$', r"\1") for x in table]
                    block, ragged = _Block(raw, pa.table(bare, schema=self.schema)), []
        if ragged:
            self._add_ragged(block, ragged)
        if self._width > 1:
            self._drop_others(block, b"#" in text or (self._dialect.is_blank and b"---" in text))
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
                use_threads=False, block_size=len(text) + 1, column_names=self.schema.names
            ),
            arrow_csv.ParseOptions(
                delimiter=self._dialect.delimiter,
                quote_char=has_quotes and '"',
                ignore_empty_lines=self._width > 1,  # In one column, they are missing cells.
                newlines_in_values=has_quotes,
                invalid_row_handler=keep,
            ),
            arrow_csv.ConvertOptions(
                check_utf8=False,
                column_types=self.schema,
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
        return table, ragged

    def _add_ragged(self, block: _Block, ragged: list[Any]) -> None:
        """Each such line is blank, a remark, a row whose last cells are missing, or a fault."""
        width, sample, delimiter = self._width, self._sample, self._dialect.delimiter
        # Spaces do not show which cell is missing. Nor may padding take far more room than text.
        may_pad = not self._dialect.is_blank and len(ragged) * width < 100 * len(block.text)
        places, rows, remarks, short = list[int](), list[str](), [], 0
        for count, (_, found, number, text) in enumerate(ragged):
            place = number - 1 - count
            if short < _CHECKED_ROWS or not 2 < found < width or text[0] in "#%/*" + delimiter:
                cells = [cell for _, row in self._dialect.rows([text]) for cell in row]
                if not any(cells) and len(cells) == found < width:
                    continue
                if any(cells) and sample.is_remark(cells):
                    remarks.append(text.strip())
                    continue
                is_shifted = cells[1:] and sample.misfits(cells)
                if any(cells[width:]) or is_shifted or not (cells and may_pad):
                    shown = quoted(text.replace(delimiter, self._dialect.separator))
                    has = f"has {counted(found, 'cell')}, but the table has {width}: {shown}"
                    advice = "check the file, or give --separator or --header-row"
                    block.fault = place + len(rows), f"{has}; {advice}"
                    return
            short += found < width
            places.append(place)
            cut = text.rsplit(delimiter, max(0, found - width))[0]
            rows.append(cut + delimiter * (width - found) + "\n")
        if rows:
            table, (added, _) = block.table, self._arrow("".join(rows).encode(), True)
            order = np.insert(np.arange(len(table)), places, len(table) + np.arange(len(rows)))
            block.table = pa.concat_tables([table, added]).take(order)
        block.notes += remarks_note(remarks)
        if short:
            block.notes.append(_SHORT_ROWS(short))

    def _drop_others(self, block: _Block, may_remark: bool) -> None:
        """Comments that happen to be as wide as a row, and the headers of joined files."""
        table, comments, headers = block.table, {}, []
        if may_remark:
            found = _lines(table, pc.match_substring_regex(table[0], _COMMENT))
            comments = {row: " ".join(x) for row, x in found if self._sample.is_remark(x)}
        if (at := self._telling) is not None:
            bare = pc.utf8_trim(table[at], ' \t"\ufeff')
            found = _lines(table, pc.equal(bare, self._headings[at]))
            headers = [row for row, x in found if [y.strip('"\ufeff') for y in x] == self._headings]
        if comments or headers:
            block.table = table.take(np.delete(np.arange(len(table)), [*comments, *headers]))
            block.notes += remarks_note(list(comments.values()))
        if headers:
            note = _REPEATED_HEADERS(len(headers))
            block.notes.append(note)

    def _swallowing(self, table: pa.Table) -> tuple[int, str] | None:
        """A stray quote makes one cell of all rows up to the next quote, which is valid CSV."""
        delimiter, sample = self._dialect.delimiter, self._sample
        for at, column in enumerate(table.columns):
            breaks, marks = (pc.count_substring(column, x) for x in ("\n", delimiter))
            is_even = pc.equal(marks, pc.multiply(breaks, self._width - 1))
            for row in rows_where(pc.and_(is_even, pc.greater(marks, 0))):
                first, second, *more = column[row].as_py().split("\n")
                parts = *second.split(delimiter)[:at], "", *first.split(delimiter)[1:]
                cells = [part.strip() for part in parts]
                is_row = len(cells) == sample.width and not sample.misfits(cells)
                if is_row and (sample.has_numbers(cells) or more or delimiter == "\t"):
                    taken = f"and so takes in the next {counted(1 + len(more), 'row')}"
                    return row, f"opens a quote that is never closed on its line, {taken}"
        return None


def rows_where(flags: pa.ChunkedArray) -> Integers:
    return pc.indices_nonzero(flags.combine_chunks()).to_numpy().astype(int)


def _lines(table: pa.Table, flags: pa.ChunkedArray) -> Iterator[tuple[int, list[str]]]:
    """The flagged rows, each with its stripped cells."""
    if len(rows := rows_where(flags)):
        columns = (pc.utf8_trim_whitespace(x.fill_null("")).to_pylist() for x in table.take(rows))
        yield from ((row, cells) for row, *cells in zip(rows, *columns, strict=True))
