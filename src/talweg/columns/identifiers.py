"""Columns that identify rows or things, rather than measure them.

Whole numbers that all differ may be prices or years, so for numbers the name has to say so.
"""

import re
from functools import lru_cache
from typing import Literal

import numpy as np

from talweg.arrays import Integers
from talweg.columns.levels import Levels, is_null_marker

Naming = Literal["id", "key", "noun", "hour", "weekday"]
"""An `id` is no quantity. A `key` is one unless its values differ, as with `Order`. A `noun`,
such as `invoice`, is one unless they also fill their range."""

SAMPLED = 1 << 14
"""The smallest hashes, up to this many, are a random sample that merges (a bottom-k sketch)."""
CYCLES = {"hour": 24, "weekday": 7}

_FEW_ROWS = 10  # Below this, values that all differ are no sign of anything.
_FEW_KEYS, _FEW_REPEATS = 50, 4  # So many ids with so few rows each could only be learnt by heart.
_THING = (
    "customer|cust|client|user|patient|subject|store|shop|dept|department|branch|firm|company|"
    "agent|vendor|supplier|policy|pol|flight|movie|item|station|county|district|region"
)
_NUMBERED = (  # Alone, these may name an amount or a count.
    f"{_THING}|account|acct|card|case|claim|contract|employee|invoice|loan|member|order|part|"
    "phone|product|receipt|route|school|serial|student|ticket|transaction"
)
_NAMINGS: dict[Naming | None, str] = {
    "hour": r"(.*(?<!per)_)?(hour|hr|hour_?of_?day)",
    "weekday": r"(.*_)?(week_?day|wday|dow|day_?of_?(the_)?week)",
    None: (  # Statistics of ids, indexes of time, and words that happen to end in `id`.
        r"(.*_)?(n|count|cnt|sum|total|mean|avg|min|max|per|of|has|is|same)_.*|num(ber)?_.*"
        r"|.*_(count|cnt|freq|sum|mean|avg|min|max|len|length|size|age)|.*[^su]s_(no|number)"
        r"|(.*_)?(date|time|day|week|month|quarter|year|period|step|epoch|atomic|mass|reynolds)"
        r"_?(id|key|code|no|nr|nbr|number|index)"
        r"|.*(paid|caid|acid|valid|solid|humid|fluid|liquid|lipid|rapid|grid|hybrid|ovid"
        r"|(?<!jo)bid|(?<!phot)(?<!vide)(?<!ge)oid|(?<![a-z])[aklm]id)"
    ),
    "id": (
        rf".*id(\d|_[xy])?|(id|code)_\D.*|id({_NUMBERED})|{_THING}|phone|serial"
        rf"|(.*_)?({_NUMBERED})_?(no|nr|nbr|num|number|key|code|index|idx)"
        r"|(.*_)?(key|pk|code|type|category|sku|isbn|ssn|fips|zip5?|(zip|post|postal|pin|bar)code)"
        r"|.*_cd"
    ),
    "key": (
        r".*(no|nr|nbr|number|nummer|numero)|(.*_)?(seqn?|ref|reference)|.*_id_.*|index|idx|level_0"
        r"|(row|record)(_?(names?|num|index))?|obs|observation|order|case|sample|person|member"
        r"|employee|student"
    ),
    "noun": _NUMBERED,
}
_PATTERN = re.compile("|".join(f"(?P<{kind or 'no'}>{form})" for kind, form in _NAMINGS.items()))


@lru_cache(maxsize=1 << 12)
def naming(name: str) -> Naming | None:
    """What a column's name says of its whole numbers."""
    if name[-1:].isdigit() and not re.search("(?i)id|code|zip|level", name):
        return None  # The many columns of a wide table are spared the long pattern.
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=^ID)(?=[a-z]{2})", "_", name.replace("#", "_no"))
    found = _PATTERN.fullmatch("_".join(re.findall(r"[^\W_]+", spaced.lower())))
    return next((kind for kind in _NAMINGS if kind and found and found[kind]), None)


def are_row_keys(levels: Levels, name: str, forgotten: int = 0) -> bool:
    """`forgotten` counts the cells of values that were dropped to bound a summary."""
    sample, scale = levels.counts[:-1], 1.0
    if forgotten:
        smallest = np.argpartition(levels.keys, SAMPLED - 1)[:SAMPLED]
        sample, scale = sample[smallest], 2.0**64 / int(levels.keys[smallest[-1]])
    is_named = naming(name) in ("id", "key")
    if not _hardly_recur(sample, scale, 0, is_named):
        return False
    repeated = levels.without(levels.counts[:-1] < _FEW_REPEATS)
    missing = repeated.counts[:-1][is_null_marker(repeated.text)].sum()
    return _hardly_recur(sample, scale, levels.counts[:-1].sum() + forgotten - missing, is_named)


def are_numbered_rows(hashes: Integers, cells: int) -> bool:
    """Of a column with a key's name, from the sorted smallest hashes of its cells."""
    scale = 2.0**64 / max(int(hashes[-1]), 1) if cells > len(hashes) else 1.0
    return _hardly_recur(np.unique(hashes, return_counts=True)[1], scale, cells, is_named=True)


def _hardly_recur(counts: Integers, scale: float, cells: int, is_named: bool) -> bool:
    """From the counts of one in `scale` of the distinct values."""
    singles = np.count_nonzero(counts == 1)
    if singles >= max(_FEW_ROWS, 0.9 * len(counts)) and 2 * singles * scale >= cells:
        return True
    if not is_named or len(counts) < _FEW_KEYS or counts.sum() * scale < 0.9 * cells:
        return False
    return bool(np.average(counts, weights=counts) < _FEW_REPEATS)  # The rows of a row's value.
