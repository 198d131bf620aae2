"""A fitted model: its encoder, its weights, and what it says about a table."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from talweg.arrays import Floats
from talweg.errors import TalwegError
from talweg.models.linear import score_rows, tile_rows
from talweg.models.metrics import measure
from talweg.models.target import Target, read_target, rows_with_target
from talweg.progress import Progress, no_progress
from talweg.tables.encoder import Encoder, Findings, encode
from talweg.tables.profile import CONSTANT, CategoryColumn, LeftOut, NumberColumn
from talweg.tables.table import Column, Table
from talweg.threads import Threads

MISSING = "(missing)"


@dataclass(frozen=True)
class Model:
    target: Target
    encoder: Encoder
    weights: Floats
    """One for each of the encoder's features, giving scores in the target's own unit."""
    options: Mapping[str, Any]
    summary: Mapping[str, Any]

    @cached_property
    def _scoring_weights(self) -> Floats:
        return self.encoder.with_spare_levels(self.weights)

    def scores(self, table: Table, findings: Findings, progress: Progress = no_progress) -> Floats:
        findings.notes += table.notes
        scores = np.empty(table.rows)
        with Threads(for_rows=table.rows) as threads:
            rows = encode(self.encoder, table, threads, findings, progress)
            share = table.rows // threads.count + 1

            def score(start: int) -> None:
                part = scores[start : start + share]
                score_rows(rows, start, self._scoring_weights, part, tile_rows(rows))

            list(threads.map(score, range(0, table.rows, share)))
        if not (finite := np.isfinite(scores)).all():
            place = table.place(int(np.argmin(finite)))
            raise TalwegError(f"{place} has a number too far from the training data to be scored")
        return scores

    def predictions(self, scores: Floats) -> pa.Table:
        mean = self.target.loss.mean(scores)
        if self.target.labels is None:
            return pa.table({"prediction": mean})
        labels = self.target.labels.take((scores > 0).view(np.int8))
        return pa.table({"prediction": labels, "probability": mean})

    def evaluate(
        self, table: Table, column: Column, findings: Findings, progress: Progress = no_progress
    ) -> dict[str, Any]:
        """The loss and the usual metrics, over the rows that have a target in `column`."""
        values = read_target(self.target, column, findings.notes)
        present = rows_with_target(column, values)
        scores = self.scores(table.where(present), findings, progress)
        return {
            "rows": len(scores),
            "rows_without_target": len(values) - len(scores),
            **measure(self.target.loss, scores, values[present]),
        }

    def coefficients(self) -> tuple[float, dict[str, float]]:
        """The intercept and the coefficients, in the data's own units (days, for a date).

        A row's score is the intercept, plus each number times its coefficient, plus the
        coefficient of each `column=level` that it has, `column=(missing)` among them.
        """
        encoder, weights = self.encoder, self.weights
        slopes = {c.name: weights[1 + at] / c.scale for at, c in enumerate(encoder.numbers)}
        first_level = {c.name: encoder.level_bounds[at] for at, c in enumerate(encoder.categories)}
        intercept = weights[0] - sum(slopes[c.name] * c.mean for c in encoder.numbers)
        pairs: list[tuple[str, float]] = []
        for column in encoder.columns:
            name = column.name
            match column:
                case NumberColumn():
                    pairs.append((name, slopes[name]))
                    if column.has_missing:
                        effect = weights[encoder.gap_features[name]] + slopes[name] * column.mean
                        pairs.append((f"{name}={MISSING}", effect))
                case CategoryColumn():
                    levels = column.levels.fill_null(MISSING).to_pylist()
                    keys = [f"{name}={level}" for level in levels]
                    pairs += zip(keys, weights[first_level[name] :], strict=False)
                case LeftOut(reason=reason) if reason == CONSTANT:
                    pairs.append((name, 0.0))
        named: dict[str, float] = {}
        for key, value in pairs:
            while key in named:  # A column may be called `a=b` beside a level `b` of `a`.
                key += "'"
            named[key] = float(value)
        return float(intercept), named
