"""Dictionaries from a cell's text to its level, for engines that cannot run the matcher.

Each entry's level is the matcher's own answer. The patterns are in the syntax that all dialects of
SQL share.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from talweg.columns.fitted import CategoryColumn
from talweg.columns.levels import NULL_MARKERS, TEXT

SPACES = " \t\n\r\N{NO-BREAK SPACE}\N{IDEOGRAPHIC SPACE}"
CASE_MATTERS = r"^.{1,2}$|[0-9]|\p{Ll}\p{Lu}"
PADDED = r"^(\+|(-))?0*([0-9]+)(\.0*|(\.[0-9]*[1-9])0*)?$"
UNPADDED = r"\2\3\5"

_TRUTHS = "true", "false", "1", "0", "-0", "1.00", "0.00"


class Dictionaries(NamedTuple):
    """To be tried in turn, after the levels themselves."""

    trimmed: dict[str, int]
    """By the text without its outer spaces."""
    plain: dict[str, int]
    """By the `plainest` form of that."""


def exact_levels(column: CategoryColumn) -> dict[str, int]:
    return {text: at for at, text in enumerate(column.levels.to_pylist()) if text is not None}


def missing_level(column: CategoryColumn) -> int:
    return int(column.levels_of(pa.nulls(1, TEXT))[0])


def usual_spellings(column: CategoryColumn, nulls: Sequence[str]) -> dict[str, int]:
    """Of its levels, of the truth values and of a missing cell, all without outer spaces."""
    texts = chain(exact_levels(column), _TRUTHS, NULL_MARKERS, ["NaN", "NaT"])
    spellings = _loose_levels(column, chain.from_iterable(map(_spellings, texts)))
    for text, level in exact_levels(column).items():  # Arrow's times have more zeros than SQL's.
        spellings.setdefault(re.sub(r"(:\d\d)\.0+$", r"\1", text), level)
    return spellings | dict.fromkeys(nulls, missing_level(column))


def dictionaries(column: CategoryColumn, nulls: Sequence[str]) -> Dictionaries:
    """`plain` has each form that stands for one level, and `trimmed` the exceptions."""
    usual, found = usual_spellings(column, nulls), dict[str, set[int]]()
    forms = dict(zip(usual, plainest(list(usual)), strict=True))
    for text, level in usual.items():
        if text not in nulls:
            found.setdefault(forms[text], set()).add(level)
    plain = {form: min(own) for form, own in found.items() if len(own) == 1}
    plain = {form: level for form, level in plain.items() if level < column.size}
    # Engines differ on the case of letters beyond ASCII.
    trimmed = {
        text: level
        for text, level in usual.items()
        if plain.get(forms[text], column.size) != level or not text.isascii()
    }
    return Dictionaries(trimmed, plain)


def plainest(texts: list[str]) -> list[str]:
    """The same for most spellings of a level. `SqlCells` computes it too."""
    lower = pc.utf8_lower(text := pa.array(texts, TEXT))
    matters = pc.and_(pc.match_substring_regex(text, CASE_MATTERS), pc.not_equal(lower, "no"))
    plain = pc.if_else(matters, pc.replace_substring_regex(text, PADDED, UNPADDED), lower)
    return pc.if_else(pc.is_in(lower, pa.array(NULL_MARKERS, TEXT)), "", plain).to_pylist()


def _loose_levels(column: CategoryColumn, texts: Iterable[str]) -> dict[str, int]:
    """The space keeps a text from being matched exactly, as it would not have come this far."""
    distinct = list(dict.fromkeys(texts))
    levels = column.levels_of(pa.array([f"\f{text}" for text in distinct], TEXT))
    return dict(zip(distinct, levels.tolist(), strict=True))


def _spellings(text: str) -> Iterator[str]:
    text = text.strip()
    if re.fullmatch(r"[+-]?[\d.]+", text):
        for number in (text, re.sub(PADDED, UNPADDED, text)):
            yield from (number, number.removesuffix(".0") if "." in number else f"{number}.0")
        return
    for cased in (text, text.lower(), text.upper(), text.title(), text.capitalize()):
        yield cased
        if not cased.isascii():
            yield from (unicodedata.normalize(form, cased) for form in ("NFC", "NFD", "NFKC"))
