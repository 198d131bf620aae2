"""`l2=auto`: keep the base penalty, unless held-out rows clearly prefer another."""

import math
from collections.abc import Callable
from functools import cache, reduce
from operator import add

from talweg.progress import Progress
from talweg.training.descent import Descent
from talweg.training.folds import FOLDS
from talweg.training.holdout import Losses, Split, Validation
from talweg.training.objective import Objective
from talweg.training.preconditioner import Preconditioner

_ROWS_A_FEATURE = 30  # With more, the best penalty gains next to nothing.
_FEW_EVENTS = 20  # Times `informative`, so about five.
_RARE_SHARE = 0.002
_FEWEST_WITNESSES = 20
_STEP = 4.0
_FINEST = 4  # Parts of a step. Finer ones would only show how rough the fits are.
_FARTHEST = 10  # Steps from where the search begins.
_WORTH_A_STEP = 3e-4
_SPLITS = 4
_ALL_SPLITS_UP_TO = 20_000  # Rows. Above that, one held-out quarter is plenty.
_SEARCHED_CELLS = 2e7
_ENOUGH_HELD_OUT = 1_500  # Rows. Going by that many costs under 0.1% of the loss.
_MOST_STEPS = 40
_UNPROVEN_SHARE = 0.05  # Of the held-out loss: what a rough fit may have left to win.

Judge = Callable[[int], Losses]
"""From the penalty, in steps above the base, to the held-out losses."""


class _Path:
    """Rough fits of one split under one penalty after another, each starting from the last."""

    def __init__(self, objective: Objective, split: Split, step: int, like: "_Path | None") -> None:
        self._split, kept = split, split.kept(objective.on(split.share))
        point = kept.at(objective.start)
        # The best penalty on the summed loss hardly depends on the rows, unlike that on the mean.
        self._base = objective.l2 * objective.rows / point.total_weight
        first = kept.with_l2(self._l2(step))
        preconditioner = Preconditioner(first, like._descent.preconditioner if like else None)
        self._descent: Descent = Descent(first, preconditioner, first.adopted(point, kept))
        self._losses: dict[int, Losses] = {}
        self._losses[step] = self._fitted()

    def losses(self, step: int) -> Losses:
        if step not in self._losses:
            self._descent.penalise(self._l2(step))
            self._losses[step] = self._fitted()
        return self._losses[step]

    def _l2(self, step: int) -> float:
        return min(self._base * _STEP**step, 1e100)

    def _fitted(self) -> Losses:
        descent = self._descent
        # Dear steps may leave a few rows' share of the objective, which chance decides anyway.
        rough = 0.0 if descent.preconditioner.shape.is_whole else 3 / descent.objective.rows
        rough = min(max(rough, 1e-4), 1.5e-3)
        losses = self._judged(lambda: descent.gain <= rough * descent.point.value)
        # A partial Hessian promises little along a flat direction, such as the difference of two
        # similar columns, however much lies there. So prove that the rest cannot change the choice.
        least = min(each.mean for each in [losses, *self._losses.values()])
        harmless = max(losses.mean - least, _UNPROVEN_SHARE * least)

        def is_proven() -> bool:
            is_whole = descent.preconditioner.shape.is_whole
            return is_whole or descent.objective.excess_bound(descent.point) <= harmless

        return losses if is_proven() else self._judged(is_proven)

    def _judged(self, is_done: Callable[[], bool]) -> Losses:
        """After at least one more step."""
        descent = self._descent
        for _ in range(_MOST_STEPS):
            if not descent.advance() or is_done():
                break
        weights = descent.point.weights
        if descent.preconditioner.is_exact:  # So short a Newton step needs no pass to check it.
            weights = weights + descent.direction
        return self._split.judge(descent.objective, weights)


