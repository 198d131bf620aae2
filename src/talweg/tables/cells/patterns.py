"""Regular expressions over texts with no null, in the syntax that Arrow and Python share.

Arrow compiles a pattern anew for each call, which takes longer than scoring a row. So a few short
texts go through Python, which compiles it once.
"""

import re
from collections.abc import Callable, Iterable
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from talweg.arrays import Flags, Floats, Integers
from talweg.tables.levels import flags

_FEW_BYTES = 512


class Group(NamedTuple):
    """What a named group caught in each text, which is empty if it took no part."""

    words: list[str]
    word_of: Integers | slice

    def each(self, meaning: Callable[[str], float]) -> Floats:
        return np.array(list(map(meaning, self.words)), float)[self.word_of]


def matches(text: pa.Array, pattern: str) -> Flags:
    if text.nbytes > _FEW_BYTES:
        return flags(pc.match_substring_regex(text, pattern))
    return np.array([bool(_compiled(pattern).search(cell)) for cell in text.to_pylist()], bool)


def rewritten(text: pa.Array, rewrites: Iterable[tuple[str, str]]) -> pa.Array:
    if text.nbytes > _FEW_BYTES:
        for old, new in rewrites:
            text = pc.replace_substring_regex(text, old, new)
        return text
    cells = text.to_pylist()
    for old, new in rewrites:
        cells = [_compiled(old).sub(new, cell) for cell in cells]
    return pa.array(cells, text.type)


def groups(text: pa.Array, pattern: str) -> dict[str, Group]:
    """Of a `pattern` that all texts match."""
    if text.nbytes > _FEW_BYTES:
        caught = pc.extract_regex(text, pattern)
        coded = {field.name: caught.field(field.name).dictionary_encode() for field in caught.type}
        return {k: Group(v.dictionary.to_pylist(), v.indices.to_numpy()) for k, v in coded.items()}
    whole = _compiled(pattern)
    found = [next(whole.finditer(cell)) for cell in text.to_pylist()]
    return {name: Group([x[name] or "" for x in found], slice(None)) for name in whole.groupindex}


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern.replace("$", r"\Z"), re.ASCII)  # As Arrow reads `$` and `\d`.
