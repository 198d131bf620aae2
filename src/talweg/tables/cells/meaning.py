"""What a column means: number, date, category or missing. Decided here, from all its rows."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from talweg.arrays import Flags, Floats
from talweg.errors import TalwegError, counted, listed, quoted
from talweg.tables.arrow_types import family
from talweg.tables.buffers import copy_numbers, may_hold
from talweg.tables.cells.patterns import matches
from talweg.tables.cells.spelled_dates import (
    COMPACT,
    LIKE_A_DATE,
    NEVER,
    PIECE_OF_A_DATE,
    YEAR_AND_MONTH,
    may_be_compact,
    parse_dates,
)
from talweg.tables.cells.spelled_numbers import (
    DIGIT,
    AmbiguousSpelling,
    cast_numbers,
    numbers_and_mark,
    parse_numbers,
)
from talweg.tables.cells.storage_types import Storage, column_error, families
from talweg.tables.cells.time_zones import days_on_clocks_of, on_clocks_of
from talweg.tables.levels import Levels, as_text, is_null_marker, is_plain_text, read_levels
from talweg.tables.names import are_elements
from talweg.tables.notes import EXAMPLES, CountingNote
from talweg.tables.table import Column

Kind = Literal["number", "date"]

LARGEST = 1e150
"""A number's square must not overflow."""

_MANY_VALUES = 20  # More distinct numbers than a rating or a short list of codes has.
_MANY_LEVELS = 100
_SOME_VALUES = 10
_PROBED = 500
_PADDED = r"^\s*0\d"
_SPREADSHEET_ERROR = r"^#[A-Z/0]+[!?]$"
_WITH_UNIT = r"^-?\d[\d,.]* ?\D{1,12}$|^[A-Z]{3} \d[\d,]*[.,]\d+$"
_MAY_BE_A_VALUE = re.compile(
    rf"^(?:[^a-z]*[\d\uff10-\uff19]|[a-z]{{3}} \d|true$|false$)|{PIECE_OF_A_DATE}", re.ASCII
)
"""In lower case: all that might be a number, with or without a unit, or a date."""
_SHORT_TEXT = 1 << 13  # Python looks through so many bytes before Arrow has compiled its patterns.
_CLOCK = r"^\d+:[0-5]\d:[0-5]\d(\.\d+)?$"
_FIRST = {True: "day", False: "month"}
_LAST_DAY = 3_000_000  # After the year 9999. Databases write an infinite date as the largest.


@dataclass(frozen=True)
class Habits:
    """How the training files spelled a column. It settles what a later file leaves open."""

    day_first: bool | None = None
    decimal_mark: str | None = None
    time_zone: str | None = None
    """The zone whose clocks give an instant its date and hour. None is UTC."""


_NO_HABITS = Habits()


@dataclass(frozen=True)
class Reading:
    """One way to read a column."""

    kind: Kind | Literal["category", "ids"]
    habits: Habits = _NO_HABITS
    """Those that made a difference."""

    def fits(self, other: "Reading") -> bool:
        """Whether cells that were read in this way would come out the same in the other."""
        own, others = self.habits, other.habits
        if (self.kind, own.time_zone) != (other.kind, others.time_zone):
            return False
        choices = {own.day_first, others.day_first}, {own.decimal_mark, others.decimal_mark}
        return all(len(choice - {None}) < 2 for choice in choices)


NUMBER, CATEGORY, IDS = Reading("number"), Reading("category"), Reading("ids")


@dataclass(frozen=True)
class Numbers:
    values: Floats
    """NaN where missing. Dates are days since 1970."""
    reading: Reading
    low: float
    high: float
    text: Levels | None = None
    """The distinct texts, if it took a look at those to find that they are numbers."""


def interpret(column: Column, notes: list[str], zone: str | None = None) -> Numbers | Levels:
    """Read a training column as whatever its type and its cells show it to be."""
    storage = Storage.of(column)
    if "category" in storage.families:
        return read_levels(column)
    reading = plain_reading(storage, zone)
    numbers = None if storage.declared_text else _plain(column, reading, allow_padding=False)
    # A bare array of numbers gets a coefficient for each column, as scikit-learn expects.
    if numbers and (
        not may_be_compact(numbers.values, numbers.high) or are_elements(column.table.names)
    ):
        return numbers
    levels = read_levels(column)
    text = _judged(storage, levels, zone, notes, column)
    return levels if text is None else replace(text.numbers(column, notes), text=levels)


