"""Numbers as people write them: `1,234.5`, `1.234,5`, `(12)`, `$3`, `4%`."""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from talweg.arrays import Floats
from talweg.tables.buffers import copy_numbers
from talweg.tables.levels import flags
from talweg.tables.table import Mark

DIGIT = r"[0-9\x{FF10}-\x{FF19}]"  # With the full-width ones. Unicode classes compile slowly.

_OTHER_MARK = {".": ",", ",": "."}
_MONTH_AND_YEAR = re.compile(r"(0?\d|1[0-2])\.(19|20)\d\d|(19|20)\d\d\.[01]?\d")
_VERSION = re.compile(r"\d\d?\.([0-5]?\d)?")  # Or a day and a month, or a time of day.
_REWRITES = [
    (r"\x{2212}", "-"),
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
    grouped = rf"[1-9]\d{{0,2}}(?:(?:{gap}\d{{3}})+|(?:,\d\d)+,\d{{3}})"  # Or as in India.
    return rf"^-?(?:(?:\d+|{grouped})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?$"


def decimal_marks_of(columns: Sequence[Sequence[str]], separator: str) -> list[Mark]:
    """The mark of each column of a delimited file, from its first cells."""
    point, comma = re.compile(_pattern(".")), re.compile(_pattern(","))
    marked = [[cell for cell in cells if "." in cell or "," in cell] for cells in columns]
    leads, lead, either, has_decimals = [], 0, 0, False
    for cells in marked:
        fits = [(bool(point.match(cell)), bool(comma.match(cell))) for cell in cells]
        points = [cell for cell, fit in zip(cells, fits, strict=True) if fit == (True, False)]
        leads.append(len(points) - fits.count((False, True)))
        either += fits.count((True, True))
        # Dates and versions say nothing of other columns, though versions look like numbers.
        if 2 * fits.count((False, False)) > len(fits) or (
            points and all(map(_MONTH_AND_YEAR.fullmatch, points))
        ):
            continue
        may_be_versions = all(map(_VERSION.fullmatch, points))
        has_decimals |= not may_be_versions
        lead += leads[-1] - (len(points) if may_be_versions and separator == ";" else 0)
    shown = None if lead == 0 else "." if lead > 0 else ","
    if separator == ",":  # Here the cells that fit both count for the point.
        shown = "," if lead + either < 0 else "."

    def mark(cells: list[str], own_lead: int) -> Mark:
        own = None if own_lead == 0 else "." if own_lead > 0 else ","
        is_plain = own is not None and shown in (None, own)
        if (separator, shown) == (",", "."):
            is_plain |= has_decimals or not any("," in cell for cell in cells)
        return Mark(shown or own, None if separator == ";" else ".", is_plain)

    return list(map(mark, marked, leads))


def mark_of_mixed(text: pa.Array | pa.ChunkedArray) -> Mark:
    """Of numbers that were made text because some cells are: those always have a point."""
    return Mark(is_plain=not pc.any(pc.match_substring(text, ",")).as_py())


def parse_numbers(text: pa.Array, file_marks: Collection[str | None]) -> Floats:
    """Each text's value, or NaN. `file_marks` holds the decimal mark of each file, or None."""
    return numbers_and_mark(text, file_marks)[0]


def numbers_and_mark(
    text: pa.Array, file_marks: Collection[str | None]
) -> tuple[Floats, str | None]:
    """Also the decimal mark that was chosen, if any value depends on that choice."""
    values = np.full(len(text), np.nan)
    # Most categories end here, after one cheap test.
    if not flags(pc.match_substring_regex(text, f"^[^A-Za-z]*{DIGIT}[^A-Za-z]*([eE].*)?$")).any():
        return values, None
    text = pc.utf8_trim_whitespace(pc.utf8_normalize(text, "NFKD"))
    for pattern, plain in _REWRITES:
        text = pc.replace_substring_regex(text, pattern, plain)
    point, comma = _parse(text, "."), _parse(text, ",")
    lead = int(np.isnan(comma).sum() - np.isnan(point).sum())
    torn = (point != comma) & ~np.isnan(point) & ~np.isnan(comma)
    known = set(file_marks) - {None}
    if torn.any() and (len(known) > 1 or not (known or lead)):
        at = int(np.argmax(torn))
        advice = (
            "write numbers without thousands separators, and with one decimal mark in all files"
        )
        raise AmbiguousSpelling(at, f"may be {point[at]:g} or {comma[at]:g}; {advice}")
    if len(known) > 1 or np.array_equal(point, comma, equal_nan=True):
        values, mark = np.fmax(point, comma), None
    else:
        # A few odd cells must not change what the rest mean.
        by_point = "." in known if known and abs(lead) <= torn.sum() else lead >= 0
        values, mark = (point, ".") if by_point else (comma, ",")
    values[flags(pc.match_substring_regex(text, r"(?i)^-?(inf|infinity|∞)$"))] = np.inf
    return values, mark


def _parse(text: pa.Array, mark: str) -> Floats:
    numbers = pc.if_else(pc.match_substring_regex(text, _pattern(mark)), text, None)
    numbers = pc.replace_substring_regex(numbers, rf"[^\deE+\-{mark}]", "")
    values = np.empty(len(text))
    copy_numbers(pc.replace_substring(numbers, ",", ".").cast(pa.float64()), values)
    return values
