"""A date's month, day, weekday or hour, as a category of its own beside the date's trend."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain
from typing import Any

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.columns.column_types import Numbers
from talweg.columns.fitted import MISSING, NumberColumn, UsedColumn
from talweg.columns.stats import ROWS_A_LEVEL
from talweg.terms.base import Inputs, Learnt, Stored, Term, levels_of_seen
from talweg.terms.date_parts import PARTS, coded_hours
from talweg.terms.evidence import Evidence, TermOptions
from talweg.terms.expressions import DatePart, Expression, Lookup


@dataclass(frozen=True, eq=False)
class Calendar(Term):
    date: NumberColumn
    part: str
    seen: list[int]
    """Positions among the part's labels. The one after the last is for a missing date."""

    kind, stored, is_periodic = "calendar", Stored.CODED, True

    @classmethod
    def summarise(cls, name: str, cells: Numbers, weights: Floats, options: TermOptions) -> Any:
        """The rows for each label of each part."""
        if cells.column_type.kind != "date":
            return None
        codes, hours = coded_hours(cells.values)
        rows = np.bincount(codes, minlength=len(hours) + 1)[:-1]
        counts = [np.bincount(x.of_hours(hours), rows, len(x.labels)) for x in PARTS.values()]
        return np.concatenate(counts).astype(np.int64)

    @classmethod
    def room(cls, options: TermOptions, columns: int) -> int:
        return columns * len(PARTS)

    @classmethod
    def learn(cls, table: Evidence) -> list[Learnt]:
        """Where two columns have nearly the same part, the one with the earlier dates keeps it.

        A date with a direction has no parts, as they come round again.
        """
        free = (x for x in table.each(NumberColumn) if x[0].name not in table.options.directions)
        dates = {x: fitted.stats for x, fitted in free if x.kind == "date"}
        kept: dict[str, list[Floats]] = defaultdict(list)
        found: dict[NumberColumn, list[Learnt]] = {date: [] for date in dates}
        for date, stats in sorted(dates.items(), key=lambda each: each[0].mean):
            assert stats.first_dates is not None
            for term, counts in _supported(date, stats.for_terms[cls.kind], stats.rows):
                if not _repeats(term, stats.first_dates, kept[term.part], stats.rows):
                    kept[term.part].append(stats.first_dates)
                    found[date].append(Learnt(term, counts))
        return list(chain.from_iterable(found.values()))

    @property
    def name(self) -> str:
        return f"{self.date.name}.{self.part}"

    def labels(self) -> list[str]:
        return [[*PARTS[self.part].labels, MISSING][at] for at in self.seen]

    def transform(self, inputs: Inputs) -> tuple[Integers, Integers]:
        part = PARTS[self.part]
        level_of = levels_of_seen(self.seen, len(part.labels) + 1)
        codes, hours = coded_hours(inputs[self.date])
        return codes, np.append(level_of[part.of_hours(hours)], level_of[-1])

    def export(self, weights: Floats) -> Expression:
        return Lookup(DatePart(self.date, self.part), np.array(self.seen), weights)

    def remark(self, column: UsedColumn) -> str:
        return f"{self.part} effects"


def _supported(
    date: NumberColumn, counts: Integers, rows: int
) -> Iterator[tuple[Calendar, Integers]]:
    """The parts that the dates vary in and can support, each with the rows of its levels."""
    starts = accumulate((len(part.labels) for part in PARTS.values()), initial=0)
    for (name, part), start in zip(PARTS.items(), starts, strict=False):
        own, span = counts[start : start + len(part.labels)], date.high - date.low
        levels, present = np.count_nonzero(own), own.sum()
        if levels > 1 and span >= part.least_days and present >= ROWS_A_LEVEL * levels:
            own = np.append(own, rows - present)
            yield Calendar(date, name, np.flatnonzero(own).tolist()), own[own > 0]


def _repeats(calendar: Calendar, dates: Floats, others: Sequence[Floats], rows: int) -> bool:
    """Whether another column's part differs from this one in too few rows to tell them apart.

    A trip's start and end nearly always have the same month. With both, the few trips that cross
    into a new month would each get an effect of their own, and hand it on to later such trips.
    """
    for other in others:
        apart = np.abs(dates - other) / PARTS[calendar.part].days
        apart = apart[~np.isnan(apart)]
        is_close = 2 * len(apart) > len(dates) and (share := np.minimum(apart, 1).mean()) < 0.5
        if is_close and share * rows < ROWS_A_LEVEL * calendar.size:
            return True
    return False
