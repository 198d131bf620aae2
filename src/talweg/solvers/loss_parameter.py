"""The maximum likelihood of a loss's own parameter, such as a dispersion, given the scores."""

import math
from functools import partial

import numpy as np

from talweg.arrays import Floats
from talweg.matrix.rows import Shard
from talweg.solvers.objective import Objective
from talweg.solvers.passes import PassSpec

NEGLIGIBLE_GAIN = 1e-9
"""Of a row's log-likelihood."""
_SPACING = 0.01
_LONGEST_STEP = 2.0
_MOST_STEPS = 30
_CHUNK = 1 << 15


def estimate_parameter(objective: Objective, weights: Floats) -> tuple[float, float]:
    """The estimate, and what it gains on the objective's own value.

    It is Newton's method on the logarithm, with derivatives by central differences.
    """
    parameter, value, gained = objective.loss.parameter, objective.spec.transform.params[0], 0.0
    assert parameter is not None
    for _ in range(_MOST_STEPS):
        values = value * np.exp([-_SPACING, 0.0, _SPACING])
        sums = objective.total(partial(_log_likelihoods, objective.spec, weights, values))
        below, at, above = sums[:-1] / sums[-1]
        first, second = (above - below) / (2 * _SPACING), (above - 2 * at + below) / _SPACING**2
        step = first / max(-second, abs(first) / _LONGEST_STEP, 1e-300)
        before, value = value, min(max(value * math.exp(step), parameter.low), parameter.high)
        gained += (gain := first * math.log(value / before) / 2)
        if not gain > NEGLIGIBLE_GAIN:
            break
    return (value, gained) if math.isfinite(gained) else (before, 0.0)


def _log_likelihoods(spec: PassSpec, weights: Floats, values: Floats, shard: Shard) -> Floats:
    """Their weighted sum under each of the `values`, and then the total weight."""
    log_likelihood = spec.loss.log_likelihood
    assert log_likelihood
    sums = np.zeros(len(values) + 1)
    for start in range(shard.start, shard.stop, _CHUNK):
        chunk = shard._replace(start=start, stop=min(start + _CHUNK, shard.stop))
        own, [scores] = chunk.own, spec.family.scores(weights, chunk)
        means = spec.loss.mean(scores + (own(shard.offsets) if len(shard.offsets) else 0))
        counts = own(shard.weights) if len(shard.weights) else np.ones(len(means))
        sums[:-1] += [counts @ log_likelihood(means, own(shard.targets), x) for x in values]
        sums[-1] += counts.sum()
    return sums
