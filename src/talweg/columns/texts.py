"""A column's distinct texts: whether they are numbers or dates, and which."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow.compute as pc

from talweg.arrays import Flags, Floats
from talweg.columns.checks import checked
from talweg.columns.column_types import ColumnType, Kind, Numbers, ParseFormat
from talweg.columns.dates import (
    CLOCK,
    COMPACT,
    LIKE_A_DATE,
    NEVER,
    YEAR_AND_MONTH,
    move_centuries,
    parse_dates,
    parse_times,
)
from talweg.columns.levels import Levels, is_null_marker, matches, rewritten
from talweg.columns.numbers import (
    DECIMAL_ADVICE,
    DIGIT,
    AmbiguousSpelling,
    may_count_thousands,
    numbers_and_mark,
)
from talweg.columns.storage import Storage, column_error
from talweg.diagnostics import EXAMPLES, Note, Topic
from talweg.errors import quoted
from talweg.tables.buffers import may_hold
from talweg.tables.table import Column

WITH_UNIT = r"^-?\d[\d,.]* ?\D{1,12}$|^[A-Z]{3} \d[\d,]*[.,]\d+$"
FIRST = {True: "day", False: "month"}
MANY_VALUES = 20  # More distinct numbers than a rating or a short list of codes has.

_SOME_VALUES = 10  # Fewer may share a shape by chance.
_PADDED = r"^\s*0\d"
_SPREADSHEET_ERROR = r"^#[A-Z/0]+[!?]$"
_CODE = r"^[A-Za-z]{1,3}\d+(\.\d+)?$"
_FLAGGED = r"^-?\d[\d,. ]* [a-z]{1,3}$"  # As statistical offices mark an estimate: `74794 e`.
_ATTACHED = r"^[A-Za-z<>~]+ ?(-?\d)|(\d) *[^\d .,%)-]\D*$"
_SO = "column {column:quoted} holds {kind}s, so {count} "
STRAY_WORDS = Topic(_SO + "with a word counted as missing", "cell")
_NO_SUCH_DAY = Topic(_SO + "with no such day counted as missing", "cell")
_LOST_TEXT = Topic(_SO + "lost the text beside the number", "cell")


class Texts:
    """The distinct texts of a column, read as numbers or as dates."""

    def __init__(
        self,
        storage: Storage,
        levels: Levels,
        parsing: ParseFormat,
        column: Column | None,
        is_judged: bool = False,
    ) -> None:
        """Without the `column` that they came from, errors name no row.

        Only a column that `is_judged` for training can learn a format that changes a cell's value.
        """
        self.kind: Kind = "number"
        self._name, self._column, self._is_judged = storage.name, column, is_judged
        self._parsing, self._is_mark_given = parsing, storage.has_given_mark
        self._marks = storage.decimal_marks(parsing.decimal_mark)
        self.levels = levels.without(is_null_marker(levels.text))
        self.text, self.counts = self.levels.text, self.levels.counts[:-1]
        self.has_digit = self._matches(DIGIT) & ~self._matches(_SPREADSHEET_ERROR)
        self.words = ~self.has_digit
        self._parsed: dict[Kind, tuple[Floats, ParseFormat]] = {}

    def _matches(self, pattern: str) -> Flags:
        return matches(self.text, pattern)

    def _values(self, kind: Kind) -> Floats:
        if kind not in self._parsed:
            try:
                values = self._parse_dates() if kind == "date" else self._parse_numbers()
            except AmbiguousSpelling as doubt:
                at = np.arange(len(self.text)) == doubt.position
                raise self.error(at, str(doubt)) from None
            self._parsed[kind] = values
        return self._parsed[kind][0]

    def _parse_dates(self) -> tuple[Floats, ParseFormat]:
        zone, last_year = self._parsing.time_zone, self._parsing.last_year
        days, day_first = parse_dates(self.text, self._parsing.day_first, zone)
        last_year = move_centuries(self.text, days, last_year, may_choose=self._is_judged)
        return days, ParseFormat(day_first, None, zone, last_year=last_year)

    def _parse_numbers(self) -> tuple[Floats, ParseFormat]:
        parsing = replace(self._parsing, time_zone=None)
        if self.are_clocks:
            values = np.full(len(self.text), np.nan)
            values[self.has_digit] = parse_times(self.text.filter(self.has_digit))[0]
            return values, parsing
        text = rewritten(self.text, [(_ATTACHED, r"\1\2")] if parsing.drops_text else [])
        values, mark = numbers_and_mark(text, self._marks, self._is_mark_given)
        is_open = not self._is_mark_given and parsing.decimal_mark != "."
        if is_open and mark == "." and may_count_thousands(text):
            problem = f"may have a decimal point or a thousands point; {DECIMAL_ADVICE}"
            raise self.error(self._matches(r"\d\.\d"), problem)
        for value, word in enumerate(("false", "true")) if self.words.any() else ():
            values[self._matches(f"(?i)^{word}$")] = value
        if self._is_judged and may_hold(text, "%"):
            parsing = replace(parsing, percent=not np.isnan(values[self._matches("%")]).all())
        return values, replace(parsing, decimal_mark=mark)

    @cached_property
    def are_clocks(self) -> bool:
        if self.words.all() or not may_hold(self.text, ":"):
            return False
        return np.array_equal(self._matches(CLOCK), self.has_digit)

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
        return self.have_one_width() or bool(padded.mean() >= 1 / MANY_VALUES)

    def have_one_width(self) -> bool:
        return len(pc.utf8_length(self.text.filter(self.has_digit)).unique()) == 1

    def has_codes(self) -> bool:
        """Such as `V57` beside `250.83`, and too many to be slips among measurements."""
        codes = self._matches(_CODE)
        cells = self.counts[codes].sum()
        least = 0.002 if cells >= _SOME_VALUES else 0.01
        return bool(cells > 1 and (codes.mean() >= least or cells >= 0.01 * self.counts.sum()))

    def looks_like(self, kind: Kind) -> bool:
        share = self.share_of(kind)
        if kind == "date" and share and self.dates_are_compact():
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
        if kind == "date" and (self._matches(f"^(?:{YEAR_AND_MONTH})$") & ~readable).any():
            return False  # Seasons, such as 2012-13.
        if kind == "date" or self.has_fractions():
            return bool(values >= 3 * min(others, (self.words & ~readable).sum() + 1))
        return bool(values >= max(MANY_VALUES, 3 * others) and share >= 0.9)

    def dates_are_compact(self) -> bool:
        return bool(self._matches(f"^{COMPACT}$")[self.readable("date")].all())

    def _nevers(self) -> Flags:
        return self._matches(f"^{NEVER}$")

    def strays_among_numbers(self) -> list[str]:
        """The other texts, if most cells are numbers that do not look like codes."""
        readable = self.readable("number")
        if readable.sum() < 2 or 2 * self.counts[readable].sum() <= self.counts.sum():
            return []
        return [] if self.has_padding() else sorted(self.text.filter(~readable).to_pylist())

    def resemble_dates(self) -> bool:
        return len(self.text) > _SOME_VALUES and bool(self._matches(LIKE_A_DATE).mean() > 0.5)

    def doubt(self, may_refuse: bool, are_keys: bool) -> str | None:
        """What the texts look like, if that is not a category. Plain measurements are refused."""
        # Two levels fit whatever two numbers would.
        if len(self.text) <= 2 or self.has_digit.mean() <= 0.5:
            return None
        bare = self.readable("number")
        with_unit = self._matches(WITH_UNIT) & ~bare
        units = pc.replace_substring_regex(self.text.filter(with_unit), r"[\d,. -]", "").unique()
        attached = with_unit if len(units) <= 3 else self._matches(_FLAGGED)
        is_plain = len(units) <= 3 and with_unit.sum() > max(MANY_VALUES, len(with_unit) / 2)
        if len(self.text) > MANY_VALUES and (attached | bare)[self.has_digit].mean() > 0.9:
            is_plain |= bool((attached if are_keys else self._matches(_FLAGGED)).any())
        if is_plain and may_refuse:
            raise self.error(attached, f"is a number with text attached; {self._remedies()}")
        if self.resemble_dates():
            return "looks like dates, but not in a form that is read, such as YYYY-MM-DD"
        if self._is_mark_given and (self._matches(r"^-?\d+[.,]\d+$") & ~bare).mean() > 0.5:
            return "holds numbers with another mark than that of --decimal"
        most_units = 1 if len(self.text) <= _SOME_VALUES else _SOME_VALUES
        is_common = with_unit.mean() > 0.5 and len(units) <= most_units
        return "holds numbers with text attached" if is_common else None

    def _remedies(self) -> str:
        name = quoted(self._name)
        return f"fit with --numeric {name} to drop the text, or --categorical {name} for codes"

    def column_type(self) -> ColumnType:
        values, parsing = self._values(self.kind), self._parsed[self.kind][1]
        if parsing.percent and (bare := (abs(values) > 0) & ~self._matches("%")).any():
            problem = "has no % sign, unlike the column's other cells or those of training"
            raise self.error(bare, f"{problem}; write it as a percentage")
        return ColumnType(self.kind, parsing)

    def numbers(self, column: Column, notes: list[Note]) -> Numbers:
        """A stray word counts as missing. Stray digits are an error, as they hold a value."""
        kind = self.kind
        stray = ~self.readable(kind)
        if kind == "date" and stray.any() and self.dates_are_compact():
            # Serial numbers may have passed for dates until they ran past the end of a month.
            beyond = stray & self._matches(f"^{COMPACT}$")
            self._count(beyond, _NO_SUCH_DAY, notes)
            stray &= ~self._nevers() & ~beyond
        if (digits := stray & self.has_digit).any():
            raise self._stray_digits(digits)
        self._count(stray, STRAY_WORDS, notes)
        if self._parsing.drops_text and not self.are_clocks:
            self._count(self._matches(_ATTACHED), _LOST_TEXT, notes)
        values = self.levels.per_row(np.append(self._values(kind), np.nan))
        return checked(column, values, self.column_type())

    def _count(self, among: Flags, topic: Topic, notes: list[Note]) -> None:
        if among.any():
            cells, examples = self.counts[among].sum(), self.text.filter(among)[:EXAMPLES]
            notes.append(topic(cells, examples.to_pylist(), column=self._name, kind=self.kind))

    def _stray_digits(self, stray: Flags) -> Exception:
        if self.kind == "date" and (day_first := self.column_type().parsing.day_first) is not None:
            swapped = stray & ~np.isnan(parse_dates(self.text, not day_first)[0])
            if swapped.any():
                return self.error(
                    swapped,
                    f"puts the {FIRST[not day_first]} first, but the column's other dates, or "
                    f"those of training, put the {FIRST[day_first]} first; they cannot be "
                    "written in two ways, so write them as YYYY-MM-DD",
                )
        first = self.text.filter(stray)[:1]
        remedy = f"fit with --categorical {quoted(self._name)}"
        if self.kind == "number" and matches(first, _ATTACHED)[0]:
            remedy = self._remedies()
        elif self.kind == "number" and matches(first, r"^-?[\d.,]+$")[0]:
            remedy = f"{DECIMAL_ADVICE}, or {remedy}"
        problem = f"is not a {self.kind} like the other cells; correct it, name it with --null"
        return self.error(stray, f"{problem}, or {remedy}")

    def error(self, among: Flags, problem: str) -> Exception:
        level = int(np.argmax(among))
        problem = f"{quoted(self.text[level].as_py())} {problem}"
        if self._column is None:
            return column_error(self._name, problem)
        return self._column.error(problem, self.levels.first_row(level))
