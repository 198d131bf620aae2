"""One effect's penalised least squares, and the penalty that its marginal likelihood prefers.

The prior is an Ornstein-Uhlenbeck process along each ordered axis, and independent levels along
any other. It has a strength, and a reach: the share of an axis over which values stay alike. A
trend and the knot of missing cells each have a variance of their own, which has a closed form
(Tipping and Faul, AISTATS 2003).
"""

import math
from typing import NamedTuple

import numpy as np

from talweg.additive.banded import backward, factorise, forward
from talweg.arrays import Floats
from talweg.compiling.kernels import kernel, reorders_sums
from talweg.matrix.interpolation import (
    ACROSS,
    BOTH,
    DIAGONAL,
    EXCESS,
    GRADIENT,
    INNER,
    OUTER,
    multiply,
    neighbour,
)

REACHES = np.array([0, 1 / 64, 1 / 16, 1 / 4, 1, 4])
USUAL_REACH = 3

VALUES, PULL, CORRECTION, DAMPING, TREND, CURVED, SOLVED, TARGET, STEP, INVERSES, LINES = range(11)
"""A block's lines. `PULL` is the penalty's gradient, `CURVED` is `H·trend`, `SOLVED` is the bend
that would stand in for the trend, and `TARGET` is the right-hand side, `H·values - gradient`."""
STRENGTH, REACH, TREND_PRECISION, LONE_PRECISION, SCHUR, EVIDENCE, SETTINGS = range(7)
"""Its settings. The strength is a logarithm, or NaN if there is no bend to start a search from."""

_NO_BEND = 25.0  # As the logarithm of the strength over the total curvature.
_WEAKEST, _STRONGEST = -30.0, 6.0
_STRIDE = 1.25
_BEND_COST = 1.5  # Of evidence, which a bend has to add to a straight line's.
_NEW_EVIDENCE = 0.15  # A smaller change, as a share, leaves the settings as they are.
_TIE = 0.02
_NEVER = 1e100


class Block(NamedTuple):
    lines: Floats
    settings: Floats
    factor: Floats
    band: int
    width: int


class Prior(NamedTuple):
    outer: Floats
    """By reach: the diagonal of the axis's precision, and the entries next to it."""
    inner: Floats
    log_determinants: Floats
    lone: int
    """The knot of a curve's missing cells, or -1."""


def precisions(gaps: Floats) -> tuple[Floats, Floats]:
    """Of an axis, as a `Prior` holds them, and their log determinants."""
    reaches = REACHES[:, None] if np.isfinite(gaps[0]) else REACHES[:1, None]
    correlations = np.exp(-gaps / (reaches + 1e-300))
    inflations = 1 / (1 - np.square(correlations))
    diagonal = inflations.copy()
    diagonal[:, 1:] += inflations[:, :-1] - 1
    return np.stack([diagonal, -correlations * inflations], 1), np.log(inflations).sum(axis=1)


def _factorise(block: Block, prior: Prior, sums: Floats, strength: float, reach: int) -> float:
    """Returns `log|H + P| - log|P|`, without the trend."""
    outer, inner = prior.outer[min(reach, len(prior.outer) - 1)], prior.inner[reach]
    scale, width, moments = math.exp(strength), block.width, sums.shape[1]
    for first in range(outer.shape[1]):
        along, across = scale * outer[0, first], scale * outer[1, first]
        for second in range(width):
            line, own = block.factor[first * width + second], sums[first * width + second]
            line[0] = own[DIAGONAL] + along * inner[0, second]
            if block.band:
                line[1] = along * inner[1, second] + (own[INNER] if moments > INNER else 0.0)
            if block.band > 1:
                for at in range(2, width + 2):
                    line[at] = 0.0
                line[width - 1] += across * inner[1, second - 1] if second else 0.0
                line[width], line[width + 1] = across * inner[0, second], across * inner[1, second]
                if moments > OUTER:
                    line[width - 1] += own[ACROSS]
                    line[width] += own[OUTER]
                    line[width + 1] += own[BOTH]
    if block.band > 1 and moments > OUTER:
        _tie_corners(block, sums)
    of_prior = len(block.factor) * strength + prior.log_determinants[reach]
    if prior.lone >= 0:
        block.factor[prior.lone, 0] = sums[prior.lone, DIAGONAL] + block.settings[LONE_PRECISION]
        of_prior += math.log(block.settings[LONE_PRECISION]) - strength
    return factorise(block.factor, block.band, block.lines[INVERSES]) - of_prior


