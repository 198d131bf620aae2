"""Effects as they are sent to the rows, wherever those are: their scores, and their moments."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from talweg.additive.axes import Axis, Source
from talweg.additive.derivatives import Derivatives, derive
from talweg.arrays import Floats
from talweg.matrix.interpolation import (
    MOMENTS,
    Grid,
    Places,
    grid_of,
    interpolate,
    moments,
    padding,
)
from talweg.matrix.rows import Shard
from talweg.solvers.passes import PassSpec

_CHUNK_CELLS = 1 << 22


class Table(NamedTuple):
    axes: tuple[int, ...]
    """Among the `sources`. The inner one is last."""
    width: int
    corners: int
    knots: int
    outputs: Sequence[int]
    values: Floats
    """With padding. A line for each of those outputs, or none if all are zero."""

    @property
    def length(self) -> int:
        return self.knots + padding(self.width, self.corners)


class Along(NamedTuple):
    """An axis, as far as rows need to know it."""

    place: int
    size: int
    source: Source


class Totals(NamedTuple):
    """Of a pass."""

    loss: float
    weight: float
    moments: list[Floats]
    """For each table."""


class Tables:
    """It pickles."""

    def __init__(self, outputs: int) -> None:
        self.outputs, self.sources, self.tables = outputs, list[Source](), list[Table]()
        self._places: dict[tuple[int, int], int] = {}

    def add(
        self, axes: Sequence[Axis | Along], values: Floats, corners: int, outputs: Sequence[int]
    ) -> Self:
        """`values` is by output, and then by the axes."""
        for axis in axes:
            if (axis.place, axis.size) not in self._places:
                self._places[axis.place, axis.size] = len(self.sources)
                self.sources.append(axis.source)
        places = tuple(self._places[axis.place, axis.size] for axis in axes)
        width, flat = values.shape[-1] if axes else 1, values.reshape(len(values), -1)
        padded = np.zeros((len(flat) * flat.any(), flat.shape[1] + padding(width, corners)))
        padded[:, : flat.shape[1]] = flat[: len(padded)]
        self.tables.append(Table(places, width, corners, flat.shape[1], outputs, padded))
        return self

    def scores(self, shard: Shard) -> Floats:
        """A line for each output, without any offset."""
        return np.hstack([np.empty((self.outputs, 0)), *(x for _, _, x in self._chunks(shard))])

    def sums(self, spec: PassSpec, precision: float | None, shard: Shard) -> Floats:
        """The `totals`, flat. The moments are those of the loss, under this inverse of the noise.

        Without one, they are those of the rows' weights: a knot's total, and the Gram matrix.
        """
        flat = np.zeros(2 + sum(x.length * MOMENTS[x.corners] for x in self.tables))
        for chunk, grids, scores in self._chunks(shard):
            weights = chunk.own(chunk.weights) if len(chunk.weights) else np.ones(chunk.size)
            weights, found = weights * spec.transform.weight_factor, Derivatives.like(scores)
            flat[:2] += derive(spec, chunk, scores, found, 0), weights.sum()
            excesses = np.square(found.gradients) * (precision or 0) - found.curvatures
            for table, grid, sums in zip(
                self.tables, grids, self.totals(flat).moments, strict=True
            ):
                own = (x[table.outputs[0]] if precision else weights for x in (*found, excesses))
                sums += moments(grid, table.knots, *own)
        return flat

    def totals(self, flat: Floats) -> Totals:
        start, found = 2, []
        for table in self.tables:
            own = flat[start : (start := start + table.length * MOMENTS[table.corners])]
            found.append(own.reshape(table.length, -1))
        return Totals(float(flat[0]), float(flat[1]), found)

    def _chunks(self, shard: Shard) -> Iterator[tuple[Shard, list[Grid], Floats]]:
        # A chunk pays for each knot, so it has at least as many rows as the mean table has knots.
        size = _CHUNK_CELLS // (len(self.sources) + 8 * self.outputs)
        size = max(size, 1 << 14, sum(table.knots for table in self.tables) // len(self.tables))
        for start in range(shard.start, shard.stop, size):
            chunk = shard._replace(start=start, stop=min(start + size, shard.stop))
            along = [source.places(chunk) for source in self.sources]
            scores, grids = np.zeros((self.outputs, chunk.size)), []
            for table in self.tables:
                own = [along[at] for at in table.axes] or [
                    Places.of(np.zeros(chunk.size, np.int32))
                ]
                grids.append(grid_of(own, table.width, table.corners))
                for output, line in zip(table.outputs, table.values, strict=False):
                    interpolate(grids[-1], line, scores[output])
            yield chunk, grids, scores
