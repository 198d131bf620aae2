"""Which spellings are the same level."""

import re
from collections.abc import Callable
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from talweg.arrays import Flags, Integers
from talweg.columns.hashing import KeyIndex, text_keys
from talweg.columns.levels import Levels, is_null_marker
from talweg.tables.buffers import values_of

# Letter case tells `a` from `A` and `xK3` from `xk3`, but not `Paris` from `PARIS`.
_CASE_MATTERS = r"^.{1,2}$|\d|\p{Ll}\p{Lu}"
_COMMON_ROWS, _COMMON_SHARE = 10, 0.3  # A spelling as common as this is no slip.
_DECIMAL_ZERO = r"^0E-\d+$"  # As Arrow and Java write it, given many places.

Rewrite = Callable[[pa.Array], pa.Array]


def merge_spellings(levels: Levels, by_value: bool) -> tuple[Levels, list[tuple[str, str]]]:
    """Merge the levels that differ only in spelling into the commonest one.

    `by_value` is for files that store the column in different types, such as `020` and `20`.
    Also returns a few of the merged spellings, each with the one that took its place.
    """
    text = levels.text
    plain = _spelling(text)
    lower = _lower(plain)
    if not by_value and lower.equals(text):
        return levels, []
    suspects = np.flatnonzero(_repeated(text_keys(_value(lower) if by_value else lower)))
    if not len(suspects):
        return levels, []
    key = plain.take(suspects)
    # If any two codes differ only in case, case means something in this column.
    if len((folded := _fold_case(key)).unique()) == len(_lower(key).unique()):
        key = pc.if_else(by_value | _are_slips(key, folded, levels.counts[suspects]), folded, key)
    if by_value:
        key = _value(key).fill_null("")
    group_of = values_of(pc.rank(key, tiebreaker="dense"), np.int64)
    by_text = values_of(pc.rank(text.take(suspects)), np.int64)
    order = np.lexsort((by_text, -levels.counts[suspects], group_of))
    leads, suspects = np.diff(group_of[order], prepend=-1) > 0, suspects[order]
    leader = np.arange(len(text))
    leader[suspects] = suspects[leads][np.cumsum(leads) - 1]
    kept = leader == np.arange(len(text))
    merged = [(text[at].as_py(), text[leader[at]].as_py()) for at in suspects[~leads][:3]]
    return levels.regrouped((np.cumsum(kept) - 1)[leader], np.flatnonzero(kept)), merged


def _are_slips(text: pa.Array, folded: pa.Array, counts: Integers) -> Flags:
    """Whether the spellings that share a `folded` form are one word, mostly written in one way."""
    words, spellings = folded.dictionary_encode(), text.dictionary_encode()
    word_of, spelling_of = words.indices.to_numpy(), spellings.indices.to_numpy()
    rows, all_rows = np.bincount(spelling_of, counts)[spelling_of], np.bincount(word_of, counts)
    is_common = rows >= np.maximum(_COMMON_ROWS, _COMMON_SHARE * all_rows[word_of])
    common = np.unique(spelling_of[is_common], return_index=True)[1]
    has_rivals = np.bincount(word_of[is_common][common], minlength=len(all_rows)) > 1
    # `Aaa` and `aa/bb` are no words, but ratings and genotypes.
    is_word = [
        word in ("no", "off") or any(len(set(run)) > 2 for run in re.findall(r"\w+", word))
        for word in words.dictionary.to_pylist()
    ]
    return (is_word & ~has_rivals)[word_of]


def alphabetical(levels: Levels) -> Levels:
    order = values_of(pc.sort_indices(levels.text), np.int64)
    return levels.regrouped(np.argsort(order), order)


def _repeated(keys: Integers) -> Flags:
    index = KeyIndex()
    positions = index.add(keys, count=True)
    return (index.counts > 1)[positions]


