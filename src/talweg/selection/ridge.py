"""`l2=auto`: keep the base penalty, unless held-out rows clearly prefer another.

`noise_cost` and `hidden_gain` bound by the curvature what another could gain. Both are optimistic,
so where they promise little, no search is needed.
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from operator import add

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.matrix.folds import DEALT_FOLDS
from talweg.matrix.rows import Shard
from talweg.penalties import Penalty
from talweg.runtime.progress import Progress
from talweg.selection.holdout import Losses, Split, Validation
from talweg.solvers.hessian.blocks import RANK_TOLERANCE
from talweg.solvers.hessian.preconditioner import Preconditioner
from talweg.solvers.lbfgs import LBFGS
from talweg.solvers.objective import Objective, Point
from talweg.solvers.stopping import cannot_change_the_choice, is_rough_enough

_WORTH_WEAKENING = 0.01  # Of the loss. The base also steadies coefficients that it hardly tells of.
_WORTH_A_STEP = 3e-4
_FEWEST_GROUPS = 20  # Fewer held-out losses cannot tell two penalties apart.
_STEP = 4.0
_WEAKEST, _STRONGEST = -28, 10  # Steps from where the search begins. Float64 ends at the first.
_SPLITS = 4
_CHEAP_CELLS = 2e6
_ENOUGH_HELD_OUT = 3_000  # Rows. Going by that many costs under 0.1% of the loss.
_MOST_STEPS = 60
_FOR_A_MEDIAN = 4_096
_LONG_TAIL = 0.01  # The share of a number's variance that its farthest row has.


def is_too_noisy(objective: Objective) -> bool:
    """Before any fit: whether a stronger penalty may gain enough to pay for a search."""
    point = objective.featureless
    curvatures = point.mean_curvature * objective.features.squares / objective.rows
    cost = noise_cost(objective, point, np.tile(curvatures, (objective.family.outputs, 1)))
    return cost > _worth_a_search(objective) * point.mean_loss


def is_in_doubt(lbfgs: LBFGS) -> bool:
    """The same for a stronger or a weaker one, at the optimum of the base."""
    objective, point = lbfgs.objective, lbfgs.point
    loss = max(point.mean_loss, objective.negligible)
    if hidden_gain(lbfgs) > _WORTH_WEAKENING * loss:
        return True
    cost = noise_cost(objective, point, lbfgs.preconditioner.diagonal_at(point))
    return cost > _worth_a_search(objective) * loss


def _worth_a_search(objective: Objective) -> float:
    """The longer the wait, the more must be at stake. Few searches win half of that."""
    return min(max(objective.work.cells / 2e8, 0.01), 0.025)


class _Path:
    """Rough fits of one split under one penalty after another, each starting from the last."""

    def __init__(self, objective: Objective, split: Split, like: "_Path | None") -> None:
        self._split, kept = split, split.kept(objective)
        point, self._step = kept.at(objective.start), _first_step(objective)
        self._base = objective.penalty.scaled(objective.rows / point.total_weight)
        first = kept.under(self._penalty())
        preconditioner = Preconditioner(first, like.lbfgs.preconditioner if like else None)
        self.lbfgs: LBFGS = LBFGS(first, preconditioner, first.adopted(point, kept))
        self._least = math.inf

    def losses(self, step: int) -> Losses:
        if step != self._step:
            self._step = step
            self.lbfgs.penalise(self._penalty())
        losses = self._judged(partial(is_rough_enough, self.lbfgs, self._least))
        self._least = min(self._least, losses.mean)
        is_proven = partial(cannot_change_the_choice, self.lbfgs, losses.mean, self._least)
        return losses if is_proven() else self._judged(is_proven)

    def _penalty(self) -> Penalty:
        return self._base.scaled(min(_STEP**self._step, 1e100 / max(self._base.strength, 1e-200)))

    def _judged(self, is_done: Callable[[], bool]) -> Losses:
        """After at least one more step."""
        for _ in range(_MOST_STEPS):
            if not self.lbfgs.advance() or is_done():
                break
        return self._split.judge(self.lbfgs.objective, self.lbfgs.point.weights)


class _Search:
    """Over the penalty, in steps above the base."""

    def __init__(self, objective: Objective, splits: list[Split], progress: Progress) -> None:
        self._first, self._progress = _first_step(objective), progress
        self._paths: list[_Path] = []
        for split in splits:
            self._paths.append(_Path(objective, split, self._paths[0] if self._paths else None))
        self._tried: dict[int, Losses] = {}
        self._seen: dict[int, tuple[float, float]] = {}
        # A fit that interpolates its rows hides all of their loss, and none of that of others.
        self._may_hide = objective.family.features < objective.rows

    def best_step(self) -> float:
        """Noise makes one valley, and a signal that only a weak penalty lets through another."""
        if self._losses(self._first).filled_groups < _FEWEST_GROUPS:
            return 0.0
        best = self._downhill(self._first)
        self._losses(0)
        self._explore_weaker()
        weak = self._downhill(min(self._tried, key=self._mean))
        best = weak if weak >= 0 or best <= 0 or self._is_clear(weak, best) else best
        if best < 0 and not self._mean(best) < (1 - _WORTH_WEAKENING) * self._mean(0):
            return 0.0
        # Wild losses at the base can hide that it is clearly worse, so a step on the way may do.
        back = 1 if best < 0 else -1
        if not any(self._is_clear(best, x) for x in [0, *range(best + back, 0, back)[:2]]):
            return 0.0
        below, at, above = (self._mean(best + side) for side in (-1, 0, 1))
        bend = below - 2 * at + above
        vertex = (below - above) / (2 * bend) if at < min(below, above) and bend < math.inf else 0
        return best + round(2 * vertex) / 2  # Finer parts would only show how rough the fits are.

    def _losses(self, step: int) -> Losses:
        if step not in self._tried:
            last = next(reversed(self._tried), step)
            if self._may_hide and last == min([*self._tried, 0]) < step:
                self._seen_at(last)  # Or the search would have to come back for it.
            self._progress("Choosing l2", len(self._tried), None)
            self._tried[step] = reduce(add, (path.losses(step) for path in self._paths))
        return self._tried[step]

    def _seen_at(self, step: int) -> tuple[float, float]:
        """The loss on the fitted rows, and how much of it the penalty hides."""
        if step not in self._seen:
            lbfgs = self._paths[0].lbfgs
            self._seen[step] = lbfgs.point.mean_loss, hidden_gain(lbfgs)
        return self._seen[step]

    def _mean(self, step: int) -> float:
        return self._losses(step).mean

    def _is_clear(self, step: int, rival: int) -> bool:
        return self._losses(step).clearly_below(self._losses(rival), large_share=0.02)

    def _downhill(self, best: int) -> int:
        """The step where the loss has about stopped falling."""
        way = -1 if self._mean(best) > self._mean(best - 1) else 1
        while _WEAKEST < best - self._first < _STRONGEST:
            if not self._mean(best + way) < (1 - _WORTH_A_STEP) * self._mean(best):
                break
            best += way
        return best

    def _explore_weaker(self) -> None:
        """Branch and bound: go on while the loss, less the share still hidden, is the least."""
        step, is_rising = min(self._tried), True
        while self._may_hide and step - self._first > _WEAKEST:
            least, (seen, hidden) = min(map(self._mean, self._tried)), self._seen_at(step)
            if seen < least / 20 and is_rising:  # Separable rows.
                break
            # Fitting a signal with the wrong features overfits wildly, until the right ones may.
            hoped = (seen - hidden) * min(self._mean(step) / max(seen, 1e-300), 3)
            if not hoped < (1 - _WORTH_WEAKENING) * least:
                break
            step, is_rising = step - 2, self._mean(step - 2) > self._mean(step)


def l2_factor(
    sample: Objective, informative: float, validation: Validation | None, progress: Progress
) -> float:
    """What to multiply the l2 by. `informative` is the share of the rows that tell as much."""
    held_out = sample.rows * informative / _SPLITS
    count = min(math.ceil(_ENOUGH_HELD_OUT / max(held_out, 1.0)), _SPLITS)
    count = count if sample.work.cells <= _CHEAP_CELLS and not validation else 1
    size = DEALT_FOLDS // _SPLITS
    splits = [Split(validation, (at * size, size)) for at in range(count)]
    return _STEP ** _Search(sample, splits, progress).best_step()


def has_rows_to_spare(objective: Objective) -> bool:
    return objective.rows >= _FEWEST_GROUPS


def _first_step(objective: Objective) -> int:
    """The best penalty on the summed loss is about a row's squared norm, times the noise over the
    signal. The search starts on the strong side of that, where fits are quicker."""
    norm = float(objective.features.squares[1:].sum()) / objective.rows
    strength = objective.penalty.strength * objective.rows
    # Mild row weights do not move it, so that they give the fits that repeated rows give.
    return round(_in_steps(norm / 2) + 1e-6) - int(_in_steps(strength))


def _in_steps(factor: float) -> float:
    return math.log(min(max(factor, 1e-60), 1e60), _STEP)


def noise_cost(objective: Objective, point: Point, diagonal: Floats) -> float:
    """What the noise in the weights adds to the loss, which is all that a stronger l2 can save.

    A weight with the curvature `h` has about the variance `v = φ / (rows · (h + l2))`, for the
    dispersion `φ`, and that costs `h · v / 2`. Where the loss grows exponentially it costs
    `h · (exp(v / 2) - 1)`, which is far more for a level whose few counts are all 0.
    """
    curvatures = diagonal[:, 1:]
    halves = _dispersion(objective, point) / 2 / (curvatures + _ridge(objective)[:, 1:])
    if objective.loss.link == "log":
        sizes = np.square(objective.magnitudes[1:])
        halves = np.expm1(np.minimum(halves * sizes, 100)) / sizes
    return float((curvatures * halves).sum()) * _free_share(objective)


def hidden_gain(lbfgs: LBFGS) -> float:
    """What the loss could fall by without the penalty, beyond what fitting noise would explain.

    It is Newton's decrement of the loss, `gᵀH⁻¹g / 2`. On standardised columns that can be most of
    the loss, as where only the difference of two close ones matters.
    """
    objective, point, preconditioner = lbfgs.objective, lbfgs.point, lbfgs.preconditioner
    numbers = slice(1, objective.features.level_bounds[0])
    reach, pull = objective.features.reach, objective.penalty.gradient(point.weights)
    # The curvature of a long tail vanishes once its rows are fitted, and takes its column's along.
    has_tail = (np.square(reach[numbers]) > _LONG_TAIL * objective.rows).any()
    if has_tail and preconditioner.is_dated(objective, point):
        preconditioner.update(objective, point)
    diagonal = preconditioner.diagonal_at(point)
    # If one row is what curves a number, a quadratic says nothing of what lies beyond that row.
    gradient, beyond = objective.least_subgradient(point) - pull, 0.0
    moves = np.abs(objective.family.linear(gradient)) * reach
    is_held = moves > 0.3 * np.maximum(preconditioner.centred_diagonal, RANK_TOLERANCE * diagonal)
    if has_tail and not objective.loss.quadratic and is_held[:, numbers].any():
        beyond = _gain_beyond_tails(objective, point, gradient * is_held.ravel())
        if beyond >= point.mean_loss:
            return point.mean_loss
    steps = preconditioner.unpenalised(objective, point).solve(gradient)
    decrement = float(gradient @ steps) / 2 * preconditioner.mean_curvature / point.mean_curvature
    held_back = (_ridge(objective) / (diagonal + _ridge(objective) + 1e-300))[diagonal > 0].sum()
    noise = _dispersion(objective, point) * float(held_back) * _free_share(objective)
    return min(decrement + beyond - noise / 2, point.mean_loss)


def _gain_beyond_tails(objective: Objective, point: Point, gradient: Floats) -> float:
    """Ten times the decrement of the numbers, if only their usual rows curved the loss."""
    squares = np.square(objective.family.linear(gradient)).sum(axis=0)[1:]
    [lines] = squares[: objective.features.level_bounds[0] - 1].nonzero()
    sums = objective.total(partial(_bulk_precisions, lines))
    return 5 * float(squares[lines] @ sums[1:] / sums[0]) / point.mean_curvature


def _bulk_precisions(lines: Integers, shard: Shard) -> Floats:
    """A count of 1, then each number's inverse variance, by its median absolute deviation."""
    numbers, found = shard.rows.numbers(), np.append(1.0, np.zeros(len(lines)))
    for at, line in enumerate(lines[lines < len(numbers)], 1):
        values = shard.own(numbers[line])[:_FOR_A_MEDIAN].astype(float)
        present = values[~np.isnan(values)]
        apart = np.abs(present - np.median(present)) if len(present) else present
        if len(apart := apart[apart > 0]):  # Most cells may be equal.
            found[at] = len(values) / len(apart) / max(np.median(apart), 1e-100) ** 2
    return found


def _dispersion(objective: Objective, point: Point) -> float:
    """Over the rows. It is the derivatives' variance over their curvature, as in the sandwich."""
    curvature = max(point.mean_curvature, 1e-300) * objective.family.outputs
    return point.mean_square_gradient / curvature / objective.rows


def _free_share(objective: Objective) -> float:
    """Under softmax, one class's weights follow from the others'."""
    outputs = objective.family.outputs
    return max(outputs - 1, 1) / outputs


def _ridge(objective: Objective) -> Floats:
    return objective.family.linear(objective.penalty.ridge)
