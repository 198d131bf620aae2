"""What a column means: number, date, category or missing. Decided here, from all its rows."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from talweg.arrays import Flags, Floats
from talweg.errors import counted, listed, quoted
from talweg.tables.arrow_types import Family, family
from talweg.tables.buffers import copy_numbers
from talweg.tables.levels import NULL_MARKERS, Levels, as_text, flags, is_null_marker, read_levels
from talweg.tables.spelled_dates import parse_dates
from talweg.tables.spelled_numbers import DIGIT, AmbiguousSpelling, parse_numbers
from talweg.tables.table import Column

Kind = Literal["number", "date"]

LARGEST = 1e150
"""A number's square must not overflow."""

_MANY_VALUES = 20  # More distinct numbers than a rating or a short list of codes has.
_MANY_LEVELS = 100
_PROBED = 500
_PADDED = r"^\s*0\d"
_SPREADSHEET_ERROR = r"^#[A-Z/0]+[!?]$"
_WITH_UNIT = r"^-?\d[\d,.]*( \D{1,12}|[.,]\d+\D{1,12})$|^[A-Z]{3} \d[\d,]*[.,]\d+$"
_LAST_DAY = 3_000_000  # After the year 9999. Databases write an infinite date as the largest.


@dataclass(frozen=True)
class Numbers:
    values: Floats
    """NaN where missing. Dates are days since 1970."""
    kind: Kind
    low: float
    high: float
    day_first: bool | None = None


@dataclass(frozen=True)
class Habits:
    """How the training files spelled a column. It settles what a later file leaves open."""

    day_first: bool | None = None
    decimal_mark: str | None = None


_NO_HABITS = Habits()


def families(column: Column) -> set[Family]:
    return {family(part.type) for part in column.parts} - {"null"}


def interpret(column: Column, notes: list[str]) -> Numbers | Levels:
    """Read a training column as whatever its type and its cells show it to be."""
    found = families(column)
    if "category" in found:
        return read_levels(column)
    kind: Kind = "date" if found == {"date"} else "number"
    declared_text = any(part.typed and family(part.type) == "text" for part in column.parts)
    if not declared_text and (values := _plain(column, kind, None)) is not None:
        return _checked(column, values, kind)
    levels = read_levels(column)
    if _is_plainly_text(column, levels):
        return levels
    text = _Text(column, levels)
    if text.looks_like("date"):
        return text.numbers("date", notes)
    if text.looks_like("number") and not text.has_padding():  # noqa: SIM102
        # Whoever stored numbers as text meant codes, unless they are plainly measurements.
        if not declared_text or (text.has_fractions() and len(levels.values) > _MANY_LEVELS):
            return text.numbers("number", notes)
    expected_levels = _MANY_LEVELS * (10 if column.typed and not column.is_mixed else 1)
    if len(levels.values) > expected_levels and text.share_of("number") > 0.25:
        notes.append(
            f"column {quoted(column.name)} looks numeric, but is stored as text or holds codes; "
            f"it was read as a category with {counted(len(levels.values), 'level')}"
        )
    if not declared_text:
        text.refuse_units()
    return levels


