"""CSV and other delimited text as sources. Cells stay text: `meaning` says what they are."""

from collections.abc import Collection, Iterator
from functools import lru_cache, partial
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from talweg.errors import TalwegError, counted, quoted
from talweg.tables.buffers import may_hold
from talweg.tables.cells.spelled_numbers import decimal_marks_of
from talweg.tables.levels import flags
from talweg.tables.notes import CountingNote
from talweg.tables.sources.quotes import rows_end
from talweg.tables.sources.text import TextFile, block_size, count_bytes
from talweg.tables.sources.text_end import END_ROWS, rows_above_padding, rows_above_total
from talweg.tables.sources.text_layout import Layout, find_layout, telling_heading
from talweg.tables.table import Cells, Mark, Origin, Source

_SAMPLED_CELLS = 50_000
_ANY_BLOCK = 1 << 30  # So that Arrow does not cut a block again.


def open_delimited(file: TextFile, head: list[bytes], expected: Collection[str]) -> Origin:
    layout = find_layout([line.decode() for line in head], expected)
    if layout is None:
        raise TalwegError(f"{file.label} is empty")
    sources = _Reader(file, head, layout).sources
    return Origin(file.label, layout.header, None, sources, is_delimited=True)


def has_usual_layout(head: list[bytes], expected: Collection[str]) -> bool:
    layout = find_layout([line.decode() for line in head], expected)
    return bool(layout and layout.has_only_points and layout.headings)


class _Block(NamedTuple):
    table: pa.Table
    swallowed: dict[int, tuple[int, int] | None]
    """For columns with line breaks: if all such cells hold whole rows, the first one's row and
    its breaks."""
    headers: int
    """The rows that repeated the header, and are not in `table`."""


class _Ragged(Exception):
    def __init__(self, row: arrow_csv.InvalidRow) -> None:
        self.row = row


