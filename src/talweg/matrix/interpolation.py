"""Tables of one or two axes that rows read by linear interpolation, and the sums that fit them.

A row's position on an axis is the index of a knot or a level, plus its way to the next knot. A
table is flat, with the inner axis running fastest, and `padding` zeros after it.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.compiling.kernels import kernel

GRADIENT, EXCESS, DIAGONAL, INNER, OUTER, BOTH, ACROSS = range(7)
"""A knot's moments. From `DIAGONAL` on they are `XᵀDX`, with itself and with its neighbours."""
MOMENTS = {1: DIAGONAL + 1, 2: INNER + 1, 4: ACROSS + 1}
"""Their count, by the corners of a row."""

_TILE = 512
_ROWS_A_COPY = 8  # For each knot.
_COPIES = 4


class Grid(NamedTuple):
    """Some rows' positions in a table."""

    outer: Floats
    """Empty if the table has one axis."""
    inner: Floats
    width: int
    """The size of the inner axis."""
    corners: int
    """The knots that a row reads: 4 if the outer axis has fractions, 2 if only the inner, or 1."""


def grid_of(along: Sequence[Floats], width: int, corners: int) -> Grid:
    """From the positions on its one or two axes."""
    return Grid(along[0] if len(along) > 1 else along[0][:0], along[-1], width, corners)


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
    """Binary search, a step at a time over a tile, so that no row waits for its last step."""
    for start in range(0, len(values), _TILE):
        own, found, step = values[start : start + _TILE], out[start:], np.uint64(len(edges) // 2)
        for row in range(len(own)):
            below[row] = 0
        while step:
            for row in range(len(own)):
                below[row] += step * np.uint64(edges[below[row] + step] <= own[row])
            step >>= np.uint64(1)
        for row in range(len(own)):
            knot = below[row]
            position = knot + max((own[row] - edges[knot]) * scales[knot], 0.0)
            found[row] = if_missing if np.isnan(own[row]) else position


def _cell(grid: Grid, row: int) -> tuple[Any, float, float]:
    """A row's first corner, and its fractions along the outer and the inner axis."""
    outer, inner = grid.outer[row] if len(grid.outer) else np.float32(0), grid.inner[row]
    first, second = np.floor(outer), np.floor(inner)
    corner = np.int64(first) * grid.width + np.int64(second)
    return corner, np.float64(outer - first), np.float64(inner - second)


def _read(table: Floats, at: int) -> float:
    return table[np.uint64(at)]  # Unsigned, or numba would look for a negative index.


def _add(sums: Floats, at: int, amount: float) -> None:
    sums[np.uint64(at)] += amount


def add_values(grid: Grid, table: Floats, out: Floats) -> None:
    """`out += X·table`."""
    if grid.corners == 1:
        for row in range(len(out)):
            out[row] += _read(table, _cell(grid, row)[0])
    elif grid.corners == 2:
        for row in range(len(out)):
            at, _, v = _cell(grid, row)
            out[row] += _between(table, at, v)
    else:
        for row in range(len(out)):
            at, u, v = _cell(grid, row)
            near = _between(table, at, v)
            out[row] += near + u * (_between(table, at + grid.width, v) - near)


def _between(table: Floats, at: int, fraction: float) -> float:
    return _read(table, at) + fraction * (_read(table, at + 1) - _read(table, at))


def add_products(grid: Grid, first: Floats, second: Floats, flat: Floats, length: int) -> None:
    """Add `Xᵀ·(first * second)`. Rows take turns over the tables of this `length` in `flat`."""
    turn, width = len(flat) // length - 1, grid.width
    if grid.corners == 1:
        for row in range(len(first)):
            _add(flat, _cell(grid, row)[0] + (row & turn) * length, first[row] * second[row])
    elif grid.corners == 2:
        for row in range(len(first)):
            at, _, v = _cell(grid, row)
            _share(flat, at + (row & turn) * length, 1, first[row] * second[row], v)
    else:
        for row in range(len(first)):
            at, u, v = _cell(grid, row)
            at, amount = at + (row & turn) * length, first[row] * second[row]
            _share(flat, at, 1, amount - amount * u, v)
            _share(flat, at + width, 1, amount * u, v)


def _share(sums: Floats, at: int, step: int, amount: float, fraction: float) -> None:
    _add(sums, at, amount - amount * fraction)
    _add(sums, at + step, amount * fraction)


def moments(
    grid: Grid, knots: int, gradients: Floats, curvatures: Floats, excesses: Floats
) -> Floats:
    """A line for each knot, padding included. A row's excess goes to its nearest knot."""
    length = knots + padding(grid.width, grid.corners)
    sums = np.zeros((copies_of(knots, len(gradients)), length, MOMENTS[grid.corners]))
    _add_moments(grid, gradients, curvatures, excesses, sums)
    return sums[0]


@kernel
def _add_moments(
    grid: Grid, gradients: Floats, curvatures: Floats, excesses: Floats, sums: Floats
) -> None:
    flat, turn, length = sums.reshape(sums.size), len(sums) - 1, sums.shape[1]
    if grid.corners == 1:
        for row in range(len(gradients)):
            at = (_cell(grid, row)[0] + (row & turn) * length) * (DIAGONAL + 1)
            _add(flat, at + GRADIENT, gradients[row])
            _add(flat, at + EXCESS, excesses[row])
            _add(flat, at + DIAGONAL, curvatures[row])
    elif grid.corners == 2:
        for row in range(len(gradients)):
            at, _, v = _cell(grid, row)
            at = (at + (row & turn) * length) * (INNER + 1)
            _add_edge(flat, at, INNER + 1, gradients[row], curvatures[row], v)
            _add(flat, at + (v > 0.5) * (INNER + 1) + EXCESS, excesses[row])
    else:
        step, line = ACROSS + 1, (ACROSS + 1) * grid.width
        for row in range(len(gradients)):
            at, u, v = _cell(grid, row)
            at, gradient, curvature = (
                (at + (row & turn) * length) * step,
                gradients[row],
                curvatures[row],
            )
            _add_edge(flat, at, step, gradient * (1 - u), curvature * (1 - u) * (1 - u), v)
            _add_edge(flat, at + line, step, gradient * u, curvature * u * u, v)
            mixed = curvature * u * (1 - u)
            _add(flat, at + OUTER, mixed * (1 - v) * (1 - v))
            _add(flat, at + step + OUTER, mixed * v * v)
            _add(flat, at + BOTH, mixed * v * (1 - v))
            _add(flat, at + step + ACROSS, mixed * v * (1 - v))
            _add(flat, at + (u > 0.5) * line + (v > 0.5) * step + EXCESS, excesses[row])
    size = length * sums.shape[2]
    for start in range(size, len(flat), size):
        other = flat[start:]
        for at in range(size):
            flat[at] += other[at]


def _add_edge(
    sums: Floats, at: int, step: int, gradient: float, curvature: float, v: float
) -> None:
    _share(sums, at + GRADIENT, step, gradient, v)
    _add(sums, at + DIAGONAL, curvature * (1 - v) * (1 - v))
    _add(sums, at + INNER, curvature * v * (1 - v))
    _add(sums, at + step + DIAGONAL, curvature * v * v)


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
