"""Numbers as people write them: `1,234.5`, `1.234,5`, `(12)`, `$3`, `4%`."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from talweg.arrays import Floats
from talweg.columns.levels import NULL_MARKERS, flags, matches, rewritten
from talweg.tables.buffers import copy_decimals, copy_numbers, values_of
from talweg.tables.table import DecimalMark

DIGIT = "[0-9\uff10-\uff19]"  # With the full-width ones. Unicode classes compile slowly.
DECIMAL_ADVICE = "name the decimal mark with --decimal"

_OTHER_MARK = {".": ",", ",": "."}
_MARKERS = [case(word) for word in NULL_MARKERS for case in (str.lower, str.upper)]
_PROBED = 16
_TO_FLOATS = pc.CastOptions(pa.float64())
_REWRITES = [
    ("\N{MINUS SIGN}", "-"),
    (r"^([(+-]?)\p{Sc} *| ?\p{Sc}(\)?)$", r"\1\2"),
    (r"^\((.*)\)$|^([^-].*)-$", r"-\1\2"),
    (r"^(.*\d) ?%$", r"\1e-2"),
    (r"^\+", ""),
]


class AmbiguousSpelling(Exception):
    """The text at `position` has two readings, and nothing in its column or file decides."""

    def __init__(self, position: int, readings: str) -> None:
        super().__init__(readings)
        self.position = position


def _pattern(mark: str) -> str:
    gap = f"[{_OTHER_MARK[mark]} '\N{RIGHT SINGLE QUOTATION MARK}]"
    indian = r"|(?:,\d\d)+,\d{3}" if mark == "." else ""
    grouped = rf"[1-9]\d{{0,2}}(?:(?:{gap}\d{{3}})+{indian})"
    return rf"^-?(?:(?:\d+|{grouped})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?$"


def mark_of_mixed(text: pa.Array | pa.ChunkedArray) -> DecimalMark:
    """Of numbers that were made text because some cells are: those always have a point."""
    return (
        DecimalMark()
        if pc.any(pc.match_substring(text, ",")).as_py()
        else DecimalMark(".", None, True)
    )


def cast_numbers(
    text: pa.Array, out: Floats, nulls: Sequence[str] = (), allow_padding: bool = True
) -> bool:
    """The quick way, for numbers as programs write them. False if any cell needs more."""

    def cleaned(cells: pa.Array) -> pa.Array:
        cells = pc.ascii_trim_whitespace(cells)
        is_null = pc.is_in(cells, pa.array([*_MARKERS, *nulls], cells.type))
        return pc.if_else(is_null, pa.scalar(None, cells.type), cells)

    if copy_decimals(text, out):
        return True
    ways: list[Callable[[pa.Array], pa.Array]] = [lambda cells: cells, cleaned]
    for prepared in ways:
        with suppress(pa.ArrowInvalid):
            if len(text) > _PROBED:  # A failing cast does not stop at the first failure.
                _as_floats(prepared(text[:_PROBED]))
            copy_numbers(_as_floats(cells := prepared(text)), out)
            return allow_padding or not (flags(pc.starts_with(cells, "0")) & (out >= 1)).any()
    return False


def _as_floats(text: pa.Array) -> pa.Array:
    return pc.call_function("cast", [text], _TO_FLOATS)


def parse_numbers(text: pa.Array, file_marks: Collection[str | None]) -> Floats:
    """Each text's value, or NaN. `file_marks` holds the decimal mark of each file, or None."""
    return numbers_and_mark(text, file_marks)[0]


def numbers_and_mark(
    text: pa.Array, file_marks: Collection[str | None], is_given: bool = False
) -> tuple[Floats, str | None]:
    """Also the decimal mark that was chosen, if any value depends on that choice.

    The cells cannot overrule a mark that `is_given`.
    """
    values = np.full(len(text), np.nan)
    # Most categories end here, after one cheap test.
    if not matches(text, f"^[^A-Za-z]*{DIGIT}[^A-Za-z]*([eE].*)?$").any():
        return values, None
    if is_decorated := not matches(text, r"^-?[\d.,]*$").all():
        text = rewritten(pc.utf8_trim_whitespace(pc.utf8_normalize(text, "NFKD")), _REWRITES)
    point, comma = _parse(text, "."), _parse(text, ",")
    lead = 0 if is_given else int(np.isnan(comma).sum() - np.isnan(point).sum())
    torn = (point != comma) & ~np.isnan(point) & ~np.isnan(comma)
    known = set(file_marks) - {None}
    if torn.any() and (len(known) > 1 or not (known or lead)):
        at = int(np.argmax(torn))
        advice = "write all files with one decimal mark" if known else DECIMAL_ADVICE
        raise AmbiguousSpelling(at, f"may be {point[at]:g} or {comma[at]:g}; {advice}")
    if len(known) > 1 or np.array_equal(point, comma, equal_nan=True):
        values, mark = np.fmax(point, comma), None
    else:
        # A few odd cells must not change what the rest mean.
        by_point = "." in known if known and abs(lead) <= torn.sum() else lead >= 0
        values, mark = (point, ".") if by_point else (comma, ",")
    if is_decorated:
        values[matches(text, r"(?i)^-?(inf|infinity|∞)$")] = np.inf
    return values, mark


def may_count_thousands(text: pa.Array, with_hundreds: bool = True) -> bool:
    """As in 693 beside 1.199: each point has three digits after it, and no bare number has four."""
    if matches(text, r"\d{4}|,|(^|\D)0?\.\d|\d\.\d\d?(\D|$)").any():
        return False
    hundreds = matches(text, r"^\D*[1-9]\d\d\D*$") & ~matches(text, "999")  # That means missing.
    return bool(hundreds.any()) or not with_hundreds


def _parse(text: pa.Array, mark: str) -> Floats:
    values, fits = np.full(len(text), np.nan), matches(text, _pattern(mark))
    if fits.any():
        digits = rewritten(text.filter(fits), [(rf"[^\deE+\-{mark}]", "")])
        values[fits] = values_of(_as_floats(pc.replace_substring(digits, ",", ".")), np.float64)
    return values
