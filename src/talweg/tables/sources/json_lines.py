"""JSON Lines as sources: an object a line, and a column a key.

A key may first appear, or change its type, on any line. So a first pass finds the columns.
"""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json as arrow_json

from talweg.errors import TalwegError, quoted
from talweg.tables.arrow_types import family
from talweg.tables.cells.spelled_numbers import mark_of_mixed
from talweg.tables.sources.decimal_marks import decimal_marks
from talweg.tables.sources.text import Fault, TextFile, block_size
from talweg.tables.table import MAX_COLUMNS, POINT, Cells, Mark, Origin, Source

JSON_SUFFIXES = {".jsonl", ".ndjson"}

_START = re.compile(rb'\s*(\[\s*)?\{\s*("[^"]*"\s*:|\})')
_KEY = re.compile(rb'"([^"]*)"\s*:')
_SURVEYED_BYTES = 1 << 20
_MARKED_LINES = 200
_NESTED = pa.json_()
_MIXED = pa.large_string()  # Values of several types, each as its text.
_TYPES = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string()}
_TYPES |= {type(None): pa.null(), list: _NESTED, dict: _NESTED}

Types = dict[str, pa.DataType]


def is_json(head: list[bytes]) -> bool:
    return bool(_START.match(b"".join(head[:10])))


