"""Several cells of a row as one value, since Spark's cost of sending a row goes by its values.

Numbers of one type make an array. Texts are joined by two bytes that UTF-8 never has, so nothing
needs escaping.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from talweg.errors import TalwegError

_END, _NULL = b"\xff", b"\xfe"
_CELLS_AT_ONCE = 1 << 19  # Their bounds and codes stay in the cache.
_FEWEST_ROWS = 4_096


def bundled_numbers(numbers: Sequence[str]) -> str:
    """From SQL to SQL."""
    return f"array({', '.join(numbers)})"


def parted_numbers(rows: pa.ChunkedArray, count: int) -> Iterator[Sequence[pa.Array]]:
    """The chunks of each of the `count` columns that were bundled."""

    def columns(chunk: pa.ListArray) -> list[pa.Array]:
        length = len(chunk)
        by_column = np.arange(count, dtype=np.int32)[:, None] + np.asarray(chunk.offsets[:-1])
        cells = pc.take(chunk.values, by_column.ravel(), boundscheck=False)
        return [cells.slice(at * length, length) for at in range(count)]

    return zip(*map(columns, rows.chunks), strict=True)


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
    cells = pa.Array.from_buffers(
        pa.large_binary(), len(ends), [None, pa.py_buffer(bounds), content]
    )
    encoded = cells.dictionary_encode()
    texts = pc.binary_slice(encoded.dictionary, 0, -1)
    null = pc.index(texts, _NULL).as_py()
    for codes in np.asarray(encoded.indices).reshape(-1, count).T.copy():
        is_null, is_used = codes == null, np.zeros(len(texts) + 1, bool)
        is_used[codes] = True
        is_used[null] = False  # With no null at all, that is the spare place at the end.
        own = pa.array((np.cumsum(is_used, dtype=np.int32) - 1).take(codes), mask=is_null)
        try:
            levels = texts.filter(is_used[:-1]).cast(pa.large_string())
        except pa.ArrowInvalid:
            raise problem from None
        yield pa.DictionaryArray.from_arrays(own, levels, safe=False)
