"""From the search's effects to the optimum over all rows, and the check that it is one."""

from functools import partial

import numpy as np

from talweg.additive.effect import Effect
from talweg.additive.newton import Newton
from talweg.additive.smoothing import PULL, VALUES
from talweg.additive.tables import Tables
from talweg.arrays import Floats
from talweg.matrix.interpolation import GRADIENT, interpolate
from talweg.runtime.progress import Progress
from talweg.solvers.objective import Objective

_MOST_STEPS = 30
_TUNING_STEPS = 2
_LEAST_SHARE = 0.6


def finish(newton: Newton, objective: Objective, tol: float, progress: Progress) -> float:
    """Returns an estimate of the gap that is left: all that the last step gained or left to gain.

    If the sample is only a part of the rows, each step takes its gradient and every effect's own
    curvature from a pass over all of them. The sample only tells how the effects overlap.
    """
    _project(newton)
    passes = _Passes(newton, objective) if newton.sample.size < objective.rows else None
    for taken in range(_MOST_STEPS):
        progress("Solving", taken, None)
        tunes, gap = taken < (_TUNING_STEPS if passes else 1), 1.0
        whole = passes.moments(tunes) if passes else None
        if whole or not passes:
            gap = min(sum(newton.step(tol, tunes, whole)) + _project(newton), 1.0)
        if gap <= tol:
            break
    return gap


def _project(newton: Newton) -> float:
    """Onto the monotone tables. Returns about what that costs, as a share of the loss."""
    cost = 0.0
    for output, scores in zip(newton.outputs, newton.scores, strict=True):
        for effect in output.active:
            if effect.is_bound:
                before = effect.values.copy()
                effect.project()
                interpolate(effect.grid, change := effect.values - before, scores)
                cost += float(change @ effect.times(effect.sums, change)) / 2
    if cost:
        newton.refresh()
    return cost / max(newton.loss, 1e-300)


class _Passes:
    def __init__(self, newton: Newton, objective: Objective) -> None:
        self._newton, self._objective = newton, objective
        self._before: dict[Effect, tuple[Floats, Floats]] = {}
        newton.stand_for(objective.rows)

    def moments(self, of_all: bool) -> dict[Effect, Floats] | None:
        """None if they show that the last step overshot. It has then been shortened."""
        newton, effects, tables = self._newton, [], Tables(len(self._newton.outputs))
        for at, output in enumerate(newton.outputs):
            for effect in output.effects if of_all else output.active:
                effects.append(effect)
                tables.add(effect.axes, effect.table[None], effect.corners, [at])
        sums = partial(tables.sums, newton.spec, newton.copying / newton.noise)
        sent = sum(table.values.size for table in tables.tables)
        with np.errstate(over="ignore", invalid="ignore"):
            totals = tables.totals(self._objective.total(sums, sent))
            found = dict(zip(effects, totals.moments, strict=True))
            share = self._best_share(found)
        if share < _LEAST_SHARE:
            self._shorten(share)
            return None
        newton.loss = totals.loss
        self._before = {x: (x.state.copy(), own[:, GRADIENT].copy()) for x, own in found.items()}
        return found

    def _best_share(self, found: dict[Effect, Floats]) -> float:
        """Of the last step, by the secant rule."""
        slope = curvature = 0.0
        for effect, (old, gradient) in self._before.items():
            if effect.is_on:
                step, now = effect.values - old[VALUES], found[effect][:, GRADIENT]
                slope += step @ (now + effect.lines[PULL])
                curvature += step @ (now - gradient)
                curvature += max(step @ (effect.lines[PULL] - old[PULL]), 0)
        return 1.0 if slope <= 0 or curvature <= 0 else max(0.25, 1 - slope / curvature)

    def _shorten(self, share: float) -> None:
        for output, scores in zip(self._newton.outputs, self._newton.scores, strict=True):
            for effect in output.active:
                interpolate(effect.grid, effect.retreat(self._before[effect][0], share), scores)
        self._newton.refresh()