def plain_numbers(values: Floats, low: float, high: float) -> Numbers | None:
    """What `interpret` makes of typed numbers with these extremes, if they are nothing else."""
    is_plain = -LARGEST <= low <= high <= LARGEST and not may_be_compact(values, high)
    return Numbers(values, NUMBER, low, high) if is_plain else None


def judge(storage: Storage, levels: Levels, zone: str | None, notes: list[str]) -> Reading:
    """What `interpret` makes of a column with these distinct values."""
    text = None if "category" in storage.families else _judged(storage, levels, zone, notes, None)
    return CATEGORY if text is None else text.reading()


def plain_reading(storage: Storage, zone: str | None) -> Reading:
    if storage.families == {"date"}:
        return Reading("date", Habits(time_zone=zone or storage.time_zone))
    return NUMBER


def _judged(
    storage: Storage, levels: Levels, zone: str | None, notes: list[str], column: Column | None
) -> "_Text | None":
    """The texts if they are numbers or dates."""
    if _is_plainly_text(storage, levels):
        return None
    text = _Text(storage, levels, Habits(time_zone=zone or storage.time_zone), column)
    if text.looks_like("date"):
        text.kind = "date"
        return text
    count, declared = len(levels.values), storage.declared_text
    if text.looks_like("number") and not text.has_padding():  # noqa: SIM102
        # Whoever stored numbers as text meant codes, unless they are plainly measurements.
        if not declared or (text.has_fractions() and count > _MANY_LEVELS):
            return text
    outcome = f"it was read as a category with {counted(count, 'level')}"
    doubt = text.doubt(may_refuse=not declared)
    expected_levels = _MANY_LEVELS * (10 if storage.typed and not storage.is_mixed else 1)
    if count > expected_levels and text.share_of("number") > 0.25:
        notes.append(
            f"column {quoted(storage.name)} looks numeric, but is stored as text or holds codes; "
            f"{outcome}"
        )
    elif not declared and (strays := text.strays_among_numbers()):
        notes.append(
            f"column {quoted(storage.name)} holds mostly numbers, but also {listed(strays)}; "
            f"{outcome}, and --null would make it a number"
        )
    elif doubt:
        notes.append(f"column {quoted(storage.name)} {doubt}; {outcome}")
    return None


