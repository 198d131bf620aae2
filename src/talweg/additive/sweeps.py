"""Backfitting: Gauss-Seidel sweeps over the effects, on a weighted least-squares problem.

Threads each keep a run of the rows, and meet twice for each effect.
"""

from collections.abc import Sequence

import numpy as np

from talweg.additive.effect import Effect
from talweg.additive.smoothing import (
    CORRECTION,
    DAMPING,
    LINES,
    PULL,
    SETTINGS,
    STEP,
    TARGET,
    VALUES,
    Block,
    solve,
)
from talweg.arrays import Floats, Integers
from talweg.compiling.barrier import break_barrier, new_barrier, wait
from talweg.compiling.intrinsics import array_at
from talweg.compiling.kernels import kernel
from talweg.matrix.interpolation import Grid, Places, add_products, add_values, copies_of, multiply
from talweg.runtime.threads import Threads

_FIRST_SWEEPS = 2
_MOST_EXTRAPOLATIONS = 20
_DIRECTIONS = 8
_SLOWEST_RATE = 0.98
_LEFT_OVER = 0.2  # Of what the sweeps have gained.
_MOVING = slice(VALUES, CORRECTION + 1)


def backfit(
    effects: Sequence[Effect], residuals: Floats, curvatures: Floats, slack: float, threads: Threads
) -> tuple[float, float]:
    """Move the effects, and the working `residuals` with them, until about `slack` is left to gain.

    Returns the gain, and an estimate of what is left.
    """
    addresses = np.array([_addresses(effect) for effect in effects])
    room = np.empty(
        (threads.count, max(x.lines.shape[1] * copies_of(x.knots, x.rows) for x in effects))
    )

    def sweep(count: int) -> tuple[float, float]:
        gains, barrier = np.zeros(count), new_barrier()
        given = addresses, residuals, curvatures, room, gains, barrier
        try:
            list(threads.map(lambda thread: _sweep(*given, thread), range(threads.count)))
        finally:
            break_barrier(barrier)
        rate = min(gains[-1] / max(gains[-2], 1e-300), _SLOWEST_RATE)
        return gains.sum(), gains[-1] * rate / (1 - rate)

    gain, left = sweep(_FIRST_SWEEPS)
    directions: list[tuple[Floats, Floats]] = []
    for _ in range(_MOST_EXTRAPOLATIONS):
        if not left > max(slack, _LEFT_OVER * gain):
            break
        state, before = _state(effects), residuals.copy()
        more, left = sweep(2)
        directions = [*directions[1 - _DIRECTIONS :], (_state(effects) - state, residuals - before)]
        extra = _extrapolate(effects, residuals, curvatures, directions)
        gain, left = gain + more + extra, more + extra
    return gain, left


def _state(effects: Sequence[Effect]) -> Floats:
    return np.hstack([effect.lines[_MOVING] for effect in effects])


def _extrapolate(
    effects: Sequence[Effect],
    residuals: Floats,
    curvatures: Floats,
    directions: list[tuple[Floats, Floats]],
) -> float:
    """To the minimum over the recent directions, as correlated columns make sweeps crawl."""
    moves, shifts = map(np.array, zip(*directions, strict=True))
    state, weighted = _state(effects), shifts * curvatures
    slopes = weighted @ residuals + moves[:, VALUES] @ (state[PULL] + state[CORRECTION])
    hessian = weighted @ shifts.T + moves[:, VALUES] @ (moves[:, PULL] + moves[:, CORRECTION]).T
    steps = np.linalg.lstsq(hessian + hessian.T, -2 * slopes, rcond=1e-10)[0]
    move, shift, start = np.tensordot(steps, moves, 1), steps @ shifts, 0
    for effect in effects:
        effect.lines[_MOVING] += move[:, start : (start := start + effect.lines.shape[1])]
    residuals += shift
    directions[-1] = moves[-1] + move, shifts[-1] + shift
    return max(-float(steps @ slopes) / 2, 0.0)


def _addresses(effect: Effect) -> list[int]:
    """A kernel cannot take a list of arrays."""
    grid, block, sums = effect.grid, effect.block, effect.sums
    arrays = *grid.outer, *grid.inner, block.lines, block.settings, block.factor, sums
    sizes = len(grid.outer.knots), *block.factor.shape, *sums.shape
    others = grid.width, grid.corners, block.band, copies_of(effect.knots, effect.rows)
    return [*(x.__array_interface__["data"][0] for x in arrays), *sizes, *others]


@kernel
def _sweep(
    addresses: Integers,
    residuals: Floats,
    curvatures: Floats,
    room: Floats,
    gains: Floats,
    barrier: Integers,
    thread: int,
) -> None:
    rows, threads = len(residuals), len(room)
    start, stop = rows * thread // threads, rows * (thread + 1) // threads
    for sweep in range(len(gains)):
        for effect in range(len(addresses)):
            at = addresses[effect]
            outer_rows, knots, line, length, moments, width, corners, band, copies = at[8:]
            outer = Places(
                array_at(at[0], (outer_rows,), np.uint32)[start:stop],
                array_at(at[1], (outer_rows,), np.float32)[start:stop],
            )
            inner = Places(
                array_at(at[2], (rows,), np.uint32)[start:stop],
                array_at(at[3], (rows,), np.float32)[start:stop],
            )
            grid, sums = (
                Grid(outer, inner, width, corners),
                array_at(at[7], (length, moments), np.float64),
            )
            lines = array_at(at[4], (LINES, length), np.float64)
            settings = array_at(at[5], (SETTINGS,), np.float64)
            block = Block(lines, settings, array_at(at[6], (knots, line), np.float64), band, width)
            own = room[thread, : copies * length]
            for knot in range(len(own)):
                own[knot] = 0.0
            add_products(grid, residuals[start:stop], curvatures[start:stop], own, length)
            if not wait(barrier, threads):
                return
            if thread == 0:
                gains[sweep] += _step(block, sums, room, copies)
            if not wait(barrier, threads):
                return
            add_values(grid, block.lines[STEP], residuals[start:stop])


def _step(block: Block, sums: Floats, room: Floats, copies: int) -> float:
    """Solve for one effect, given the threads' parts of its gradient. Returns the gain."""
    lines, length = block.lines, len(sums)
    gradient, values, step, target = room[0, :length], lines[VALUES], lines[STEP], lines[TARGET]
    for part in range(1, len(room) * copies):
        other = room[part // copies, part % copies * length :]
        for at in range(length):
            gradient[at] += other[at]
    multiply(sums, block.width, values, target)
    for at in range(length):
        gradient[at] += lines[CORRECTION, at]
        target[at] -= gradient[at]
    solve(block)
    for at in range(length):
        values[at], step[at] = step[at], step[at] - values[at]
    multiply(sums, block.width, step, target)
    of_rows = of_penalty = 0.0
    for at in range(length):
        pull = -gradient[at] - target[at]
        of_rows += step[at] * target[at]
        of_penalty += step[at] * (pull - lines[PULL, at])
        lines[PULL, at] = pull
        lines[CORRECTION, at] += lines[DAMPING, at] * step[at]
    return (of_rows + max(of_penalty, 0.0)) / 2
