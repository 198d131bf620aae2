"""The proximal quasi-Newton step: the minimum of the L-BFGS quadratic plus a lasso, within bounds.

Only a working set of features takes part. Coordinate descent finds which of their weights are
zero or at a bound, and conjugate gradients settle the others.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from talweg.arrays import Flags, Floats, Integers
from talweg.compiling.kernels import kernel, reorders_sums
from talweg.solvers.hessian.blocks import Hessian
from talweg.solvers.hessian.preconditioner import Preconditioner
from talweg.solvers.objective import Objective, Point

_SWEEPS = 5
_MOST_PAIRS = 8
_FEWEST_NEWCOMERS = 200

MovesAndChanges = list[tuple[Floats, Floats]]


def proximal_direction(
    objective: Objective,
    point: Point,
    last_pairs: Callable[[int], MovesAndChanges],
    preconditioner: Preconditioner,
) -> tuple[Floats, float]:
    """The step, and how much it promises to gain."""
    family, hessian, pairs = objective.family, preconditioner.hessian, last_pairs(_MOST_PAIRS)
    gradients = family.linear(np.abs(objective.least_subgradient(point)))
    features = _working_set(family.linear(point.weights), gradients, hessian.diagonal, pairs)

    def chosen(values: Floats) -> Floats:
        return family.linear(values).take(features, axis=1).ravel()

    least = _least_curvature(objective, gradients[:, features], objective.features.reach[features])
    pairs = [(chosen(move), chosen(change)) for move, change in pairs]
    is_whole = preconditioner.sparsity.is_whole
    rescales = is_whole and not preconditioner.is_exact
    penalty = objective.penalty
    kinks = penalty.lasso, penalty.lower, penalty.upper
    quadratic = _Quadratic(hessian.among(features), pairs, rescales, least)
    subproblem = _Subproblem(quadratic, *map(chosen, (point.weights, point.gradient, *kinks)))
    # From zero, descent stays sparse. From dense weights it would creep along collinear ones.
    start = subproblem.before
    if not pairs:
        start = min(subproblem.swept(chosen(objective.start)), start, key=subproblem.change)
    # A step of a partial Hessian is rough however well it is solved.
    found, change = subproblem.solved(start, closely=is_whole)
    weights: Floats = np.zeros(family.size)
    family.linear(weights)[:, features] = found.reshape(family.outputs, -1)
    shifted = _shifted(weights, objective)
    if (saved := penalty.value(weights) - penalty.value(shifted)) > objective.noise(point):
        weights, change = shifted, change - saved
    return weights - point.weights, max(-change, 0.0)


def _working_set(
    weights: Floats, gradients: Floats, diagonal: Floats, pairs: MovesAndChanges
) -> Integers:
    """The intercept, the features in use, and at most as many again that most want to join."""
    used = np.asarray(weights.any(axis=0))
    room = max(_FEWEST_NEWCOMERS, int(used.sum()))
    for move, _ in pairs:
        used |= move.reshape(weights.shape).any(axis=0)
    used[0] = True
    [waiting] = np.nonzero(gradients.any(axis=0) & ~used)
    if len(waiting) > room:
        gains = (np.square(gradients[:, waiting]) / diagonal[:, waiting]).sum(axis=0)
        waiting = waiting[np.argpartition(gains, -room)[-room:]]
    used[waiting] = True
    return np.flatnonzero(used)


def _least_curvature(objective: Objective, gradients: Floats, reach: Floats) -> Floats:
    """What keeps a weight from moving a score by much over 4, where its curvature has vanished."""
    reach = np.maximum(reach, 1e-100)
    gradients = gradients / reach
    gradients = np.maximum(gradients, 1e-4 * gradients.max())
    return (gradients * np.square(reach)).ravel() * (0.0 if objective.loss.quadratic else 0.25)


def _shifted(weights: Floats, objective: Objective) -> Floats:
    """Move each category's median into the intercept, and under softmax drop the classes'.

    No score changes, so descent would only creep that way.
    """
    weights = weights.copy()
    lines = objective.family.linear(weights)
    for start, stop in pairwise(objective.features.level_bounds):
        if 2 * np.count_nonzero(lines[:, start:stop]) > stop - start:
            medians = _median(lines[:, start:stop].T)
            lines[:, start:stop] -= medians[:, None]
            lines[:, 0] += medians
    if len(lines) > 1:
        [used] = np.nonzero(lines[:, 1:].any(axis=0))
        lines[:, 1 + used] -= _median(lines[:, 1 + used])
    return weights


def _median(values: Floats) -> Floats:
    """Of each column. Where any number in a range is one, the nearest to zero."""
    middle = [(len(values) - 1) // 2, len(values) // 2]
    return np.clip(0.0, *np.partition(values, middle, axis=0)[middle])


class _Quadratic:
    """`kept + linesᵀ · diag(signs) · lines`: the BFGS matrix, unrolled."""

    def __init__(
        self, kept: Hessian, pairs: MovesAndChanges, rescales: bool, least: Floats
    ) -> None:
        self.kept, self.shape = kept, kept.diagonal.shape
        self.lines = lines = np.zeros((2 * len(pairs), len(least)))
        self.signs = np.tile([1.0, -1.0], len(pairs))
        if pairs and rescales:
            move, change = pairs[-1]
            scale = float(move @ change / (move @ self.times(move)))
            self.kept = kept = Hessian(
                scale * kept.diagonal, scale * kept.lower, scale * kept.border
            )
        for at, (move, change) in enumerate(pairs):
            expected = self.times(move)
            if move @ expected > 0:
                lines[2 * at] = change / np.sqrt(move @ change)
                lines[2 * at + 1] = expected / np.sqrt(move @ expected)
        own = kept.diagonal.ravel()
        undamped = np.maximum(own + self.signs @ np.square(lines), 1e-9 * own)
        self.diagonal = np.maximum(undamped, least)
        damped = (own + (self.diagonal - undamped)).reshape(self.shape)
        self.kept = Hessian(damped, kept.lower, kept.border)

    def times(self, vector: Floats) -> Floats:
        unrolled = (self.lines.dot(vector) * self.signs).dot(self.lines)
        return self.kept.times(vector.reshape(self.shape)).ravel() + unrolled

    def solve(self, derivative: Floats, fixed: Flags, most_steps: int) -> Floats:
        """Conjugate gradients for the weights that are not `fixed`, led by the kept part."""
        guide, free = self.kept.apart_from(fixed.reshape(self.shape)), ~fixed
        step, direction = np.zeros_like(derivative), np.zeros_like(derivative)
        rest = derivative * free
        sizes = [np.inf]
        for _ in range(most_steps):
            guided = guide.solve(rest.reshape(self.shape)).ravel()
            sizes.append(rest.dot(guided))
            direction = guided + sizes[-1] / sizes[-2] * direction
            product = self.times(direction) * free
            if not (sizes[-1] > 1e-8 * sizes[1] and (curvature := direction.dot(product)) > 0):
                break
            step += sizes[-1] / curvature * direction
            rest -= sizes[-1] / curvature * product
        return step


class _Subproblem:
    """Over the new weights: the quadratic about those `before`, plus the penalty."""

    def __init__(
        self, quadratic: _Quadratic, before: Floats, gradient: Floats, l1: Floats, *bounds: Floats
    ) -> None:
        self._quadratic, self.before, self._gradient = quadratic, before, gradient
        self._vectors, self._l1 = np.ascontiguousarray(quadratic.lines.T), l1
        self._lower, self._upper = bounds

    def change(self, weights: Floats) -> float:
        step = weights - self.before
        smooth = step.dot(self._gradient + self._quadratic.times(step) / 2)
        return float(smooth + self._l1.dot(np.abs(weights) - np.abs(self.before)))

    def solved(self, weights: Floats, closely: bool) -> tuple[Floats, float]:
        """The minimum and its `change`."""
        rounds, drops, most_steps = (10, 50, 20) if closely else (1, 1, 6)
        change = self.change(weights)
        for _ in range(rounds):
            weights, before = self.swept(weights), change
            # A weight that stops at a kink cuts the step short, and a sweep would only free it.
            for _ in range(drops):
                fixed = self._at_kinks(weights)
                weights = self._settled(weights, fixed, most_steps)
                if np.array_equal(self._at_kinks(weights), fixed):
                    break
            change = self.change(weights)
            if before - change <= -1e-3 * change:
                break
        return weights, change

    def swept(self, weights: Floats) -> Floats:
        quadratic, kept, weights = self._quadratic, self._quadratic.kept, weights.copy()
        step, shape = weights - self.before, quadratic.shape
        pulls = kept.times(step.reshape(shape))[:, : kept.core].copy()
        unrolled = self._vectors, quadratic.signs, quadratic.lines @ step * quadratic.signs
        about = self.before, self._gradient, quadratic.diagonal, self._l1, self._lower, self._upper
        _sweep((kept.symmetric, kept.border, kept.diagonal, pulls), unrolled, about, weights)
        return weights

    def _at_kinks(self, weights: Floats) -> Flags:
        return (weights == 0) & (self._l1 > 0) | (weights == self._lower) | (weights == self._upper)

    def _settled(self, weights: Floats, fixed: Flags, most_steps: int) -> Floats:
        """Towards the minimum with these signs. A weight stops at zero, and at its bounds."""
        quadratic = self._quadratic
        gradient = self._gradient + quadratic.times(weights - self.before)
        gradient += self._l1 * np.sign(weights)
        with np.errstate(all="ignore"):
            step = np.nan_to_num(quadratic.solve(-gradient, fixed, most_steps))
            stops = np.where(step < 0, self._lower, self._upper)
            to_zero = (weights * step < 0) & (self._l1 > 0)
            stops[to_zero] = np.clip(0.0, self._lower, self._upper)[to_zero]
            reached = np.where(step != 0, (stops - weights) / step, np.inf)
            first, best = min(1.0, float(reached.min())), self.change(weights)
            for length in [*(x for x in (1.0, 0.25, 0.05) if x > first), first]:
                tried = np.where(reached <= length, stops, weights + length * step)
                if self.change(tried) < best:
                    return tried
        return weights


@kernel
@reorders_sums
def _sweep(
    kept: tuple[Floats, Floats, Floats, Floats],
    unrolled: tuple[Floats, Floats, Floats],
    about: tuple[Floats, ...],
    weights: Floats,
) -> None:
    """Minimise over each weight in turn. `pulls` and `along` follow the step's products."""
    (cores, borders, own, pulls), (vectors, signs, along) = kept, unrolled
    before, gradient, diagonal, l1, lower, upper = about
    for turn in range(_SWEEPS * len(own)):
        output = turn % len(own)
        core, border, pull = cores[output], borders[output], pulls[output]
        first = output * own.shape[1]
        for feature in range(own.shape[1]):
            at = first + feature
            if feature < len(core):
                line, derivative = core[feature], pull[feature]
            else:
                line = border[feature - len(core)] if len(border) else pull[:0]
                derivative = own[output, feature] * (weights[at] - before[at])
                for other in range(len(line)):
                    derivative += line[other] * (weights[first + other] - before[first + other])
            derivative += gradient[at]
            for pair in range(len(signs)):
                derivative += vectors[at, pair] * along[pair]
            free = weights[at] - derivative / diagonal[at]
            shrunk = max(abs(free) - l1[at] / diagonal[at], 0.0)
            new = min(max(shrunk if free > 0 else -shrunk, lower[at]), upper[at])
            move, weights[at] = new - weights[at], new + 0.0
            if move:
                for other in range(len(line)):
                    pull[other] += move * line[other]
                for pair in range(len(signs)):
                    along[pair] += move * signs[pair] * vectors[at, pair]