class _Reader:
    def __init__(self, file: TextFile, head: list[bytes], layout: Layout) -> None:
        self._file, self._names, self._separator = file, layout.header, layout.separator
        self._schema, self._reading, self._converting = _as_text(tuple(layout.header))
        self._top = b"".join(head[: layout.lines_above_data])
        self._headings, self._telling = layout.headings, telling_heading(layout)
        self._sample = layout.sample[: max(2, _SAMPLED_CELLS // len(self._names))]
        marks = [Mark(is_plain=True)] * len(self._names)
        if not layout.has_only_points:
            columns = list(zip_longest(*self._sample, [""] * len(self._names), fillvalue=""))
            marks = decimal_marks_of(columns, layout.separator)
        self._marks = dict(zip(self._names, marks, strict=False))
        late_quote = f'{layout.separator} "'.encode()
        self._spaced = any(late_quote in line for line in head[: layout.lines_above_data + 1])

    def sources(self, most_bytes: int) -> Iterator[Source]:
        """Blocks are held back until enough rows follow to show that they are not the end."""
        size = block_size(most_bytes, len(self._names))
        # Each column of a source has a fixed cost. A part takes several, and so is nearly full.
        enough = most_bytes // 8
        held: list[pa.Table] = []
        first_row = headers = taken = 0
        for table, _, repeated in self._blocks(size):
            headers += repeated
            held.append(table)
            taken += table.get_total_buffer_size()
            if taken >= enough and (filled := rows_above_padding(table)):
                rows = pa.concat_tables(held)
                if (passed := len(rows) - len(table) + filled - END_ROWS) > 0:
                    yield from self._source(rows[:passed], first_row, []).cut(most_bytes)
                    held, first_row, taken = [rows[passed:]], first_row + passed, 0
        end = pa.concat_tables(held or [self._schema.empty_table()])
        filled, label = rows_above_padding(end), self._file.label
        mark = "," if any(mark.shown == "," for mark in self._marks.values()) else "."
        kept = rows_above_total(
            end[:filled],
            first_row,
            self._sample,
            mark,
            lambda: (x.table for x in self._blocks(size)),
        )
        notes: list[str] = []
        if self._headings and self._headings[-1] and self._names[-1] != self._headings[-1]:
            notes.append(f"skipped the header of {label}, as its columns are taken by position")
        if headers:
            notes.append(CountingNote("skipped ", headers, "row", " that repeated the header"))
        if kept < filled:
            notes.append(f"skipped the totals in {self._file.place(first_row + kept)}")
        elif padding := len(end) - filled:
            where = f" of bare separators at the end of {label}"
            notes.append(CountingNote("skipped ", padding, "row", where))
        yield from self._source(end[:kept], first_row, notes).cut(most_bytes)

    def _source(self, table: pa.Table, first_row: int, notes: list[str]) -> Source:
        def read(name: str) -> Cells:
            return Cells(pa.string(), lambda: table[name].chunks, False, self._marks[name])

        label, held = self._file.label, table.get_total_buffer_size()
        return Source(
            label, self._names, len(table), read, notes, first_row, held, place=self._file.place
        )

    def _blocks(self, size: int) -> Iterator[_Block]:
        cut = partial(rows_end, separator=self._separator, spaced=self._spaced)
        place, rows = self._file.place, 0
        swallowed: dict[int, tuple[int, int] | None] = {}
        try:
            for block in self._file.parsed(self._parse, size, len(self._top), cut):
                for column, found in block.swallowed.items():
                    if found is None or column not in swallowed:
                        swallowed[column] = found and (rows + found[0], found[1])
                rows += len(block.table) + block.headers
                yield block
        except _Ragged as ragged:
            row = ragged.row
            raise TalwegError(
                f"{place(rows + row.number - 1)} has {counted(row.actual_columns, 'cell')}, "
                f"but the header has {row.expected_columns}: {quoted(row.text)}"
            ) from None
        if first := min(filter(None, swallowed.values()), default=None):
            raise TalwegError(
                f"{place(first[0])} opens a quote that is never closed on its line, "
                f"and so takes in the next {counted(first[1], 'row')}"
            )

    def _parse(self, text: bytearray) -> _Block:
        ragged: list[arrow_csv.InvalidRow] = []

        def on_ragged(row: arrow_csv.InvalidRow) -> str:
            if row.text.replace(self._separator, "").strip():
                ragged.append(row)
            return "error" if ragged else "skip"

        has_quotes = b'"' in text
        try:
            table = arrow_csv.read_csv(
                pa.BufferReader(pa.py_buffer(text)),
                self._reading,
                arrow_csv.ParseOptions(
                    delimiter=self._separator,
                    quote_char=has_quotes and '"',
                    ignore_empty_lines=len(self._names) > 1,  # In one column, they are its gaps.
                    newlines_in_values=has_quotes,
                    invalid_row_handler=on_ragged,
                ),
                self._converting,
            )
        except pa.ArrowInvalid:
            if ragged:
                raise _Ragged(ragged[0]) from None
            raise
        has_breaks = has_quotes and count_bytes(text, "\n") > len(table)
        data = self._without_headers(table)
        return _Block(data, self._swallowed(table) if has_breaks else {}, len(table) - len(data))

    def _without_headers(self, table: pa.Table) -> pa.Table:
        """Files that were joined end to end repeat their header."""
        if (telling := self._telling) is None:
            return table
        heading = self._headings[telling]
        is_padded = f"{heading} ".encode() in self._top
        suspects = (pc.match_substring if is_padded else pc.ends_with)(table[telling], heading)
        if not pc.any(suspects).as_py():
            return table
        rows = np.flatnonzero(flags(suspects.fill_null(False).combine_chunks()))
        for column, heading in zip(table.columns, self._headings, strict=True):
            cells = pc.utf8_trim(column.take(rows).fill_null(""), ' \t"\ufeff')
            rows = rows[flags(pc.equal(cells, heading).combine_chunks())]
            if not len(rows):
                return table
        is_data = np.ones(len(table), bool)
        is_data[rows] = False
        return table.filter(is_data)

    def _swallowed(self, table: pa.Table) -> dict[int, tuple[int, int] | None]:
        """A stray quote makes one cell of all rows up to the next quote, which is valid CSV."""
        found: dict[int, tuple[int, int] | None] = {}
        for at, column in enumerate(table.columns):
            if not any(may_hold(chunk, "\n") for chunk in column.chunks):
                continue
            has_breaks = pc.match_substring(column, "\n")
            if not len(cells := column.filter(has_breaks)):
                continue
            breaks, separators = (
                pc.count_substring(cells, mark).to_numpy() for mark in ("\n", self._separator)
            )
            whole_rows = (separators == breaks * (table.num_columns - 1)) & (separators >= 3)
            first = pc.index(has_breaks, True).as_py(), int(breaks[0])
            found[at] = first if whole_rows.all() else None
        return found


@lru_cache(maxsize=1)  # The files of a folder mostly share their names.
def _as_text(
    names: tuple[str, ...],
) -> tuple[pa.Schema, arrow_csv.ReadOptions, arrow_csv.ConvertOptions]:
    schema = pa.schema([(name, pa.string()) for name in names])
    reading = arrow_csv.ReadOptions(use_threads=False, block_size=_ANY_BLOCK, column_names=names)
    converting = arrow_csv.ConvertOptions(
        check_utf8=False, column_types=schema, null_values=[""], strings_can_be_null=True
    )
    return schema, reading, converting
