"""Copies Arrow chunks into plain arrays, straight from their buffers."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from talweg.arrays import Floats, Integers
from talweg.compiling.kernels import kernel

_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
SECONDS_A_DAY = 86_400
_IN_CACHE = 1 << 17
_POWERS_OF_TEN = 10.0 ** np.arange(16)  # Up to 15 digits are exact in a float.
_MINUS, _POINT, _ZERO = b"-.0"


def values_of(chunk: pa.Array, dtype: Any, words: int = 1) -> np.ndarray:
    """A read-only view of a fixed-width chunk. What it holds under a null is arbitrary."""
    count = (chunk.offset + len(chunk)) * words
    view = np.frombuffer(chunk.buffers()[1] or b"", dtype, count)
    return read_only(view[chunk.offset * words :: words])


def read_only(array: np.ndarray) -> np.ndarray:
    """A view for a kernel that takes users' arrays too. numba compiles anew for each kind."""
    view = array.view()
    view.setflags(write=False)
    return view


def may_hold(text: pa.Array, character: str) -> bool:
    """Whether an ASCII character is in a chunk of strings, or under one of its nulls."""
    _, offsets, data = text.buffers()
    if not (len(text) and data):
        return False
    bounds = np.frombuffer(offsets, np.int64 if types.is_large_string(text.type) else np.int32)
    start, stop = bounds[text.offset], bounds[text.offset + len(text)]
    return bool((np.frombuffer(data, np.uint8)[start:stop] == ord(character)).any())


def number_runs(chunks: Iterable[pa.Array]) -> Iterator[tuple[int, Floats]]:
    """The first row and the values of each run of numbers: a view, or a copy that is in cache."""
    start = 0
    for chunk in chunks:
        if types.is_float64(chunk.type) and not chunk.null_count:
            yield start, values_of(chunk, np.float64)
        else:
            for first in range(0, len(chunk), _IN_CACHE):
                copy_numbers(run := chunk.slice(first, _IN_CACHE), values := np.empty(len(run)))
                yield start + first, values
        start += len(chunk)


def copy_numbers(chunk: pa.Array, out: Floats) -> None:
    """Nulls become NaN, dates become days since 1970, and times and durations become seconds."""
    if chunk.null_count == len(chunk):
        out[:] = np.nan
        return
    kind = chunk.type
    whole = f"i{kind.bit_width // 8}"
    if types.is_decimal(kind):
        if kind.precision > 18:
            copy_numbers(chunk.cast(pa.float64()), out)
            return
        # The low word holds the whole value, and this is ten times as fast as Arrow's cast.
        low = values_of(chunk, "i4" if kind.bit_width == 32 else "i8", kind.bit_width // 64 or 1)
        np.divide(low, 10.0**kind.scale, out=out)
    elif types.is_date(kind):
        per_day = 1 if types.is_date32(kind) else SECONDS_A_DAY * _PER_SECOND["ms"]
        np.divide(values_of(chunk, whole), float(per_day), out=out)
    elif types.is_temporal(kind):
        per_unit = _PER_SECOND[kind.unit] * (SECONDS_A_DAY if types.is_timestamp(kind) else 1)
        np.divide(values_of(chunk, whole), float(per_unit), out=out)
    else:
        out[:] = values_of(chunk, chunk[:0].to_numpy().dtype)
    if chunk.null_count:
        _blank_nulls(validity(chunk), out)


def copy_decimals(text: pa.Array, out: Floats) -> bool:
    """False unless each cell is null or as plain as `-12.5`: few digits, and no leading zero.

    This is Clinger's fast path, which is exact, and several times as quick as Arrow's cast.
    """
    _, offsets, data = text.buffers()
    if not (types.is_string(text.type) and data):
        return False
    ends = read_only(np.frombuffer(offsets, np.int32, len(text) + 1, 4 * text.offset))
    if not _parse_decimals(read_only(np.frombuffer(data, np.uint8)), ends, _POWERS_OF_TEN, out):
        return False
    if text.null_count:
        _blank_nulls(validity(text), out)
    return True


def copy_codes(indices: pa.Array, recoding: Integers, out: Integers, counts: Integers) -> None:
    """Write `recoding[index]`, or `recoding[-1]` for a null, and add to each code's count."""
    indices = indices if indices.type == pa.int32() else indices.cast(pa.int32())
    _recode(values_of(indices, np.uint32), validity(indices), recoding, out, counts)


def validity(chunk: pa.Array) -> Integers:
    """One byte a cell, zero for a null. Empty if there are no nulls."""
    if not chunk.null_count:
        return np.empty(0, np.uint8)
    first, skipped = divmod(chunk.offset, 8)
    bits = np.frombuffer(chunk.buffers()[0], np.uint8)[first:]
    return np.unpackbits(bits, count=skipped + len(chunk), bitorder="little")[skipped:]


@kernel
def _parse_decimals(text: Integers, ends: Integers, powers: Floats, out: Floats) -> bool:
    one = np.uint64(1)  # Unsigned positions need no check for wrapping around.
    for row in range(len(out)):
        start, stop = np.uint64(ends[row]), np.uint64(ends[row + 1])
        if start == stop:
            out[row] = np.nan
            continue
        is_negative = text[start] == _MINUS
        start += np.uint64(is_negative)
        if not 0 < stop - start < len(powers) or text[start] == _POINT:
            return False
        if text[start] == _ZERO and start + one < stop and text[start + one] != _POINT:
            return False
        whole, last = 0, stop - one
        point = stop
        for at in range(start, stop):
            if _ZERO <= text[at] <= _ZERO + 9:
                whole = 10 * whole + (text[at] - _ZERO)
            elif text[at] == _POINT and point == stop:
                point = np.uint64(at)
            else:
                return False
        value = whole / powers[last - min(point, last)]
        out[row] = -value if is_negative else value
    return True


@kernel
def _blank_nulls(valid: Integers, out: Floats) -> None:
    for row in range(len(out)):
        out[row] = out[row] if valid[row] else np.nan


@kernel
def _recode(
    indices: Integers, valid: Integers, recoding: Integers, out: Integers, counts: Integers
) -> None:
    null = np.uint32(len(recoding) - 1)
    for row in range(len(out)):
        index = indices[row] if len(valid) == 0 or valid[row] else null
        code = recoding[min(index, null)]  # A damaged file's index may point anywhere.
        out[row] = code
        counts[code] += 1
