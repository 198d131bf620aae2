"""A pass over some of a shard's rows: their loss, and their gradient or their own cells."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from talweg.arrays import Floats
from talweg.compiling.kernels import INGREDIENT, inlined, reorders_sums, specialise
from talweg.losses.kernel import CURVATURE, LOSS, TARGET, WEIGHT, loss_derivatives, loss_ingredients
from talweg.losses.loss import Loss, LossParams
from talweg.matrix.folds import ALL_FOLDS, fill_folds
from talweg.matrix.rows import Rows, Shard
from talweg.solvers.predictor import Predictor, Tile

score_outputs: Callable[..., None] = INGREDIENT
add_outputs_gradient: Callable[..., None] = INGREDIENT

SUMS = 4
"""A pass adds up the weighted losses, curvatures and squared derivatives, and the weights."""

_CHUNK_CELLS = 1 << 17
_NO_GRADIENT, _NOTHING_KEPT = np.empty(0), np.empty((0, 0))


class TargetTransform(NamedTuple):
    """How a pass reads the targets."""

    params: LossParams
    centre: float = 0.0
    factor: float = 1.0
    """The loss sees `(target - centre) * factor`."""
    offset_factor: float = 1.0
    weight_factor: float = 1.0
    """It brings the mean weight to 1."""
    folds: tuple[int, int] = ALL_FOLDS
    """The first fold whose rows count, and how many do. They wrap around."""


class Scratch(NamedTuple):
    tile: Tile
    cells: Floats
    sums: Floats


@dataclass(frozen=True)
class PassSpec:
    """All that a worker needs to know to make a pass."""

    loss: Loss
    family: Predictor
    transform: TargetTransform
    share: float = 1.0
    """Of each shard's shuffled rows, those that are used."""

    @property
    def ingredients(self) -> dict[str, Any]:
        return loss_ingredients(self.loss) | self.family.ingredients

    def scratch(self, rows: Rows) -> Scratch:
        tile = self.family.tile(rows)
        cells = np.empty((CURVATURE + self.family.outputs, tile.scores.shape[1]))
        return Scratch(tile, cells, np.zeros(SUMS))

    def ready(self, shard: Shard) -> Shard:
        """The rows that are used, with their folds if any are left out."""
        if self.share < 1:
            used = round(self.share * shard.size)
            shard = shard._replace(stop=shard.start + used)
        if self.transform.folds != ALL_FOLDS:
            fill_folds(shard, self.family.features)
        return shard

    def sums(self, weights: Floats, with_gradient: bool, shard: Shard) -> Floats:
        """Any gradient's sum, then the `SUMS`."""
        sums = np.zeros(len(weights) * with_gradient + SUMS)
        sums[-SUMS:] = self._run(self.ready(shard), weights, sums[:-SUMS], _NOTHING_KEPT)
        return sums

    def featureless_sums(self, weights: Floats, shard: Shard) -> Floats:
        """The `SUMS` for the intercepts alone."""
        shard = self.ready(shard)._replace(rows=shard.rows.up_to_feature(1))
        return self._run(shard, weights, _NO_GRADIENT, _NOTHING_KEPT)

    def chunks(
        self, weights: Floats, shard: Shard, scores: bool = True
    ) -> Iterator[tuple[int, Floats]]:
        """Runs of rows: the first of each, and their cells, in the lines of `losses.kernel`.

        Without `scores` no feature is read, which will do for a quadratic's curvatures.
        """
        shard, size = self.ready(shard), max(2048, _CHUNK_CELLS // self.family.outputs)
        shard = shard if scores else shard._replace(rows=shard.rows.up_to_feature(1))
        cells = np.empty((CURVATURE + self.family.outputs, min(size, shard.size)))
        for start in range(shard.start, shard.stop, size):
            chunk = shard._replace(start=start, stop=min(start + size, shard.stop))
            self._run(chunk, weights, _NO_GRADIENT, cells)
            yield start, cells[:, : chunk.stop - start]

    def _run(self, shard: Shard, weights: Floats, gradient: Floats, kept: Floats) -> Floats:
        run, scratch = specialise(add_rows, **self.ingredients), self.scratch(shard.rows)
        run(shard, self.transform, shard.start, shard.size, weights, gradient, scratch, kept)
        return scratch.sums


@inlined
def add_rows(
    shard: Shard,
    transform: TargetTransform,
    at: int,
    count: int,
    weights: Floats,
    gradient: Floats,
    scratch: Scratch,
    kept: Floats,
) -> None:
    """Add `count` rows from `at`, wrapping around, to `scratch.sums` and to any `gradient`.

    Unless `kept` is empty, it gets the rows' weights, losses and curvatures.
    """
    tile, cells, sums = scratch
    done = 0
    while done < count:
        size = min(count - done, cells.shape[1], shard.stop - at)
        score_outputs(shard.rows, at, size, weights, tile)
        sums[3] += read_targets(shard, transform, at, size, tile.scores, cells)
        loss, curvature, square = loss_derivatives(tile.scores, cells, size, transform.params)
        sums[0], sums[1], sums[2] = sums[0] + loss, sums[1] + curvature, sums[2] + square
        if len(gradient):
            add_outputs_gradient(shard.rows, at, size, weights, tile, gradient)
        for line in range(len(kept)):
            source, out = cells[line], kept[line, done:]
            for row in range(size if line in (WEIGHT, LOSS) or line >= CURVATURE else 0):
                out[row] = source[row]
        done, at = done + size, at + size if at + size < shard.stop else shard.start


@reorders_sums
def read_targets(
    shard: Shard, transform: TargetTransform, at: int, size: int, scores: Floats, cells: Floats
) -> float:
    """Fill in the targets and the weights, and add any offsets. Returns the total weight."""
    targets, weights = cells[TARGET], cells[WEIGHT]
    raw, own = shard.targets[at:], shard.weights[at:]
    offsets, folds = shard.offsets[at:], shard.folds[at:]
    for row in range(size):
        targets[row], weights[row] = (raw[row] - transform.centre) * transform.factor, 1.0
    for row in range(size if len(own) else 0):
        weights[row] = own[row] * transform.weight_factor
    for row in range(size if len(offsets) else 0):
        scores[0, row] += offsets[row] * transform.offset_factor
    first, used = transform.folds
    for row in range(size if used < ALL_FOLDS[1] else 0):
        weights[row] = weights[row] if (folds[row] - first) & (ALL_FOLDS[1] - 1) < used else 0.0
    total = 0.0
    for row in range(size):
        total += weights[row]
    return total
