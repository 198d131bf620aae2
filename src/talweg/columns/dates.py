"""Dates, timestamps and times of day as people write them, and as a zone's clocks show them."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from talweg.arrays import Flags, Floats
from talweg.columns.levels import flags, matches, rewritten
from talweg.columns.numbers import AmbiguousSpelling
from talweg.errors import TalwegError, quoted
from talweg.tables.buffers import SECONDS_A_DAY, copy_numbers, may_hold

_MONTH = (
    "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
    "(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?"
)
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)(?:s?day|nesday|rsday|urday|s|rs?)?\.?,? "
_NAME, _DAY = rf"\.?[-/ ]?{_MONTH}\.?,?[-/ ]?", r"\d\d?(?:st|nd|rd|th)?"
YEAR_AND_MONTH = r"(?:19|20)\d\d-\d\d|\d\d?/(?:19|20)\d\d"
COMPACT = r"(?:19|20)\d{6}(?:\.0)?"
# Without slashes, a two-digit year needs padding: 1.2.10 is a version.
_SHORT = r"\d\d?/\d\d?/\d\d|(?:(?:[0-2]\d|3[01])[-.]){2}\d\d"
_FORMATS = {
    r"\d{4}[-/.]\d\d?[-/.]\d\d?": "%Y %m %d",
    r"\d\d?[-/.]\d\d?[-/.]\d{4}": "%d %m %Y",
    _SHORT: "%d %m %y",
    r"(?:3[2-9]|[4-9]\d)/\d\d?/\d\d": "%y %m %d",
    COMPACT: "%Y%m%d",
    r"(?:19|20)\d\d-\d\d": "%Y %m",
    r"\d\d?/(?:19|20)\d\d": "%m %Y",
    rf"{_DAY}{_NAME}\d{{4}}": "%d %b %Y",
    rf"{_DAY}{_NAME}\d\d": "%d %b %y",
    rf"(?:3[2-9]|[4-9]\d){_NAME}\d\d": "%y %b %d",
    rf"\d{{4}}{_NAME}{_DAY}": "%Y %b %d",
    rf"{_NAME}{_DAY},?[-/ ]\d{{4}}": "%b %d %Y",
    rf"{_NAME}{_DAY},?[-/ ]\d\d": "%b %d %y",
    rf"{_NAME}(?:19|20)\d\d": "%b %Y",
}
"""A day's shape, and its format once `_TO_FIELDS` has put spaces between its fields.

