"""Newton's steps on a sample, each with every effect's smoothing chosen anew.

This is Gu's performance iteration, with one effect tuned at a time given all the others.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice, pairwise
from typing import Any, NamedTuple

import numpy as np

from talweg.additive.axes import Axis
from talweg.additive.copies import Copies
from talweg.additive.derivatives import Derivatives, derive
from talweg.additive.effect import Effect
from talweg.additive.selection import chosen, pooled
from talweg.additive.smoothing import PULL, TREND, VALUES
from talweg.additive.sweeps import backfit
from talweg.arrays import Floats
from talweg.matrix.interpolation import DIAGONAL, interpolate, moments
from talweg.matrix.rows import Shard
from talweg.runtime.threads import Threads
from talweg.solvers.objective import Objective

_LEAST_NOISE = 1e-8  # Of that around the intercept alone.
_LEAST_PAIR_GAIN = 1e-4  # Of the loss.
_LINE_ROWS, _ROWS_A_LINE, _MOST_LINES = 1 << 14, 10, 1_000
_SEASONS = 32
_OVERSHOOT = 0.2
_MOST_BACKTRACKS = 12
_ROUNDING = 0.1  # Of a kink, over the mean loss.


class Output:
    """The effects of one score."""

    def __init__(self, axes: Sequence[Axis], rows: int, intercept: float) -> None:
        slow = [axis.within(_SEASONS) if axis.is_time else axis for axis in axes]
        self.intercept, self.mains = Effect([], rows), [Effect([axis], rows) for axis in slow]
        """One for each axis, and later a second for each date."""
        self.days = [Effect([x], rows) for x, own in zip(axes, slow, strict=True) if x is not own]
        """Those. They wait until the others have settled, as they could stand in for many."""
        self.intercept.table[...] = intercept
        self.pairs: list[Effect] = []
        self.candidates: list[Effect] = []
        """Pairs for the next step to try."""

    @property
    def effects(self) -> list[Effect]:
        return [self.intercept, *self.mains, *self.pairs]

    @property
    def active(self) -> list[Effect]:
        return [effect for effect in self.effects if effect.is_on]


class Step(NamedTuple):
    gain: float
    """As a share of the objective, by the quadratic model."""
    left: float
    """Likewise: what further sweeps would have added."""


class Newton:
    def __init__(
        self,
        objective: Objective,
        sample: Shard,
        axes: Sequence[Axis],
        copies: Copies,
        threads: Threads,
    ) -> None:
        self.spec, self.sample, self.axes, self.threads = objective.spec, sample, axes, threads
        self.outputs = [Output(axes, sample.size, each) for each in objective.intercepts]
        self.scores = np.repeat(objective.intercepts[:, None], sample.size, axis=1)
        self.derivatives, self._copies = Derivatives.like(self.scores), copies
        self.most_pairs: int | None = None
        self.noise, self.loss, self._least_noise = 0.0, 0.0, 0.0
        self.copying, self.rows = 1.0, sample.size
        """How many times the noise is what it would be without copies, and the rows it is of."""
        self._weights = sample.weights if len(sample.weights) else np.ones(sample.size)
        self.refresh()
        self._least_noise, self._least_loss = _LEAST_NOISE * self.noise, _LEAST_NOISE * self.loss

    @property
    def weight(self) -> float:
        return float(self._weights.sum()) * self.spec.transform.weight_factor

    @property
    def penalty(self) -> float:
        return sum(effect.penalty for output in self.outputs for effect in output.active)

    @property
    def degrees_of_freedom(self) -> float:
        """Of each output."""
        return 2 * self.penalty / self.noise / len(self.outputs) if self.noise else 0.0

    def transform(self, **changes: Any) -> None:
        self.spec = replace(self.spec, transform=self.spec.transform._replace(**changes))
        self.refresh()

    def stand_for(self, rows: int) -> None:
        """Weigh the sample as so many rows."""
        self._weights = self._weights * (rows / self.sample.size)
        self.sample, self.rows = self.sample._replace(weights=self._weights), rows
        self.refresh()

    def refresh(self) -> None:
        self.loss = self._derive(self.scores, self.derivatives)
        self._estimate_noise()

    def _estimate_noise(self) -> None:
        """Pearson's dispersion, with copies as clusters. Classes have one only by their weights."""
        gradients, curvatures = self.derivatives
        squares = float(np.vdot(gradients, gradients))
        self.copying = self._copies.inflation(gradients)
        if self.spec.loss.classifies:
            expected = np.vdot(gradients, gradients / self._weights)
            expected /= self.spec.transform.weight_factor
        else:
            spent = self.copying * self.degrees_of_freedom / self.rows
            expected = curvatures.sum() * max(1 - spent, 0.25)
        noise = self.copying * squares / max(expected, 1e-300) * self.sample.size / self.rows
        self.noise = max(noise, self._least_noise, 1e-100)

    def _derive(self, scores: Floats, out: Derivatives) -> float:
        def part(rows: tuple[int, int]) -> float:
            own = self.sample._replace(start=rows[0], stop=rows[1])
            return derive(self.spec, own, scores, out, rows[0])

        count = 1 if self.spec.loss.robust else self.threads.count
        return sum(
            self.threads.map(
                part, pairwise(self.sample.size * at // count for at in range(count + 1))
            )
        )

    def _each(self, function: Callable[[Effect], None], effects: Iterable[Effect]) -> None:
        waiting = iter(sorted(effects, key=lambda effect: -effect.block.factor.size))
        list(self.threads.map(lambda _: list(map(function, waiting)), range(self.threads.count)))

    def start_from_lines(self) -> None:
        """One step for all numbers' lines at once, which sweeps are slow to tell apart."""
        places = [x.place for x in self.axes if x.trend is not None and not x.direction]
        rows = min(self.sample.size, max(_LINE_ROWS, _ROWS_A_LINE * len(places)))
        if not 1 < len(places) <= min(rows / _ROWS_A_LINE, _MOST_LINES):
            return
        numbers = self.sample.rows.numbers()
        lines = np.nan_to_num(
            [np.ones(rows), *(numbers[self.axes[at].slot][:rows] for at in places)]
        )
        gradients, curvatures = self.derivatives
        moved, effects = np.zeros_like(self.scores), []
        for at, output in enumerate(self.outputs):
            gram = (scaled := lines * np.sqrt(curvatures[at, :rows])) @ scaled.T
            gram += np.eye(len(gram)) * curvatures[at, :rows].mean()
            intercept, *slopes = np.linalg.solve(gram, -lines @ gradients[at, :rows])
            moved[at] = intercept
            for effect, slope in zip((output.mains[x] for x in places), slopes, strict=True):
                interpolate(effect.grid, change := slope * effect.lines[TREND], moved[at])
                effects.append((effect, change))
            effects.append((output.intercept, intercept))
        share = self._line_search(gradients / curvatures, moved)
        for effect, change in effects:
            effect.lines[VALUES] += share * change
            effect.is_on = True
        self._estimate_noise()

    def step(self, tol: float, tunes: bool, whole: Mapping[Effect, Floats] | None = None) -> Step:
        """`whole` has the moments over all rows, if the sample is only a part of them."""
        before: dict[Effect, Floats] = {}
        residuals = self.derivatives.gradients / self.derivatives.curvatures
        moved, gain, left = np.empty_like(residuals), 0.0, 0.0
        for at in range(len(self.outputs)):
            order = self._prepare(at, residuals[at], tunes, whole)
            before |= {effect: effect.lines[VALUES : PULL + 1].copy() for effect in order}
            moved[at], slack = residuals[at], tol / 2 * self.loss / len(self.outputs)
            found = backfit(order, moved[at], self.derivatives.curvatures[at], slack, self.threads)
            gain, left = gain + found[0], left + found[1]
        moved -= residuals
        if (share := self._line_search(residuals, moved)) < 1:
            for effect, old in before.items():
                effect.lines[VALUES : PULL + 1] += (1 - share) * (
                    old - effect.lines[VALUES : PULL + 1]
                )
        self._estimate_noise()
        parameter, rounding = self.spec.transform.params
        if tunes and rounding:
            self.transform(params=(parameter, min(rounding, _ROUNDING * self.loss / self.weight)))
        value = max(self.loss + self.penalty, self._least_loss / tol, 1e-300)
        return Step(gain / value, left / value)

    def _prepare(
        self, at: int, residuals: Floats, tunes: bool, whole: Mapping[Effect, Floats] | None
    ) -> list[Effect]:
        """Examine an output's effects, and choose among them. Returns those to sweep, in order."""
        output, (gradients, curvatures) = self.outputs[at], (x[at] for x in self.derivatives)
        excesses = gradients * self._copies.totals(gradients) / self.noise - curvatures
        total = float(whole[output.intercept][0, DIAGONAL] if whole else curvatures.sum())

        def on_sample(effect: Effect) -> Floats:
            return moments(effect.grid, effect.knots, gradients, curvatures, excesses)

        def examine(effect: Effect) -> None:
            effect.examine(whole[effect] if whole else on_sample(effect), self.noise, total, tunes)

        self._each(examine, output.effects + output.candidates if tunes else output.active)
        order = self._choose(output, total) if tunes else output.active[1:]
        for effect in [x for x in output.active[1:] if x not in order]:
            for line in (residuals, self.scores[at]):
                interpolate(effect.grid, -effect.values, line)
            effect.is_on, effect.lines[VALUES : PULL + 1] = False, 0.0
        for effect in order:
            effect.is_on = True
        output.pairs = [effect for effect in output.pairs + output.candidates if effect.is_on]
        output.candidates = []
        if whole:
            self._each(lambda effect: effect.step_on_sample(on_sample(effect)), output.active)
        return [*order, output.intercept]

    def _choose(self, output: Output, curvature: float) -> list[Effect]:
        """In the order of the sweeps. What comes first takes what others could also explain.

        So main effects go before pairs, and a date's own effects last: only the others, such as
        its month's, hold for later dates.
        """
        mains = chosen(output.mains, len(output.mains))
        strong = set(mains)
        mains += pooled([x for x in output.mains if x not in strong], self.noise, curvature)
        tried, possible = output.pairs + output.candidates, math.comb(len(self.axes), 2)
        least = _LEAST_PAIR_GAIN * self.loss / len(self.outputs) / self.noise
        pairs = chosen([x for x in tried if not x.is_forced], possible, least)
        if output.candidates:  # Pairs that overlap may all seem needless, until one has gone.
            pairs += [
                x for x in output.pairs if x.evidence > 0 and not x.is_forced and x not in pairs
            ]
        forced = [x for x in tried if x.is_forced]
        own = {x.places for x in forced}
        others = (x for each in self.outputs if each is not output for x in each.pairs)
        found = dict.fromkeys(x.places for x in chain(others, pairs) if x.places not in own)
        allowed = own.union(islice(found, self.most_pairs))
        pairs = forced + [x for x in pairs if x.places in allowed]
        return sorted(mains + pairs, key=lambda x: any(axis.is_time for axis in x.axes))

    def _line_search(self, residuals: Floats, moved: Floats) -> float:
        """Take the step, or by the secant rule a share of it if the loss curves more steeply."""
        weighted = self.derivatives.curvatures * moved
        start, curvature, share = np.vdot(weighted, residuals), np.vdot(weighted, moved), 1.0
        for _ in range(_MOST_BACKTRACKS):
            scores = self.scores + (moved if share == 1 else share * moved)
            self.loss = self._derive(scores, self.derivatives)
            with np.errstate(over="ignore", invalid="ignore"):
                slope = np.vdot(self.derivatives.gradients, moved) - start - curvature
            if slope <= _OVERSHOOT * share * curvature + 1e-12 * self.loss:
                break
            share *= max(0.3, float(curvature / (curvature + slope)))
        self.scores = scores
        return share
