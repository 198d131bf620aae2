"""A sheet of an .xlsx workbook, read as the CSV file that holds its values."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any
from xml.etree import ElementTree
from zipfile import ZipFile

from talweg.diagnostics import Topic
from talweg.errors import TalwegError, listed, quoted
from talweg.runtime.files import File
from talweg.sources.delimited import open_delimited
from talweg.sources.read_options import ReadOptions
from talweg.sources.text import CHUNK_BYTES, TextFile
from talweg.tables.table import Origin

WORKBOOK = "xl/workbook.xml"
MAX_BYTES = 1 << 30
MAX_CELLS = 30_000_000
_FEW_CELLS = 2_000_000
_LEAST_FILLED = 0.02
_FILLED_CELL = re.compile(rb"""<(?:\w+:)?c\s[^<>]*?\br=["']([A-Za-z]+)(\d+)[^<>]*(?<!/)>""")
_ROW = re.compile(rb"""row\s[^<>]*?\br=["'](\d+)[^<>]*(?<!/)>""")
_ONE_SHEET = Topic("read the sheet {sheet:quoted}; --sheet chooses one of {others:listed}")


def open_workbook(
    file: File, archive: ZipFile, expected: Collection[str], options: ReadOptions
) -> Origin:
    """The sheet that is named, or else the first visible one that has an expected column."""
    from python_calamine import CalamineError, CalamineWorkbook

    if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
        raise TalwegError(f"{file.label} inflates above the limit of 1 GiB; save it as CSV")
    found: dict[str, Origin] = {}
    try:
        for name in archive.namelist():  # calamine does not stop at a member's declared size.
            if not name.startswith("xl/worksheets/"):
                sum(map(len, _chunks(archive, name)))
        sheets = _sheets(archive, options.sheet, file.label)
        with file.open() as stream:
            book = CalamineWorkbook.from_filelike(io.BytesIO(stream.read()))
        for name, member in sheets.items():
            _check_size(archive, member, f"sheet {quoted(name)} of {file.label}")
            text = _as_csv(
                book.get_sheet_by_name(name, load_merged_cells=False), file.label, options.decimal
            )
            head = text.head(300 + (options.header_row or 0))
            if any(line.strip(b',"\r\n ') for line in head):
                found[name] = open_delimited(text, head, expected, replace(options, separator=","))
                if any(map(found[name].name_set.find, expected)):
                    found = {name: found[name]}
                    break
    except (CalamineError, ElementTree.ParseError, KeyError) as error:
        raise TalwegError(f"{file.label} is a damaged workbook: {error}") from error
    if not found:
        raise TalwegError(f"{file.label} is empty")
    name = next(iter(found))
    notes = options.unused("a workbook", "sheet", "header_row", "decimal")
    if others := [other for other in sheets if other != name]:
        notes.append(_ONE_SHEET(sheet=name, others=others))
    return found[name].with_notes(notes)


def _sheets(archive: ZipFile, wanted: str | None, label: str) -> dict[str, str]:
    """Those to choose from, each with its member of the archive."""
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {x.get("Id"): re.sub("^(/?xl/)?", "xl/", x.get("Target", "")) for x in links}
    listing = ElementTree.fromstring(archive.read(WORKBOOK)).findall("{*}sheets/{*}sheet")
    sheets = {}
    for sheet in listing:
        name, ids = sheet.attrib["name"], (x for key, x in sheet.items() if key.endswith("}id"))
        is_visible = sheet.get("state", "visible") == "visible"
        is_wanted = is_visible if wanted is None else name.lower() == str(wanted).lower()
        if is_wanted and "chartsheets/" not in (member := targets[next(ids, None)]):
            sheets[name] = member
    if not sheets:
        names = listed((sheet.get("name") for sheet in listing), 20)
        raise TalwegError(f"{label} has no sheet {quoted(wanted)}; --sheet may be {names}")
    return sheets


def _chunks(archive: ZipFile, member: str) -> Iterator[bytes]:
    with archive.open(member) as stream:
        while chunk := stream.read(CHUNK_BYTES):
            yield chunk


def _check_size(archive: ZipFile, member: str, label: str) -> None:
    """calamine allocates the whole rectangle around the cells, and aborts if it cannot."""
    rows = columns = filled = 0
    rest = b""
    for chunk in _chunks(archive, member):
        text, _, rest = (rest + chunk).rpartition(b"row>")
        text = text.replace(b'"></c>', b'"/>')  # An empty cell, as some writers close it.
        cells = _FILLED_CELL.findall(text)
        # A cell or a row that does not give its place follows the one before it.
        widths = [row.count(b"/c>") + row.count(b":c>") // 2 for row in text.split(b"row>")]
        letters = {letters.upper() for letters, _ in cells}
        columns = max(columns, *widths, *map(_column_number, letters))
        numbers = {number for _, number in cells} or _ROW.findall(text)
        rows = max(rows + sum(map(bool, widths)), 0, *(int(number[:12]) for number in numbers))
        filled += sum(widths)
        if rows * columns > MAX_CELLS or len(rest) > 16 * CHUNK_BYTES:
            break
    else:
        if rows * columns <= max(_FEW_CELLS, filled / _LEAST_FILLED):
            return
    raise TalwegError(
        f"{label} reaches row {rows:,} and column {columns:,}, above the limit of {MAX_CELLS:,} "
        f"cells ({_FEW_CELLS:,} if nearly all are empty); clear far-off cells, or save it as CSV"
    )


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**at for at, letter in enumerate(letters[:-9:-1]))


def _as_csv(sheet: Any, label: str, decimal: str | None) -> TextFile:
    def spelled(cell: Any) -> Any:
        if type(cell) is float:
            is_whole = cell.is_integer() and abs(cell) < 1e16
            return int(cell) if is_whole else repr(cell).replace(".", decimal or ".")
        return cell.total_seconds() if hasattr(cell, "total_seconds") else cell

    def chunks() -> Iterator[bytes]:
        writer = csv.writer(text := io.StringIO())
        for row in sheet.iter_rows() if sheet.start else ():
            writer.writerow([cell if type(cell) is str else spelled(cell) for cell in row])
            if text.tell() > CHUNK_BYTES // 16:
                yield text.getvalue().encode()
                writer = csv.writer(text := io.StringIO())
        yield text.getvalue().encode()

    return TextFile(label, chunks, "utf-8")
