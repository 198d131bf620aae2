"""A trained network, and its scores. This needs no torch."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from talweg.arrays import Floats
from talweg.neural.embedding import Embedding, embed


@dataclass(frozen=True, eq=False)
class Network:
    """`x` starts as the sum of a row's vectors, and each layer makes `silu(x) @ matrix + bias`."""

    embedding: Embedding
    table: Floats
    layers: Sequence[Floats]
    """Each is its matrix, with its bias as a last line."""
    blend: Floats
    """To the score below it adds the first times that score within the `usual` ends, the second
    times the last `x`, and the third."""
    usual: Floats
    """The low ends of the outputs, and the high ones."""

    def scores(self, positions: Floats, below: Floats) -> Floats:
        """From a line for each column to a line for each output.

        In doubles, so that a row scores alike in any batch, on any machine and when exported.
        """
        sums = np.empty((positions.shape[1], self.table.shape[1]))
        embed(np.ascontiguousarray(positions.T), len(positions), self.table, sums)
        for layer in self.layers:
            sums *= 0.5
            sums += sums * np.tanh(sums)
            sums = sums @ layer[:-1] + layer[-1]
        within = below.clip(*self.usual[:, :, None])
        return below + self.blend[0] * within + self.blend[1] * sums.T + self.blend[2]
