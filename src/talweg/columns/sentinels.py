"""Values that stand for "not measured", such as -999 among values near 2."""

import math
import re
from collections import Counter

import numpy as np

from talweg.arrays import Floats
from talweg.columns.moments import Moments
from talweg.compiling.kernels import kernel
from talweg.diagnostics import Note, Topic

_FEWEST_ROWS = 5  # A far value in fewer may just be an outlier.
_NINES = re.compile(r"-?99+(\.9+)?")
_FAR = 10  # Ranges of the other values.
_FEWEST_CELLS = 30  # Fewer do not show a column's range.
_SENTINEL = Topic(
    "the target {column:quoted} is {value:.15g} in {count}, and otherwise from {low:g} to "
    "{high:g}; if that value means missing, pass --null={value:.15g}",
    "row",
)


def extremes(values: Floats) -> Counter[float]:
    """The two lowest and the two highest values. Those of a table's parts add up.

    Only the counts of the very lowest and highest are kept.
    """
    found = Counter[float]()
    for sign in (1.0, -1.0):
        lowest, count, second = _two_lowest(values, sign)
        found |= {sign * lowest: count, sign * second: 1}
    return Counter({value: count for value, count in found.items() if math.isfinite(value)})


@kernel
def _two_lowest(values: Floats, sign: float) -> tuple[float, int, float]:
    """Of `sign * values`: the lowest, its count, and the next."""
    lowest, count, second = np.inf, 0, np.inf
    for at in range(len(values)):
        value = sign * values[at]
        count += value == lowest
        if (value < second) & (value != lowest):
            if value < lowest:
                lowest, count, second = value, 1, lowest
            else:
                second = value
    return lowest, count, second


def sentinel_notes(name: str, found: Counter[float]) -> list[Note]:
    """Of a value that recurs, and is far outside the others' range or the only negative one.

    Zero is never one, as claims and sales have many.
    """
    values, notes = sorted(found), []
    for value, *others in (values, values[::-1]) if len(values) >= 4 else ():
        is_far = abs(others[0] - value) > abs(others[-1] - others[0])
        is_only_negative = value <= -1 and others[0] >= 0 and others[0] - value > 1
        if value and found[value] >= _FEWEST_ROWS and (is_far or is_only_negative):
            low, high = min(others), max(others)
            notes.append(_SENTINEL(found[value], column=name, value=value, low=low, high=high))
    return notes


def as_nines(value: float) -> str | None:
    """Its text, if it is all nines. A float32 has six digits."""
    texts = (f"{value:.15g}", f"{value:.6g}") if abs(value) >= 99 else ()
    return next(filter(_NINES.fullmatch, texts), None)


def feature_sentinels(found: Counter[float], moments: Moments) -> tuple[str, ...]:
    """Nines that are far outside the others' range. One such cell can flatten a column's slope.

    Where they are most of the cells, the slope is theirs, and they stay.
    """
    nines = {x: text for x in sorted(found) if (text := as_nines(x))}
    ends = nines.keys() & {min(found), max(found)}
    others = found.keys() - ends
    if len(others) < 2 or moments.weight < _FEWEST_CELLS:
        return ()
    low, high = min(others), max(others)
    far = (x for x in sorted(ends) if max(low - x, x - high) > _FAR * (high - low))
    return tuple(nines[x] for x in far if abs(moments.mean - x) > abs(moments.mean - low))
