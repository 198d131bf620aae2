"""A model's parameters as one flat vector, and its scores and gradient for a tile of rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.compiling.kernels import INGREDIENT, inlined, specialise
from talweg.matrix.products import add_transposed_matvec, matvec, tile_rows
from talweg.matrix.rows import NO_SPARSE, Rows, Shard, Sparse

score_outputs: Callable[..., None] = INGREDIENT
DEPTH: int = INGREDIENT


class Tile(NamedTuple):
    """Scratch space for adjacent rows. A linear predictor needs only the first."""

    scores: Floats
    """One line an output."""
    sums: Floats
    picked: Integers
    entries: Sparse


@dataclass(frozen=True)
class Predictor:
    """The linear one, `X·w` for each output. Every model family extends it."""

    features: int
    outputs: int = 1
    """The classes of a softmax."""

    is_linear: ClassVar[bool] = True

    @property
    def widths(self) -> dict[str, int]:
        """For each named block of parameters, in order: how many one output and feature have."""
        return {"weights": 1}

    @property
    def ingredients(self) -> dict[str, Any]:
        """What kernels need of it."""
        widths = tuple(self.widths.values())
        kernels = {"score_outputs": score_linear, "add_outputs_gradient": add_linear_gradient}
        return {"WIDTHS": widths, "DEPTH": sum(widths), **kernels}

    def tile(self, rows: Rows) -> Tile:
        scores = np.empty((self.outputs, tile_rows(rows)))
        return Tile(scores, np.empty((self.outputs, 0)), np.empty(0, np.int64), NO_SPARSE)

    @property
    def depth(self) -> int:
        return sum(self.widths.values())

    @property
    def size(self) -> int:
        return self.outputs * self.features * self.depth

    def linear(self, flat: Floats) -> Floats:
        """A view of the first block, with a line for each output that begins with its intercept."""
        return flat[: self.outputs * self.features].reshape(self.outputs, self.features)

    def blocks(self, flat: Floats) -> dict[str, Floats]:
        """Views by output, feature and width."""
        ends = np.cumsum(list(self.widths.values())) * self.outputs * self.features
        views = (x.reshape(self.outputs, self.features, -1) for x in np.split(flat, ends[:-1]))
        return dict(zip(self.widths, views, strict=True))

    def lines(self, flat: Floats) -> Floats:
        """All blocks, with the features along each line."""
        blocks = self.blocks(flat).values()
        return np.concatenate([x.transpose(0, 2, 1).reshape(-1, self.features) for x in blocks])

    def flat(self, lines: Floats) -> Floats:
        ends = np.cumsum(list(self.widths.values())) * self.outputs
        blocks = (x.reshape(self.outputs, -1, self.features) for x in np.split(lines, ends[:-1]))
        return np.concatenate([x.transpose(0, 2, 1) for x in blocks], axis=None)

    def with_lines(self, lines: Floats) -> tuple[Self, Floats]:
        """For another number of features: the predictor, and its flat parameters."""
        other = replace(self, features=lines.shape[1])
        return other, other.flat(lines)

    def scores(self, flat: Floats, shard: Shard) -> Floats:
        """A line for each output, without any offset."""
        scores = np.empty((self.outputs, shard.size))
        self.score(shard.rows, shard.start, shard.stop, flat, scores, shard.start)
        return scores

    def score(
        self, rows: Rows, start: int, stop: int, flat: Floats, scores: Floats, first: int = 0
    ) -> None:
        """Fill those columns of `scores`, which begins with the row `first`."""
        run = specialise(_score_rows, **self.ingredients)
        run(rows, start, stop, flat, self.tile(rows), scores, first)


@inlined
def score_linear(rows: Rows, start: int, count: int, weights: Floats, tile: Tile) -> None:
    """Fill the first `count` columns of `tile.scores`."""
    features = len(weights) // (len(tile.scores) * DEPTH)
    for output in range(len(tile.scores)):
        matvec(rows, start, weights[output * features :], tile.scores[output, :count], 1.0)


@inlined
def add_linear_gradient(
    rows: Rows, start: int, count: int, weights: Floats, tile: Tile, gradient: Floats
) -> None:
    """After scoring, with each score in the tile replaced by the loss's derivative."""
    features = len(weights) // (len(tile.scores) * DEPTH)
    for output in range(len(tile.scores)):
        own = gradient[output * features :]
        add_transposed_matvec(rows, start, tile.scores[output, :count], own, 1.0)


def _score_rows(
    rows: Rows, start: int, stop: int, weights: Floats, tile: Tile, scores: Floats, first: int
) -> None:
    for at in range(start, stop, tile.scores.shape[1]):
        count = min(tile.scores.shape[1], stop - at)
        score_outputs(rows, at, count, weights, tile)
        for output in range(len(scores)):
            source, out = tile.scores[output], scores[output, at - first :]
            for row in range(count):
                out[row] = source[row]
