"""One output's table over one or two axes, while it is fitted."""

import math
from collections.abc import Sequence
from functools import cached_property, lru_cache

import numpy as np

from talweg.additive import smoothing
from talweg.additive.axes import Axis
from talweg.additive.banded import room_for
from talweg.additive.smoothing import (
    CORRECTION,
    DAMPING,
    EVIDENCE,
    INVERSES,
    LONE_PRECISION,
    PULL,
    REACH,
    SCHUR,
    SOLVED,
    STEP,
    STRENGTH,
    TARGET,
    TREND,
    TREND_PRECISION,
    VALUES,
    Block,
    Prior,
)
from talweg.arrays import Floats
from talweg.matrix.interpolation import (
    DIAGONAL,
    EXCESS,
    GRADIENT,
    INNER,
    OUTER,
    Grid,
    Places,
    corners_of,
    gram_times,
    grid_of,
    marginal_grams,
    padding,
)

WIDEST_BAND = 25
"""A finer grid is lumped, which keeps no direction."""
_LEAK = 0.75  # Of what a main effect has left unfitted, the share that a pair would take.
_PIN = 1e4  # The curvature that holds two knots level, over that of all rows.
_MOST_PINNINGS = 30
_UNSEEN = 1e-8  # A variance of the prior, over that of the noise in all rows together.


def in_layout(axes: Sequence[Axis]) -> list[Axis]:
    """The outer axis first. An ordered or short inner one makes for a narrow band."""
    return sorted(axes, key=lambda axis: (bool(axis.ordered), -axis.size))


def band_of(axes: Sequence[Axis]) -> int:
    ordered = [axis.size for axis in axes if axis.ordered]
    return min(ordered) + 1 if len(ordered) == 2 else len(ordered)


@lru_cache(maxsize=256)
def _precisions(size: int, ordered_gaps: bytes) -> tuple[Floats, Floats]:
    gaps = np.frombuffer(ordered_gaps)
    return smoothing.precisions(np.append(gaps, np.full(size - len(gaps), math.inf)))


