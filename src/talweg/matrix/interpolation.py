"""Tables of one or two axes that rows read by linear interpolation, and the sums that fit them.

A row's position on an axis is the index of a knot or a level, plus its way to the next knot. A
table is flat, with the inner axis running fastest, and `padding` zeros after it.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.compiling.kernels import INGREDIENT, kernel, specialise
from talweg.compiling.short_vectors import load, repeat, store

LANES: int = INGREDIENT

GRADIENT, EXCESS, DIAGONAL, INNER, OUTER, BOTH, ACROSS = range(7)
"""A knot's moments. From `DIAGONAL` on they are `XᵀDX`, with itself and with its neighbours."""
MOMENTS = {1: DIAGONAL + 1, 2: INNER + 1, 4: ACROSS + 1}
"""Their count, by the corners of a row."""

_TILE = 512
_COPIES = 4
_ROWS_A_COPY = 8  # For each knot.

# What a row adds to a moment is a product of one polynomial in its fraction f along each axis.
_NEAR, _FAR, _NONE = (1, -1, 0), (0, 1, 0), (0, 0, 0)  # 1 - f and f, by rising power.
_NEAR2, _MIXED, _FAR2 = (1, -2, 1), (0, 1, -1), (0, 0, 1)
_POLYNOMIALS = np.array(
    [
        [_NEAR, _NEAR2, _NEAR2, _MIXED, _NEAR2, _MIXED, _NONE, _NONE],  # At the inner axis's knot,
        [_FAR, _FAR2, _FAR2, _NONE, _FAR2, _NONE, _MIXED, _NONE],  # and at its next.
        [_NEAR, _NEAR2, _NEAR2, _NEAR2, _MIXED, _MIXED, _MIXED, _NONE],  # Likewise for the outer.
        [_FAR, _FAR2, _FAR2, _FAR2, _NONE, _NONE, _NONE, _NONE],
    ],
    np.float64,
).transpose(0, 2, 1).ravel()  # fmt: skip
_LANES_OF = np.eye(3)[:, [0, 1, *[2] * 6]].ravel()  # The gradient, the excess and the curvature.


class Places(NamedTuple):
    """Positions, taken apart once for the many passes over them."""

    knots: Integers
    fractions: Floats
    """Empty on an axis of levels."""

    @classmethod
    def of(cls, positions: np.ndarray, kind: type = np.float32) -> "Places":
        """Fractions are of this `kind`, if the positions are."""
        knots = positions.astype(np.int32).view(np.uint32)
        if positions.dtype.kind != "f":
            return cls(knots, np.empty(0, kind))
        return cls(knots, positions - np.floor(positions))


class Grid(NamedTuple):
    """Some rows' places in a table."""

    outer: Places
    """Empty if the table has one axis."""
    inner: Places
    width: int
    """The size of the inner axis."""
    corners: int
    """The knots that a row reads: 4 if the outer axis has fractions, 2 if only the inner, or 1."""


def grid_of(along: Sequence[Places], width: int, corners: int) -> Grid:
    """From the places on its one or two axes."""
    outer, inner = along[0], along[-1]
    outer = outer if along[1:] else Places(outer.knots[:0], outer.fractions[:0])
    outer = _with_fractions(outer) if corners == 4 else outer
    return Grid(outer, _with_fractions(inner) if corners > 1 else inner, width, corners)


def _with_fractions(places: Places) -> Places:
    knots, fractions = places
    return places if len(fractions) else Places(knots, np.zeros(len(knots), fractions.dtype))


def corners_of(have_fractions: Sequence[bool]) -> int:
    return 4 if any(have_fractions[:-1]) else 1 + any(have_fractions)


def padding(width: int, corners: int) -> int:
    """A row on the last knot reads its neighbours too, with a weight of 0."""
    return width + 1 if corners == 4 else 1


def copies_of(knots: int, rows: int) -> int:
    """Rows that add to one sum wait for each other, so in a small table they take turns."""
    return _COPIES if _COPIES * _ROWS_A_COPY * knots <= rows else 1


