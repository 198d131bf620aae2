"""Several cells of a row as one value, since Spark's cost of sending a row goes by its values.

Numbers that a double holds exactly make one array. Texts are joined by two bytes that UTF-8 never
has, so nothing needs escaping. Coding them in the JVM would cost it more than it saves Python.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import types

from talweg.columns.hashing import KeyIndex, text_keys
from talweg.errors import TalwegError

_END, _NULL = b"\xff", b"\xfe"
_CELLS_AT_ONCE = 1 << 19  # Their bounds and codes stay in the cache.
_FEWEST_ROWS = 4_096
_EXACT_DIGITS = 15
_EXACT = {
    "tinyint": "int8",
    "smallint": "int16",
    "int": "int32",
    "float": "float",
    "double": "double",
}


def bundled_type(kind: types.DataType) -> pa.DataType | None:
    """Arrow's, if such numbers can be bundled."""
    if isinstance(kind, types.DecimalType) and kind.precision <= _EXACT_DIGITS:
        return pa.decimal128(kind.precision, kind.scale)
    return pa.type_for_alias(name) if (name := _EXACT.get(kind.simpleString())) else None


def bundled_numbers(numbers: Sequence[str]) -> str:
    """From SQL to SQL."""
    return f"array({', '.join(f'double({number})' for number in numbers)})"


def parted_numbers(
    rows: pa.ChunkedArray, kinds: Sequence[pa.DataType]
) -> Iterator[Sequence[pa.Array]]:
    """The chunks of each column that was bundled, in its own type."""

    def columns(chunk: pa.ListArray) -> list[pa.Array]:
        length = len(chunk)
        by_column = np.arange(len(kinds), dtype=np.int32)[:, None] + np.asarray(chunk.offsets[:-1])
        cells = pc.take(chunk.values, by_column.ravel(), boundscheck=False)
        return [_as(kind, cells.slice(at * length, length)) for at, kind in enumerate(kinds)]

    return zip(*map(columns, rows.chunks), strict=True)


def _as(kind: pa.DataType, doubles: pa.Array) -> pa.Array:
    if not pa.types.is_decimal(kind):
        return doubles.cast(kind, safe=False)
    # Arrow's own cast takes ten times as long.
    digits = np.rint(np.asarray(doubles.fill_null(0)) * 10.0**kind.scale).astype(np.int64)
    words = np.column_stack([digits, digits >> 63])
    return pa.Array.from_buffers(
        kind, len(words), [doubles.is_valid().buffers()[1], pa.py_buffer(words)]
    )


def bundled_texts(texts: Sequence[str]) -> str:
    """From SQL to SQL."""
    end, null = (f"string(x'{mark.hex()}')" for mark in (_END, _NULL))
    cells = (f"coalesce(string({text}), {null})" for text in texts)
    return f"binary(concat_ws({end}, {', '.join(cells)}, ''))"


def parted_texts(rows: pa.ChunkedArray, count: int, label: str) -> Iterator[Sequence[pa.Array]]:
    """The chunks of each of the `count` columns that were bundled."""
    step = max(_CELLS_AT_ONCE // count, _FEWEST_ROWS)
    stretches = (rows[at : at + step] for at in range(0, max(len(rows), 1), step))
    return zip(*(list(_columns(stretch, count, label)) for stretch in stretches), strict=True)


def _columns(rows: pa.ChunkedArray, count: int, label: str) -> Iterator[pa.DictionaryArray]:
    whole = rows.cast(pa.large_binary()).combine_chunks()
    _, offsets, content = whole.buffers()
    first, last = np.frombuffer(offsets, np.int64)[[whole.offset, whole.offset + len(whole)]]
    ends = np.flatnonzero(np.frombuffer(content, np.uint8)[first:last] == _END[0])
    problem = TalwegError(f"{label} has text that is not valid UTF-8")
    if len(ends) != count * len(whole):
        raise problem
    bounds = np.empty(len(ends) + 1, np.int64)
    bounds[0] = first
    np.add(ends, first + 1, out=bounds[1:])
    buffers = [None, pa.py_buffer(bounds), content]
    cells = pa.Array.from_buffers(pa.large_binary(), len(ends), buffers)
    for column, keys in enumerate(
        text_keys(cells.view(pa.large_string())).reshape(-1, count).T.copy()
    ):
        index = KeyIndex(text_keys(pa.array([_NULL + _END])))
        codes = index.add(keys).view(np.int32) - 1
        texts = pc.binary_slice(cells.take(index.firsts[1:] * count + column), 0, -1)
        try:
            levels = texts.cast(pa.large_string())
        except pa.ArrowInvalid:
            raise problem from None
        yield pa.DictionaryArray.from_arrays(pa.array(codes, mask=codes < 0), levels, safe=False)