def open_json_lines(file: TextFile, head: list[bytes], decimal: str | None) -> Origin:
    # Arrow gives each key a cell in each row, which is quadratic if rows keep bringing new keys.
    keys = [set(_KEY.findall(line)) for line in head[:100]]
    keys_recur = len(set().union(*keys)) < 50 + 2 * max(map(len, keys), default=0)
    survey = _survey if keys_recur else _survey_slowly
    types: Types = {}
    rows = text_bytes = 0
    for found, count, size in file.parsed(survey, _SURVEYED_BYTES):
        _merge(types, found)
        rows, text_bytes = rows + count, text_bytes + size
        if len(types) > MAX_COLUMNS:
            raise TalwegError(f"{file.label} has more keys than the limit of {MAX_COLUMNS:,}")
    names = list(types)
    marks = _marks(file, head, types, decimal)
    cells_a_byte = max(1, 8 * rows * len(names) // max(text_bytes, 1))

    def source(table: pa.Table, text: bytearray, first_row: int) -> Source:
        def read(name: str) -> Cells:
            if types[name] == _NESTED:  # Seldom wanted, and slow.
                return Cells(_NESTED, lambda: [_column(list(_objects(text)), name, _NESTED)])
            chunks = table.column(name).chunks
            mark = marks.get(name, POINT)
            # Numbers are often put in quotes, so text means no more than in a CSV file.
            return Cells(types[name], lambda: chunks, family(types[name]) != "text", mark)

        held = table.nbytes + len(text)
        return Source(file.label, names, len(table), read, (), first_row, held, omits_nulls=True)

    def sources(most_bytes: int) -> Iterator[Source]:
        first_row, size = 0, max(1, block_size(most_bytes, len(names)) // cells_a_byte)
        for table, text in file.parsed(partial(_parse, types), size):
            yield from source(table, text, first_row).cut(most_bytes)
            first_row += len(table)

    if not rows:
        raise TalwegError(f"{file.label} is empty")
    return Origin(file.label, names, rows, sources, types.__getitem__)


def _marks(file: TextFile, head: list[bytes], types: Types, decimal: str | None) -> dict[str, Mark]:
    """The decimal marks of text columns, which must not depend on where the file is cut."""
    strings: dict[str, list[str]] = {key: [] for key in types if types[key] == pa.string()}
    for record in _objects(bytearray().join(head[:_MARKED_LINES])) if strings else ():
        for key in strings.keys() & record.keys():
            strings[key] += filter(None, [record[key]])
    marks = dict(zip(strings, decimal_marks(list(strings.values()), "\t", decimal), strict=True))
    if mixed := {key: kind for key, kind in types.items() if kind == _MIXED}:
        for table, _ in file.parsed(partial(_parse, mixed), _SURVEYED_BYTES):
            for key in mixed:
                if key not in marks or marks[key].is_plain:
                    marks[key] = mark_of_mixed(table.column(key))
    return marks


def _survey(text: bytearray) -> tuple[Types, int, int]:
    """The block's keys with their types, its rows, and its bytes."""
    with suppress(pa.ArrowInvalid, UnicodeDecodeError):
        table = _read(text, None)
        if not any(map(_may_be_rounded, table.columns)):
            types = map(_surveyed_type, table.schema.types)
            return dict(zip(table.column_names, types, strict=True)), len(table), len(text)
    return _survey_slowly(text)


def _survey_slowly(text: bytearray) -> tuple[Types, int, int]:
    found: Types = {}
    rows = 0
    for record in _objects(text):
        _merge(found, {key: _type_of(value) for key, value in record.items()})
        rows += 1
    return found, rows, len(text)


def _may_be_rounded(column: pa.ChunkedArray) -> bool:
    """Arrow makes floats of whole numbers beyond int64, such as hashed ids."""
    return column.type == pa.float64() and 2**63 <= (pc.max(column).as_py() or 0) <= 2**64


def _surveyed_type(kind: pa.DataType) -> pa.DataType:
    """Arrow takes some text for dates, which is for `meaning` to decide."""
    return {"date": pa.string(), "unsupported": _NESTED}.get(family(kind), kind)


def _type_of(value: Any) -> pa.DataType:
    return _MIXED if type(value) is int and abs(value) >= 2**63 else _TYPES[type(value)]


def _merge(types: Types, found: Mapping[str, pa.DataType]) -> None:
    for key, kind in found.items():
        if (known := types.setdefault(key, kind)) == kind:
            continue
        both = {known, kind} - {pa.null()}
        if _NESTED in both:
            types[key] = _NESTED
        elif both == {pa.int64(), pa.float64()}:
            types[key] = pa.float64()
        else:
            types[key] = both.pop() if len(both) == 1 else _MIXED


def _parse(types: Types, text: bytearray) -> tuple[pa.Table, bytearray]:
    """The columns that are not nested, and the text if any is."""
    flat = {key: kind for key, kind in types.items() if kind != _NESTED}
    kept = text if len(flat) < len(types) else bytearray()
    if _MIXED not in flat.values():
        with suppress(pa.ArrowInvalid):  # Arrow refuses Python's NaN, and a repeated key.
            return _read(text, pa.schema(flat)), kept
    records = list(_objects(text))
    rows = pa.table([pa.nulls(len(records))], [""]).select([])  # There may be no column.
    columns = {key: _column(records, key, kind) for key, kind in flat.items()}
    return pa.table(columns) if columns else rows, kept


def _read(text: bytearray, schema: pa.Schema | None) -> pa.Table:
    others = "infer" if schema is None else "ignore"
    return arrow_json.read_json(
        pa.BufferReader(pa.py_buffer(text)),
        arrow_json.ReadOptions(use_threads=False, block_size=len(text) + 1),
        arrow_json.ParseOptions(schema, unexpected_field_behavior=others),
    )


def _objects(text: bytearray) -> Iterator[dict[str, Any]]:
    position = 0
    for line in text.splitlines(keepends=True):
        if not line.isspace():
            try:
                record = json.loads(line.decode())
            except (ValueError, RecursionError):
                record = None
            if not isinstance(record, dict):
                shown = quoted(line.decode().strip())
                raise Fault(position, f"is not one whole JSON object, as in JSON Lines: {shown}")
            if not "".join(record).isascii():
                record = {_text(key).decode(): value for key, value in record.items()}
            yield record
        position += len(line)


def _column(records: list[dict[str, Any]], key: str, kind: pa.DataType) -> pa.Array:
    values = [record.get(key) for record in records]
    if kind == pa.float64():
        values = [value and float(value) for value in values]
    elif kind == _NESTED:
        values = [None if value is None else json.dumps(value) for value in values]
    elif kind in (pa.string(), _MIXED):
        values = [None if value is None else _text(value) for value in values]
    return pa.array(values, kind)


def _text(value: Any) -> bytes:
    """JSON may hold half of a surrogate pair, which UTF-8 may not."""
    return (value if isinstance(value, str) else json.dumps(value)).encode(errors="replace")