def _tie_corners(block: Block, sums: Floats) -> None:
    """Penalise the variance among a row's corners, as if its place were a little uncertain.

    Or else a knot that rows barely touch could take any value to mend their residuals.
    """
    for knot in range(len(block.factor)):
        for moment in range(INNER, ACROSS + 1):
            tie, ahead = _TIE * sums[knot, moment], neighbour(moment, block.width)
            if knot + ahead < len(block.factor):
                block.factor[knot, 0] += tie
                block.factor[knot + ahead, 0] += tie
                block.factor[knot, ahead] -= tie


@reorders_sums
def dot(first: Floats, second: Floats) -> float:
    total = 0.0
    for at in range(len(first)):
        total += first[at] * second[at]
    return total


@reorders_sums
def _scaled_dot(first: Floats, second: Floats, scales: Floats) -> float:
    total = 0.0
    for at in range(len(first)):
        total += first[at] * second[at] * scales[at]
    return total


def _forward(block: Block, given: Floats, out: Floats) -> None:
    for at in range(len(out)):
        out[at] = given[at]
    forward(block.factor, block.band, block.lines[INVERSES], out)


def _unexplained_trend(block: Block) -> float:
    """Its curvature that no bend stands in for. It leaves `SOLVED` half done."""
    lines = block.lines
    whole = dot(lines[TREND], lines[CURVED])
    if whole <= 0:
        return 0.0
    _forward(block, lines[CURVED], lines[SOLVED])
    rest = whole - _scaled_dot(lines[SOLVED], lines[SOLVED], lines[INVERSES])
    return rest if rest > 1e-11 * whole else 0.0


def _own_precision(target: float, curvature: float, noise: float) -> tuple[float, float]:
    """The best for one weight, and the evidence under it."""
    ratio = target * target / (curvature * noise) if curvature > 0 else 0.0
    if ratio <= 1 + 1e-9:
        return _NEVER, 0.0
    return curvature / (ratio - 1), (ratio - 1 - math.log(ratio)) / 2


def _evidence(
    block: Block, prior: Prior, sums: Floats, noise: float, strength: float, reach: int
) -> float:
    """The log of the marginal likelihood, over that without the effect.

    What single rows add to it is set to its expected value, so that no outlier makes an effect.
    """
    lines, occam = block.lines, _factorise(block, prior, sums, strength, reach)
    _forward(block, lines[TARGET], lines[STEP])
    explained, of_single_rows = _scaled_dot(lines[STEP], lines[STEP], lines[INVERSES]), 0.0
    for at in range(len(block.factor)):
        of_single_rows += sums[at, EXCESS] * lines[INVERSES, at]
    curvature, target = _unexplained_trend(block), 0.0
    if curvature:
        target = dot(lines[TREND], lines[TARGET])
        target -= _scaled_dot(lines[STEP], lines[SOLVED], lines[INVERSES])
    block.settings[TREND_PRECISION], of_trend = _own_precision(target, curvature, noise)
    return (explained / noise - occam - of_single_rows) / 2 + of_trend


def _dispersion(block: Block, sums: Floats) -> float:
    """How much more noise than usual the rows have that the effect turns on, and at least 1."""
    lines, found, usual, of_trend, usual_of_trend = block.lines, 0.0, 1e-300, 0.0, 1e-300
    for at in range(len(block.factor)):
        expected = sums[at, DIAGONAL]
        seen, inverse = max(expected + sums[at, EXCESS], 0.0), lines[INVERSES, at]
        found, usual = found + (seen * inverse) ** 2, usual + (expected * inverse) ** 2
        of_trend += seen * lines[TREND, at] ** 2
        usual_of_trend += expected * lines[TREND, at] ** 2
    has_trend = block.settings[SCHUR] < math.inf
    is_straight = has_trend and usual < 1e-9
    return max(
        1.0, 0.0 if is_straight else math.sqrt(found / usual), has_trend * of_trend / usual_of_trend
    )


def _climb(
    block: Block, prior: Prior, sums: Floats, noise: float, strength: float, reach: int, unit: float
) -> tuple[float, float]:
    """To the best strength at this reach, in strides and then by a parabola."""
    here, stride = _evidence(block, prior, sums, noise, strength, reach), -_STRIDE
    behind = -math.inf
    while _WEAKEST < strength - unit < _STRONGEST:
        ahead = _evidence(block, prior, sums, noise, strength + stride, reach)
        if ahead > here + 0.05:
            behind, here, strength = here, ahead, strength + stride
        elif behind == -math.inf:
            behind, stride = ahead, -stride
        else:
            bend = 2 * here - ahead - behind
            shift = min(max((ahead - behind) / (2 * bend), -0.5), 0.5) if bend > 0 else 0.0
            return here + shift * (ahead - behind) / 4, strength + shift * stride
    return here, strength


