"""`X·w` and `Xᵀ·v` over a tile of adjacent rows, and over whole shards.

Kernels go column by column, which vectorises numbers, and four columns at a time: memory is
quicker with several streams, and a repeated level does not stall the next row.
"""

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.compiling.intrinsics import prefetch_all
from talweg.compiling.kernels import kernel, reorders_sums
from talweg.matrix.rows import Rows, Shard, Sparse

_TILE = 1024


def tile_rows(rows: Rows) -> int:
    """As many rows as stay in cache between scoring them and adding their gradient."""
    row_bytes = len(rows.number_columns) * (8 if rows.precise else 4) + 1
    return min(max((1 << 17) // row_bytes, 512), 2048) // 64 * 64


def matvec(rows: Rows, start: int, weights: Floats, out: Floats, power: float) -> None:
    """`out[i] = features(start + i) ** power · weights`, for a power of 1 or 2."""
    for row in range(len(out)):
        out[row] = weights[0]
    if rows.precise:
        _score_numbers(rows.values64, rows.number_columns, start, weights, out, power)
    else:
        _score_numbers(rows.values32, rows.number_columns, start, weights, out, power)
    _score_levels(rows.codes8, rows.columns8, start, weights, out)
    _score_levels(rows.codes32, rows.columns32, start, weights, out)
    _score_sparse(rows.sparse, start, weights, out, power)


@reorders_sums
def add_transposed_matvec(
    rows: Rows, start: int, factors: Floats, totals: Floats, power: float
) -> None:
    """`totals += Σ factors[i] * features(start + i) ** power`."""
    total = 0.0
    for row in range(len(factors)):
        total += factors[row]
    totals[0] += total
    if rows.precise:
        _add_numbers(rows.values64, rows.number_columns, start, factors, totals, power)
    else:
        _add_numbers(rows.values32, rows.number_columns, start, factors, totals, power)
    _add_levels(rows.codes8, rows.columns8, start, factors, totals)
    _add_levels(rows.codes32, rows.columns32, start, factors, totals)
    _add_sparse(rows.sparse, start, factors, totals, power)


@kernel
def multiply(rows: Rows, start: int, weights: Floats, out: Floats, power: float) -> None:
    """`matvec` for any number of rows."""
    for at in range(0, len(out), _TILE):
        matvec(rows, start + at, weights, out[at : at + _TILE], power)


@kernel
def add_transposed(rows: Rows, start: int, factors: Floats, totals: Floats, power: float) -> None:
    """`add_transposed_matvec` for any number of rows."""
    for at in range(0, len(factors), _TILE):
        add_transposed_matvec(rows, start + at, factors[at : at + _TILE], totals, power)


def projections(shard: Shard, weights: Floats) -> Floats:
    multiply(shard.rows, shard.start, weights, out := np.empty(shard.size), 1.0)
    return out


def feature_totals(features: int, shard: Shard, weighted: bool = True) -> Floats:
    """Each feature's sum over the rows."""
    weights = shard.own(shard.weights) if weighted and len(shard.weights) else np.ones(shard.size)
    add_transposed(shard.rows, shard.start, weights, totals := np.zeros(features), 1.0)
    return totals


def sparse_counts(features: int, shard: Shard) -> Floats:
    """The rows that have each sparse feature."""
    starts, found, _ = shard.rows.sparse
    _count(found[starts[shard.start] : starts[shard.stop]], counts := np.zeros(features))
    return counts


@kernel
def _count(found: Integers, counts: Floats) -> None:
    """NumPy's `bincount` would first copy them all as int64."""
    for at in range(len(found)):
        counts[found[at]] += 1


def _score_numbers(
    numbers: Floats, columns: Integers, start: int, weights: Floats, out: Floats, power: float
) -> None:
    for line in range(0, len(columns), 4):
        a, of_a = _number(numbers, columns, line, start, weights)
        b, of_b = _number(numbers, columns, line + 1, start, weights)
        c, of_c = _number(numbers, columns, line + 2, start, weights)
        d, of_d = _number(numbers, columns, line + 3, start, weights)
        for row in range(len(out)):
            first = _term(a[row], of_a, power) + _term(b[row], of_b, power)
            out[row] += first + _term(c[row], of_c, power) + _term(d[row], of_d, power)


def _number(
    numbers: Floats, columns: Integers, line: int, start: int, weights: Floats
) -> tuple[Floats, tuple[float, ...]]:
    """A column's values, its weight and that of a missing cell. Past the last column, zeros."""
    if line >= len(columns):
        return numbers[columns[-1, 0], start:], (0.0, 0.0)
    slot, missing_feature = columns[line, 0], columns[line, 1]
    return numbers[slot, start:], (
        weights[1 + line],
        weights[missing_feature] if missing_feature else 0.0,
    )


def _term(value: float, weights: tuple[float, ...], power: float) -> float:
    return weights[1] if np.isnan(value) else weights[0] * _raised(value, power)


def _raised(value: float, power: float) -> float:
    return value * (value if power == 2 else 1.0)


@reorders_sums
def _add_numbers(
    numbers: Floats, columns: Integers, start: int, factors: Floats, totals: Floats, power: float
) -> None:
    for line in range(len(columns)):
        values, missing_feature = numbers[columns[line, 0], start:], columns[line, 1]
        present = missing = 0.0
        # This tile is in cache by now, so memory is free to bring the next.
        prefetch_all(values[len(factors) : 2 * len(factors)])
        for row in range(len(factors)):
            value, factor = np.float64(values[row]), factors[row]
            present += factor * (0.0 if np.isnan(value) else _raised(value, power))
            missing += factor if np.isnan(value) else 0.0
        totals[1 + line] += present
        if missing_feature:
            totals[missing_feature] += missing


def _score_levels(
    codes: Integers, columns: Integers, start: int, weights: Floats, out: Floats
) -> None:
    fours = len(columns) // 4 * 4
    for line in range(0, fours, 4):
        a, of_a = _category(codes, columns, line, start, weights)
        b, of_b = _category(codes, columns, line + 1, start, weights)
        c, of_c = _category(codes, columns, line + 2, start, weights)
        d, of_d = _category(codes, columns, line + 3, start, weights)
        for row in range(len(out)):
            out[row] += (of_a[a[row]] + of_b[b[row]]) + (of_c[c[row]] + of_d[d[row]])
    for line in range(fours, len(columns)):
        a, of_a = _category(codes, columns, line, start, weights)
        for row in range(len(out)):
            out[row] += of_a[a[row]]


def _add_levels(
    codes: Integers, columns: Integers, start: int, factors: Floats, totals: Floats
) -> None:
    # The single columns are the last, which have the most levels and so the fewest repeats.
    fours = len(columns) // 4 * 4
    for line in range(0, fours, 4):
        a, of_a = _category(codes, columns, line, start, totals)
        b, of_b = _category(codes, columns, line + 1, start, totals)
        c, of_c = _category(codes, columns, line + 2, start, totals)
        d, of_d = _category(codes, columns, line + 3, start, totals)
        for row in range(len(factors)):
            factor = factors[row]
            of_a[a[row]] += factor
            of_b[b[row]] += factor
            of_c[c[row]] += factor
            of_d[d[row]] += factor
    for line in range(fours, len(columns)):
        a, of_a = _category(codes, columns, line, start, totals)
        for row in range(len(factors)):
            of_a[a[row]] += factors[row]


def _category(
    codes: Integers, columns: Integers, line: int, start: int, per_feature: Floats
) -> tuple[Integers, Floats]:
    return codes[columns[line, 0], start:], per_feature[columns[line, 1] :]


def _score_sparse(sparse: Sparse, start: int, weights: Floats, out: Floats, power: float) -> None:
    for row in range(len(out) if len(sparse.starts) else 0):
        first, stop = sparse.starts[start + row], sparse.starts[start + row + 1]
        features, values, total = sparse.features[first:stop], sparse.values[first:stop], 0.0
        for at in range(len(features)):
            total += weights[features[at]] * _raised(values[at], power)
        out[row] += total


def _add_sparse(sparse: Sparse, start: int, factors: Floats, totals: Floats, power: float) -> None:
    for row in range(len(factors) if len(sparse.starts) else 0):
        first, stop = sparse.starts[start + row], sparse.starts[start + row + 1]
        features, values = sparse.features[first:stop], sparse.values[first:stop]
        factor = factors[row]
        for at in range(len(features)):
            totals[features[at]] += factor * _raised(values[at], power)
