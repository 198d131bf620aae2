"""The Gram matrix `XᵀDX`, for a diagonal `D` that is not negative."""

from typing import NamedTuple

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.compiling.kernels import kernel
from talweg.compiling.short_vectors import add_multiple
from talweg.matrix.rows import Rows

MOST_ENTRIES = 1 << 24
"""Of a dense array."""
_BATCH = 1024
_TRANSPOSED = 128  # Rows at a time, each of which keeps a line of the cache.
_LEAST_ENTRIES = 1 << 16  # Of a batch, or threads would queue for the GIL between narrow ones.


class _Batch(NamedTuple):
    picked: Integers
    roots: Floats
    """Of their factors."""
    scaled: Floats
    """Each row's intercept, numbers and their indicators, times its root."""
    levels: Integers
    """A line of features for each category."""
    places: Integers
    factors: Floats
    """These two are scratch space, for one category: where its rows add, and how much."""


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
    entries = min(max(_BATCH * dense, _LEAST_ENTRIES), MOST_ENTRIES)
    size, roots = max(1, min(entries // dense, len(picked))), np.sqrt(factors)
    levels = np.empty((len(rows.columns8) + len(rows.columns32), size), np.uint32)
    gathered, scratch = np.zeros((size, dense)), (np.empty(size, np.uint64), np.empty(size))
    wanted = slice(first, first + blocks.shape[1])
    for at in range(0, len(picked), size):
        for own, diagonal, block in zip(roots[:, at : at + size], diagonals, blocks, strict=True):
            batch = _Batch(picked[at : at + size], own, gathered[: len(own)], levels, *scratch)
            _add_batch(rows, batch, diagonal, block.reshape(-1), block.shape[1], first)
            scaled: Floats = batch.scaled.astype(kind, copy=False)
            products = scaled[:, wanted].T @ scaled
            block[: len(products), :dense] += products[:, : block.shape[1]]
            diagonal[: len(products)] += products.diagonal(first)


@kernel
def _add_batch(
    rows: Rows, batch: _Batch, diagonal: Floats, block: Floats, core: int, first: int
) -> None:
    """All but the products of the dense features, which it gathers. `block` is flat."""
    for row in range(len(batch.picked)):
        batch.scaled[row, 0] = batch.roots[row]
    if rows.precise:
        _gather_numbers(rows.values64, rows.number_columns, batch)
    else:
        _gather_numbers(rows.values32, rows.number_columns, batch)
    in_core = _gather_levels(rows.codes8, rows.columns8, batch, 0, core)
    in_core += _gather_levels(rows.codes32, rows.columns32, batch, len(rows.columns8), core)
    for category in range(len(batch.levels)):
        if _add_dense(batch, category, diagonal, block, core, first):
            _add_levels(batch, min(category, in_core), block)
    for row in range(len(batch.picked) if len(rows.sparse.starts) else 0):
        _add_sparse(rows, batch, row, in_core, diagonal, block, core, first)


def _gather_numbers(numbers: Floats, columns: Integers, batch: _Batch) -> None:
    for first in range(0, len(batch.picked), _TRANSPOSED):
        picked = batch.picked[first : first + _TRANSPOSED]
        roots, scaled = batch.roots[first:], batch.scaled[first:]
        for line in range(len(columns)):
            own, missing = numbers[columns[line, 0]], columns[line, 1]
            for row in range(len(picked)):
                value, root = own[np.uint64(picked[row])], roots[row]
                scaled[row, 1 + line] = 0.0 if np.isnan(value) else root * value
                if missing:
                    scaled[row, missing] = root if np.isnan(value) else 0.0


def _gather_levels(
    codes: Integers, columns: Integers, batch: _Batch, before: int, core: int
) -> int:
    """Returns how many of these categories are in the core."""
    in_core = 0
    for line in range(len(columns)):
        own, start, out = codes[columns[line, 0]], columns[line, 1], batch.levels[before + line]
        for row in range(len(batch.picked)):
            out[row] = start + own[np.uint64(batch.picked[row])]
        in_core += start < core
    return in_core


def _add_dense(
    batch: _Batch, category: int, diagonal: Floats, block: Floats, core: int, first: int
) -> bool:
    """Also fills the scratch space. Returns whether the block has any of the rows' levels."""
    levels, height, found = batch.levels[category], len(block) // core, False
    for row in range(len(batch.picked)):
        line, root = np.int64(levels[row]) - first, batch.roots[row]
        batch.places[row], batch.factors[row] = 0, 0.0
        if 0 <= line < height:
            batch.places[row], batch.factors[row], found = line * core, root * root, True
            diagonal[line] += root * root
            add_multiple(block[line * core :], root, batch.scaled[row])
    return found


def _add_levels(batch: _Batch, others: int, block: Floats) -> None:
    """Three categories at a time, so that a repeated pair of levels does not stall the next row."""
    levels, places, factors, threes = batch.levels, batch.places, batch.factors, others // 3 * 3
    for other in range(0, threes, 3):
        a, b, c = levels[other], levels[other + 1], levels[other + 2]
        for row in range(len(batch.picked)):
            place, factor = places[row], factors[row]
            block[place + a[row]] += factor
            block[place + b[row]] += factor
            block[place + c[row]] += factor
    for other in range(threes, others):
        a = levels[other]
        for row in range(len(batch.picked)):
            block[places[row] + a[row]] += factors[row]


def _add_sparse(
    rows: Rows,
    batch: _Batch,
    row: int,
    in_core: int,
    diagonal: Floats,
    block: Floats,
    core: int,
    first: int,
) -> None:
    start, stop = rows.sparse.starts[batch.picked[row]], rows.sparse.starts[batch.picked[row] + 1]
    features, values = rows.sparse.features[start:stop], rows.sparse.values[start:stop]
    root, dense, earlier = batch.roots[row], batch.scaled[row], 0
    for at in range(len(features)):  # They ascend, so those of the core come first.
        line, value = np.int64(features[at]) - first, root * values[at]
        if 0 <= line < len(block) // core:
            products = block[line * core :]
            diagonal[line] += value * value
            add_multiple(products, value, dense)
            for category in range(in_core):
                products[batch.levels[category, row]] += value * root
            for other in range(earlier):
                products[features[other]] += value * root * values[other]
        earlier += features[at] < core
