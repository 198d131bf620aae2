"""The LDLᵀ factorisation of a banded matrix, in kernels.

A matrix has a line for each column, from the diagonal down, and `room_for` its band.
"""

import math

from talweg.arrays import Floats
from talweg.compiling.kernels import reorders_sums
from talweg.compiling.short_vectors import load, repeat, store

_LANES = 16
_LEAST_PIVOT = 1e-14  # Of its diagonal entry.


def room_for(band: int) -> int:
    """The length of a line. It ends in zeros, so that vectors may read past the band."""
    return band + 1 + _LANES * (band > 1)


def factorise(matrix: Floats, band: int, inverses: Floats) -> float:
    """In place, to `L·D`, with the `inverses` of `D`. Returns the log determinant."""
    flat, length, logarithm, product = matrix.reshape(matrix.size), matrix.shape[1], 0.0, 1.0
    for column in range(len(matrix)):
        at = column * length
        least = _LEAST_PIVOT * flat[at]
        if band == 1 and column:
            flat[at] -= flat[at - 1] * flat[at - 1] * inverses[column - 1]
        for first in range(0, band + 1 if band > 1 else 0, _LANES):
            entries = load(flat[at + first :], 0, _LANES)
            for back in range(min(band - first, column), 0, -1):
                earlier = flat[at - back * (length - 1) :]
                factor = repeat(earlier[0] * inverses[column - back], _LANES)
                entries = entries - factor * load(earlier[first:], 0, _LANES)
            store(flat[at + first :], 0, entries)
        pivot = max(flat[at], least)
        inverses[column], product = 1 / pivot, product * pivot
        if not 1e-150 < product < 1e150:
            logarithm, product = logarithm + math.log(product), 1.0
    return logarithm + math.log(product)


@reorders_sums
def forward(matrix: Floats, band: int, inverses: Floats, vector: Floats) -> None:
    """`vector = L⁻¹·vector`."""
    for column in range(len(matrix) - 1 if band else 0):
        factor = vector[column] * inverses[column]
        if band == 1:
            vector[column + 1] -= factor * matrix[column, 1]
        else:
            below, later = matrix[column, 1:], vector[column + 1 :]
            for at in range(min(band, len(matrix) - 1 - column)):
                later[at] -= factor * below[at]


@reorders_sums
def backward(matrix: Floats, band: int, inverses: Floats, vector: Floats) -> None:
    """After `forward`, this completes `vector = (L·D·Lᵀ)⁻¹·vector`."""
    for column in range(len(matrix) - 1, -1, -1):
        below, later, rest = matrix[column, 1:], vector[column + 1 :], vector[column]
        for at in range(min(band, len(matrix) - 1 - column)):
            rest -= below[at] * later[at]
        vector[column] = rest * inverses[column]
