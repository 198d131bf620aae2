"""Applying a model to a table of any size, one part after another."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from operator import add

import numpy as np
import pyarrow as pa

from talweg.arrays import Floats
from talweg.errors import TalwegError
from talweg.memory import part_bytes
from talweg.models.metrics import Metrics, Tally
from talweg.models.model import Model
from talweg.models.target import NO_TARGETS, read_outcomes
from talweg.progress import Progress, no_progress
from talweg.tables.cells.storage_types import column_error
from talweg.tables.encoding.encoder import Findings
from talweg.tables.sources.location import Location
from talweg.tables.sources.parts import Dataset, open_dataset
from talweg.tables.table import Column, Table, footprint
from talweg.tables.writing.keys import Keys
from talweg.tables.writing.output import Write
from talweg.threads import core_count

_PART_BYTES = 1 << 29
_PART_BYTES_A_COLUMN = 1 << 20  # Each column of each part has a fixed cost.
_CACHED_ROWS = 1 << 20  # Their sums stay in cache, and a table in memory is cut at no cost.


@dataclass(frozen=True)
class Scored:
    """One part of a table under a model."""

    model: Model
    part: Table
    scores: Floats
    """One line an output, with any offset."""
    exposures: Floats | None
    targets: Floats
    """As training saw them. Empty unless they were asked for."""
    weights: Floats
    """Likewise, and also empty if the rows are not weighted."""
    rows_without_target: int
    """They are not in `part`, if targets were asked for."""

    @property
    def means(self) -> Floats:
        """The expected targets, or the probabilities: of each class, or of the later of two."""
        means = self.model.target.loss.mean(self.scores)
        if self.exposures is not None:
            means = means * self.exposures
        if means is not self.scores:
            _check_finite(means, self.part)
        return means

    @property
    def predictions(self) -> pa.Table:
        return self.model.predictions(self.scores, self.means)

    @property
    def tally(self) -> Tally:
        model = self.model
        tally = Tally.of(model.target.loss, model.shape, self.scores, self.targets, self.weights)
        return replace(tally, rows_without_target=self.rows_without_target)


def score_part(
    model: Model,
    part: Table,
    findings: Findings,
    target: Column | None = None,
    sample_weight: Column | None = None,
) -> Scored:
    model.check_columns(part)
    outcomes = read_outcomes(
        model.target, part, target, model.encoder, findings.notes, sample_weight
    )
    targets = weights = outcomes.targets
    missing = int(np.count_nonzero(np.isnan(targets)))
    if target is not None:
        counted = outcomes.counted
        part, outcomes = part.where(counted), outcomes.where(counted)
        targets, weights = outcomes.for_loss()
    scores = model.scores(part, findings)
    if len(outcomes.offsets):
        scores += outcomes.offsets
    exposures = outcomes.exposures if len(outcomes.exposures) else None
    _check_finite(scores, part)
    return Scored(model, part, scores, exposures, targets, weights, missing)


def scored_parts(
    model: Model,
    dataset: Dataset,
    findings: Findings,
    target: str | Column | None = None,
    sample_weight: str | Column | None = None,
    memory: int | str | None = None,
    progress: Progress = no_progress,
) -> Iterator[Scored]:
    """The target and the weights are columns of the dataset by name, or else from outside."""
    if isinstance(target, str) and not dataset.names.find(target):
        target = dataset.resolve_target(target)
    columns = len(dataset.names) + 4
    # Each thread sums its own scores, and they are copied a few times on their way out.
    lines = (core_count() + 2) * model.form.outputs
    enough = max(_PART_BYTES, columns * _PART_BYTES_A_COLUMN)
    room = min(part_bytes(memory), enough) * columns // (columns + lines)
    if dataset.in_memory and dataset.names:
        room = min(room, footprint(_CACHED_ROWS, len(dataset.names), 0))
    for part in dataset.parts(room):
        own = (
            part.column(x) if isinstance(x, str) else x and x.within(part)
            for x in (target, sample_weight)
        )
        yield score_part(model, part, findings, *own)
        progress("Scoring", part.first_row + part.rows, dataset.rows)


def predict_files(
    model: Model,
    data: Location,
    findings: Findings,
    write: Write,
    keep: Collection[str],
    memory: int | str | None,
    progress: Progress,
) -> int:
    """Write the predictions beside the columns to `keep`. Returns the rows."""
    data = data.for_predictions()
    dataset = open_dataset(data, [*model.encoder.used_names, *keep], model.encoder.nulls)
    keys, rows = Keys(dataset, keep), 0
    for scored in scored_parts(model, dataset, findings, memory=memory, progress=progress):
        write(keys.beside(scored.part, scored.predictions))
        rows += scored.part.rows
    return rows


def scored_files(
    model: Model, data: Location, findings: Findings, memory: int | str | None, progress: Progress
) -> Iterator[Scored]:
    """The parts of files that have the model's target."""
    target, encoder = model.target.name, model.encoder
    dataset = open_dataset(data, [target, *encoder.used_names], encoder.nulls)
    return scored_parts(model, dataset, findings, target, None, memory, progress)


def evaluate_files(
    model: Model, data: Location, findings: Findings, memory: int | str | None, progress: Progress
) -> Metrics:
    parts = scored_files(model, data, findings, memory, progress)
    return measured(model, (part.tally for part in parts))


def measured(model: Model, tallies: Iterable[Tally]) -> Metrics:
    tally = reduce(add, tallies)
    if not tally.weight:
        raise column_error(model.target.name, NO_TARGETS)
    return tally.metrics(model.target.loss)


def _check_finite(lines: Floats, part: Table) -> None:
    if not np.isfinite(lines).all():
        place = part.place(int(np.argmin(np.isfinite(lines).all(axis=0))))
        raise TalwegError(f"{place} has a number too far from the training data to be scored")
