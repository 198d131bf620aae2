"""JSON Lines as sources: an object a line, and a column a key.

A key may first appear, or change its type, on any line. So a first pass finds the columns.
"""

import json
import re
from collections.abc import Collection, Iterator
from functools import cache, partial
from itertools import accumulate

import pyarrow as pa
import pyarrow.json as arrow_json

from talweg.columns.numbers import mark_of_mixed
from talweg.errors import TalwegError
from talweg.sources.decimal_marks import decimal_marks
from talweg.sources.text import CHUNK_BYTES, TextFile, block_size
from talweg.tables.arrow_types import family
from talweg.tables.table import MAX_COLUMNS, POINT, Cells, Origin, Source

JSON_SUFFIXES = {".jsonl", ".ndjson"}

_START = re.compile(rb'\s*(\[\s*)?\{\s*("[^"]*"\s*:|\})')
_STRING = r'"(?:[^"\\\n]|\\.)*+"'
_KEY = re.compile(rf"({_STRING})\s*:\s*|{_STRING}")
_BARE_WORD = re.compile(rf"({_STRING})|NaN|-?Infinity|(?<![\d.])-?\d{{19,}}+(?![.eE])".encode())
_DIGIT_RUNS = bytes.maketrans(b"123456789:,[-", b"000000000    ")
_SURROGATE = re.compile(rb"(?i)(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f]..")
_NO_OBJECT = "is not one whole JSON object, as in JSON Lines, or repeats a key"
_NESTED = pa.json_()
_MIXED = pa.large_string()  # Values of several types, each as its text.

Types = dict[str, pa.DataType]


def is_json(head: list[bytes]) -> bool:
    return bool(_START.match(b"".join(head[:10])))