def l2_factor(
    objective: Objective, informative: float, validation: Validation | None, progress: Progress
) -> float:
    """What to multiply the objective's l2 by."""
    if objective.rows < _FEWEST_WITNESSES or not _may_matter(objective, informative):
        return 1.0
    first, splits = _first_step(objective), _splits(objective, validation)
    paths: list[_Path] = []

    @cache
    def losses(step: int) -> Losses:
        progress("Choosing l2", losses.cache_info().currsize, None)
        return reduce(add, (path.losses(step) for path in paths))

    # The remaining splits are only for a gain that the first ones leave in doubt.
    enough = math.ceil(_ENOUGH_HELD_OUT / max(objective.rows * informative / _SPLITS, 1.0))
    for some in splits[:enough], splits[enough:]:
        for split in some:
            paths.append(_Path(objective, split, first, paths[0] if paths else None))
            losses.cache_clear()
        if (step := _best_step(losses, first)) is not None:
            return _STEP**step
    return 1.0


def _best_step(losses: Judge, first: int) -> float | None:
    """None if the best that was found is not clearly better than the base."""
    if losses(first).witnesses < _FEWEST_WITNESSES:
        return 0.0
    best, is_bottom = _downhill(losses, first)
    # Noise makes one valley, and a signal that only a weak penalty lets through makes another.
    if losses(0).mean < losses(best).mean:
        best, is_bottom = _downhill(losses, 0)
    if not best:
        return 0.0
    # Wild losses at the base can hide that it is clearly worse, so a step on the way may stand in.
    back = 1 if best < 0 else -1
    rivals = [0, *range(best + back, 0, back)[:2]]
    if not any(losses(best).clearly_below(losses(step)) for step in rivals):
        return None
    if not is_bottom:
        return best
    below, at, above = (losses(best + side).mean for side in (-1, 0, 1))
    bend = below - 2 * at + above
    vertex = (below - above) / (2 * bend) if 0 < bend < math.inf else 0.0
    return best + round(min(max(vertex, -0.5), 0.5) * _FINEST) / _FINEST


def _downhill(losses: Judge, first: int) -> tuple[int, bool]:
    """The step where the loss has about stopped falling, and whether it rises beyond."""
    best, way = (first, 1) if losses(first).mean < losses(first - 1).mean else (first - 1, -1)
    while (gain := 1 - losses(best + way).mean / max(losses(best).mean, 1e-300)) > 0:
        best += way
        if gain < _WORTH_A_STEP or abs(best - first) >= _FARTHEST:
            return best, False
    return best, True


def _first_step(objective: Objective) -> int:
    """The best penalty on the summed loss is about a row's squared norm, times the noise over the
    signal. The search starts on the strong side of that, where fits are quicker."""
    norm = float(objective.features.squares[1:].sum()) / objective.rows
    # Mild row weights do not move it, so that they give the fits that repeated rows give.
    return round(_in_steps(norm / 2)) - int(_in_steps(objective.l2 * objective.rows))


def _in_steps(factor: float) -> float:
    return math.log(min(max(factor, 1e-60), 1e60), _STEP)


def _strength(objective: Objective) -> float:
    """The rows that the base penalty weighs as much as. It is 1 for unit weights and features."""
    squares, counts = objective.features.squares[1:], objective.occurrences[1:]
    if not squares.any():
        return 1.0
    return min(max(objective.l2 * objective.rows * counts.sum() / squares.sum(), 1e-60), 1e60)


def _may_matter(objective: Objective, informative: float) -> bool:
    form, counts = objective.form, objective.occurrences
    plenty = _ROWS_A_FEATURE * (form.features - 1) * max(1, form.outputs - 1)
    if objective.rows * min(informative, 1 / _strength(objective)) < plenty:
        return True
    # Under a log link, a level whose few targets are all 0 is very wrong about its next one.
    rare_rows = counts[counts * informative < _FEW_EVENTS].sum()
    return objective.loss.link == "log" and bool(rare_rows > _RARE_SHARE * objective.rows)


def _splits(objective: Objective, validation: Validation | None) -> list[Split]:
    share = min(1.0, max(0.125, _SEARCHED_CELLS / objective.cells))
    is_cheap = (
        objective.rows <= _ALL_SPLITS_UP_TO
        and objective.cells <= _SEARCHED_CELLS / 10 / objective.form.outputs
    )
    count = _SPLITS if is_cheap and not (validation or objective.engine.costly_rounds) else 1
    size = FOLDS // _SPLITS
    return [Split(validation, (at * size, size), share) for at in range(count)]
