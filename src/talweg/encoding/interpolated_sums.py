"""The part of the scores that comes from curves and pairs."""

from collections.abc import Hashable, Sequence

import numpy as np

from talweg.arrays import Floats
from talweg.encoding.encoder import Encoder
from talweg.matrix.interpolation import Places, corners_of, grid_of, interpolate, padding
from talweg.runtime.threads import Threads
from talweg.terms.base import Inputs, Term
from talweg.terms.curve import Curve

_CHUNK = 1 << 15  # Its positions stay in cache.


class InterpolatedSums:
    def __init__(self, encoder: Encoder, weights: Floats) -> None:
        """`weights` has a line for each output, with or without spare levels."""
        self._tables, self._axes = [], dict[Hashable, Term]()
        for term in encoder.interpolated:
            at, inner = encoder.features_of[term], term.axes[-1]
            own = weights[:, weights.shape[1] - encoder.width :][:, at]
            width = inner.size + inner.spares
            corners = corners_of([isinstance(axis, Curve) for axis in term.axes])
            keys = [_identity(axis) for axis in term.axes]
            self._axes |= zip(keys, term.axes, strict=True)
            table = np.pad(own, [(0, 0), (0, padding(width, corners))])
            self._tables.append((keys, width, corners, table))

    def add(self, inputs: Inputs, scores: Sequence[Floats], threads: Threads) -> None:
        """To the `scores` of each term, which may be the same array."""
        rows = scores[0].shape[1] if scores else 0
        size = min(_CHUNK, rows // threads.count + 1)

        def add_chunk(start: int) -> None:
            own: Inputs = {x: cells[start : start + size] for x, cells in inputs.items() if x}
            along = {
                key: Places.of(axis.positions(own), np.float64) for key, axis in self._axes.items()
            }
            for (keys, width, corners, table), lines in zip(self._tables, scores, strict=True):
                grid = grid_of([along[key] for key in keys], width, corners)
                for line, out in zip(table, lines, strict=True):
                    interpolate(grid, line, out[start : start + size])

        list(threads.map(add_chunk, range(0, rows, size)))


def _identity(axis: Term) -> Hashable:
    """Pairs that share an axis share its positions."""
    knots = axis.knots.tobytes() if isinstance(axis, Curve) else b""
    return axis.kind, axis.name, axis.sources, knots
