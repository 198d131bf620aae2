"""Losses on rows that a fit has not seen, kept in groups so that a difference has an error."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from talweg.arrays import Floats
from talweg.engines.protocol import Engine
from talweg.losses.kernel import LOSS, WEIGHT
from talweg.matrix.folds import ALL_FOLDS, FOLDS, complement
from talweg.matrix.rows import Shard
from talweg.solvers.objective import Objective
from talweg.solvers.passes import PassSpec

_CLEAR_ERRORS = 2.0
_CLEAR_SHARE = 0.002  # A smaller gain is not worth leaving the simpler model for.
_FEW_GROUPS = 8


@dataclass(frozen=True)
class Losses:
    groups: Floats
    """Each group's total loss."""
    weight: float

    @property
    def mean(self) -> float:
        mean = float(self.groups.sum()) / self.weight if self.weight else math.inf
        return math.inf if math.isnan(mean) else mean

    def __add__(self, other: "Losses") -> "Losses":
        return Losses(self.groups + other.groups, self.weight + other.weight)

    @property
    def filled_groups(self) -> int:
        return int(np.count_nonzero(self.groups))

    def clearly_below(
        self, other: "Losses", large_share: float = 0.1, by_plain_gains: bool = False
    ) -> bool:
        """By more than chance would give on the same rows, and by enough to matter.

        A gain of `large_share`, which it would cost much to doubt, needs half the evidence.
        `by_plain_gains` is for a model whose own worst rows are the danger.
        """
        if not math.isfinite(self.mean + other.mean) or other.filled_groups < _FEW_GROUPS:
            return self.mean < other.mean / 2
        own, others = self.groups[other.groups != 0], other.groups[other.groups != 0]
        share = 1 - self.mean / other.mean
        errors = _CLEAR_ERRORS / 2 if share > large_share else _CLEAR_ERRORS
        # One huge loss drowns the plain gains' evidence, but not that of the relative ones.
        gains = others - own, (others - own) / (np.abs(others) + np.abs(own))
        is_clear = (
            x.mean() * math.sqrt(len(x)) > errors * x.std(ddof=1)
            for x in gains[: 2 - by_plain_gains]
        )
        return share > _CLEAR_SHARE and any(is_clear)


@dataclass(frozen=True)
class Validation:
    """The user's own held-out rows."""

    engine: Engine
    with_spares: Callable[[Floats], Floats]


@dataclass(frozen=True)
class Split:
    """Rows to fit, and rows to judge by: the `validation` rows, or else those `folds`."""

    validation: Validation | None
    folds: tuple[int, int] = ALL_FOLDS
    share: float = 1.0
    """Of the folds' rows, those that are judged."""

    def kept(self, objective: Objective) -> Objective:
        return objective if self.validation else objective.on(folds=complement(self.folds))

    def judge(self, objective: Objective, weights: Floats) -> Losses:
        objective = objective.unrounded()
        if self.validation is None:
            objective = objective.on(self.share, folds=self.folds)
            spec = objective.spec
        else:
            objective = replace(objective.on(1.0), engine=self.validation.engine)
            lines = self.validation.with_spares(objective.family.lines(weights))
            family, weights = objective.family.with_lines(lines)
            spec = replace(objective.spec, family=family)
        sums = objective.total(partial(_grouped_losses, spec, weights), len(weights))
        return Losses(sums[:-1], float(sums[-1]))


def _grouped_losses(spec: PassSpec, weights: Floats, shard: Shard) -> Floats:
    """A fold is a group, so copies of a row count once. Without folds, any rows are."""
    sums = np.zeros(FOLDS + 1)
    for start, cells in spec.chunks(weights, shard):
        rows = np.arange(start, start + cells.shape[1])
        groups = rows if spec.transform.folds == ALL_FOLDS else shard.folds[rows]
        sums[:-1] += np.bincount(groups % FOLDS, cells[LOSS], FOLDS)
        sums[-1] += cells[WEIGHT].sum()
    return sums
