"""A column as its distinct values, and which spellings are the same level."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from talweg.arrays import Flags, Integers
from talweg.tables.arrow_types import family
from talweg.tables.buffers import copy_codes, values_of
from talweg.tables.table import Column

TEXT = pa.large_string()

NULL_MARKERS = ("", "na", "n/a", "nan", "null", "?", "#n/a", "<na>", "nat", "\\n")
"""What programs write for a missing cell, in lower case."""

# Letter case tells `a` from `A` and `xK3` from `xk3`, but not `Paris` from `PARIS`.
_CASE_MATTERS = r"^.{1,2}$|\d|\p{Ll}\p{Lu}"


@dataclass(frozen=True)
class Levels:
    """Row `i` holds `values[level_of[codes[i]]]`, or is missing if that is one past the end.

    The step through `level_of` lets levels be merged and sorted without a pass over the rows.
    """

    values: pa.Array
    counts: Integers
    """Rows a level, then the missing rows."""
    codes: Integers
    level_of: Integers

    @property
    def text(self) -> pa.Array:
        return as_text(self.values)

    @property
    def text_and_null(self) -> pa.Array:
        """The text, and a null after it if any row is missing."""
        return pa.concat_arrays([self.text, pa.nulls(min(1, self.counts[-1]), TEXT)])

    def per_row(self, per_level: np.ndarray) -> np.ndarray:
        """Spread one value a level, and a last for the missing, over the rows."""
        return per_level[self.level_of][self.codes]

    def first_row(self, level: int) -> int:
        return int(np.argmax(self.per_row(np.arange(len(self.counts)) == level)))

    def regrouped(self, group_of: Integers, kept: Integers) -> Self:
        """Level `i` joins `group_of[i]`, which is named after level `kept[group]` or is missing."""
        group_of = np.append(group_of, len(kept))
        counts = np.bincount(group_of, self.counts, len(kept) + 1).astype(np.int64)
        level_of = group_of[self.level_of]
        return replace(self, values=self.values.take(kept), counts=counts, level_of=level_of)

    def without(self, missing: Flags) -> Self:
        """Count these levels as missing."""
        if not missing.any():
            return self
        kept = np.flatnonzero(~missing)
        return self.regrouped(np.where(missing, len(kept), np.cumsum(~missing) - 1), kept)


def read_levels(column: Column) -> Levels:
    chunks = [_with_dictionary(chunk) for chunk in column.chunks() if len(chunk)]
    dictionaries = [chunk.dictionary for chunk in chunks] or [pa.array([], TEXT)]
    if len({dictionary.type for dictionary in dictionaries}) > 1:
        dictionaries = [as_text(dictionary) for dictionary in dictionaries]
    elif family(dictionaries[0].type) == "text":
        dictionaries = [dictionary.cast(TEXT) for dictionary in dictionaries]
    merged = pa.concat_arrays(dictionaries)
    if not column.typed:
        merged = pc.utf8_trim_whitespace(as_text(merged))
    merged = merged.dictionary_encode()
    values = merged.dictionary
    null = np.uint32(len(values))
    recoding = values_of(merged.indices.fill_null(int(null)), np.uint32)
    codes = np.empty(column.table.rows, np.uint32)
    counts = np.zeros(len(values) + 1, np.int64)
    row = entry = 0
    for chunk in chunks:
        own = np.append(recoding[entry : entry + len(chunk.dictionary)], null)
        copy_codes(chunk.indices, own, codes[row : row + len(chunk)], counts)
        row, entry = row + len(chunk), entry + len(chunk.dictionary)
    levels = Levels(values, counts, codes, np.arange(len(counts)))
    missing = counts[:-1] == 0  # Dictionaries also list values that no row has.
    if types.is_floating(values.type):
        missing |= flags(pc.is_nan(values))
    if markers := [*column.table.nulls, *([] if column.typed else [""])]:
        missing |= flags(pc.is_in(pc.utf8_trim_whitespace(levels.text), pa.array(markers, TEXT)))
    return levels.without(missing)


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


def merge_spellings(levels: Levels, by_value: bool) -> tuple[Levels, list[tuple[str, str]]]:
    """Sort the levels, and merge those that differ only in spelling into the commonest one.

    `by_value` is for files that store the column in different types, such as `020` and `20`.
    Also returns a few of the merged spellings, each with the one that took its place.
    """
    text = levels.text
    key = _spelling(text)
    caseless = len(pc.utf8_lower(key).unique())
    # If any two codes differ only in case, case means something in this column.
    if caseless < len(key) and len((folded := _fold_case(key)).unique()) == caseless:
        key = folded
    if by_value:
        key = _value(key).fill_null("")
    group_of = values_of(pc.rank(key, tiebreaker="dense"), np.int64) - 1
    alphabetical = values_of(pc.rank(text), np.int64)
    order = np.lexsort((alphabetical, -levels.counts[:-1], group_of))
    leads = np.diff(group_of[order], prepend=-1) > 0
    kept = order[leads]
    merged = [(text[at].as_py(), text[kept[group_of[at]]].as_py()) for at in order[~leads][:3]]
    return levels.regrouped(group_of, kept), merged


def match_levels(found: pa.Array, known: pa.Array) -> Integers:
    """The position of each found text among the known ones, or -1. A null stands for missing.

    An exact match comes first. Failing that, a looser reading counts if it fits only one level.
    """
    positions = _positions(found, known)
    readings: list[Callable[[pa.Array], pa.Array]] = [_spelling, _fold_case, _value]
    for reading in readings:
        if positions.min(initial=0) >= 0:
            break
        found, known = reading(found), reading(known)
        first, last = _positions(found, known), _positions(found, known[::-1])
        unique = (positions < 0) & (first >= 0) & (first == len(known) - 1 - last)
        positions = np.where(unique, first, positions)
    return positions


def _positions(found: pa.Array, known: pa.Array) -> Integers:
    return values_of(pc.index_in(found, known).fill_null(-1), np.int32)


def _spelling(text: pa.Array) -> pa.Array:
    """The same for ` 7`, `7` and `7.0`, and for the two ways to store an accent."""
    text = pc.utf8_trim_whitespace(pc.utf8_normalize(text, "NFKD"))
    return pc.replace_substring_regex(text, r"^(-?\d+)\.0$", r"\1")


def _fold_case(text: pa.Array) -> pa.Array:
    lower = pc.utf8_lower(text)
    matters = pc.and_(pc.match_substring_regex(text, _CASE_MATTERS), pc.not_equal(lower, "no"))
    return pc.if_else(matters, text, lower)


def _value(text: pa.Array) -> pa.Array:
    """The same for `020` and `20.00`, for `true` and `1`, and for `NA` and a null."""
    text = pc.if_else(is_null_marker(text.fill_null("")), None, text)
    for pattern, plain in [
        (r"^(?:\+|(-))?0*(\d+)(?:\.0*|(\.\d*[1-9])0*)?$", r"\1\2\3"),
        ("^true$", "1"),
        ("^false$", "0"),
    ]:
        text = pc.replace_substring_regex(text, pattern, plain)
    return text
