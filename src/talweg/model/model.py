"""A fitted model: its encoder, its parameters, and what it says about a table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa

from talweg.arrays import Floats
from talweg.columns.levels import as_text
from talweg.diagnostics import Note, add_notes
from talweg.encoding.coefficients import coefficients, fallbacks
from talweg.encoding.encoder import Encoder
from talweg.encoding.transformer import Transformer
from talweg.errors import TalwegError, quoted
from talweg.families.base import Family, Scorer
from talweg.losses.loss import LossParams
from talweg.model.calibration import Calibration
from talweg.model.contributions import Contributions
from talweg.model.inference import Inference
from talweg.model.metrics import Tally, likeliest
from talweg.model.one_row import RowScorer
from talweg.model.reference import Reference
from talweg.model.summary import FitSummary
from talweg.runtime.threads import Threads
from talweg.tables.table import Table
from talweg.targets.outcomes import Target
from talweg.terms.intercept import Intercept

_QUANTITIES = ("prediction", "lower", "upper")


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
    calibration: Calibration | None = None
    inference: Inference | None = None
    reference: Reference | None = None
    threshold: float | None = None
    interval: float | None = None
    """These two are what is `asked` of its predictions, and are not stored."""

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

    @cached_property
    def contributions(self) -> Contributions:
        return Contributions(self.transformer, self.family, self._with_spares, self.reference)

    def scores(self, table: Table, notes: list[Note]) -> Floats:
        """One line an output, without any offset."""
        add_notes(notes, table.notes)
        is_lone = table.rows == 1 and self.family.sums_parts and not self.encoder.matrix
        cells = table.bulk.row() if is_lone and table.bulk else None
        if cells and (scores := self._row_scorer.scores(table, cells, notes)) is not None:
            return scores[:, None]
        with Threads(for_rows=self.transformer.effort(table)) as threads:
            return self._scorer(table, threads, notes)

    def asked(self, threshold: Any = None, interval: Any = None) -> "Model":
        """For predictions with another cut between two classes, or with an interval."""
        for name, share in (("threshold", threshold), ("interval", interval)):
            if share is not None and not (isinstance(share, Real) and 0 < float(share) < 1):
                raise TalwegError(f"{name} must be between 0 and 1, not {quoted(share)}")
        classes = len(self.target.labels or ())
        if threshold is not None and classes != 2:
            raise TalwegError(
                f"a threshold is for two classes, and the model has {classes or 'none'}"
            )
        if interval is not None:
            self.bounds(np.empty(0), interval)
        is_same = (threshold, interval) == (self.threshold, self.interval)
        return self if is_same else replace(self, threshold=threshold, interval=interval)

    def bounds(self, means: Floats, interval: float) -> tuple[Floats, Floats]:
        if self.target.labels is not None:
            raise TalwegError("an interval is for quantities; a classifier gives probabilities")
        if self.calibration is None:
            raise TalwegError(
                "intervals are calibrated on held-out rows; fit with holdout, cv or validation"
            )
        return self.calibration.bounds(means, interval)

    def tally(self, scores: Floats, offsets: Floats, targets: Floats, weights: Floats) -> Tally:
        """The `scores` have any `offsets` in them."""
        constant = None
        if self.summary.constant is not None:
            shifts = offsets if len(offsets) else 0.0
            constant = np.broadcast_to(
                np.array(self.summary.constant)[:, None] + shifts, scores.shape
            )
        rows = scores, targets, weights, constant, self.threshold
        return Tally.of(self.target.loss, self.loss_params, *rows)

    def predictions(self, scores: Floats, means: Floats) -> pa.Table:
        labels = self.target.labels
        if labels is None:
            bounds = () if self.interval is None else self.bounds(means[0], self.interval)
            return pa.table(dict(zip(_QUANTITIES, (means[0], *bounds), strict=False)))
        columns = {"prediction": labels.take(likeliest(scores, self.threshold))}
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

    def coefficient_table(self) -> pa.Table:
        """The intercept and each coefficient, with its error, test and interval, if it has any."""
        if self.inference is None:
            raise TalwegError("the model has no standard errors; fit with errors or cluster")
        lines = [self.coefficients(output) for output in range(self.family.outputs)]
        figures = self.inference.figures(np.array([[x, *own.values()] for x, own in lines]))
        names = [Intercept.name, *lines[0][1]]
        columns = {"name": pa.array(names * len(lines))}
        if self.target.labels is not None and len(lines) > 1:
            columns["label"] = self.target.labels.take(np.arange(len(lines)).repeat(len(names)))
        return pa.table(
            columns | {k: pa.array(x.ravel(), mask=np.isnan(x.ravel())) for k, x in figures.items()}
        )

    def of_coefficients(self, figure: str) -> tuple[Any, dict[str, Any]]:
        """A column of that table, in the form of the `named_coefficients`."""
        table = self.coefficient_table()
        names, values = table["name"].to_pylist(), table[figure].to_pylist()
        size = len(table) // self.family.outputs
        starts = range(0, len(table), size)
        lines = [dict(zip(names[1:size], values[at + 1 : at + size], strict=True)) for at in starts]
        return self._by_label([{"": values[at]} for at in starts])[""], self._by_label(lines)

    def fallbacks(self) -> dict[str, Any]:
        """From each column or cross that has levels to the coefficient of an unseen one."""
        return self._by_label([fallbacks(self.encoder, line) for line in self.weights])

    def _by_label(self, lines: Sequence[dict[str, float]]) -> dict[str, Any]:
        if self.target.labels is None or len(lines) == 1:
            return lines[0]
        labels = self.target.labels.to_pylist()
        return {name: dict(zip(labels, (x[name] for x in lines), strict=True)) for name in lines[0]}