def _is_plainly_text(storage: Storage, levels: Levels) -> bool:
    """A look at a few distinct values can rule out that most are numbers or dates."""
    if len(levels.values) < _PROBED and levels.text.nbytes < _SHORT_TEXT:
        return not any(_MAY_BE_A_VALUE.search(text.lower()) for text in levels.text.to_pylist())
    if len(levels.values) < _PROBED * 10:
        return False
    probe = as_text(levels.values[:: len(levels.values) // _PROBED])
    with suppress(AmbiguousSpelling):
        readings = parse_numbers(probe, storage.decimal_marks()), parse_dates(probe, None)[0]
        has_unit = matches(probe, _WITH_UNIT)
        has_date = matches(probe, LIKE_A_DATE)
        is_read = ~np.isnan(readings).all(axis=0)
        return bool(is_read.mean() < 0.05 and (has_unit | has_date).mean() < 0.25)
    return False


def read_numbers(column: Column, reading: Reading, notes: list[str], advice: str | None) -> Numbers:
    """Read a column that has to hold numbers or dates.

    `advice` is for when it holds none. Without any, that is no error.
    """
    found, kind = families(column), reading.kind
    if found and found <= {"number", "date"} and found != {kind}:
        cells = read_levels(column).text
        if not len(cells):  # pandas makes floats of an empty column.
            return _checked(column, np.full(column.table.rows, np.nan), reading)
        if kind != "date" or not matches(cells, f"^(?:{COMPACT}|{NEVER})$").any():
            types = listed({str(part.type) for part in column.parts})
            problem = f"expected {kind}s, but its type is {types}"
            raise column.error(f"{problem}; {advice or 'store it alike in all files'}")
    if numbers := _plain(column, reading, allow_padding=True):
        return numbers
    text = _Text(Storage.of(column), read_levels(column), reading.habits, column)
    text.kind = "date" if kind == "date" else "number"
    if advice and kind == "number":
        text.read_clocks()
    # One part of a longer table may hold nothing but stray words.
    if advice and column.table.is_whole and text.words.any() and not text.readable(text.kind).any():
        raise text.error(text.words, _none_is(kind, advice))
    return text.numbers(column, notes)


def read_as_trained(
    column: Column, trained: Reading, notes: list[str], earlier: Sequence[str]
) -> Floats:
    """Read one part of a column to be scored. The `earlier` parts' notes say what they found."""
    name, reading, table = column.name, trained, column.table
    for order in _FIRST if trained.kind == "date" else ():
        if _order_note(name, order) in earlier:
            reading = replace(trained, habits=replace(trained.habits, day_first=order))
    advice = "it held such values in training"
    try:
        numbers = read_numbers(column, reading, notes, advice)
    except TalwegError:
        is_open = reading.kind == "date" and reading.habits.day_first is None
        if not (is_open and (settled := _as_a_later_part_shows(column, reading))):
            raise
        numbers = read_numbers(column, settled, notes, advice)
    if trained.habits.day_first is None and (found := numbers.reading.habits.day_first) is not None:
        notes.append(_order_note(name, found))
    if table.is_last and table.first_row and np.isnan(numbers.low):
        refuse_words(name, trained.kind, [*earlier, *notes], table.first_row + table.rows, advice)
    return numbers.values


def _as_a_later_part_shows(column: Column, reading: Reading) -> Reading | None:
    """With the order of day and month, which one part's dates may leave open."""
    for part in () if column.table.is_last else column.table.all_parts():
        if part.first_row > column.table.first_row:
            with suppress(TalwegError):
                found = read_numbers(part.column(column.name), reading, [], None).reading
                if found.habits.day_first is not None:
                    return found
    return None


def refuse_words(name: str, kind: str, notes: Sequence[str], cells: int, advice: str) -> None:
    """If the `notes` of a column's parts count this many words, which no one part can tell."""
    about = _words_note(name, kind, 0, []).about
    words = [note for note in notes if isinstance(note, CountingNote) and note.about == about]
    if sum(note.total for note in words) >= cells:
        raise column_error(name, f"{quoted(words[0].examples[0])} {_none_is(kind, advice)}")


def _none_is(kind: str, advice: str) -> str:
    return f"is not a {kind}, nor is any other cell; {advice}"


def _order_note(name: str, day_first: bool) -> str:
    return f"column {quoted(name)} was read with the {_FIRST[day_first]} first, as its dates show"


def _words_note(name: str, kind: str, cells: int, examples: Sequence[str]) -> CountingNote:
    subject, outcome = (
        f"column {quoted(name)} holds {kind}s, so ",
        " with a word counted as missing: ",
    )
    return CountingNote(subject, cells, "cell", outcome, examples)


def _plain(column: Column, reading: Reading, allow_padding: bool) -> Numbers | None:
    """The quick way: typed values, or text that Arrow can cast. None if any cell needs more."""
    kind, habits = reading.kind, reading.habits
    if not families(column) <= ({kind, "text"} if kind == "number" else {kind}):
        return None
    values, start, mark = np.empty(column.table.rows), 0, None
    for chunk in column.chunks():
        out = values[start : start + len(chunk)]
        start += len(chunk)
        if family(chunk.type) in (kind, "null"):
            copy_numbers(on_clocks_of(habits.time_zone, chunk), out)
            continue
        text = chunk if is_plain_text(chunk.type) else chunk.cast(pa.string())
        if mark is None and may_hold(text, "."):
            mark = "."
            if Storage.of(column).decimal_marks(habits.decimal_mark) != {mark}:
                return None
        if not cast_numbers(text, out, column.table.nulls, allow_padding):
            return None
    return _checked(column, values, Reading(kind, replace(habits, decimal_mark=mark)))


def _checked(column: Column, values: Floats, reading: Reading) -> Numbers:
    kind = reading.kind
    if column.table.nulls:
        values[np.isin(values, _marker_values(column, values, reading))] = np.nan
    low = float(np.fmin.reduce(values, initial=np.nan))
    high = float(np.fmax.reduce(values, initial=np.nan))
    largest = LARGEST if kind == "number" else _LAST_DAY
    if low < -largest or high > largest:
        row = int(np.argmax(np.abs(values) > largest))
        raise column.error(
            f"{values[row]} is infinite, or absurd for a {kind}; "
            f"correct it, or pass --null={values[row]} to count it as missing",
            row,
        )
    return Numbers(values, reading, low, high)


def _marker_values(column: Column, values: Floats, reading: Reading) -> Floats:
    """The user's null markers as the values that a typed column would hold for them."""
    dates = _marker_dates(column, values, reading.habits) if reading.kind == "date" else np.empty(0)
    instants = days_on_clocks_of(reading.habits.time_zone, dates[~np.isnan(dates)])
    return np.concatenate([_marker_numbers(tuple(column.table.nulls)), dates, instants])


@lru_cache
def _marker_numbers(markers: tuple[str, ...]) -> Floats:
    numbers = parse_numbers(pa.array(markers, pa.string()), {"."})
    numbers = np.append(numbers, [float(word) for word in markers if word in ("inf", "-inf")])
    with np.errstate(over="ignore"):
        singles = numbers.astype(np.float32)
    return np.append(numbers[~np.isnan(numbers)], singles[np.isfinite(singles)])


def without_markers(numbers: np.ndarray, nulls: Sequence[str]) -> np.ndarray:
    """Typed numbers, with NaN for the user's null markers. They are not changed in place."""
    if nulls and len(markers := _marker_numbers(tuple(nulls))):
        return np.where(np.isin(numbers, markers), np.nan, numbers)
    return numbers


def _marker_dates(column: Column, values: Floats, habits: Habits) -> Floats:
    """A marker puts its day and month in the column's own order, if it can."""
    markers, order = pa.array(column.table.nulls, pa.string()), bool(habits.day_first)
    own, other = (parse_dates(markers, day_first)[0] for day_first in (order, not order))
    torn = abs(own - other) > 0
    if habits.day_first is None and torn.any():
        torn &= np.isin(own, values) | np.isin(other, values)
        if torn.any():
            marker = quoted(column.table.nulls[int(np.argmax(torn))])
            raise column.error(
                f"--null {marker} may put the day or the month first; write it as YYYY-MM-DD"
            )
    return np.where(np.isnan(own), other, own)


class _Text:
    """The distinct texts of a column, read as numbers or as dates."""

    def __init__(
        self, storage: Storage, levels: Levels, habits: Habits, column: Column | None
    ) -> None:
        """Without the `column` that they came from, errors name no row."""
        self.kind: Kind = "number"
        self._name, self._column, self._zone = storage.name, column, habits.time_zone
        self._day_first, self._mark = habits.day_first, habits.decimal_mark
        self._marks = storage.decimal_marks(habits.decimal_mark)
        self.levels = levels.without(is_null_marker(levels.text))
        self.text, self.counts = self.levels.text, self.levels.counts[:-1]
        self.has_digit = self._matches(DIGIT) & ~self._matches(_SPREADSHEET_ERROR)
        self.words = ~self.has_digit
        self._readings: dict[Kind, Floats] = {}

    def _matches(self, pattern: str) -> Flags:
        return matches(self.text, pattern)

    def _values(self, kind: Kind) -> Floats:
        if kind not in self._readings:
            try:
                if kind == "date":
                    values, self._day_first = parse_dates(self.text, self._day_first, self._zone)
                else:
                    values, self._mark = numbers_and_mark(self.text, self._marks)
                    values[self._matches("(?i)^true$")] = 1
                    values[self._matches("(?i)^false$")] = 0
            except AmbiguousSpelling as doubt:
                at = np.arange(len(self.text)) == doubt.position
                raise self.error(at, str(doubt)) from None
            self._readings[kind] = values
        return self._readings[kind]

    def read_clocks(self) -> None:
        """Take `11:59:06` for the seconds that a typed time holds, if all values are like it."""
        clocks = self._matches(_CLOCK)
        if clocks.any() and np.array_equal(clocks, self.has_digit):
            fields = pc.split_pattern(self.text.filter(clocks), ":").flatten().cast(pa.float64())
            self._readings["number"] = values = np.full(len(clocks), np.nan)
            values[clocks] = fields.to_numpy().reshape(-1, 3) @ [3600, 60, 1]

    def readable(self, kind: Kind) -> Flags:
        return ~np.isnan(self._values(kind))

    def share_of(self, kind: Kind) -> float:
        """Of the cells that have a digit, those that can be read."""
        if not self.has_digit.any():
            return 0.0
        return self.counts[self.readable(kind)].sum() / self.counts[self.has_digit].sum()

    def has_fractions(self) -> bool:
        values = self._values("number")
        return bool((values > np.floor(values)).any())

    def has_padding(self) -> bool:
        """Leading zeros mark codes, as in `020`, unless they are a slip among plain numbers."""
        padded = self._matches(_PADDED)
        if not padded.any() or self.has_fractions():
            return False
        one_width = len(pc.utf8_length(self.text.filter(self.has_digit)).unique()) == 1
        return one_width or bool(padded.mean() >= 1 / _MANY_VALUES)

    def looks_like(self, kind: Kind) -> bool:
        share = self.share_of(kind)
        if kind == "date" and share and self._dates_are_compact():
            # A few codes may all spell dates by chance, and so may many among other numbers.
            dates = self.readable(kind)
            strays = self.has_digit & ~dates & ~self._nevers()
            return bool(dates.sum() > max(_SOME_VALUES, 3 * self.words.sum()) and not strays.any())
        if share < 0.5:
            return False
        readable = self.readable(kind)
        values, others = readable.sum(), (~readable & ~self._matches(_SPREADSHEET_ERROR)).sum()
        if others == 0:
            return True
        if kind == "date" and (self._matches(f"^{YEAR_AND_MONTH}$") & ~readable).any():
            return False  # Seasons, such as 2012-13.
        if kind == "date" or self.has_fractions():
            return bool(values >= 3 * min(others, (self.words & ~readable).sum() + 1))
        return bool(values >= max(_MANY_VALUES, 3 * others) and share >= 0.9)

    def _dates_are_compact(self) -> bool:
        return bool(self._matches(f"^{COMPACT}$")[self.readable("date")].all())

    def _nevers(self) -> Flags:
        return self._matches(f"^{NEVER}$")

    def strays_among_numbers(self) -> list[str]:
        """The other texts, if most cells are numbers that do not look like codes."""
        readable = self.readable("number")
        if readable.sum() < 2 or 2 * self.counts[readable].sum() <= self.counts.sum():
            return []
        return [] if self.has_padding() else sorted(self.text.filter(~readable).to_pylist())

    def doubt(self, may_refuse: bool) -> str | None:
        """What the texts look like, if that is not a category. Plain measurements are refused."""
        # Two levels fit whatever two numbers would.
        if len(self.text) <= 2 or self.has_digit.mean() <= 0.5:
            return None
        with_unit = self._matches(_WITH_UNIT)
        units = pc.replace_substring_regex(self.text.filter(with_unit), r"[\d,. -]", "").unique()
        is_plain = with_unit.sum() > max(_MANY_VALUES, len(with_unit) / 2) and len(units) <= 3
        if is_plain and may_refuse:
            raise self.error(
                with_unit,
                "is a number with text attached; remove the text, or pass "
                f"--categorical {quoted(self._name)} if these are codes",
            )
        are_few = len(self.text) <= _SOME_VALUES
        if not are_few and self._matches(LIKE_A_DATE).mean() > 0.5:
            return "looks like dates, but not in a form that is read, such as YYYY-MM-DD"
        if with_unit.mean() > 0.5 and len(units) <= (1 if are_few else _SOME_VALUES):
            return "holds numbers with text attached"
        return None

    def reading(self) -> Reading:
        self._values(self.kind)
        if self.kind == "date":
            return Reading("date", Habits(self._day_first, None, self._zone))
        return Reading("number", Habits(decimal_mark=self._mark))

    def numbers(self, column: Column, notes: list[str]) -> Numbers:
        """A stray word counts as missing. Stray digits are an error, as they hold a value."""
        kind = self.kind
        stray = ~self.readable(kind)
        if kind == "date" and stray.any() and self._dates_are_compact():
            stray &= ~self._nevers()
        if (stray & self.has_digit).any():
            if kind == "date" and (day_first := self._day_first) is not None:
                swapped = stray & ~np.isnan(parse_dates(self.text, not day_first)[0])
                if swapped.any():
                    raise self.error(
                        swapped,
                        f"puts the {_FIRST[not day_first]} first, but the column's other dates, or "
                        f"those of training, put the {_FIRST[day_first]} first; they cannot be "
                        "written in two ways, so write them as YYYY-MM-DD",
                    )
            raise self.error(
                stray & self.has_digit,
                f"is not a {kind} like the other cells; correct it, name it with --null, "
                f"or fit with --categorical {quoted(self._name)}",
            )
        if stray.any():
            examples = self.text.filter(stray)[:EXAMPLES].to_pylist()
            notes.append(_words_note(self._name, kind, self.counts[stray].sum(), examples))
        values = self.levels.per_row(np.append(self._values(kind), np.nan))
        return _checked(column, values, self.reading())

    def error(self, among: Flags, problem: str) -> Exception:
        level = int(np.argmax(among))
        problem = f"{quoted(self.text[level].as_py())} {problem}"
        if self._column is None:
            return column_error(self._name, problem)
        return self._column.error(problem, self.levels.first_row(level))
