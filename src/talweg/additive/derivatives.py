"""Each row's gradient and curvature at given scores, as Newton's steps on effects need them."""

from typing import NamedTuple

import numpy as np

from talweg.arrays import Floats
from talweg.compiling.kernels import specialise
from talweg.losses.kernel import CURVATURE, loss_derivatives
from talweg.matrix.rows import Shard
from talweg.solvers.passes import PassSpec, TargetTransform, read_targets

_TILE = 1024
_LONGEST_STEP = 8.0  # Of a score under a link. A row's curvature is raised until it asks no more.


class Derivatives(NamedTuple):
    """Weighted, with a line for each output."""

    gradients: Floats
    curvatures: Floats

    @classmethod
    def like(cls, scores: Floats) -> "Derivatives":
        return cls(np.empty_like(scores), np.empty_like(scores))


def derive(spec: PassSpec, shard: Shard, scores: Floats, out: Derivatives, first: int) -> float:
    """Fill in the shard's rows, which are the columns from `first` on. Returns their total loss."""
    tile, cells = np.empty((len(scores), _TILE)), np.empty((CURVATURE + len(scores), _TILE))
    floor = 1e-12 if spec.loss.link == "identity" else 1 / _LONGEST_STEP
    run = specialise(_derive, **spec.ingredients)
    loss = run(shard, spec.transform, scores, out, first, floor, tile, cells)
    if spec.loss.robust:  # Most rows have hardly any curvature, and a few of them would overshoot.
        own = out.curvatures[:, first : first + shard.size]
        weights = shard.own(shard.weights) if len(shard.weights) else np.ones(shard.size)
        own[:] = (own + weights * (own.sum() / weights.sum())) / 2
    return loss


def _derive(
    shard: Shard,
    transform: TargetTransform,
    scores: Floats,
    out: Derivatives,
    first: int,
    floor: float,
    tile: Floats,
    cells: Floats,
) -> float:
    total = 0.0
    for done in range(0, shard.stop - shard.start, _TILE):
        size, at = min(_TILE, shard.stop - shard.start - done), first + done
        for output in range(len(scores)):
            given, own = scores[output, at:], tile[output]
            for row in range(size):
                own[row] = given[row]
        read_targets(shard, transform, shard.start + done, size, tile, cells)
        total += loss_derivatives(tile, cells, size, transform.params)[0]
        for output in range(len(scores)):
            gradients, curvatures = out.gradients[output, at:], out.curvatures[output, at:]
            own, found = tile[output], cells[CURVATURE + output]
            for row in range(size):
                gradients[row] = own[row]
                curvatures[row] = max(found[row], floor * abs(own[row])) + 1e-200
    return total
