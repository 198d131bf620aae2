"""The search on the sample: main effects first, then rounds of new pairs while they help."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from talweg.additive.axes import Axis
from talweg.additive.effect import WIDEST_BAND, Effect, band_of
from talweg.additive.newton import Newton
from talweg.additive.screening import Screen, first_axes, fits
from talweg.additive.selection import Output
from talweg.additive.smoothing import REACH
from talweg.engines.threads import ThreadEngine
from talweg.matrix.interpolation import DIAGONAL
from talweg.solvers.loss_parameter import estimate_parameter
from talweg.solvers.objective import Objective
from talweg.solvers.predictor import Predictor

_MOST_MAIN_STEPS, _MOST_ROUNDS = 8, 6
_MAINS_SETTLED, _PAIRS_SETTLED = 0.1, 0.01  # A step's gain, as a share of the objective.
_WORTH_A_ROUND = 0.004  # The evidence of the last one's new pairs, as a share of the loss.
_USED_UP = 0.15  # A pair's degrees of freedom for each of its cells that has rows.
_CELLS_A_ROW = 1.5
_FEWEST_NEW, _MOST_NEW = 12, 32  # Pairs tried in a round: twice as many as the last one kept.


def search(
    newton: Newton,
    objective: Objective,
    screen: Screen | None,
    forced: Sequence[Sequence[Axis]],
    tol: float,
) -> Iterator[None]:
    """Yields after each round of pairs."""
    if objective.loss.link == "identity":
        newton.start_from_lines()
    for _ in range(_MOST_MAIN_STEPS):
        _estimate_parameter(newton, objective)
        if newton.step(tol, tunes=True).gain < _MAINS_SETTLED:
            break
    rows = newton.sample.size
    for output in newton.outputs:
        output.mains += output.days
        output.candidates = [newton.new(first_axes(pair, rows)) for pair in forced]
        for effect in output.candidates:
            effect.is_forced = True
    count = _FEWEST_NEW
    for _ in range(_MOST_ROUNDS if screen or forced else 0):
        for at, output in enumerate(newton.outputs):
            output.candidates += _refinements(newton, output)
            if screen:
                output.candidates += islice(
                    _screened(newton, at, screen), min(count, len(newton.axes))
                )
        tried = [effect for output in newton.outputs for effect in output.candidates]
        _estimate_parameter(newton, objective)
        gain = newton.step(tol, tunes=True).gain
        yield
        evidence = sum(kept := [x.evidence for x in tried if x.is_on])
        count = min(max(2 * len(kept) // len(newton.outputs), _FEWEST_NEW), _MOST_NEW)
        if evidence * newton.noise < _WORTH_A_ROUND * newton.scale and gain < _PAIRS_SETTLED:
            break


def _screened(newton: Newton, at: int, screen: Screen) -> Iterator[Effect]:
    output, rows = newton.outputs[at], newton.sample.size
    known = {effect.places for effect in output.pairs + output.candidates}
    of_mains = np.array([effect.evidence for effect in output.mains[: len(newton.axes)]])
    gradients, curvatures = (x[at] for x in newton.derivatives)
    ranked = screen.ranked(gradients, curvatures, newton.noise, of_mains, known)
    pairs = ([newton.axes[place] for place in pair] for pair in ranked)
    # A date's curve has each day already, so it gains nothing from the date's parts.
    apart = ((a, b) for a, b in pairs if not (a.is_time and a.term.sources == b.term.sources))
    grids = (first_axes(pair, rows) for pair in apart)
    return (newton.new(x) for x in grids if fits(x, rows))


def _refinements(newton: Newton, output: Output) -> Iterator[Effect]:
    """A pair that uses up its grid gets a second effect, on a grid twice as fine."""
    for effect in output.pairs:
        cells = np.count_nonzero(effect.sums[:, DIAGONAL])
        if effect.is_refined or 2 * effect.penalty / newton.noise < _USED_UP * cells:
            continue
        effect.is_refined = True
        finest = max((x.intervals for x in effect.axes if x is not newton.axes[x.place]), default=0)
        axes = [newton.axes[place].within(2 * finest or 2) for place in effect.places]
        is_too_wide = band_of(axes) > WIDEST_BAND and effect.is_bound
        if finest and not is_too_wide and axes[0].size * axes[1].size <= _CELLS_A_ROW * effect.rows:
            finer = newton.new(axes)
            finer.settings[REACH] = max(effect.settings[REACH] - 2, 0)
            yield finer


def _estimate_parameter(newton: Newton, objective: Objective) -> None:
    """Such as a dispersion. The scores go in as offsets."""
    if objective.loss.estimates:
        sample, scores = newton.sample, newton.scores[0]
        offsets = scores + sample.offsets if len(sample.offsets) else scores
        shard = sample._replace(rows=sample.rows.up_to_feature(1), offsets=offsets)
        engine = ThreadEngine(shard, newton.threads.count, newton.threads)
        local = replace(objective, engine=engine, spec=replace(newton.spec, family=Predictor(1)))
        newton.take_params(estimate_parameter(local, np.zeros(1))[0], 0.0)
