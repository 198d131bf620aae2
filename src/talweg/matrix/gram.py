"""The Gram matrix `XᵀDX`, for a diagonal `D` that is not negative."""

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.compiling.kernels import kernel
from talweg.matrix.entries import entries_of
from talweg.matrix.rows import Rows, Sparse

MOST_ENTRIES = 1 << 24
"""Of a dense array."""
_BATCH = 1024


def add_gram(
    rows: Rows,
    picked: Integers,
    factors: Floats,
    dense: int,
    kind: type,
    diagonals: Floats,
    blocks: Floats,
    first: int = 0,
) -> None:
    """Of the `picked` rows, for each line of `factors`: the diagonal, and the first columns below.

    Both are of the features from `first` on. Levels meet the other features one by one. The `dense`
    first ones meet in BLAS, as `kind`.
    """
    batch, roots = max(1, min(_BATCH, MOST_ENTRIES // dense)), np.sqrt(factors)
    numbers, wanted = len(rows.number_columns), slice(first, first + blocks.shape[1])
    for at in range(0, len(picked), batch):
        entries = entries_of(rows, picked[at : at + batch])
        for own, diagonal, block in zip(roots[:, at : at + batch], diagonals, blocks, strict=True):
            scaled = np.zeros((len(own), dense))
            _add_level_products(entries, numbers, own, scaled, diagonal, block, first)
            scaled = scaled.astype(kind, copy=False)
            products = scaled[:, wanted].T @ scaled
            block[: len(products), :dense] += products[:, : block.shape[1]]
            diagonal[: len(products)] += products.diagonal(first)


@kernel
def _add_level_products(
    entries: Sparse,
    numbers: int,
    roots: Floats,
    scaled: Floats,
    diagonal: Floats,
    block: Floats,
    first: int,
) -> None:
    """Also fills `scaled` with each row's intercept and numbers, times its root."""
    core = block.shape[1]
    for row in range(len(roots)):
        start, stop = entries.starts[row], entries.starts[row + 1]
        features, values = entries.features[start:stop], entries.values[start:stop]
        root, dense = roots[row], scaled[row]
        for at in range(numbers):
            dense[features[at]] = root * values[at]
        dense[0] = root
        in_core = numbers  # A row's further features ascend, so those of the core come first.
        for at in range(numbers, len(features)):
            level, value = features[at], root * values[at]
            if first <= level < first + len(block):
                products = block[level - first]
                diagonal[level - first] += value * value
                for feature in range(len(dense)):
                    products[feature] += value * dense[feature]
                for other in range(numbers, in_core):
                    products[features[other]] += value * root * values[other]
            in_core += level < core
