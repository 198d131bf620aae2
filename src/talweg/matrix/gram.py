"""The Gram matrix `XᵀDX`, for a diagonal `D` that is not negative."""

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.compiling.kernels import kernel
from talweg.matrix.entries import entries_of
from talweg.matrix.rows import Rows, Shard, Sparse

MOST_ENTRIES = 1 << 24
"""Of a dense array."""
_BATCH = 1024


def gram(features: int, shard: Shard, factors: Floats) -> Floats:
    """Exactly, and in full. `factors` has the `D` of each of the shard's rows."""
    diagonal, lower = np.zeros((1, features)), np.zeros((1, features, features))
    rows, dense = shard.rows, 1 + len(shard.rows.number_columns)
    dense += int(np.count_nonzero(rows.number_columns[:, 1]))
    picked = np.arange(shard.start, shard.stop)
    add_gram(rows, picked, factors[None], dense, np.float64, diagonal, lower)
    below = np.tril(lower[0], -1)
    return below + below.T + np.diag(diagonal[0])


def add_gram(
    rows: Rows,
    picked: Integers,
    factors: Floats,
    dense: int,
    kind: type,
    diagonals: Floats,
    blocks: Floats,
) -> None:
    """Of the `picked` rows, for each line of `factors`: the diagonal, and the first columns below.

    Levels meet the other features one by one. The `dense` first ones meet in BLAS, as `kind`.
    """
    batch, roots = max(1, min(_BATCH, MOST_ENTRIES // dense)), np.sqrt(factors)
    for at in range(0, len(picked), batch):
        entries = entries_of(rows, picked[at : at + batch])
        for own, diagonal, block in zip(roots[:, at : at + batch], diagonals, blocks, strict=True):
            scaled = np.zeros((len(own), dense))
            _add_level_products(entries, len(rows.number_columns), own, scaled, diagonal, block)
            scaled = scaled.astype(kind, copy=False)
            products = scaled.T @ scaled
            block[:dense, :dense] += products
            diagonal[:dense] += products.diagonal()


@kernel
def _add_level_products(
    entries: Sparse, numbers: int, roots: Floats, scaled: Floats, diagonal: Floats, block: Floats
) -> None:
    """Also fills `scaled` with each row's intercept and numbers, times its root."""
    core = block.shape[1]
    for row in range(len(roots)):
        first, stop = entries.starts[row], entries.starts[row + 1]
        features, values = entries.features[first:stop], entries.values[first:stop]
        root, dense = roots[row], scaled[row]
        for at in range(numbers):
            dense[features[at]] = root * values[at]
        dense[0] = root
        in_core = numbers  # A row's further features ascend, so those of the core come first.
        for at in range(numbers, len(features)):
            level, value = features[at], root * values[at]
            products = block[level]
            diagonal[level] += value * value
            for feature in range(len(dense)):
                products[feature] += value * dense[feature]
            for other in range(numbers, in_core):
                products[features[other]] += value * root * values[other]
            in_core += level < core