`strptime` alone would take any width for a field, and so 1.2.3 for a day in the year 1.
"""
_TO_FIELDS = [(r"^(\d{8})\.0$|(\d)(?:st|nd|rd|th)", r"\1\2"), (r"([a-z]{3})[a-z]*", r" \1 ")]
_TO_DAY_AND_TIME = [
    (r"^(\d{8})[t _-](\d\d)(\d\d)(\d\d)?", r"\1 \2:\3:0\4"),  # 20240131T123000
    (r"(\d):(\d\d:\d\d:\d\d)", r"\1 \2"),  # 31JAN2024:12:30:00
    (r" (\d\d:\d\d:\d\d(?: \S+)?) (\d{4})$", r" \2 \1"),  # Wed Jan 31 12:30:00 2024
    (r"  +", " "),
]
_TIME = (
    r"(?P<hour>\d+):(?P<minute>\d\d)(?::(?P<second>\d{1,3}(?:\.\d+)?))? ?(?P<half>[ap]m)? ?"
    r"(?P<zone>z|(?:utc|gmt)?(?:(?P<sign>[+-])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?)"
)
_BETWEEN = "(?:,?[ t]| at )"
_DATE = rf"^(?:{_WEEKDAY})?(?:{'|'.join(_FORMATS)})(?:{_BETWEEN}{_TIME})?$"
CLOCK = r"(?i)^(?:\d+:[0-5]\d:[0-5]\d(?:\.\d+)?|(?:[01]?\d|2[0-4]):[0-5]\d)(?: ?[ap]m)?$"
NEVER = r"(?:0+|-1|9999\d{4})(?:\.0)?"
"""What stands for no date among dates such as 20240131."""
LIKE_A_DATE = rf"(?i)\b{_MONTH}\W*\d|\d\W*{_MONTH}\b|^\d\d(\d\d)?([-/]\d\d){{2}}($|[ t]\d)"
"""Also what `parse_dates` does not read."""
PIECE_OF_A_DATE = rf"{_MONTH}\W*\d|\d(?:[-/.]\d|\W*{_MONTH})"
"""Whatever begins with a word and is read as a date, or is like one, holds this."""
_KNOWN_YEARS = np.arange("2027", "2038", dtype="datetime64[Y]")


def on_clocks_of(zone: str | None, cells: pa.Array) -> pa.Array:
    """None is UTC. Anything but timestamps with a zone stays as it is."""
    if zone in (None, "UTC") or not getattr(cells.type, "tz", None):
        return cells
    try:
        cells = cells.cast(pa.timestamp(cells.type.unit, zone))
        if (weeks := _weeks_to_known_clocks(cells)) is None:
            return pc.local_timestamp(cells)
        return pc.add(pc.local_timestamp(pc.subtract(cells, weeks)), weeks)
    except pa.ArrowInvalid as error:
        raise TalwegError(
            f"{quoted(zone)} is not a known time zone, such as Europe/Paris, UTC or +05:30"
        ) from error


def _weeks_to_known_clocks(cells: pa.Array) -> pa.Array | None:
    """Arrow knows no summer time after 2037, so a later year borrows one with its weekdays."""
    unit, last = f"datetime64[{cells.type.unit}]", _KNOWN_YEARS[-1]
    if (pc.max(cells.cast(pa.int64())).as_py() or 0) < (last + 1).astype(unit).astype(np.int64):
        return None
    years = np.asarray(cells.cast(pa.int64()).fill_null(0)).view(unit).astype(last.dtype)
    own, known = ((x + np.timedelta64(2, "M")).astype("M8[D]") for x in (years, _KNOWN_YEARS))
    by_weekday = np.empty(7, known.dtype)
    by_weekday[known.view(np.int64) % 7] = known  # By the first of March, past any leap day.
    days = (own - by_weekday[own.view(np.int64) % 7]) * (years > last)
    return pa.array(days.astype(f"timedelta64[{cells.type.unit}]"))


def days_on_clocks_of(zone: str | None, utc_days: Floats) -> Floats:
    microseconds = np.rint(utc_days * SECONDS_A_DAY * 1e6).astype(np.int64)
    days = np.empty(len(utc_days))
    copy_numbers(on_clocks_of(zone, pa.array(microseconds, pa.timestamp("us", "UTC"))), days)
    return days


def check_zone(zone: str | None) -> None:
    if zone is not None:
        days_on_clocks_of(zone, np.zeros(1))


def parse_dates(
    text: pa.Array, day_first: bool | None, zone: str | None = None
) -> tuple[Floats, bool | None]:
    """Each text's days since 1970 on the clocks of `zone`, or NaN, and whether days came first.

    The dates decide the order only if `day_first` is None.
    """
    days = np.full(len(text), np.nan)
    if not matches(text, rf"(?i)\d[-/.]\d\d?[-/.]\d|\d{{8}}|{YEAR_AND_MONTH}|{_MONTH}").any():
        return days, day_first  # Most categories and numbers end here, after one cheap test.
    text = pc.utf8_trim_whitespace(text)
    for own in (None, "UTC") if text[0].as_py()[4:5] == "-" else ():  # ISO 8601 is just a cast.
        with suppress(pa.ArrowInvalid):
            text[:100].cast(pa.timestamp("us", own))
            copy_numbers(on_clocks_of(zone, text.cast(pa.timestamp("us", own))), days)
            return days, day_first
    text = pc.utf8_lower(text)
    if not (shaped := matches(text, _DATE)).all():
        text = rewritten(text, _TO_DAY_AND_TIME)
        text = text.filter(shaped := matches(text, _DATE))
    if not len(text):
        return days, day_first
    # Apart, days and times have far fewer distinct values.
    dates = rewritten(text, [(rf"{_BETWEEN}\d+:.*", "")]).dictionary_encode()
    distinct = rewritten(dates.dictionary, [(f"^{_WEEKDAY}", "")])
    by_day, by_month = _days(distinct)[:, dates.indices.to_numpy()]
    if day_first is None:
        lead = np.isnan(by_month).sum() - np.isnan(by_day).sum()
        torn = abs(by_day - by_month) > 0
        doubt = "the day or the month" if not lead and torn.any() else None
        if lead > 0 and not np.isnan(by_day).any() and _may_begin_with_years(distinct):
            doubt = "the day or the year"
        if doubt:
            at = int(np.flatnonzero(shaped)[np.argmax(torn)])
            raise AmbiguousSpelling(at, f"may put {doubt} first; write dates as YYYY-MM-DD")
        day_first = bool(lead > 0) if lead else None
    found = by_day if day_first else by_month
    if may_hold(text, ":"):
        times = rewritten(text, [("^[^:]*$|^[^:]*[ t]", "")]).dictionary_encode()
        seconds, has_zone = (x[times.indices.to_numpy()] for x in parse_times(times.dictionary))
        found += seconds / SECONDS_A_DAY
        if (instants := has_zone & ~np.isnan(found)).any():
            found[instants] = days_on_clocks_of(zone, found[instants])
    days[shaped] = found
    return days, day_first


def _days(text: pa.Array) -> Floats:
    """A row for the reading with days first, and one for that with months first."""
    spaced = pc.utf8_trim_whitespace(rewritten(text, [*_TO_FIELDS, (r"\W+", " ")]))
    days = np.full((2, len(text)), np.nan)
    for shape, form in _FORMATS.items():
        if (fits := matches(text, f"^(?:{shape})$")).any():
            for row, own in zip(days, (form, form.replace("%d %m", "%m %d")), strict=True):
                row[fits] = np.fmax(row[fits], _strptime(spaced.filter(fits), own))
            if not np.isnan(days).all(axis=0).any():
                break
    return days


def _strptime(text: pa.Array, form: str) -> Floats:
    dates = pc.strptime(text, form, "s", error_is_null=True)
    if "%d" in form:
        # Older Arrow rolls 31 February over. Read as a minute, the day comes back as written.
        written = pc.minute(pc.strptime(text, form.replace("%d", "%M"), "s", error_is_null=True))
        dates = pc.if_else(pc.equal(pc.day(dates), written), dates, None)
    copy_numbers(dates, days := np.empty(len(text)))
    return days


def _may_begin_with_years(days: pa.Array) -> bool:
    """In `24-01-31` the first field varies less than another, as days do only at months' ends."""
    if not matches(days, f"^(?:{_SHORT})$").all():
        return False
    fields = pc.split_pattern_regex(days, r"\W").flatten().cast(pa.int8()).to_numpy()
    first, middle, last = map(np.unique, fields.reshape(-1, 3).T)
    fits = first[-1] <= 31 and last[0] >= 1 and last[-1] <= 31
    return bool(fits and first[0] < 28 and len(first) < max(len(middle), len(last)))


