"""Newton's steps on a sample, each with every effect's smoothing chosen anew.

This is Gu's performance iteration, with one effect tuned at a time given all the others.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from talweg.additive.axes import Axis
from talweg.additive.copies import Copies
from talweg.additive.derivatives import Derivatives, derive
from talweg.additive.effect import Effect
from talweg.additive.selection import Output
from talweg.additive.smoothing import TREND, VALUES
from talweg.additive.sweeps import backfit
from talweg.arrays import Floats
from talweg.matrix.interpolation import DIAGONAL, interpolate, moments
from talweg.matrix.rows import Shard
from talweg.runtime.threads import Threads
from talweg.solvers.objective import Objective

_LEAST_NOISE = 1e-8  # Of that around the intercept alone.
_EXACT = 1e-5  # Of the intercept's loss. A gap is a share of no less than this.
_LEAST_PAIR_GAIN = 1e-4  # Of the loss.
_LINE_ROWS, _ROWS_A_LINE = 1 << 14, 10
_OVERSHOOT = 0.2  # The slope at the end of a step that is too long, over its curvature.
_MOST_BACKTRACKS = 12
_MOST_SPENT = 0.75  # Degrees of freedom for each row.
_ROUNDING = 0.1  # Of a kink, over the mean loss.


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
        # Under a log link, a line through a long tail would multiply a prediction without bound.
        self.new = partial(Effect, rows=sample.size, is_fenced=objective.loss.link == "log")
        self.outputs = [Output(axes, self.new, each) for each in objective.intercepts]
        self.scores = np.repeat(objective.intercepts[:, None], sample.size, axis=1)
        self.derivatives, self._copies = Derivatives.like(self.scores), copies
        self.most_pairs: int | None = None
        self.noise, self.loss, self._least_noise = 0.0, 0.0, 0.0
        self.copying, self.rows = 1.0, sample.size
        """How many times the noise is what it would be without copies, and the rows it is of."""
        self._weights = sample.weights if len(sample.weights) else np.ones(sample.size)
        self.refresh()
        self._least_noise, self._least_loss = _LEAST_NOISE * self.noise, _EXACT * self.scale
        self.losses = [self.loss / self.weight]
        """The sample's mean, at the start and after each step."""

    @property
    def weight(self) -> float:
        return float(self._weights.sum()) * self.spec.transform.weight_factor

    @property
    def scale(self) -> float:
        """Gains are shares of this. Outliers swell a robust loss, which must excuse nothing."""
        loss: float = self.loss
        return min(loss, self.weight) if self.spec.loss.robust else loss

    @property
    def penalty(self) -> float:
        return sum(effect.penalty for output in self.outputs for effect in output.active)

    @property
    def degrees_of_freedom(self) -> float:
        """Of each output."""
        return 2 * self.penalty / self.noise / len(self.outputs) if self.noise else 0.0

    def take_params(self, parameter: float, rounding: float) -> None:
        transform = self.spec.transform._replace(params=(parameter, rounding))
        self.spec = replace(self.spec, transform=transform)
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
            expected = float(np.vdot(gradients, gradients / self._weights))
            expected /= self.spec.transform.weight_factor
        else:
            expected = float(np.vdot(curvatures, self.unexplained()))
        noise = self.copying * squares / max(expected, 1e-300) * self.sample.size / self.rows
        self.noise = max(noise, self._least_noise, 1e-100)

    def unexplained(self) -> Floats:
        """One less each row's leverage, which is taken to be `curvature / (curvature + c)`.

        The leverages add up to the degrees of freedom. So a row that outweighs the others, and is
        fitted whatever its noise, says nothing of that noise.
        """
        curvatures, rows = self.derivatives.curvatures[0], self.sample.size
        share: float = self.copying * (1 + self.degrees_of_freedom) / self.rows
        spent = min(share, _MOST_SPENT) * rows
        c = float(curvatures.sum()) / spent
        for _ in range(_MOST_BACKTRACKS):
            rest = c / (curvatures + c)
            if (found := rows - rest.sum()) > 0.99 * spent:
                break
            c *= (found / spent) ** 2 if found < spent / 2 else found / spent
        return rest

    def _derive(self, scores: Floats, out: Derivatives) -> float:
        def part(rows: tuple[int, int]) -> float:
            own = self.sample._replace(start=rows[0], stop=rows[1])
            return derive(self.spec, own, scores, out, rows[0])

        count = 1 if self.spec.loss.robust else self.threads.count
        bounds = (self.sample.size * at // count for at in range(count + 1))
        return sum(self.threads.map(part, pairwise(bounds)))

    def _each(self, function: Callable[[Effect], None], effects: Iterable[Effect]) -> None:
        waiting = iter(sorted(effects, key=lambda effect: -effect.block.factor.size))
        list(self.threads.map(lambda _: list(map(function, waiting)), range(self.threads.count)))

    def start_from_lines(self) -> None:
        """One step for all numbers' lines at once, which sweeps are slow to tell apart."""
        [output], (gradients,), (curvatures,) = self.outputs, *self.derivatives
        effects = [x for x in output.mains if x.axes[0].is_number and not x.is_bound]
        rows = min(self.sample.size, _LINE_ROWS)
        if not 1 < len(effects) <= rows / _ROWS_A_LINE:
            return
        numbers, moved = self.sample.rows.numbers(), np.zeros_like(self.scores)
        lines = np.array([np.ones(rows), *(numbers[x.axes[0].slot][:rows] for x in effects)])
        scaled = np.nan_to_num(lines, copy=False) * np.sqrt(curvatures[:rows])
        gram = scaled @ scaled.T + np.eye(len(lines)) * curvatures[:rows].mean()
        intercept, *slopes = np.linalg.solve(gram, -lines @ gradients[:rows])
        changes = {x: slope * x.lines[TREND] for x, slope in zip(effects, slopes, strict=True)}
        for effect, change in changes.items():
            interpolate(effect.grid, change, moved[0])
        share = self._line_search(gradients / curvatures, moved + intercept)
        output.intercept.table[...] += share * intercept
        for effect, change in changes.items():
            effect.lines[VALUES], effect.is_on = share * change, True
        self._estimate_noise()

    def step(self, tol: float, tunes: bool, whole: Mapping[Effect, Floats] | None = None) -> Step:
        """`whole` has the moments over all rows, if the sample is only a part of them."""
        before: dict[Effect, Floats] = {}
        residuals = self.derivatives.gradients / self.derivatives.curvatures
        moved, gain, left = np.empty_like(residuals), 0.0, 0.0
        for at in range(len(self.outputs)):
            order = self._prepare(at, residuals[at], tunes, whole)
            before |= {effect: effect.state.copy() for effect in order}
            moved[at], slack = residuals[at], tol / 2 * self.scale / len(self.outputs)
            found = backfit(order, moved[at], self.derivatives.curvatures[at], slack, self.threads)
            gain, left = gain + found[0], left + found[1]
        moved -= residuals
        if (share := self._line_search(residuals, moved)) < 1:
            for effect, old in before.items():
                effect.retreat(old, share)
        self._estimate_noise()
        parameter, rounding = self.spec.transform.params
        if tunes and rounding:
            self.take_params(parameter, min(rounding, _ROUNDING * self.scale / self.weight))
        self.losses.append(self.loss / self.weight)
        value = max(self.scale + self.penalty, self._least_loss, 1e-300)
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
        order = self._chosen(output, total) if tunes else output.active[1:]
        for effect in [x for x in output.active[1:] if x not in order]:
            for line in (residuals, self.scores[at]):
                interpolate(effect.grid, -effect.values, line)
            effect.is_on, effect.state[:] = False, 0.0
        for effect in order:
            effect.is_on = True
        output.pairs = [effect for effect in output.pairs + output.candidates if effect.is_on]
        output.candidates = []
        if whole:
            self._each(lambda effect: effect.step_on_sample(on_sample(effect)), output.active)
        return [*order, output.intercept]

    def _chosen(self, output: Output, curvature: float) -> list[Effect]:
        least = _LEAST_PAIR_GAIN * self.scale / len(self.outputs) / self.noise
        others = [x for each in self.outputs if each is not output for x in each.pairs]
        pairs = output.chosen_pairs(least, self.most_pairs, others)
        # What comes first in a sweep takes what others could also explain. So main effects go
        # before pairs, and a date's own effects last: only the others hold for later dates.
        effects = output.chosen_mains(self.noise, curvature, partial(self._worth, output)) + pairs
        return sorted(effects, key=lambda effect: any(axis.is_time for axis in effect.axes))

    def _worth(self, output: Output, effects: Sequence[Effect]) -> float:
        """What the loss would rise by without all of them at once."""
        at, scores, own = self.outputs.index(output), self.scores.copy(), np.zeros(self.sample.size)
        for effect in effects:
            interpolate(effect.grid, effect.values, own)
        scores[at] -= own - np.average(own, weights=self._weights)
        return self._derive(scores, Derivatives.like(scores)) - self.loss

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
