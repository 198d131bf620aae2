"""Which effects the model keeps, by their evidence and by how many were tried."""

import math
from collections.abc import Callable, Sequence
from itertools import islice

import numpy as np

from talweg.additive.axes import Axis
from talweg.additive.effect import Effect
from talweg.additive.smoothing import CURVED, TARGET, TREND, as_ridge
from talweg.arrays import Floats
from talweg.matrix.interpolation import DIAGONAL

_SLOW_INTERVALS = 32  # Of a date's first curve.
_TUNING = 4.0  # The evidence that tuning its own prior may give an effect of pure noise.
_INCUMBENCY = 3.0  # A pair that is fitted has shared its evidence with those that overlap it.
_RIDGES = np.logspace(-5, 0, 16)  # Over the total curvature.

Worth = Callable[[Sequence[Effect]], float]


class Output:
    """The effects of one score."""

    def __init__(
        self, axes: Sequence[Axis], new: Callable[[Sequence[Axis]], Effect], intercept: float
    ) -> None:
        slow = [axis.within(_SLOW_INTERVALS) if axis.is_time else axis for axis in axes]
        self.intercept, self.mains = new([]), [new([axis]) for axis in slow]
        """One for each axis, and later a second for each date."""
        self.days = [new([x]) for x, own in zip(axes, slow, strict=True) if x is not own]
        """Those. They wait until the others have settled, as they could stand in for many."""
        self._possible_pairs = math.comb(len(axes), 2)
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

    def chosen_mains(self, noise: float, curvature: float, worth: Worth) -> list[Effect]:
        strong = dict.fromkeys(_most_probable(self.mains, len(self.mains)))
        weak = [x for x in self.mains if x not in strong]
        return [*strong, *_pooled(weak, noise, curvature, worth)]

    def chosen_pairs(self, least: float, most: int | None, others: list[Effect]) -> list[Effect]:
        """Each has the `least` evidence. With the `others`, they are of at `most` so many pairs."""
        tried = self.pairs + self.candidates
        forced, free = ([x for x in tried if x.is_forced == wanted] for wanted in (True, False))
        pairs = _most_probable(free, self._possible_pairs, least)
        if self.candidates:  # Pairs that overlap may all seem needless, until one has gone.
            pairs += [x for x in free if x.is_on and x.evidence > 0 and x not in pairs]
        given = {effect.places for effect in forced}
        found = dict.fromkeys(x.places for x in others + pairs if x.places not in given)
        allowed = given.union(islice(found, most))
        return forced + [effect for effect in pairs if effect.places in allowed]


def _most_probable(effects: Sequence[Effect], possible: int, least: float = 0.0) -> list[Effect]:
    """The most probable set under a beta-binomial prior (Scott and Berger, 2010), best first.

    Among many possible effects, the first few need strong evidence, and each further one less.
    """

    def credit(effect: Effect) -> float:
        return effect.evidence + _INCUMBENCY * (effect.is_on and len(effect.axes) > 1)

    ranked = sorted(effects, key=credit, reverse=True)
    before, possible = np.arange(len(ranked)), max(possible, len(ranked))
    costs = np.maximum(np.log((possible - before) / (before + 1)) + _TUNING, max(least, 1.0))
    totals = np.cumsum(np.append(0.0, np.fromiter(map(credit, ranked), float) - costs))
    return ranked[: np.nanargmax(totals)]


def _pooled(weak: Sequence[Effect], noise: float, curvature: float, worth: Worth) -> list[Effect]:
    """Main effects too weak to stand alone stay as in the linear model, if together they tell.

    They then share one ridge. Its evidence is that of their lines and levels, each by itself.
    Columns that overlap may each seem needless given the others, so those that are fitted are also
    judged as a whole.
    """
    targets, curvatures = list[Floats]([np.empty(0)]), list[Floats]([np.empty(0)])
    for effect in weak:
        lines = effect.lines
        of_levels = lines[TARGET], effect.sums[:, DIAGONAL]
        found = (
            (lines[[TARGET, CURVED]] @ lines[TREND])[:, None] if lines[TREND].any() else of_levels
        )
        targets.append(found[0])
        curvatures.append(found[1])
    squares, own = np.square(np.concatenate(targets)) / noise, np.concatenate(curvatures)
    best, evidence = 0.0, -math.inf
    for ridge in (_RIDGES * curvature)[::-1]:
        under = (squares / (own + ridge) - np.log1p(own / ridge)).sum() / 2
        if under < evidence:
            break
        best, evidence = ridge, under
    if evidence < _TUNING:
        fitted = [effect for effect in weak if effect.is_on and effect.penalty]
        cost = noise * _TUNING + 2 * sum(effect.penalty for effect in fitted)  # As in AIC.
        if not fitted or worth(fitted) < cost:
            return []
        for effect in fitted:
            effect.untune()
        return fitted
    for effect in weak:
        as_ridge(effect.block, best, curvature)
        effect.refactorise()
    return list(weak)