def open_json_lines(file: TextFile, head: list[bytes], decimal: str | None) -> Origin:
    # Arrow gives each key a cell in each row, which is quadratic if rows keep bringing new keys.
    keys = [set(_KEY.findall(line.decode())) for line in head[:100]]
    keys_recur = len(set().union(*keys)) < 50 + 2 * max(map(len, keys))
    types: Types = {}
    rows, text_bytes, surveyed = 0, 0, CHUNK_BYTES if keys_recur else 1 << 11
    for found, count, size in file.parsed(partial(_survey, set()), surveyed):
        types |= {key: _wider(types.get(key, kind), kind) for key, kind in found.items()}
        rows, text_bytes = rows + count, text_bytes + size
        if len(types) > MAX_COLUMNS:
            raise TalwegError(f"{file.label} has more keys than the limit of {MAX_COLUMNS:,}")
    if not rows:
        raise TalwegError(f"{file.label} is empty")
    names, cells_a_byte = list(types), max(1, 8 * rows * len(types) // text_bytes)
    flat = {key: kind for key, kind in types.items() if kind != _NESTED}

    # The decimal marks must not depend on where the file is cut.
    texts = {key: kind for key, kind in flat.items() if family(kind) == "text"}
    first, _ = next(file.parsed(partial(_parse, texts), CHUNK_BYTES // 4))
    columns = [cells[:200].drop_null().to_pylist() for cells in first.columns]
    marks = dict(zip(texts, decimal_marks(columns, "\t", decimal), strict=True))
    if mixed := {key: kind for key, kind in types.items() if kind == _MIXED}:
        marks |= dict.fromkeys(mixed, POINT._replace(is_plain=True))
        for table, _ in file.parsed(partial(_parse, mixed), CHUNK_BYTES):
            marks |= {key: mark_of_mixed(table[key]) for key in mixed if marks[key].is_plain}

    def source(table: pa.Table, text: bytearray, first_row: int) -> Source:
        def read(name: str) -> Cells:
            if (kind := types[name]) == _NESTED:  # Seldom wanted, and slow.
                return Cells(kind, lambda: _parse({name: _MIXED}, text)[0][0].cast(kind).chunks)
            # Numbers are often put in quotes, so text means no more than in a CSV file.
            chunks = table[name].chunks
            return Cells(kind, lambda: chunks, name not in texts, marks.get(name, POINT))

        held = table.nbytes + len(text)
        return Source(file.label, names, len(table), read, (), first_row, held, omits_nulls=True)

    def sources(most_bytes: int) -> Iterator[Source]:
        first_row, size = 0, max(1, block_size(most_bytes, len(names)) // cells_a_byte)
        for table, text in file.parsed(partial(_parse, flat), size):
            yield from source(table, text * (flat != types), first_row).cut(most_bytes)
            first_row += len(table)

    return Origin(file.label, names, rows, sources, types.__getitem__)


def _survey(mixed: set[str], text: bytearray) -> tuple[Types, int, int]:
    """The block's keys with their types, its rows, and its bytes. It may add to `mixed`."""
    while True:
        try:
            standard, nested = _standard(text, known := mixed.copy())
            table = _read(standard, None)
            break
        except (ValueError, RecursionError) as error:
            # Arrow names a key whose type changes by its path, and a key may hold a slash itself.
            path = re.search(r"Column\(/(.*)\) changed from", str(error))
            if not path or path[1] in known:
                raise ValueError(_NO_OBJECT) from None
            mixed.update(accumulate(path[1].split("/"), "{}/{}".format))
    # Arrow takes some text for dates, which is for `meaning` to decide.
    others = {"date": pa.string(), "unsupported": _NESTED}
    types = {x.name: others.get(family(x.type), x.type) for x in table.schema}
    types |= {key: _NESTED if key in nested else _MIXED for key in known & types.keys()}
    return types, len(table), len(text)


def _wider(one: pa.DataType, other: pa.DataType) -> pa.DataType:
    both = {one, other} - {pa.null()} or {one}
    if both == {pa.int64(), pa.float64()}:
        return pa.float64()
    return both.pop() if len(both) == 1 else _NESTED if _NESTED in both else _MIXED


def _parse(types: Types, text: bytearray) -> tuple[pa.Table, bytearray]:
    standard, _ = _standard(text, {key for key, kind in types.items() if kind == _MIXED})
    return _read(standard, pa.schema(types)), text


def _read(text: bytes | bytearray, schema: pa.Schema | None) -> pa.Table:
    if re.match(rb"\s*null", text):  # Arrow 21 would crash.
        raise ValueError(_NO_OBJECT)
    others = "infer" if schema is None else "ignore"
    return arrow_json.read_json(
        pa.BufferReader(pa.py_buffer(text)),
        arrow_json.ReadOptions(use_threads=False, block_size=len(text) + 1),
        arrow_json.ParseOptions(schema, unexpected_field_behavior=others),
    )


def _standard(text: bytes | bytearray, mixed: Collection[str]) -> tuple[bytes, set[str]]:
    """As Arrow takes it, with the values of `mixed` keys in quotes; and which of those nest."""
    if b"NaN" in text or b"Infinity" in text or b" " + b"0" * 19 in text.translate(_DIGIT_RUNS):
        text = _BARE_WORD.sub(lambda found: found[1] or _respelled(found[0]), text)
    if b"\\" in text:  # JSON may hold half of a surrogate pair, which UTF-8 may not.
        text = _SURROGATE.sub(lambda x: x[1] or b"?", text)
    if not mixed:
        return bytes(text), set()
    whole, pieces, done, nested = text.decode(), list[str](), 0, set()
    name_of, value_at = cache(json.loads), json.JSONDecoder().raw_decode
    for key in _KEY.finditer(whole):
        if key[1] and name_of(key[1]) in mixed and (at := key.end()) > done:
            value, end = value_at(whole, at)
            if isinstance(value, list | dict):
                nested.add(name_of(key[1]))
            if not isinstance(value, str | None):
                pieces += whole[done:at], json.dumps(whole[at:end])
                done = end
    return "".join([*pieces, whole[done:]]).encode(), nested


def _respelled(word: bytes) -> bytes:
    """Python's NaN is missing. A whole number beyond int64, such as a hash, keeps its digits."""
    return b"null" if word == b"NaN" else word if abs(json.loads(word)) < 2**63 else b'"%s"' % word
