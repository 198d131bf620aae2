"""Sums over groups of rows, such as a category's levels or the clusters."""

from talweg.arrays import Floats, Integers
from talweg.compiling.intrinsics import prefetch
from talweg.compiling.kernels import kernel
from talweg.compiling.short_vectors import add_multiple
from talweg.matrix.rows import Sparse

_AHEAD = 16


@kernel
def add_rows(entries: Sparse, groups: Integers, factors: Floats, out: Floats, first: int) -> None:
    """`out[groups[i], first:] += factors[i] * features(i)`."""
    for row in range(len(factors)):
        _fetch_ahead(out, groups, row)
        start, stop = entries.starts[row], entries.starts[row + 1]
        features, values = entries.features[start:stop], entries.values[start:stop]
        own, factor = out[groups[row], first:], factors[row]
        own[0] += factor
        for at in range(len(features)):
            own[features[at]] += factor * values[at]


@kernel
def add_lines(
    table: Floats, lines: Integers, groups: Integers, factors: Floats, out: Floats
) -> None:
    """`out[groups[i]] += factors[i] * table[lines[i]]`, as far as the table is wide."""
    for row in range(len(factors)):
        _fetch_ahead(table, lines, row)
        _fetch_ahead(out, groups, row)
        add_multiple(out[groups[row]], factors[row], table[lines[row]])


@kernel
def add_at(out: Floats, groups: Integers, values: Floats) -> None:
    """`np.add.at`, which would keep other threads waiting."""
    for row in range(len(values)):
        out[groups[row]] += values[row]


def _fetch_ahead(table: Floats, lines: Integers, row: int) -> None:
    """With many groups, each row would otherwise wait for its line to come from memory."""
    line = table[lines[min(row + _AHEAD, len(lines) - 1)]]
    prefetch(line)
    prefetch(line[-1:])