def _search(block: Block, prior: Prior, sums: Floats, noise: float, unit: float) -> None:
    settings, reaches = block.settings, len(prior.inner)
    strength, reach = settings[STRENGTH], min(int(settings[REACH]), reaches - 1)
    if not _WEAKEST < strength - unit < _STRONGEST:
        strength = unit - math.log(len(block.factor))
    best, strength = _climb(block, prior, sums, noise, strength, reach, unit)
    for way in (-1, 1):
        start = reach
        while 0 <= reach + way < reaches:
            guess = min(max(strength - 0.7 * way, unit + _WEAKEST + 1), unit + _STRONGEST - 1)
            found, at = _climb(block, prior, sums, noise, guess, reach + way, unit)
            if found < best + 0.05:
                break
            best, strength, reach = found, at, reach + way
        if reach != start:
            break
    if dot(block.lines[TREND], block.lines[TREND]) > 0:
        straight = _evidence(block, prior, sums, noise, unit + _NO_BEND, reach)
        strength = strength if best > straight + _BEND_COST else unit + _NO_BEND
    settings[STRENGTH], settings[REACH] = strength, reach


def _aim(block: Block, sums: Floats) -> None:
    lines = block.lines
    multiply(sums, block.width, lines[VALUES], lines[TARGET])
    for at in range(len(block.factor)):
        lines[TARGET, at] -= sums[at, GRADIENT]
    multiply(sums, block.width, lines[TREND], lines[CURVED])


def _border(block: Block) -> None:
    """Once the bend is factorised, bring in the trend by its Schur complement."""
    block.settings[SCHUR] = math.inf
    curvature = _unexplained_trend(block) if block.settings[TREND_PRECISION] < _NEVER else 0.0
    if curvature:
        backward(block.factor, block.band, block.lines[INVERSES], block.lines[SOLVED])
        block.settings[SCHUR] = curvature + block.settings[TREND_PRECISION]


@kernel
def tune(block: Block, prior: Prior, sums: Floats, noise: float, curvature: float) -> float:
    """Choose the settings, and factorise under them. `curvature` is the total of the rows'.

    Returns the factor by which uneven noise may have inflated the `EVIDENCE`.
    """
    settings, lone, unit = block.settings, prior.lone, math.log(curvature)
    _aim(block, sums)
    if lone >= 0:
        target = block.lines[TARGET, lone]
        settings[LONE_PRECISION] = _own_precision(target, sums[lone, DIAGONAL], noise)[0]
    before, is_known = settings[EVIDENCE], _WEAKEST < settings[STRENGTH] - unit < _STRONGEST
    for searches in range(0 if is_known and before > 0 else 1, 2):
        if searches:
            _search(block, prior, sums, noise, unit)
        found = _evidence(block, prior, sums, noise, settings[STRENGTH], int(settings[REACH]))
        if abs(found - before) < _NEW_EVIDENCE * before:
            break
    settings[EVIDENCE] = found
    _border(block)
    return _dispersion(block, sums)


@kernel
def refactorise(block: Block, prior: Prior, sums: Floats) -> None:
    """Under the settings as they are. `TARGET` stays too."""
    multiply(sums, block.width, block.lines[TREND], block.lines[CURVED])
    _factorise(block, prior, sums, block.settings[STRENGTH], int(block.settings[REACH]))
    _border(block)


def solve(block: Block) -> None:
    """Put the best values for `TARGET` in `STEP`."""
    lines, out = block.lines, block.lines[STEP]
    _forward(block, lines[TARGET], lines[STEP])
    backward(block.factor, block.band, lines[INVERSES], out)
    if block.settings[SCHUR] < math.inf:
        slope = (dot(lines[TREND], lines[TARGET]) - dot(lines[CURVED], out)) / block.settings[SCHUR]
        for at in range(len(out)):
            out[at] += slope * (lines[TREND, at] - lines[SOLVED, at])


def as_ridge(block: Block, precision: float, curvature: float) -> None:
    """The settings of the linear model: a line for a number, and independent levels."""
    is_number = block.lines[TREND].any()
    strength = math.log(curvature) + _NO_BEND if is_number else math.log(precision)
    block.settings[:SCHUR] = strength, 0, precision, precision


aim, solve_block = kernel(_aim), kernel(solve)