class Matcher:
    """Finds texts among known ones, which are distinct. A null stands for missing."""

    def __init__(self, known: pa.Array) -> None:
        self.exact = KeyIndex(text_keys(known))
        self._known = known

    def positions(self, found: pa.Array) -> Integers:
        """An exact match, else that of a looser reading if it fits only one text, else -1."""
        positions = self.exact.find(text_keys(found))
        lost = (positions < 0).nonzero()[0]
        if len(lost):
            positions[lost] = self._loosely(found.take(lost))
        return positions

    def _loosely(self, found: pa.Array) -> Integers:
        positions, lost = np.full(len(found), -1), np.arange(len(found))
        for rewrite, index, only in self._looser:
            found = rewrite(found)
            positions[lost] = only[index.find(text_keys(found))]
            still = positions[lost] < 0
            lost, found = lost[still], found.filter(still)
            if not len(lost):
                break
        return positions

    @cached_property
    def _looser(self) -> list[tuple[Rewrite, KeyIndex, Integers]]:
        """Each reading, the keys of the known texts under it, and the only text with each key."""
        readings, known = list[tuple[Rewrite, KeyIndex, Integers]](), self._known
        for rewrite in (_spelling, _fold_case, _value):
            index, known = KeyIndex(), rewrite(known)
            index.add(text_keys(known), count=True)
            only = np.append(np.where(index.counts == 1, index.firsts, -1), -1)
            readings.append((rewrite, index, only))
        return readings


def match_levels(found: pa.Array, known: pa.Array) -> Integers:
    return Matcher(known).positions(found)


def _rewritten(text: pa.Array, affected: pa.Array, rewrite: Rewrite) -> pa.Array:
    """Slow rewrites are spared the many texts that a quick test shows them to leave alone."""
    if not affected.true_count:
        return text
    affected = affected.fill_null(False)
    return pc.replace_with_mask(text, affected, rewrite(text.filter(affected)))


def _beyond_ascii(text: pa.Array) -> pa.Array:
    return pc.invert(pc.string_is_ascii(text))


def _lower(text: pa.Array) -> pa.Array:
    return _rewritten(pc.ascii_lower(text), _beyond_ascii(text), pc.utf8_lower)


def _spelling(text: pa.Array) -> pa.Array:
    """The same for ` 7`, `7` and `7.0`, and for the two ways to store an accent."""
    text = _rewritten(text, _beyond_ascii(text), lambda some: pc.utf8_normalize(some, "NFKD"))
    return respelled_wholes(pc.utf8_trim_whitespace(text), point_zero=False)


def respelled_wholes(text: pa.Array, point_zero: bool) -> pa.Array:
    """With all whole numbers written as `7.0`, or all as `7`."""
    if point_zero:
        return _replacing(r"^(-?\d+)$", r"\1.0")(text)
    return _rewritten(text, pc.ends_with(text, ".0"), _replacing(r"^(-?\d+)\.0$", r"\1"))


def _fold_case(text: pa.Array) -> pa.Array:
    def fold(some: pa.Array) -> pa.Array:
        lower = _lower(some)
        matters = pc.and_(pc.match_substring_regex(some, _CASE_MATTERS), pc.not_equal(lower, "no"))
        return pc.if_else(matters, some, lower)

    return _rewritten(text, pc.not_equal(text, _lower(text)), fold)


def _value(text: pa.Array) -> pa.Array:
    """The same for `020` and `20.00`, for `true` and `1`, and for `NA` and a null."""
    text = pc.if_else(is_null_marker(text.fill_null("")), None, text)
    padded = pc.match_substring_regex(text, r"^(?:(?:\+|-?0)[\d.]+|-?\d+\.\d*)$")
    number = r"^(?:\+|(-))?0*(\d+)(?:\.0*|(\.\d*[1-9])0*)?$"
    text = _rewritten(text, padded, _replacing(number, r"\1\2\3"))
    text = _rewritten(text, pc.starts_with(text, "0E-"), _replacing(_DECIMAL_ZERO, "0"))
    for word, digit in (("true", "1"), ("false", "0"), ("-0", "0")):
        text = _rewritten(text, pc.equal(text, word), _replacing(word, digit))
    return text


def _replacing(pattern: str, replacement: str) -> Rewrite:
    return lambda text: pc.replace_substring_regex(text, pattern, replacement)