class Effect:
    def __init__(self, axes: Sequence[Axis], rows: int, is_fenced: bool) -> None:
        """Without axes it is the intercept."""
        self.is_bound = any(axis.direction for axis in axes)
        self.is_lumped = band_of(axes) > WIDEST_BAND and not self.is_bound
        """Whether its cells are taken as independent, each with the sum of its line of `H`."""
        self.axes, self.is_forced = in_layout(axes), False
        self.places = tuple(sorted(axis.place for axis in axes))
        self.shape = [axis.size for axis in self.axes]
        self.knots, self.width = math.prod(self.shape), self.shape[-1] if axes else 1
        self.corners, self.rows = corners_of([axis.has_fractions for axis in self.axes]), rows
        self.lines = np.zeros((smoothing.LINES, self.knots + padding(self.width, self.corners)))
        if axes and all(axis.is_number for axis in axes) and not self.is_lumped:
            trends = [axis.trend(is_fenced) for axis in self.axes]
            self.lines[TREND, : self.knots] = np.outer(*[np.ones(1), *trends][-2:]).ravel()
        self.settings, band = np.zeros(smoothing.SETTINGS), 0 if self.is_lumped else band_of(axes)
        self.settings[[STRENGTH, REACH]] = (math.nan, smoothing.USUAL_REACH) if axes else (-50, 0)
        factor = np.zeros((self.knots, room_for(band)))
        self.block = Block(self.lines, self.settings, factor, band, self.width)
        self.sums: Floats = np.empty((0, 0))
        """The moments that its steps go by."""
        self.evidence, self.is_on, self.is_refined = 0.0, not axes, False

    @cached_property
    def grid(self) -> Grid:
        along = [axis.places for axis in self.axes] or [Places.of(np.zeros(self.rows, np.int32))]
        return grid_of(along, self.width, self.corners)

    @cached_property
    def prior(self) -> Prior:
        gaps = (b"" if self.is_lumped else x.gaps[: x.ordered].tobytes() for x in self.axes)
        known = map(_precisions, self.shape, gaps)
        (outer, of_outer), (inner, of_inner) = [*[_precisions(1, b"")] * 2, *known][-2:]
        log_determinants = of_outer * self.width + of_inner * (self.knots // self.width)
        knots = self.axes[0].source.knots if len(self.axes) == 1 else None
        lone = len(knots) if knots is not None and len(knots) < self.knots else -1
        return Prior(outer, inner, log_determinants, lone)

    @property
    def values(self) -> Floats:
        return self.lines[VALUES]

    @property
    def state(self) -> Floats:
        """A view of its values, and of the penalty's gradient there."""
        return self.lines[VALUES : PULL + 1]

    def retreat(self, earlier: Floats, share: float) -> Floats:
        """Keep only a `share` of the way from an `earlier` state. Returns the values' change."""
        self.state[:] += (change := (1 - share) * (earlier - self.state))
        return change[VALUES]

    @property
    def table(self) -> Floats:
        """A view of its values, by its axes."""
        return self.values[: self.knots].reshape(self.shape)

    @property
    def penalty(self) -> float:
        """Over half the noise, this is MacKay's estimate of its degrees of freedom."""
        return max(float(self.values @ self.lines[PULL]), 0.0) / 2

    def times(self, sums: Floats, vector: Floats) -> Floats:
        return gram_times(sums, self.width, vector)

    def examine(self, sums: Floats, noise: float, curvature: float, tunes: bool) -> None:
        """Take in its moments at the present scores. `curvature` is the total of the rows'."""
        self.sums = sums = self._as_used(sums)
        if tunes and self.axes:
            self._untuned = self.settings.copy()
            inflation = smoothing.tune(self.block, self.prior, sums, noise, curvature)
            self.evidence = float(self.settings[EVIDENCE])
            if len(self.axes) == 2 and not self.is_on and self.evidence > 0:
                self.evidence -= _LEAK * self._of_mains(noise)
            if self.is_bound:
                free = self._solution() @ self.lines[TARGET]
                self.evidence -= (free - self._pinned_solution() @ self.lines[TARGET]) / (2 * noise)
            self.evidence /= inflation
        else:
            smoothing.aim(self.block, sums)
            self.refactorise()

    def untune(self) -> None:
        """Go back to the settings from before it was last tuned."""
        self.settings[:] = self._untuned
        self.refactorise()

    def _of_mains(self, noise: float) -> float:
        """Of a new pair: the evidence beyond chance that either axis has by itself."""
        gradients, found = self.sums[: self.knots, GRADIENT].reshape(self.shape), 0.0
        for at, (own, _) in enumerate(marginal_grams(self.sums, self.shape)):
            squares = np.square(gradients.sum(1 - at)) / (noise * own + 1e-300)
            if not self.axes[at].direction:  # What goes against that, no pair can take.
                found += max(squares.sum() - np.count_nonzero(own), 0.0) / 2
        return found

    def _as_used(self, sums: Floats) -> Floats:
        if not self.is_lumped or sums.shape[1] == DIAGONAL + 1:
            return sums
        lumps = self.times(sums, np.ones(len(sums)))
        return np.column_stack(
            [sums[:, GRADIENT], sums[:, EXCESS] + sums[:, DIAGONAL] - lumps, lumps]
        )

    def refactorise(self) -> None:
        if self.is_bound:
            self._pinned_solution()
        else:
            smoothing.refactorise(self.block, self.prior, self.sums)

    def step_on_sample(self, own: Floats) -> None:
        """Once it has examined all rows, prepare for steps on a sample with these moments.

        They keep the gradient of all rows, and its curvature wherever the sample has too little.
        """
        own, ones = self._as_used(own), np.ones(len(own))
        self.lines[CORRECTION] = self.sums[:, GRADIENT] - own[:, GRADIENT]
        self.lines[DAMPING] = (self.times(self.sums, ones) - self.times(own, ones)).clip(0)
        own[:, GRADIENT] = self.sums[:, GRADIENT]
        own[:, DIAGONAL] += self.lines[DAMPING]
        self.examine(own, math.nan, math.nan, tunes=False)

    def _solution(self) -> Floats:
        smoothing.solve_block(self.block)
        return self.lines[STEP]

    def _pinned_solution(self) -> Floats:
        """A primal-dual active set: neighbours that would go the wrong way are held level."""
        weight, before, pinned = _PIN * self.sums[:, DIAGONAL].sum(), None, self.sums
        for _ in range(_MOST_PINNINGS):
            smoothing.refactorise(self.block, self.prior, pinned)
            solution, pinned, found = self._solution(), self.sums.copy(), []
            for at, axis in enumerate(self.axes):
                if axis.direction:
                    step, moment = (1, INNER) if axis is self.axes[-1] else (self.width, OUTER)
                    cells = np.moveaxis(np.arange(self.knots).reshape(self.shape), at, 0)
                    lower = cells[: max(axis.ordered - 1, 0)].ravel()
                    wrong = lower[axis.direction * (solution[lower + step] - solution[lower]) < 0]
                    if len(wrong):
                        pinned[wrong, DIAGONAL] += weight
                        pinned[wrong + step, DIAGONAL] += weight
                        pinned[wrong, moment] -= weight
                    found.append(wrong.tobytes())
            if before == (before := found) or not any(found):
                break
        return solution

    def project(self) -> None:
        """Make it exactly monotone: the mean of the nearest such tables above it and below."""
        for at, axis in enumerate(self.axes):
            if axis.direction:
                along = np.moveaxis(self.table, at, 0)[: axis.ordered][:: axis.direction]
                above, below = np.maximum.accumulate(along), np.minimum.accumulate(along[::-1])
                along[:] = (above + below[::-1]) / 2

    def adopt(self, values: Floats, noise: float) -> None:
        """Take these for its optimum, and tune its settings to them."""
        self.table[:], self.sums[:, :DIAGONAL], self.settings[EVIDENCE] = values, 0.0, 0.0
        smoothing.tune(self.block, self.prior, self.sums, noise, self.sums[:, DIAGONAL].sum())

    def prior_factor(self) -> Floats:
        """Of a main effect: its values are this times independent ones as large as the noise."""
        from scipy.linalg import cholesky_banded, solve_banded

        settings, prior = self.settings, self.prior
        band = prior.inner[min(int(settings[REACH]), len(prior.inner) - 1)] * math.exp(
            settings[STRENGTH]
        )
        if prior.lone >= 0:
            band[0, prior.lone] = settings[LONE_PRECISION]
        upper = cholesky_banded(np.array([np.roll(band[1], 1), band[0]]))
        trend = self.lines[TREND, : self.knots] / math.sqrt(settings[TREND_PRECISION])
        factor = np.column_stack([solve_banded((0, 1), upper, np.eye(self.knots)), trend])
        return factor[:, self.sums[: self.knots, DIAGONAL] @ np.square(factor) > _UNSEEN]

    def deviations(self, noise: float) -> Floats:
        """Of a main effect's values less their mean, in the posterior given all other effects."""
        smoothing.refactorise(self.block, self.prior, self.sums)
        lines, own = self.lines, slice(self.knots)
        variances = lines[INVERSES, own].copy()
        if self.block.band:  # Takahashi's recurrence.
            links = np.square(self.block.factor[:, 1] * variances)
            for at in range(self.knots - 2, -1, -1):
                variances[at] += links[at] * variances[at + 1]
        variances += np.square(lines[TREND, own] - lines[SOLVED, own]) / self.settings[SCHUR]
        totals = self.times(self.sums, np.ones(len(self.sums)))[own]
        lines[TARGET, own] = shares = totals / totals.sum()
        with_mean = self._solution()[own]
        return np.sqrt(noise * (variances - 2 * with_mean + shares @ with_mean).clip(0))
