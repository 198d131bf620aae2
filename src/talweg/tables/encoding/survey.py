"""What a column holds in some parts of a table, and the verdict on it when all are merged.

Each part reads a column in the way that its own cells suggest. The verdict comes from all parts'
evidence together, and parts that read the column in another way have to be read again.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.errors import TalwegError
from talweg.tables.cells.identifiers import CYCLES, SAMPLED, are_numbered_rows, naming
from talweg.tables.cells.meaning import interpret, judge, plain_numbers, plain_reading
from talweg.tables.cells.readings import (
    CATEGORY,
    CODES,
    DECLARED_NUMBER,
    IDS,
    NUMBER,
    Numbers,
    Reading,
)
from talweg.tables.cells.storage_types import DOUBLES, Storage, column_error, families
from talweg.tables.cells.values import read_numbers
from talweg.tables.encoding.calendar import FIRST_DATES, ROWS_A_LEVEL, count_calendar
from talweg.tables.encoding.level_counts import LevelCounts, merge_counts
from talweg.tables.encoding.moments import Distribution, Moments
from talweg.tables.hashing import mixed
from talweg.tables.levels import Levels, read_levels
from talweg.tables.notes import CountingNote, add_notes
from talweg.tables.table import Column

_PANDAS_INDEX = re.compile(r"__index_level_\d+__|Unnamed: 0")
_AS_EVIDENCE = 1_024  # Of texts that are not to become levels, the commonest to keep.

Summary = TypeVar("Summary")


class Wish(NamedTuple):
    """What is asked of a column."""

    reading: Reading | None = None
    """The verdict so far, or the user's."""
    categorical: bool = False
    spline: bool = False
    time_zone: str | None = None


class Survey(NamedTuple):
    """Its summaries are None where no part was read in the way that they describe."""

    storage: Storage
    rows: int
    readings: frozenset[Reading] = frozenset()
    """Those of the parts that have any cell."""
    levels: LevelCounts | None = None
    moments: Moments | None = None
    unweighted: Moments | None = None
    distribution: Distribution | None = None
    calendar: Integers | None = None
    first_dates: Floats | None = None
    id_sample: Integers | None = None
    """If all cells are whole numbers with a telling name: their smallest hashes, sorted."""
    notes: Sequence[str] = ()
    is_final: bool = False
    """Whether one reading took in all of its rows and found no fault."""
    fault: str | None = None
    """The error of its first faulty part. It waits until the other columns' errors are known."""

    @property
    def missing_numbers(self) -> int:
        return self.rows - round(self.unweighted.weight if self.unweighted else 0)

    def agrees_with(self, verdict: Reading) -> bool:
        return verdict == IDS or all(reading.fits(verdict) for reading in self.readings)


def read_cells(column: Column, wish: Wish, tentative: bool) -> tuple[Numbers | Levels, Survey]:
    """The cells, and the evidence for a verdict. A `tentative` reading is that of one part."""
    notes: list[str] = []
    is_final = wish.reading is None
    if wish.categorical or wish.reading in (CATEGORY, CODES):
        cells: Numbers | Levels = read_levels(column)
    elif wish.reading:
        cells = read_numbers(column, wish.reading, notes, advice=None)
    else:
        try:
            cells = interpret(column, notes, wish.time_zone)
        except TalwegError:
            if not tentative or "text" not in families(column):
                raise
            cells, notes, is_final = read_levels(column), [], False  # Other parts may explain it.
    if isinstance(cells, Numbers) and np.isnan(cells.low) and not wish.reading:
        cells = read_levels(column)  # `NA` is a level, should other parts hold a category.
        is_final = not len(cells.values)
    survey = Survey(Storage.of(column), column.table.rows, notes=notes, is_final=is_final)
    if isinstance(cells, Numbers):
        text = LevelCounts.of(cells.text).bounded(_AS_EVIDENCE) if cells.text else None
        return cells, survey._replace(readings=frozenset([cells.reading]), levels=text)
    if not len(cells.values):
        return cells, survey
    reading, levels = wish.reading or CATEGORY, LevelCounts.of(cells)
    if not (wish.categorical or wish.reading) and levels.are_ids(column.name):
        reading, levels = IDS, levels.bounded(_AS_EVIDENCE)
    return cells, survey._replace(readings=frozenset([reading]), levels=levels)


def survey_column(
    column: Column, wish: Wish, weights: Floats, tentative: bool
) -> tuple[Numbers | Levels | None, Survey]:
    """The cells, unless they are ids or all missing, and all that their encoding depends on."""
    if wish.reading == IDS:
        return None, Survey(Storage.of(column), column.table.rows, frozenset([IDS]))
    cells, survey = read_cells(column, wish, tentative)
    if isinstance(cells, Levels):
        return None if survey.readings <= {IDS} else cells, survey
    survey = _with_summaries(survey, cells, wish, weights)
    if not wish.reading and _by_name(survey, is_part=tentative) == CODES:
        levels = read_levels(column)
        return levels, survey._replace(readings=frozenset([CODES]), levels=LevelCounts.of(levels))
    return cells, survey


def survey_block(
    wishes: Mapping[str, Wish], block: np.ndarray, weights: Floats
) -> Iterator[tuple[Numbers, Survey]]:
    """Like `survey_column`, for those of a block's columns that need no closer look."""
    lines = np.array(block.T, np.float64, order="C")
    lows, highs = np.fmin.reduce(lines, axis=1).tolist(), np.fmax.reduce(lines, axis=1).tolist()
    for (name, wish), values, low, high in zip(wishes.items(), lines, lows, highs, strict=True):
        if not (wish.reading or naming(name)) and (cells := plain_numbers(values, low, high)):
            storage, readings = Storage(name, DOUBLES), frozenset([cells.reading])
            survey = Survey(storage, len(values), readings, is_final=True)
            yield cells, _with_summaries(survey, cells, wish, weights)


