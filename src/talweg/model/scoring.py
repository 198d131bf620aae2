"""Applying a model to a table of any size, one part after another."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from operator import add

import numpy as np
import pyarrow as pa

from talweg.arrays import Floats
from talweg.columns.storage import column_error
from talweg.diagnostics import Note
from talweg.errors import TalwegError
from talweg.model.metrics import Metrics, Tally
from talweg.model.model import Model
from talweg.runtime.memory import part_bytes
from talweg.runtime.progress import Progress, no_progress
from talweg.runtime.threads import core_count
from talweg.sources.parts import Dataset
from talweg.tables.table import Column, Table, footprint
from talweg.targets.outcomes import NO_TARGETS, read_outcomes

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
    offsets: Floats
    """Empty if the model has none."""

    @property
    def means(self) -> Floats:
        """The expected targets, or the probabilities: of each class, or of the later of two."""
        means = self.model.target.loss.mean(self.scores)
        if self.exposures is not None:
            means = means * self.exposures
        if means is not self.scores:
            check_finite(means, self.part)
        return means

    @property
    def predictions(self) -> pa.Table:
        return self.model.predictions(self.scores, self.means)

    @property
    def tally(self) -> Tally:
        tally = self.model.tally(self.scores, self.offsets, self.targets, self.weights)
        return replace(tally, rows_without_target=self.rows_without_target)


def score_part(
    model: Model,
    part: Table,
    notes: list[Note],
    target: Column | None = None,
    sample_weight: Column | None = None,
) -> Scored:
    model.transformer.locate(part)
    outcomes = read_outcomes(model.target, part, target, model.encoder.names, notes, sample_weight)
    targets = weights = outcomes.targets
    missing = int(np.count_nonzero(np.isnan(targets)))
    if target is not None:
        counted = outcomes.counted
        part, outcomes = part.where(counted), outcomes.where(counted)
        targets, weights = outcomes.for_loss()
    scores = model.scores(part, notes)
    if len(outcomes.offsets):
        scores += outcomes.offsets
    exposures = outcomes.exposures if len(outcomes.exposures) else None
    check_finite(scores, part)
    return Scored(model, part, scores, exposures, targets, weights, missing, outcomes.offsets)


def scored_parts(
    model: Model,
    dataset: Dataset,
    notes: list[Note],
    target: str | Column | None = None,
    sample_weight: str | Column | None = None,
    memory: int | str | None = None,
    progress: Progress = no_progress,
) -> Iterator[Scored]:
    """The target and the weights are columns of the dataset by name, or else from outside."""
    if isinstance(target, str) and not dataset.names.find(target):
        target = dataset.resolve_target(target)
    for part in parts_to_score(dataset, model.family.outputs, memory, progress):
        own = (
            part.column(x) if isinstance(x, str) else x and x.within(part)
            for x in (target, sample_weight)
        )
        yield score_part(model, part, notes, *own)


def parts_to_score(
    dataset: Dataset, results: int, memory: int | str | None, progress: Progress
) -> Iterator[Table]:
    """With room for so many `results` a row."""
    columns = len(dataset.names) + 4
    # Each thread sums its own scores, and they are copied a few times on their way out.
    lines = (core_count() + 2) * results
    enough = max(_PART_BYTES, columns * _PART_BYTES_A_COLUMN)
    room = min(part_bytes(memory), enough) * columns // (columns + lines)
    if dataset.in_memory and dataset.names:
        room = min(room, footprint(_CACHED_ROWS, len(dataset.names), 0))
    for part in dataset.parts(room):
        yield part
        progress("Scoring", part.first_row + part.rows, dataset.rows)


def measured(model: Model, tallies: Iterable[Tally]) -> Metrics:
    tally = reduce(add, tallies)
    if not tally.weight:
        raise column_error(model.target.name, NO_TARGETS)
    return tally.metrics(model.target.loss)


def check_finite(lines: Floats, part: Table) -> None:
    if not np.isfinite(lines).all():
        place = part.place(int(np.argmin(np.isfinite(lines).all(axis=0))))
        raise TalwegError(f"{place} has a number too far from the training data to be scored")
