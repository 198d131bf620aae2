"""Dates and timestamps as people write them."""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from talweg.arrays import Floats
from talweg.tables.buffers import copy_numbers
from talweg.tables.cells.patterns import Group, groups, matches, rewritten
from talweg.tables.cells.spelled_numbers import AmbiguousSpelling
from talweg.tables.cells.time_zones import days_on_clocks_of, on_clocks_of

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = f"(?:{'|'.join(_MONTHS)})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?"
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)(?:s?day|nesday|rsday|urday|s|rs?)?\.?,? "
_UP_TO_31 = r"(?:[0-2]\d|3[01])"
# A two-digit year needs slashes, a month's name or padding: 1.2.10 is a version.
_DAY = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d"
    rf"|{_UP_TO_31}[-.]{_UP_TO_31}[-.]\d\d|\d\d?{_MONTH}\d\d(?:\d\d)?"
    rf"|(?:\d\d?\.?[- ]{_MONTH}\.?|{_MONTH}\.?[- ]\d\d?),?[- ]\d\d(?:\d\d)?"
)
YEAR_AND_MONTH = r"(?:19|20)\d\d-\d\d"
COMPACT = r"((?:19|20)\d\d)(\d\d)(\d\d)(?:\.0)?"
NEVER = r"(?:0+|-1|9999\d{4})(?:\.0)?"
"""What stands for no date among dates such as 20240131."""
LIKE_A_DATE = rf"(?i)\b{_MONTH}\W*\d|\d\W*{_MONTH}\b|^\d\d([-/]\d\d){{2}}$|^\d\d?/(19|20)\d\d$"
"""Also what `parse_dates` does not read."""
PIECE_OF_A_DATE = rf"{_MONTH}\W*\d|\d(?:[-/.]\d|\W*{_MONTH})"
"""In lower case. Whatever begins with a word and is read as a date, or is like one, holds this."""
_TO_THREE_FIELDS = [
    (f"^{_WEEKDAY}", ""),
    (r"^(\d\d?)([a-z]+)(\d)", r"\1 \2 \3"),
    (f"^({YEAR_AND_MONTH})$", r"\1-01"),
    (f"^{COMPACT}$", r"\1-\2-\3"),
]
_CLOCK = (
    r"(?:,?[ t](?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))? ?(?P<half>[ap]m)?"
    r" ?(?P<zone>z|utc|(?P<sign>[+-])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)?)?"
)
_FIELDS = r"(?P<first>\w+)\W+(?P<middle>\w+)\W+(?P<last>\d+)"
_DAY_FIELDS = "first", "middle", "last"


def parse_dates(
    text: pa.Array, day_first: bool | None, zone: str | None = None
) -> tuple[Floats, bool | None]:
    """Each text's days since 1970 on the clocks of `zone`, or NaN, and whether days came first.

    The dates decide the order only if `day_first` is None.
    """
    days = np.full(len(text), np.nan)
    if not matches(text, rf"(?i)\d(?:[-/., ].*|{_MONTH}|\d{{6}})\d").any():
        return days, day_first  # Most categories end here, after one cheap test.
    text = pc.utf8_trim_whitespace(text)
    lower = pc.utf8_lower(text)
    shape = f"^(?:(?:{_WEEKDAY})?(?:{_DAY}){_CLOCK}|{YEAR_AND_MONTH}|{COMPACT})$"
    shaped = matches(lower, shape)
    if not shaped.any():
        return days, day_first
    # ISO 8601, the usual case, is far quicker through Arrow.
    for own in (None, "UTC") if text[0].as_py()[4:5] == "-" else ():
        with suppress(pa.ArrowInvalid):
            text[:100].cast(pa.timestamp("us", own))
            copy_numbers(on_clocks_of(zone, text.cast(pa.timestamp("us", own))), days)
            return days, day_first
    lower = lower if shaped.all() else lower.filter(shaped)
    fields = groups(rewritten(lower, _TO_THREE_FIELDS), f"^{_FIELDS}{_CLOCK}$")
    by_day, by_month = _days(fields)
    if day_first is None:
        lead = np.isnan(by_month).sum() - np.isnan(by_day).sum()
        torn = (by_day != by_month) & ~np.isnan(by_day) & ~np.isnan(by_month)
        doubt = "the day or the month" if not lead and torn.any() else None
        if lead > 0 and not np.isnan(by_day).any() and _may_begin_with_years(fields):
            doubt = "the day or the year"
        if doubt:
            at = int(np.flatnonzero(shaped)[np.argmax(torn)])
            raise AmbiguousSpelling(at, f"may put {doubt} first; write dates as YYYY-MM-DD")
        day_first = bool(lead > 0) if lead else None
    found = by_day if day_first else by_month
    if any(fields["hour"].words):
        found = found + _time_of_day(fields)
    if any(fields["zone"].words):
        instants = (fields["zone"].each(len) > 0) & ~np.isnan(found)
        found[instants] = days_on_clocks_of(zone, found[instants])
    days[shaped] = found
    return days, day_first


def may_be_compact(numbers: Floats, high: float) -> bool:
    """Whether a sample of the numbers, whose largest is `high`, are such as 20240131."""
    if not 1900_00_00 < high <= 9999_99_99:
        return False
    for some in (numbers[:: len(numbers) // 200 + 1], numbers):
        if len(some := some[(some > 0) & (some < 9999_00_00)]):  # The others may say "never".
            in_range = abs(some - 2000_00_00) < 100_00_00
            return bool((in_range & (some % 1_00_00 <= 12_31) & (some % 100 <= 31)).all())
    return False


def _may_begin_with_years(fields: Mapping[str, Group]) -> bool:
    """In `24-01-31` the first field varies less than another, as days do only at months' ends."""
    first, middle, last = (np.unique(fields[name].each(_number)) for name in _DAY_FIELDS)
    fits = first[-1] <= 31 and last[0] >= 1 and last[-1] <= 31
    return bool(fits and first[0] < 28 and len(first) < max(len(middle), len(last)))


def _number(word: str) -> float:
    """A field's number, or its month's. Zero if it is absent."""
    return _MONTHS.index(word[:3]) + 1 if word.isalpha() else float(word or 0)


def _days(fields: Mapping[str, Group]) -> Floats:
    """A line for the reading with days first, and one for that with months first."""
    first, middle, last = (fields[name].each(_number).astype(int) for name in _DAY_FIELDS)
    first_is_name, middle_is_name = (fields[name].each(str.isalpha) > 0 for name in _DAY_FIELDS[:2])
    year_first = first > 31
    month_first = np.array([first_is_name, ~year_first & ~middle_is_name])
    year = np.where(year_first, first, last)
    year = np.where(year < 69, year + 2000, np.where(year < 100, year + 1900, year))
    month = np.where(month_first, first, middle)
    day = np.where(year_first, last, np.where(month_first, middle, first))
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    dates = months.astype("datetime64[D]") + (day - 1)
    exists = (month >= 1) & (month <= 12) & (dates.astype("datetime64[M]") == months)
    return np.where(exists, dates.astype(np.int64), np.nan)


def _time_of_day(fields: Mapping[str, Group]) -> Floats:
    names = "hour", "minute", "second", "zone_hour", "zone_minute"
    hour, minute, second, zone_hour, zone_minute = (fields[name].each(_number) for name in names)
    half = fields["half"].each(("", "am", "pm").index)
    hour = np.where(half, hour % 12 + 12 * (half - 1), hour)
    zone = (zone_hour * 60 + zone_minute) * fields["sign"].each(lambda sign: float(f"{sign}1"))
    return ((hour * 60 + minute - zone) * 60 + second) / 86_400
