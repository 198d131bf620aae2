"""The network that a table gets: its weights as training has them, in one flat array."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from talweg.arrays import Floats
from talweg.neural.embedding import Embedding
from talweg.neural.network import Network
from talweg.solvers.scaling import Scaling

WIDTH, DEPTH = 128, 3
_SLOPE, _RISE = 3.0, 0.3  # How fast they learn, against a level's vector.
HANDED_OVER = 0.6
"""The part of the scores below that the network learns again. On their residuals alone it starts
at a saddle, with no single column to learn from, and cannot undo their noise."""
_COMMON = 1 / 32  # Of the rows. A number's knot has about as many.


@dataclass(frozen=True, eq=False)
class Blueprint:
    embedding: Embedding
    scaling: Scaling
    counts: Sequence[Floats]
    """For each category, the rows of its levels."""
    usual: Floats
    """The ends of each output's scores below. What lies beyond is not handed over, since too few
    rows have it for a network to learn it again."""

    @cached_property
    def _shapes(self) -> list[tuple[int, int]]:
        widths = [WIDTH] * (DEPTH - 1) + [len(self.scaling.intercepts)]
        return [(self.embedding.height, WIDTH), *((WIDTH + 1, x) for x in widths)]

    @property
    def size(self) -> int:
        return sum(map(math.prod, self._shapes))

    def split(self, flat: Any) -> list[Any]:
        """Views of an array or a tensor: the table before its `basis`, then the layers."""
        spans = pairwise(accumulate(map(math.prod, self._shapes), initial=0))
        return [flat[a:b].reshape(x) for (a, b), x in zip(spans, self._shapes, strict=True)]

    @cached_property
    def basis(self) -> Floats:
        """For each number, from its weights to its vectors.

        The weights are a slope, the rise at each knot, and the missing cell's vector. So a step
        moves a curve smoothly, and a knot learns from the rows beyond its neighbours too.
        """
        numbers, count = self.embedding.knots.shape
        basis = np.zeros((numbers, count + 1, count + 1))
        for own, knots in zip(basis, self.embedding.by_number, strict=True):
            rises = np.tri(used := len(knots))
            own[:used, :used] = _RISE * (rises - rises.mean(axis=0))
            own[:used, 0] = _SLOPE * knots / np.hypot(1, knots / 3)  # Short tails.
            own[-1, -1] = 1.0
        return basis

    @cached_property
    def paces(self) -> Floats:
        """For each level, from its weights to its vector.

        An adaptive rule would move a rare level as far as a common one, on the noise of its few
        rows. The root of its share of the rows undoes that.
        """
        shares = np.zeros((self.embedding.height, 1))
        for places, rows in zip(self.embedding.by_category, self.counts, strict=True):
            np.add.at(shares[:, 0], places[:-1], rows / rows.sum())
        return np.sqrt(np.minimum(shares[self.embedding.first_level :] / _COMMON, 1))

    def first_weights(self, seed: int) -> Floats:
        """The network starts as a constant."""
        flat = np.random.default_rng([seed, 3]).standard_normal(self.size)
        table, *layers = self.split(flat)
        table *= 0.6 / math.sqrt(self.embedding.columns)
        for layer in layers:
            layer /= math.sqrt(WIDTH)
            layer[-1] = 0.0
        layers[-1][:-1], layers[-1][-1] = 0.0, HANDED_OVER * self.scaling.intercepts
        return flat

    def network(self, flat: Floats, factor: float) -> Network:
        """In the target's own unit. An unseen level gets the mean vector."""
        table, *layers = self.split(flat.copy())
        curves = self.embedding.curves(table)
        curves[:] = self.basis @ curves
        table[self.embedding.first_level :] *= self.paces
        for places, rows in zip(self.embedding.by_category, self.counts, strict=True):
            table[places[-1]] = rows @ table[places[:-1]] / rows.sum()
        unit, centre = self.scaling.score_unit, self.scaling.score_centre
        blend = factor * np.array([-HANDED_OVER, unit, HANDED_OVER * centre])
        return Network(self.embedding, table, layers, blend, centre + unit * self.usual)
