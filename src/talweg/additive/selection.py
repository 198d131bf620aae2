"""Which effects the model keeps, by their evidence and by how many were tried."""

import math
from collections.abc import Sequence

import numpy as np

from talweg.additive.effect import Effect
from talweg.additive.smoothing import CURVED, TARGET, TREND, as_ridge
from talweg.arrays import Floats
from talweg.matrix.interpolation import DIAGONAL

_TUNING = 4.0  # The evidence that tuning its own prior may give an effect of pure noise.
_INCUMBENCY = 3.0  # A pair that is fitted has shared its evidence with those that overlap it.
_RIDGES = np.logspace(-5, 0, 16)  # Over the total curvature.


def chosen(effects: Sequence[Effect], possible: int, least: float = 0.0) -> list[Effect]:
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


def pooled(weak: Sequence[Effect], noise: float, curvature: float) -> list[Effect]:
    """Main effects too weak to stand alone stay as in the linear model, if together they tell.

    They then share one ridge. Its evidence is that of their lines and levels, each by itself.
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
        return []
    for effect in weak:
        as_ridge(effect.block, best, curvature)
        effect.refactorise()
    return list(weak)