def move_centuries(text: pa.Array, days: Floats, last_year: int, may_choose: bool) -> int:
    """Move two-digit years after `last_year` back a century, in place, and return that year.

    `strptime` breaks between 68 and 69. If the years run across that, as births do, the break
    may go to their widest gap.
    """
    if not (days >= (2066 - 1970) * 365.25).any() and last_year == 2068:
        return last_year
    short = np.flatnonzero(~np.isnan(days) & ~matches(text, r"^[^:]*\d{4}| \d{4}$"))
    years = days[short].astype("datetime64[D]").astype("datetime64[Y]").astype(int) + 1970
    if may_choose and len(seen := np.unique(years)) > 2 and seen[-1] - seen[0] > 96:
        widest = np.argmax(np.diff(seen))
        last_year = int(seen[widest : widest + 2].mean())
    days[short[years > last_year]] -= 36_525
    return last_year


def parse_times(text: pa.Array) -> tuple[Floats, Flags]:
    """Seconds since midnight, in UTC for those that have a zone, and which those are.

    Not by `strptime`, which has no fractions, no 24:00 and no durations.
    """
    fields = pc.extract_regex(pc.utf8_lower(text), f"^(?:{_TIME})?$")
    hour, minute, second, hours, minutes = (
        pc.ascii_lpad(fields.field(name), 1, "0").cast(pa.float64()).to_numpy()
        for name in ("hour", "minute", "second", "hours", "minutes")
    )
    am, pm, is_west, is_local = (
        flags(pc.equal(fields.field(name), word))
        for name, word in (("half", "am"), ("half", "pm"), ("sign", "-"), ("zone", ""))
    )
    offset = np.where(is_west, -1, 1) * (hours * 60 + minutes)
    hour = np.where(am | pm, hour % 12 + 12 * pm, hour)
    return (hour * 60 + minute - offset) * 60 + second, ~is_local


def may_be_compact(numbers: Floats, high: float) -> bool:
    """Whether a sample of the numbers, whose largest is `high`, are such as 20240131."""
    if not 1900_00_00 < high <= 9999_99_99:
        return False
    for some in (numbers[:: len(numbers) // 200 + 1], numbers):
        if len(some := some[(some > 0) & (some < 9999_00_00)]):  # The others may say "never".
            in_range = abs(some - 2000_00_00) < 100_00_00
            return bool((in_range & (some % 1_00_00 <= 12_31) & (some % 100 <= 31)).all())
    return False
