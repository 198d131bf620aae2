"""A fitted model: its encoder, its parameters, and what it says about a table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import pyarrow as pa

from talweg.arrays import Floats
from talweg.columns.levels import as_text
from talweg.diagnostics import Note, add_notes
from talweg.encoding.coefficients import coefficients, fallbacks
from talweg.encoding.encoder import Encoder
from talweg.encoding.transformer import Transformer
from talweg.families.base import Family, Scorer
from talweg.losses.loss import LossParams
from talweg.model.metrics import likeliest
from talweg.model.one_row import RowScorer
from talweg.model.summary import FitSummary
from talweg.runtime.threads import Threads
from talweg.tables.table import Table
from talweg.targets.outcomes import Target


@dataclass(frozen=True)
class Model:
    target: Target
    encoder: Encoder
    family: Family
    parameters: Floats
    """The family's blocks, flat. Scores are in the target's own unit."""
    loss_params: LossParams
    options: Mapping[str, Any]
    summary: FitSummary

    def __getstate__(self) -> dict[str, Any]:
        """Without what scoring has cached, which is several times as large."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def weights(self) -> Floats:
        """The linear ones, with a line for each output."""
        return self.family.linear(self.parameters)

    @cached_property
    def transformer(self) -> Transformer:
        return Transformer(self.encoder, self.target.name)

    @cached_property
    def _with_spares(self) -> Floats:
        return self.encoder.with_spares(self.family.lines(self.parameters))

    @cached_property
    def _scorer(self) -> Scorer:
        return self.family.scorer(self.transformer, self._with_spares)

    @cached_property
    def _row_scorer(self) -> RowScorer:
        return RowScorer(self.transformer, self.family, self._with_spares)

    def scores(self, table: Table, notes: list[Note]) -> Floats:
        """One line an output, without any offset."""
        add_notes(notes, table.notes)
        is_lone = table.rows == 1 and self.family.sums_parts and not self.encoder.matrix
        cells = table.bulk.row() if is_lone and table.bulk else None
        if cells and (scores := self._row_scorer.scores(table, cells, notes)) is not None:
            return scores[:, None]
        with Threads(for_rows=self.transformer.effort(table)) as threads:
            return self._scorer(table, threads, notes)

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
        intercepts, lines = zip(*map(self.coefficients, range(self.family.outputs)), strict=True)
        return self._by_label([{"": x} for x in intercepts])[""], self._by_label(lines)

    def fallbacks(self) -> dict[str, Any]:
        """From each column or cross that has levels to the coefficient of an unseen one."""
        return self._by_label([fallbacks(self.encoder, line) for line in self.weights])

    def _by_label(self, lines: Sequence[dict[str, float]]) -> dict[str, Any]:
        if self.target.labels is None or len(lines) == 1:
            return lines[0]
        labels = self.target.labels.to_pylist()
        return {name: dict(zip(labels, (x[name] for x in lines), strict=True)) for name in lines[0]}
