"""CSV and other delimited text as sources. Cells stay text: `columns` says what they are."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from talweg.diagnostics import Note, Topic, add_notes
from talweg.errors import TalwegError
from talweg.sources.decimal_marks import decimal_marks
from talweg.sources.read_options import EveryRow, ReadOptions
from talweg.sources.remarks import remarks_note
from talweg.sources.text import CHUNK_BYTES, TextFile, block_size
from talweg.sources.text_layout import Layout, find_layout
from talweg.sources.text_rows import RowParser, rows_where
from talweg.tables.names import positional_name
from talweg.tables.table import Cells, Origin, Source, check_names, place_in

_FOOTER_ROWS = 50
_TOTAL = r"(?i)^\s*(grand )?(totals?|sum|summe|gesamt)( \d{4})?:?\s*$"
_PADDING = Topic("skipped {count} of bare separators at the end", "row")
_TOTALS = Topic("left out the totals in {place}")
_BY_POSITION = Topic("skipped the header of {table}, as its columns are taken by position")
_RENAMED = Topic("columns that repeat a heading are called {names:listed}")


def open_delimited(
    file: TextFile, head: list[bytes], expected: Collection[str], options: ReadOptions
) -> Origin:
    label, layout = file.label, find_layout(head, expected, options)
    if layout is None:
        below = f" from --header-row {options.header_row} on" if options.header_row else ""
        raise TalwegError(f"{label} is empty{below}")
    names, notes = _names(layout, label)
    check_names(names, label)
    parser = RowParser(file, sum(map(len, head[: layout.lines_above_data])), layout, names)
    found = decimal_marks(layout.sample.columns, layout.dialect.separator, options.decimal)
    marks = dict(zip(names, found, strict=True))

    def source(table: pa.Table, first_row: int, notes: Sequence[Note] = ()) -> Source:
        def read(name: str) -> Cells:
            return Cells(pa.string(), lambda: table[name].chunks, False, marks[name])

        held = table.get_total_buffer_size()
        return Source(label, names, len(table), read, notes, first_row, held)

    def sources(most_bytes: int) -> Iterator[Source]:
        """Rows are held back until enough follow to show that they are no footer."""
        held, notes = [parser.schema.empty_table()], list[Note]()
        first_row = taken = 0
        for table in parser.tables(block_size(most_bytes, len(names)), notes):
            held.append(table)
            taken += table.get_total_buffer_size()
            # Each column of a source has a fixed cost. A part takes several, and so is nearly full.
            if taken >= most_bytes // 8 and (filled := _filled_rows(table)):
                rows = pa.concat_tables(held)
                if (passed := len(rows) - len(table) + filled - _FOOTER_ROWS) > 0:
                    yield from source(rows[:passed], first_row).cut(most_bytes)
                    held, first_row, taken = [rows[passed:]], first_row + passed, 0
        end = pa.concat_tables(held)
        kept = above_footer(end, first_row, notes) if len(names) > 1 else len(end)
        yield from source(end[:kept], first_row, notes).cut(most_bytes)

    def above_footer(end: pa.Table, first_row: int, notes: list[Note]) -> int:
        """A spreadsheet pads its footer to the table's width, so that it parses as rows."""
        kept, remarks, is_fit = _filled_rows(end), list[str](), not isinstance(options, EveryRow)
        while kept and len(remarks) < _FOOTER_ROWS // 2:
            if not layout.sample.is_remark(cells := _cells(end, kept - 1)):
                break
            remarks.insert(0, " ".join(cells).strip())
            kept = _filled_rows(end[: kept - 1])
        add_notes(notes, remarks_note(remarks))
        has_total = bool(kept) and is_fit and _is_only_total(_cells(end, kept - 1), parser)
        if not (remarks or has_total or (is_fit and len(names) > 3)):
            return len(end)
        if padding := len(end) - kept - len(remarks):
            notes.append(_PADDING(padding))
        if has_total:
            notes.append(_TOTALS(place=place_in(label, first_row + kept - 1)))
        return kept - has_total

    # A separator at the end of each line makes no last column.
    columns = zip(names, layout.headings, layout.sample.columns, strict=True)
    used = [name for name, heading, cells in columns if heading or any(cells)] or names
    is_last = "last" in expected and "last" not in map(str.lower, names) and used[-1] != names[-1]
    target = used[-1] if is_last else None
    return Origin(label, names, None, sources, target=target, is_delimited=True).with_notes(notes)


def _names(layout: Layout, label: str) -> tuple[list[str], list[Note]]:
    """The columns' names, and notes on the lines above the data."""
    notes = remarks_note(layout.skipped)
    if layout.is_positional:
        if any(layout.headings):
            notes.append(_BY_POSITION(table=label))
        return list(map(positional_name, range(len(layout.headings)))), notes
    names, renamed, seen = [], [], Counter[str]()
    for at, heading in enumerate(layout.headings):
        names.append(f"{heading}.{seen[heading]}" if seen[heading] else heading or f"Unnamed: {at}")
        renamed += names[-1:] if seen[heading] else []
        seen[heading] += bool(heading)
    if renamed:
        notes.append(_RENAMED(names=renamed))
    return names, notes


def _is_only_total(last: list[str], parser: RowParser) -> bool:
    at = next((at for at, cell in enumerate(last) if cell), 0)
    if not re.match(_TOTAL, last[at]):
        return False
    columns = (table[at] for table in parser.tables(CHUNK_BYTES, []))
    return sum(len(rows_where(pc.match_substring_regex(x, _TOTAL))) for x in columns) == 1


def _cells(table: pa.Table, row: int) -> list[str]:
    return [(column[row].as_py() or "").strip() for column in table.columns]


def _filled_rows(table: pa.Table) -> int:
    """Those above the last rows that have no cell at all."""
    filled = 0
    for column in table.columns:
        if filled == len(table) or column[-1].is_valid:
            return len(table)
        filled += int(rows_where(column[filled:].is_valid()).max(initial=-1)) + 1
    return filled