def positions(values: Floats, knots: Floats, if_missing: float, kind: type) -> Floats:
    """Flat beyond the outer knots."""
    edges = np.full(1 << len(knots).bit_length(), np.inf)
    edges[: len(knots)] = knots
    found: Floats = np.empty(len(values), kind)
    scales, room = np.append(1 / np.diff(knots), 0.0), np.empty(_TILE, np.uint64)
    _locate(np.require(values, np.float64, ["C", "W"]), edges, scales, if_missing, room, found)
    return found


@kernel
def _locate(
    values: Floats, edges: Floats, scales: Floats, if_missing: float, below: Integers, out: Floats
) -> None:
    for start in range(0, len(values), _TILE):
        own, found = values[start : start + _TILE], out[start:]
        search_tile(own, edges, below)
        for row in range(len(own)):
            knot = below[row]
            position = knot + max((own[row] - edges[knot]) * scales[knot], 0.0)
            found[row] = if_missing if np.isnan(own[row]) else position


def search_tile(values: Floats, edges: Floats, below: Integers) -> None:
    """Binary search, a step at a time over a tile, so that no row waits for its last step."""
    step = np.uint64(len(edges) // 2)
    for row in range(len(values)):
        below[row] = 0
    while step:
        for row in range(len(values)):
            below[row] += step * np.uint64(edges[below[row] + step] <= values[row])
        step >>= np.uint64(1)


def _corner(grid: Grid, row: int) -> int:
    outer = grid.outer.knots[row] if len(grid.outer.knots) else 0
    return outer * grid.width + grid.inner.knots[row]


def _read(table: Floats, at: int) -> float:
    return table[np.uint64(at)]  # Unsigned, or numba would look for a negative index.


def _add(sums: Floats, at: int, amount: float) -> None:
    sums[np.uint64(at)] += amount


def add_values(grid: Grid, table: Floats, out: Floats) -> None:
    """`out += X·table`."""
    outer, inner = grid.outer.fractions, grid.inner.fractions
    if grid.corners == 1:
        for row in range(len(out)):
            out[row] += _read(table, _corner(grid, row))
    elif grid.corners == 2:
        for row in range(len(out)):
            out[row] += _between(table, _corner(grid, row), inner[row])
    else:
        for row in range(len(out)):
            at = _corner(grid, row)
            near = _between(table, at, inner[row])
            out[row] += near + outer[row] * (_between(table, at + grid.width, inner[row]) - near)


def _between(table: Floats, at: int, fraction: float) -> float:
    return _read(table, at) + fraction * (_read(table, at + 1) - _read(table, at))


def add_products(grid: Grid, first: Floats, second: Floats, flat: Floats, length: int) -> None:
    """Add `Xᵀ·(first * second)`. Rows take turns over the tables of this `length` in `flat`."""
    turn, outer, inner = len(flat) // length - 1, grid.outer.fractions, grid.inner.fractions
    if grid.corners == 1:
        for row in range(len(first)):
            _add(flat, _corner(grid, row) + (row & turn) * length, first[row] * second[row])
    elif grid.corners == 2:
        for row in range(len(first)):
            at = _corner(grid, row) + (row & turn) * length
            _share(flat, at, first[row] * second[row], inner[row])
    else:
        for row in range(len(first)):
            at, amount = _corner(grid, row) + (row & turn) * length, first[row] * second[row]
            far, fraction = amount * outer[row], inner[row]
            _share(flat, at, amount - far, fraction)
            _share(flat, at + grid.width, far, fraction)


def _share(sums: Floats, at: int, amount: float, fraction: float) -> None:
    far = amount * fraction
    _add(sums, at, amount - far)
    _add(sums, at + 1, far)


def moments(
    grid: Grid, knots: int, gradients: Floats, curvatures: Floats, excesses: Floats
) -> Floats:
    """A line for each knot, padding included. Excesses add up as the diagonal does."""
    length, lanes = knots + padding(grid.width, grid.corners), 8 if grid.corners == 4 else 4
    size = copies_of(knots, len(gradients)) * length * lanes
    room, sums = np.zeros(size + lanes), np.zeros((length, MOMENTS[grid.corners]))
    aligned = room[-room.__array_interface__["data"][0] // 8 % lanes :][:size]
    specialise(_add_moments, LANES=lanes)(grid, gradients, curvatures, excesses, aligned, sums)
    return sums


def _add_moments(
    grid: Grid, gradients: Floats, curvatures: Floats, excesses: Floats, room: Floats, sums: Floats
) -> None:
    """All of a knot's moments are one vector."""
    length, turn = len(sums), len(room) // (LANES * len(sums)) - 1
    for row in range(len(gradients)):
        at = _corner(grid, row) + (row & turn) * length
        own = repeat(gradients[row], LANES) * load(_LANES_OF, 0, LANES)
        own = own + repeat(excesses[row], LANES) * load(_LANES_OF, 8 // LANES, LANES)
        own = own + repeat(curvatures[row], LANES) * load(_LANES_OF, 16 // LANES, LANES)
        if LANES == 4 and grid.corners == 1:
            store(room, at, load(room, at, LANES) + own)
            continue
        fraction = np.float64(grid.inner.fractions[row])
        near, far = own * _polynomials(0, fraction), own * _polynomials(1, fraction)
        for side in range(LANES // 4):
            factors = (
                _polynomials(2 + side, np.float64(grid.outer.fractions[row]))
                if LANES == 8
                else repeat(1.0, LANES)
            )
            cell = at + side * grid.width
            store(room, cell, load(room, cell, LANES) + near * factors)
            store(room, cell + 1, load(room, cell + 1, LANES) + far * factors)
    for start in range(0, len(room), length * LANES):
        for knot in range(length):
            for moment in range(sums.shape[1]):
                sums[knot, moment] += room[start + knot * LANES + moment]


def _polynomials(which: int, fraction: float) -> Any:
    """By Horner's rule."""
    step, at = 8 // LANES, repeat(fraction, LANES)
    found = load(_POLYNOMIALS, (3 * which + 2) * step, LANES) * at
    found = (found + load(_POLYNOMIALS, (3 * which + 1) * step, LANES)) * at
    return found + load(_POLYNOMIALS, 3 * which * step, LANES)


def neighbour(moment: int, width: int) -> int:
    """How much further on the knot is that a moment of `XᵀDX` pairs a knot with."""
    return (0, 1, width, width + 1, width - 1)[moment - DIAGONAL]


def multiply(sums: Floats, width: int, vector: Floats, out: Floats) -> None:
    """`out = XᵀDX·vector`, from the `moments`."""
    for at in range(len(out)):
        out[at] = sums[at, DIAGONAL] * vector[at]
    for moment in range(INNER, sums.shape[1]):
        step = neighbour(moment, width)
        later, later_out = vector[step:], out[step:]
        for at in range(len(out) - step):
            out[at] += sums[at, moment] * later[at]
        for at in range(len(out) - step):
            later_out[at] += sums[at, moment] * vector[at]


interpolate, _multiply = kernel(add_values), kernel(multiply)


def gram_times(sums: Floats, width: int, vector: Floats) -> Floats:
    _multiply(sums, width, vector, product := np.empty(len(vector)))
    return product


def marginal_grams(sums: Floats, shape: Sequence[int]) -> list[tuple[Floats, Floats]]:
    """For each of two axes, its own `XᵀDX`: the diagonal, and the entries next to it."""
    lines = np.zeros((ACROSS + 1, *shape))
    lines[: sums.shape[1]] = sums[: shape[0] * shape[1]].T.reshape(-1, *shape)
    both = lines[BOTH]
    both[:, :-1] += lines[ACROSS, :, 1:]
    return [
        ((lines[DIAGONAL] + 2 * lines[along]).sum(other), (lines[across] + both).sum(other))
        for other, along, across in ((1, INNER, OUTER), (0, OUTER, INNER))
    ]
