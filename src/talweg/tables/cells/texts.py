"""A column's distinct texts: whether they are numbers or dates, and which."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from talweg.arrays import Flags, Floats
from talweg.errors import quoted
from talweg.tables.cells.checks import checked
from talweg.tables.cells.patterns import matches
from talweg.tables.cells.readings import Habits, Kind, Numbers, Reading
from talweg.tables.cells.spelled_dates import (
    COMPACT,
    LIKE_A_DATE,
    NEVER,
    YEAR_AND_MONTH,
    parse_dates,
)
from talweg.tables.cells.spelled_numbers import (
    DIGIT,
    AmbiguousSpelling,
    numbers_and_mark,
)
from talweg.tables.cells.storage_types import Storage, column_error
from talweg.tables.levels import Levels, is_null_marker
from talweg.tables.notes import EXAMPLES, CountingNote
from talweg.tables.table import Column

WITH_UNIT = r"^-?\d[\d,.]* ?\D{1,12}$|^[A-Z]{3} \d[\d,]*[.,]\d+$"
FIRST = {True: "day", False: "month"}

_MANY_VALUES = 20  # More distinct numbers than a rating or a short list of codes has.
_SOME_VALUES = 10
_PADDED = r"^\s*0\d"
_SPREADSHEET_ERROR = r"^#[A-Z/0]+[!?]$"
_CLOCK = r"^\d+:[0-5]\d:[0-5]\d(\.\d+)?$"


class Texts:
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
        with_unit = self._matches(WITH_UNIT)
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
                        f"puts the {FIRST[not day_first]} first, but the column's other dates, or "
                        f"those of training, put the {FIRST[day_first]} first; they cannot be "
                        "written in two ways, so write them as YYYY-MM-DD",
                    )
            raise self.error(
                stray & self.has_digit,
                f"is not a {kind} like the other cells; correct it, name it with --null, "
                f"or fit with --categorical {quoted(self._name)}",
            )
        if stray.any():
            examples = self.text.filter(stray)[:EXAMPLES].to_pylist()
            notes.append(words_note(self._name, kind, self.counts[stray].sum(), examples))
        values = self.levels.per_row(np.append(self._values(kind), np.nan))
        return checked(column, values, self.reading())

    def error(self, among: Flags, problem: str) -> Exception:
        level = int(np.argmax(among))
        problem = f"{quoted(self.text[level].as_py())} {problem}"
        if self._column is None:
            return column_error(self._name, problem)
        return self._column.error(problem, self.levels.first_row(level))


def words_note(name: str, kind: str, cells: int, examples: Sequence[str]) -> CountingNote:
    subject, outcome = (
        f"column {quoted(name)} holds {kind}s, so ",
        " with a word counted as missing: ",
    )
    return CountingNote(subject, cells, "cell", outcome, examples)
