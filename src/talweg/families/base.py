"""What every model family provides. A family joins by being listed in `registry.py`."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.diagnostics import Note
from talweg.encoding.encoder import Encoder
from talweg.encoding.transformer import Transformer
from talweg.matrix.rows import Sparse
from talweg.options import Options
from talweg.runtime.threads import Threads
from talweg.selection.holdout import Validation
from talweg.solvers.checkpoint import Checkpoint
from talweg.solvers.convex import Fitted
from talweg.solvers.monitor import FitMonitor
from talweg.solvers.objective import Objective
from talweg.solvers.predictor import Predictor
from talweg.tables.table import Table


@dataclass(frozen=True)
class FitContext:
    options: Options
    monitor: FitMonitor
    validation: Validation | None
    small: bool
    """Whether the table's passes are so cheap that a fit may go on to many digits."""


@dataclass(frozen=True)
class Family(Predictor, ABC):
    """Its fields are its settings, which the model file holds by their names."""

    name: ClassVar[str]
    clips_all: ClassVar[bool] = False
    """Whether it is flat beyond the training range of every number."""
    sums_parts: ClassVar[bool] = True
    """Whether `row_scores` can score a row from its terms' parts."""
    is_centred: ClassVar[bool] = False
    """Whether each of its terms has a mean of zero over the training rows."""
    remainder: ClassVar[str | None] = None
    """In an explanation, the name of what its scores have beyond their terms."""

    @classmethod
    def of(
        cls, features: int, outputs: int, options: Options, earlier: "Family | None"
    ) -> "Family":
        """`earlier` is that of the model to start from."""
        return cls(features, outputs)

    @property
    def title(self) -> str:
        return f"{self.name} model"

    @abstractmethod
    def fit(self, linear: Objective, context: FitContext, start: Floats | None) -> Fitted:
        """From the objective of the linear model, which is the result if no more pays."""

    def refit(self, linear: Objective, context: FitContext, earlier: Fitted) -> Fitted:
        """Go on from the fit of a nearby objective. Its stages are in no checkpoint."""
        start = earlier.point.weights if earlier.objective.family == self else None
        monitor = replace(context.monitor, checkpoint=Checkpoint())
        return self.fit(linear, replace(context, monitor=monitor), start)

    def check(self, encoder: Encoder) -> None:
        """Raise a ValueError if its fields, as a file had them, do not suit the encoder."""
        return

    def rescaled(self, flat: Floats, factor: float) -> Floats:
        """The parameters that give scores so many times as large."""
        return factor * flat

    def scorer(self, transformer: Transformer, lines: Floats) -> "Scorer":
        """`lines` has the spare levels."""
        return partial(_score_rows, transformer, *self.with_lines(lines))

    def row_scores(self, parts: Floats) -> Floats:
        """Of one row. `parts` has each feature's value times its column of the `lines`."""
        return parts.sum(axis=0)

    def pair_splitter(self, flat: Floats, owners: Integers, average: Floats) -> "Splitter | None":
        """If its features interact. Each belongs to one of the `owners`, who share what that adds.

        `average` has the features of the row that others are set against.
        """
        return None


Splitter = Callable[[Sparse, Floats, int], None]
"""It adds to an array by output, owner and row, for the entries of the rows from some row on."""

Scorer = Callable[[Table, Threads, list[Note]], Floats]
"""It gives a line of scores for each output."""


def _score_rows(
    transformer: Transformer,
    family: Family,
    flat: Floats,
    table: Table,
    threads: Threads,
    notes: list[Note],
) -> Floats:
    rows, scores = transformer.rows(table, threads, notes), np.empty((family.outputs, table.rows))
    share = table.rows // threads.count + 1

    def score(start: int) -> None:
        family.score(rows, start, min(start + share, table.rows), flat, scores)

    list(threads.map(score, range(0, table.rows, share)))
    return scores