def _with_summaries(survey: Survey, cells: Numbers, wish: Wish, weights: Floats) -> Survey:
    values, low, high = cells.values, cells.low, cells.high
    moments, is_date = Moments.of(values, weights, low, high), cells.reading.kind == "date"
    return survey._replace(
        moments=moments,
        unweighted=Moments.of(values, np.empty(0), low, high) if len(weights) else moments,
        distribution=Distribution.of(values, weights) if wish.spline else None,
        calendar=count_calendar(values) if is_date else None,
        first_dates=values[:FIRST_DATES].copy() if is_date else None,
        id_sample=_id_sample(cells, survey.storage, wish),
    )


def _id_sample(cells: Numbers, storage: Storage, wish: Wish) -> Integers | None:
    is_declared = wish.spline or wish.reading == DECLARED_NUMBER
    if is_declared or cells.reading.kind == "date" or not naming(storage.name):
        return None
    values = cells.values[~np.isnan(cells.values)]
    are_whole = (values == np.floor(values)).all()
    return _smallest([mixed(values.view(np.uint64))]) if are_whole else None


def _by_name(survey: Survey, is_part: bool = False) -> Reading | None:
    """The verdict on whole numbers whose name says that they are no quantity, if they bear it out.

    Of a part, it is a guess at the verdict on all parts.
    """
    sample, moments, named = survey.id_sample, survey.unweighted, naming(survey.storage.name)
    if sample is None or not len(sample) or moments is None:
        return None
    if named in CYCLES:
        count = CYCLES[named]
        is_full = moments.high - moments.low == count - 1 and survey.rows >= ROWS_A_LEVEL * count
        is_cycle = moments.low >= 0 and moments.high <= count and (is_full or is_part)
        return CODES if is_cycle else None
    if are_numbered_rows(sample, round(moments.weight)):
        return IDS
    return CODES if named == "id" else None


def _smallest(samples: Sequence[Integers]) -> Integers:
    keys = np.concatenate(samples)
    return np.sort(np.partition(keys, SAMPLED)[:SAMPLED] if len(keys) > SAMPLED else keys)


def _first_dates(parts: Sequence[Survey]) -> Floats | None:
    """A part with no date counts too, which keeps the rows in line with other columns'."""
    if all(part.first_dates is None for part in parts):
        return None
    found = (
        np.full(min(x.rows, FIRST_DATES), np.nan) if x.first_dates is None else x.first_dates
        for x in parts[:FIRST_DATES]
    )
    return np.concatenate(list(found))[:FIRST_DATES]


def merge_surveys(parts: Sequence[Survey]) -> Survey:
    if len(parts) == 1:
        return parts[0]

    def merged(name: str, merge: Callable[[Sequence[Summary]], Summary]) -> Summary | None:
        found = [summary for part in parts if (summary := getattr(part, name)) is not None]
        return merge(found) if found else None

    readings = frozenset().union(*(part.readings for part in parts))
    levels = merged("levels", merge_counts)
    are_whole = all(part.id_sample is not None for part in parts if part.readings)
    notes: list[str] = []  # The verdict repeats any others that hold for the whole column.
    add_notes(
        notes, (note for part in parts for note in part.notes if isinstance(note, CountingNote))
    )
    return Survey(
        Storage.merged([part.storage for part in parts]),
        sum(part.rows for part in parts),
        readings,
        levels if readings <= {CATEGORY, CODES} else levels and levels.bounded(_AS_EVIDENCE),
        merged("moments", Moments.merged),
        merged("unweighted", Moments.merged),
        merged("distribution", Distribution.merged),
        merged("calendar", lambda counts: np.sum(counts, axis=0)),
        _first_dates(parts),
        merged("id_sample", _smallest) if are_whole else None,
        notes,
        fault=merged("fault", lambda faults: faults[0]),
    )


def verdict(survey: Survey, wish: Wish, notes: list[str]) -> Reading:
    """How to read the column. If the evidence falls short: as a category, which yields it all."""
    storage, readings = survey.storage, survey.readings
    if survey.fault:
        raise TalwegError(survey.fault)
    if named := CODES if wish.reading == CODES else _by_name(survey):
        return named
    if survey.moments and _PANDAS_INDEX.fullmatch(storage.name) and wish.reading != DECLARED_NUMBER:
        return IDS
    if CODES in readings and survey.id_sample is not None:
        return NUMBER
    notes += survey.notes
    if wish.categorical or not readings:
        return CATEGORY
    if survey.is_final or wish.reading == IDS:
        return next(iter(readings))
    if wish.reading and wish.reading != CATEGORY:
        if not survey.agrees_with(wish.reading):
            problem = f"its {wish.reading.kind}s are written in two ways that contradict each other"
            raise column_error(storage.name, f"{problem}; write them alike in all rows")
        return wish.reading
    if survey.levels is None:
        kinds = {reading.kind for reading in readings}
        return plain_reading(storage, wish.time_zone) if len(kinds) == 1 else CATEGORY
    as_numbers = readings - {CATEGORY, IDS}
    try:
        found = survey.levels
        reading = judge(storage, found.as_levels(), found.forgotten, wish.time_zone, notes)
    except TalwegError:
        if as_numbers:
            return CATEGORY
        raise
    if as_numbers:
        return reading if all(other.fits(reading) for other in as_numbers) else CATEGORY
    return IDS if reading == CATEGORY and found.are_ids(storage.name) else reading
