"""Sums over groups of rows, such as a category's levels or the clusters."""

from talweg.arrays import Floats, Integers
from talweg.compiling.kernels import kernel
from talweg.compiling.short_vectors import add_multiple
from talweg.matrix.rows import Sparse


@kernel
def add_rows(entries: Sparse, groups: Integers, factors: Floats, out: Floats, first: int) -> None:
    """`out[groups[i], first:] += factors[i] * features(i)`."""
    for row in range(len(factors)):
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
        add_multiple(out[groups[row]], factors[row], table[lines[row]])


@kernel
def add_at(out: Floats, groups: Integers, values: Floats) -> None:
    """`np.add.at`, which would keep other threads waiting."""
    for row in range(len(values)):
        out[groups[row]] += values[row]