def _is_plainly_text(column: Column, levels: Levels) -> bool:
    """A few of a column's many distinct values can rule out that most are numbers or dates."""
    if len(levels.values) < _PROBED * 10:
        return False
    probe = as_text(levels.values[:: len(levels.values) // _PROBED])
    with suppress(AmbiguousSpelling):
        readings = parse_numbers(probe, column.decimal_marks()), parse_dates(probe, None)[0]
        has_unit = flags(pc.match_substring_regex(probe, _WITH_UNIT))
        return bool(np.mean(~np.isnan(readings).all(axis=0) | has_unit) < 0.05)
    return False


def read_numbers(
    column: Column,
    kind: Kind,
    notes: list[str],
    habits: Habits = _NO_HABITS,
    advice: str = "it held such values in training",
) -> Numbers:
    """Read a column that has to hold numbers or dates. `advice` is for when it holds none."""
    found = families(column)
    if found and found <= {"number", "date"} and found != {kind}:
        if not read_levels(column).counts[:-1].any():  # pandas makes floats of an empty column.
            return _checked(column, np.full(column.table.rows, np.nan), kind)
        types = listed({str(part.type) for part in column.parts})
        raise column.error(f"expected {kind}s, but its type is {types}; {advice}")
    if (values := _plain(column, kind, habits)) is not None:
        return _checked(column, values, kind)
    text = _Text(column, read_levels(column), habits)
    if text.words.any() and not text.readable(kind).any():
        raise text.error(text.words, f"is not a {kind}, nor is any other cell; {advice}")
    return text.numbers(kind, notes)


def _plain(column: Column, kind: Kind, habits: Habits | None) -> Floats | None:
    """The quick way: typed values, or text that Arrow can cast. None if any cell needs more.

    With no `habits` the column is not yet known to hold numbers, so leading zeros need more too.
    """
    if not families(column) <= ({kind, "text"} if kind == "number" else {kind}):
        return None
    values, start = np.empty(column.table.rows), 0
    has_points = column.decimal_marks((habits or _NO_HABITS).decimal_mark) == {"."}
    for chunk in column.chunks():
        out = values[start : start + len(chunk)]
        start += len(chunk)
        if family(chunk.type) in (kind, "null"):
            copy_numbers(chunk, out)
            continue
        text = chunk.cast(pa.string())
        if not has_points and pc.any(pc.match_substring(text, ".")).as_py():
            return None
        if not _cast_text(text, out, column.table.nulls, allow_padding=habits is not None):
            return None
    return values


def _cast_text(text: pa.Array, out: Floats, nulls: Sequence[str], allow_padding: bool) -> bool:
    numbers = _cast(text)
    if numbers is None:
        text = pc.ascii_trim_whitespace(text)
        markers = [case(word) for word in NULL_MARKERS for case in (str.lower, str.upper)]
        is_null = pc.is_in(text, pa.array([*markers, *nulls]))
        numbers = _cast(pc.if_else(is_null, None, text))
    if numbers is None:
        return False
    copy_numbers(numbers, out)
    return allow_padding or not (flags(pc.starts_with(text, "0")) & (out >= 1)).any()


def _cast(text: pa.Array) -> pa.Array | None:
    with suppress(pa.ArrowInvalid):
        text[:100].cast(pa.float64())  # A failing cast does not stop at the first failure.
        return text.cast(pa.float64())
    return None


def _checked(column: Column, values: Floats, kind: Kind, day_first: bool | None = None) -> Numbers:
    if column.table.nulls:
        values[np.isin(values, _marker_values(column.table.nulls, kind))] = np.nan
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
    return Numbers(values, kind, low, high, day_first)


def _marker_values(markers: Sequence[str], kind: Kind) -> Floats:
    """The user's null markers as the values that a typed column would hold for them."""
    text = pa.array(markers, pa.string())
    numbers = parse_numbers(text, {"."})
    numbers = np.append(numbers, [float(word) for word in markers if word in ("inf", "-inf")])
    with np.errstate(over="ignore"):
        singles = numbers.astype(np.float32)
    dates = parse_dates(text, day_first=True)[0] if kind == "date" else np.empty(0)
    return np.concatenate([numbers, singles[np.isfinite(singles)], dates])


class _Text:
    """The distinct texts of a column, read as numbers or as dates."""

    def __init__(self, column: Column, levels: Levels, habits: Habits = _NO_HABITS) -> None:
        self.column, self.day_first = column, habits.day_first
        self._marks = column.decimal_marks(habits.decimal_mark)
        self.levels = levels.without(is_null_marker(levels.text))
        self.text, self.counts = self.levels.text, self.levels.counts[:-1]
        self.has_digit = self._matches(DIGIT) & ~self._matches(_SPREADSHEET_ERROR)
        self.words = ~self.has_digit
        self._readings: dict[Kind, Floats] = {}

    def _matches(self, pattern: str) -> Flags:
        return flags(pc.match_substring_regex(self.text, pattern))

    def _values(self, kind: Kind) -> Floats:
        if kind not in self._readings:
            try:
                if kind == "date":
                    values, self.day_first = parse_dates(self.text, self.day_first)
                else:
                    values = parse_numbers(self.text, self._marks)
                    values[self._matches("(?i)^true$")] = 1
                    values[self._matches("(?i)^false$")] = 0
            except AmbiguousSpelling as doubt:
                at = np.arange(len(self.text)) == doubt.position
                raise self.error(at, str(doubt)) from None
            self._readings[kind] = values
        return self._readings[kind]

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
        if share < 0.5:
            return False
        readable = self.readable(kind)
        values, others = readable.sum(), (~readable & ~self._matches(_SPREADSHEET_ERROR)).sum()
        if others == 0:
            return True
        if kind == "date" or self.has_fractions():
            return bool(values >= 3 * min(others, (self.words & ~readable).sum() + 1))
        return bool(values >= max(_MANY_VALUES, 3 * others) and share >= 0.9)

    def refuse_units(self) -> None:
        with_unit = self._matches(_WITH_UNIT)
        units = pc.replace_substring_regex(self.text.filter(with_unit), r"[\d,. -]", "").unique()
        if with_unit.sum() > max(_MANY_VALUES, len(with_unit) / 2) and len(units) <= 3:
            raise self.error(
                with_unit,
                "is a number with text attached; remove the text, or pass "
                f"--categorical {quoted(self.column.name)} if these are codes",
            )

    def numbers(self, kind: Kind, notes: list[str]) -> Numbers:
        """A stray word counts as missing. Stray digits are an error, as they hold a value."""
        stray = ~self.readable(kind)
        if (stray & self.has_digit).any():
            raise self.error(
                stray & self.has_digit,
                f"is not a {kind} like the other cells; correct it, name it with --null, "
                f"or fit with --categorical {quoted(self.column.name)}",
            )
        if stray.any():
            notes.append(
                f"column {quoted(self.column.name)} holds {kind}s, so "
                f"{counted(int(self.counts[stray].sum()), 'cell')} with a word counted as missing: "
                f"{listed(self.text.filter(stray)[:6].to_pylist())}"
            )
        values = self.levels.per_row(np.append(self._values(kind), np.nan))
        return _checked(self.column, values, kind, self.day_first)

    def error(self, among: Flags, problem: str) -> Exception:
        level = int(np.argmax(among))
        row = self.levels.first_row(level)
        return self.column.error(f"{quoted(self.text[level].as_py())} {problem}", row)
