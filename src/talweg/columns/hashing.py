"""Texts as 64-bit keys, which are far quicker to count, merge and look up.

A text's key never changes, as model files depend on it. Among two million texts, the odds that
any two share a key are one in nine million.
"""

from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from talweg.arrays import Integers
from talweg.compiling.kernels import kernel
from talweg.tables.buffers import validity, values_of

NULL_KEY = np.uint64(0)

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_BATCH = 1 << 16
_NO_COUNTS = np.empty(0, np.int64)


def text_keys(text: pa.Array) -> Integers:
    """The keys of an array of strings or large strings."""
    keys = np.empty(len(text), np.uint64)
    if len(text):
        _, offsets, data = text.buffers()
        kind = np.int64 if types.is_large_string(text.type) else np.int32
        bounds = np.frombuffer(offsets, kind, text.offset + len(text) + 1)[text.offset :]
        first, last = int(bounds[0]), int(bounds[-1])
        words = np.empty((last - first) // 8 + 2, np.uint64)  # The kernel reads past the end.
        words.view(np.uint8)[: last - first] = np.frombuffer(data or b"", np.uint8)[first:last]
        _hash(np.subtract(bounds, first, dtype=np.int64), words, keys)
    return _with_nulls(keys, text)


def whole_keys(numbers: pa.Array) -> Integers:
    """Keys that tell whole numbers apart. They are not the keys of their texts."""
    keys = values_of(numbers, numbers[:0].to_numpy().dtype).astype(np.uint64)
    keys += _GOLDEN
    return _with_nulls(keys, numbers)


def _with_nulls(keys: Integers, cells: pa.Array) -> Integers:
    if cells.null_count:
        keys *= validity(cells)
    return keys


def mixed(key: Any) -> Any:
    """SplitMix64's last step, for one key in a kernel or for an array of them."""
    key = (key ^ (key >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    key = (key ^ (key >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return key ^ (key >> np.uint64(31))


@kernel
def _hash(bounds: Integers, words: Integers, keys: Integers) -> None:
    one = np.uint64(1)
    for row in range(len(keys)):
        at, stop = np.uint64(bounds[row]), np.uint64(bounds[row + 1])
        key = (stop - at + one) * _GOLDEN
        word, shift = at >> np.uint64(3), (at & np.uint64(7)) << np.uint64(3)
        while at < stop:
            eight = words[word] >> shift | (words[word + one] << one) << (np.uint64(63) - shift)
            unused = np.uint64(64) - (min(stop - at, np.uint64(8)) << np.uint64(3))
            key = mixed(key ^ ((eight << unused) >> unused))
            at, word = at + np.uint64(8), word + one
        keys[row] = key


class KeyIndex:
    """Gives keys the positions 0, 1, 2... in the order in which they are first added."""

    def __init__(self, keys: Integers | None = None) -> None:
        self.size = 0
        self._keys, self._firsts = np.empty(0, np.uint64), np.empty(0, np.int64)
        self._counts, self._table = np.empty(0, np.int64), np.zeros(2, np.uint32)
        if keys is not None:
            self._reserve(len(keys))
            self.add(keys)

    def __reduce__(self) -> tuple[type, tuple[Integers]]:
        """Only for finding. Its own arrays might come back read-only, and are far larger."""
        return KeyIndex, (self.keys,)

    @property
    def keys(self) -> Integers:
        return self._keys[: self.size]

    @property
    def firsts(self) -> Integers:
        """For each position, where its key first stood among those that were added with it."""
        return self._firsts[: self.size]

    @property
    def counts(self) -> Integers:
        """For each position, what `add` counted. Callers may add to it."""
        return self._counts[: self.size]

    def add(self, keys: Integers, out: Integers | None = None, count: bool = False) -> Integers:
        """The position of each key, as uint32."""
        out = np.empty(len(keys), np.uint32) if out is None else out
        for start in range(0, len(keys), _BATCH):
            batch = keys[start : start + _BATCH]
            self._reserve(self.size + len(batch))
            self._place(batch, start, out[start:], self._counts if count else _NO_COUNTS)
        return out

    def find(self, keys: Integers) -> Integers:
        """The position of each key, or -1."""
        out = np.empty(len(keys), np.uint32)
        self._place(keys, -1, out, _NO_COUNTS)
        return out.view(np.int32)

    def _place(self, keys: Integers, start: int, out: Integers, counts: Integers) -> None:
        shift = 65 - len(self._table).bit_length()
        keys = keys if keys.flags.writeable else keys.copy()  # Or numba would compile again.
        self.size = _place(
            keys, start, self._table, shift, self._keys, self._firsts, counts, self.size, out
        )

    def _reserve(self, wanted: int) -> None:
        if wanted <= len(self._keys):
            return
        room, keys, firsts, counts = 1 << wanted.bit_length(), self.keys, self.firsts, self.counts
        self._keys, self._firsts = np.empty(room, np.uint64), np.empty(room, np.int64)
        self._counts, self._table = np.zeros(room, np.int64), np.zeros(2 * room, np.uint32)
        self.size = 0
        self._place(keys, 0, np.empty(len(keys), np.uint32), _NO_COUNTS)
        self.firsts[:], self.counts[:] = firsts, counts


@kernel
def _place(
    wanted: Integers,
    start: int,
    table: Integers,
    shift: int,
    keys: Integers,
    firsts: Integers,
    counts: Integers,
    size: int,
    out: Integers,
) -> int:
    """Linear probing. `table` holds positions plus one. A negative `start` adds nothing."""
    one, last = np.uint64(1), np.uint64(len(table) - 1)
    for row in range(len(wanted)):
        key = wanted[row]
        slot = (key * _GOLDEN) >> np.uint64(shift)
        while table[slot] and keys[table[slot] - one] != key:
            slot = (slot + one) & last
        if not table[slot] and start >= 0:
            keys[size], firsts[size], table[slot] = key, start + row, size + 1
            size += 1
        out[row] = table[slot] - one
        if len(counts):
            counts[out[row]] += 1
    return size
