"""A fitted model: its encoder, its weights, and what it says about a table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from talweg.arrays import Floats
from talweg.models.form import Form
from talweg.models.losses import Shape
from talweg.models.metrics import likeliest
from talweg.models.sums import Effects, Sums
from talweg.models.target import Target
from talweg.tables.encoding.applying import Applier
from talweg.tables.encoding.effects import coefficients, fallbacks
from talweg.tables.encoding.encoder import Encoder, Findings
from talweg.tables.levels import as_text
from talweg.tables.notes import CountingNote, add_notes
from talweg.tables.rows import Rows
from talweg.tables.table import Table
from talweg.threads import Threads


@dataclass(frozen=True)
class Model:
    target: Target
    encoder: Encoder
    weights: Floats
    """Lines over the encoder's features, as `Form.lines`. Scores are in the target's own unit."""
    shape: Shape
    options: Mapping[str, Any]
    summary: Mapping[str, Any]

    def __getstate__(self) -> dict[str, Any]:
        """Without what scoring has cached, which is several times as large."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def without_cells(self) -> "Model":
        """As it is stored: its notes count cells, but do not quote them."""
        notes = [
            CountingNote(x.about[0], x.total, x.about[1], x.about[2].rstrip(": "))
            if isinstance(x, CountingNote)
            else x
            for x in self.summary["notes"]
        ]
        return replace(self, summary={**self.summary, "notes": list(map(str, notes))})

    @cached_property
    def form(self) -> Form:
        outputs = len(self.target.labels or ()) if self.target.loss.link == "softmax" else 1
        return Form(self.encoder.width, outputs, len(self.weights) // outputs - 1)

    @cached_property
    def _applier(self) -> Applier:
        return Applier(self.encoder, self.target.name)

    @cached_property
    def _effects(self) -> Effects:
        return Effects(self._applier.layout, self.encoder.with_spare_levels(self.weights))

    @cached_property
    def _with_spare_levels(self) -> tuple[Form, Floats]:
        lines = self.encoder.with_spare_levels(self.weights)
        form = replace(self.form, features=lines.shape[1])
        return form, form.flat(lines)

    def check_columns(self, table: Table) -> None:
        self._applier.locate(table)

    def scores(self, table: Table, findings: Findings) -> Floats:
        """One line an output, without any offset."""
        add_notes(findings.notes, table.notes)
        with Threads(for_rows=self._applier.effort(table)) as threads:
            if self.form.rank:
                return self._paired(self._applier.rows(table, threads, findings), table, threads)
            sums = Sums(self._effects, table.rows, threads)
            self._applier.apply(table, sums, threads, findings)
            return sums.scores()

    def _paired(self, rows: Rows, table: Table, threads: Threads) -> Floats:
        """A factorization machine needs all of a row's features at once."""
        form, weights = self._with_spare_levels
        scores, share = np.empty((form.outputs, table.rows)), table.rows // threads.count + 1

        def score(start: int) -> None:
            form.score(rows, start, min(start + share, table.rows), weights, scores)

        list(threads.map(score, range(0, table.rows, share)))
        return scores

    def predictions(self, scores: Floats, means: Floats) -> pa.Table:
        labels = self.target.labels
        if labels is None:
            return pa.table({"prediction": means[0]})
        columns = {"prediction": labels.take(likeliest(scores))}
        if len(labels) == 2:
            return pa.table(columns | {"probability": means[-1]})
        names = [f"probability_{label}" for label in as_text(labels).to_pylist()]
        return pa.table(columns | dict(zip(names, means, strict=True)))

    def coefficients(self, output: int = 0) -> tuple[float, dict[str, float]]:
        """The intercept and the linear effects, in the data's own units."""
        return coefficients(self.encoder, self.weights[output])

    def named_coefficients(self) -> tuple[Any, dict[str, Any]]:
        """Likewise, but under softmax each value is a mapping from the labels."""
        intercepts, lines = zip(*map(self.coefficients, range(self.form.outputs)), strict=True)
        return self._by_label([{"": x} for x in intercepts])[""], self._by_label(lines)

    def fallbacks(self) -> dict[str, Any]:
        """From each column or cross that has levels to the coefficient of an unseen one."""
        lines = self.weights[: self.form.outputs]
        return self._by_label([fallbacks(self.encoder, line) for line in lines])

    def _by_label(self, lines: Sequence[dict[str, float]]) -> dict[str, Any]:
        if self.target.labels is None or len(lines) == 1:
            return lines[0]
        labels = self.target.labels.to_pylist()
        return {name: dict(zip(labels, (x[name] for x in lines), strict=True)) for name in lines[0]}
