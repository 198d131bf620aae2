"""All that a report says of a table. The survey of one part adds to that of any other."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from talweg.arrays import Integers
from talweg.columns.fitted import UsedColumn
from talweg.diagnostics import Note
from talweg.model.model import Model
from talweg.model.scoring import check_finite, score_part
from talweg.report.accuracy import Accuracy
from talweg.report.along import Along, outcomes_of
from talweg.report.comparison import Comparison, Rival, kept_rows
from talweg.report.groups import added
from talweg.report.importance import column_importances
from talweg.report.stability import column_counts, score_counts
from talweg.runtime.threads import Threads
from talweg.tables.table import Column, Table

_MOST_FOLLOWED = 36


@dataclass(frozen=True)
class Survey:
    rows: int
    scores: Integers
    columns: dict[str, Integers]
    """Like the `scores`, these are the counts of all rows in the training histograms."""
    along: dict[str, Along]
    accuracy: Accuracy | None = None
    comparison: Comparison | None = None

    @property
    def has_targets(self) -> bool:
        return bool(self.accuracy and self.accuracy.tally.weight)

    def __add__(self, other: Self) -> "Survey":
        return Survey(
            self.rows + other.rows,
            self.scores + other.scores,
            added(self.columns, other.columns),
            added(self.along, other.along),
            self.accuracy and other.accuracy and self.accuracy + other.accuracy,
            self.comparison and other.comparison and self.comparison + other.comparison,
        )


@dataclass(frozen=True)
class Surveyor:
    """It pickles."""

    model: Model
    target: str | Column | None
    rival: Rival | None
    followed: Sequence[str]
    """The columns along which the actual values are set against the expected."""

    @classmethod
    def of(cls, model: Model, target: str | Column | None, rival: Rival | None) -> Self:
        important = [column.name for column in column_importances(model)]
        return cls(model, target, rival, important[:_MOST_FOLLOWED])

    def __call__(self, part: Table, notes: list[Note]) -> Survey:
        model, target, before, scored = self.model, self.target, list(notes), None
        if target is not None:
            column = part.column(target) if isinstance(target, str) else target.within(part)
            scored = score_part(model, part, notes, column)
        if scored and scored.part is part and not (model.target.offset or model.target.exposure):
            scores = scored.scores
        else:
            model.transformer.locate(part)
            check_finite(scores := model.scores(part, list(before) if scored else notes), part)
        cells, used = model.transformer.cells(part, before), model.encoder.used
        with Threads(for_rows=part.rows) as threads:
            counts = dict(threads.map(lambda x: (x.name, column_counts(x, cells[x])), used))
            drift = part.rows, score_counts(model, scores), counts
            if not scored:
                return Survey(*drift, {})
            kept, outcomes, weights = kept_rows(scored, part), outcomes_of(scored), scored.weights

            def follow(column: UsedColumn) -> tuple[str, Along]:
                return column.name, Along.of(column, cells[column][kept], outcomes, weights)

            along = dict(threads.map(follow, (x for x in used if x.name in self.followed)))
        rival = self.rival
        comparison = Comparison.of(scored, rival.means(scored, part, notes)) if rival else None
        return Survey(*drift, along, Accuracy.of(scored), comparison)
