"""A column as its distinct values."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from talweg.arrays import Flags, Integers
from talweg.columns.hashing import NULL_KEY, KeyIndex, text_keys, whole_keys
from talweg.tables.buffers import copy_codes, values_of
from talweg.tables.table import Column

TEXT = pa.large_string()

NULL_MARKERS = ("", "na", "n/a", "nan", "null", "?", "#n/a", "<na>", "nat", "\\n")
"""What programs write for a missing cell, in lower case."""


@dataclass(frozen=True)
class Levels:
    """Row `i` holds `values[level_of[codes[i]]]`, or is missing if that is one past the end.

    The step through `level_of` lets levels be merged and sorted without a pass over the rows.
    """

    values: pa.Array
    keys: Integers
    """Of the values as text."""
    counts: Integers
    """Rows a level, then the missing rows."""
    codes: Integers
    level_of: Integers

    @cached_property
    def text(self) -> pa.Array:
        return as_text(self.values)

    @property
    def text_and_null(self) -> pa.Array:
        """The text, and a null after it if any row is missing."""
        return pa.concat_arrays([self.text, pa.nulls(int(self.counts[-1] > 0), TEXT)])

    def per_row(self, per_level: np.ndarray) -> np.ndarray:
        """Spread one value a level, and a last for the missing, over the rows."""
        return per_level[self.level_of][self.codes]

    def first_row(self, level: int) -> int:
        return int(np.argmax(self.per_row(np.arange(len(self.counts)) == level)))

    def regrouped(self, group_of: Integers, kept: Integers) -> Self:
        """Level `i` joins `group_of[i]`, which is named after level `kept[group]` or is missing."""
        group_of = np.append(group_of, len(kept))
        counts = np.bincount(group_of, self.counts, len(kept) + 1).astype(self.counts.dtype)
        values, keys, level_of = self.values.take(kept), self.keys[kept], group_of[self.level_of]
        return replace(self, values=values, keys=keys, counts=counts, level_of=level_of)

    def without(self, missing: Flags) -> Self:
        """Count these levels as missing."""
        if not missing.any():
            return self
        kept = np.flatnonzero(~missing)
        return self.regrouped(np.where(missing, len(kept), np.cumsum(~missing) - 1), kept)


def read_levels(column: Column) -> Levels:
    kinds = {part.type for part in column.parts}
    whole = len(kinds) == 1 and types.is_integer(*kinds)
    index, found = KeyIndex(np.array([NULL_KEY])), list[pa.Array]()
    codes, row = np.empty(column.table.rows, np.uint32), 0
    for chunk in filter(len, column.chunks()):
        out, known, row = codes[row : row + len(chunk)], index.size, row + len(chunk)
        chunk = chunk if whole or is_plain_text(chunk.type) else _with_dictionary(chunk)
        is_coded = types.is_dictionary(chunk.type)
        entries = chunk.dictionary if is_coded else chunk
        keys = whole_keys(entries) if whole else keys_of(entries)
        if is_coded:
            copy_codes(chunk.indices, np.append(index.add(keys), np.uint32(0)), out, index.counts)
        else:
            index.add(keys, out, count=True)
        if index.size > known or not found:
            entries = entries.cast(TEXT) if types.is_string_view(entries.type) else entries
            found.append(entries.take(index.firsts[known:]))
    values = concatenated(found)
    keys = keys_of(values) if whole else index.keys[1:].copy()
    level_of = np.append(len(values), np.arange(len(values)))
    levels = Levels(values, keys, np.append(index.counts[1:], index.counts[0]), codes, level_of)
    levels = levels if column.typed else _trimmed(levels)
    missing = levels.counts[:-1] == 0  # Dictionaries also list values that no row has.
    if types.is_floating(levels.values.type):
        missing |= flags(pc.is_nan(levels.values))
    if markers := [*column.table.nulls, *([] if column.typed else [""])]:
        missing |= flags(pc.is_in(pc.utf8_trim_whitespace(levels.text), pa.array(markers, TEXT)))
    return levels.without(missing)


def is_plain_text(kind: pa.DataType) -> bool:
    return types.is_string(kind) or types.is_large_string(kind)


def keys_of(values: pa.Array) -> Integers:
    return text_keys(values if is_plain_text(values.type) else as_text(values))


def concatenated(parts: list[pa.Array]) -> pa.Array:
    """In their own type if they share one, or else as text."""
    parts = [part.cast(TEXT) if is_plain_text(part.type) else part for part in parts if len(part)]
    if len({part.type for part in parts}) > 1:
        parts = list(map(as_text, parts))
    return pa.concat_arrays(parts) if parts else pa.array([], TEXT)


def _trimmed(levels: Levels) -> Levels:
    text = pc.utf8_trim_whitespace(levels.text)
    if text.equals(levels.values):
        return levels
    index, keys = KeyIndex(), text_keys(text)
    group_of = index.add(keys).astype(np.int64)
    return replace(levels, values=text, keys=keys).regrouped(group_of, index.firsts)


def _with_dictionary(chunk: pa.Array) -> pa.DictionaryArray:
    if types.is_null(chunk.type):
        chunk = chunk.cast(TEXT)
    elif chunk.type == pa.uuid():
        chunk = pa.array([value and str(value) for value in chunk.to_pylist()], TEXT)
    elif types.is_float16(chunk.type):
        chunk = chunk.cast(pa.float32())
    return chunk if types.is_dictionary(chunk.type) else chunk.dictionary_encode()


def flags(booleans: pa.Array) -> Flags:
    return values_of(booleans.cast(pa.uint8()), np.bool_)


def matches(text: pa.Array, pattern: str) -> Flags:
    return flags(pc.match_substring_regex(text, pattern))


def rewritten(text: pa.Array, rewrites: Iterable[tuple[str, str]]) -> pa.Array:
    for old, new in rewrites:
        text = pc.replace_substring_regex(text, old, new)
    return text


def as_text(values: pa.Array) -> pa.Array:
    text = values.cast(TEXT)
    if types.is_floating(values.type):  # Arrow writes a whole 1e10 with an exponent.
        whole = pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), 2.0**63))
        digits = pc.if_else(whole, values, 0).cast(pa.int64(), safe=False).cast(TEXT)
        return pc.if_else(whole, digits, text)
    return text


def is_null_marker(text: pa.Array) -> Flags:
    plain = pc.utf8_lower(pc.utf8_trim_whitespace(text))
    return flags(pc.is_in(plain, pa.array(NULL_MARKERS, TEXT)))
