"""One effect's algebra, and the sweeps over several, against dense Gaussian process formulas."""

from functools import reduce

import numpy as np
import pyarrow as pa
import pytest
from scipy.stats import multivariate_normal

from talweg.additive import smoothing
from talweg.additive.axes import Axis
from talweg.additive.effect import Effect
from talweg.additive.smoothing import (
    EVIDENCE,
    LONE_PRECISION,
    REACH,
    REACHES,
    STRENGTH,
    TREND,
    TREND_PRECISION,
)
from talweg.additive.sweeps import backfit
from talweg.columns.column_types import ParseFormat
from talweg.columns.fitted import CategoryColumn, NumberColumn
from talweg.matrix.interpolation import moments
from talweg.matrix.rows import Rows, Shard
from talweg.runtime.threads import Threads
from talweg.terms.categorical import Categorical
from talweg.terms.curve import Curve

ROWS, NOISE = 400, 0.25
PLACES = [[0], [1], [2], [0, 1], [0, 2]]


class Problem:
    """Two numbers, the second with missing cells, and a category."""

    def __init__(self, random):
        rows = Rows.empty(ROWS, np.zeros(2, np.int64), np.array([3, 8]))
        a, b = rows.values[:, :ROWS] = random.uniform(-2, 2, (2, ROWS))
        c = rows.codes8[0, :ROWS] = random.integers(5, size=ROWS)
        self.y = np.sin(2 * a) * (1 + b) + a + np.cos(2 * b) + (c - 2) * np.abs(a)
        self.y += random.normal(0, NOISE**0.5, ROWS) + 2 * (np.arange(ROWS) < 40)
        rows.values[1, :40] = np.nan
        shard, self.weights = Shard.of(rows, self.y, *np.empty((2, 0))), random.uniform(1, 2, ROWS)
        numbers = [NumberColumn(x, "number", 0, 1, x == "b", ParseFormat()) for x in "ab"]
        terms = [Curve(x, np.linspace(-2, 2, n)) for x, n in zip(numbers, (19, 8), strict=True)]
        terms.append(Categorical(CategoryColumn("c", pa.array(list("vwxyz")))))
        self.axes = [Axis(x, at, at % 2, shard, False, 0) for at, x in enumerate(terms)]

    def tuned(self, places):
        effect = Effect([self.axes[at] for at in places], ROWS, is_fenced=False)
        sums = moments(effect.grid, effect.knots, -self.weights * self.y, self.weights, 0 * self.y)
        effect.examine(sums, NOISE, self.weights.sum(), tunes=True)
        return effect


def design(effect):
    along = [np.add(*x.places, dtype=float) if x.is_number else x.places[0] for x in effect.axes]
    distances = (x[:, None] - np.arange(n) for x, n in zip(along, effect.shape, strict=True))
    bases = [np.maximum(1 - np.abs(x), 0.0) for x in distances]
    return reduce(lambda a, b: np.einsum("ri,rj->rij", a, b).reshape(ROWS, -1), bases)


def covariance(effect, strength=0.0, weights=None):
    """Of its values, over the noise. With the rows' `weights`, a grid's corners are tied."""
    settings, factors = effect.settings, []
    for axis in effect.axes:
        own, ordered = np.eye(axis.size), np.arange(axis.ordered)
        distances = np.abs(ordered[:, None] - ordered) / max(axis.ordered - 1, 1)
        reach = REACHES[int(settings[REACH])] + 1e-99
        own[: axis.ordered, : axis.ordered] = np.exp(-distances / reach)
        factors.append(own)
    found = reduce(np.kron, factors) / np.exp(settings[STRENGTH] + strength)
    if effect.prior.lone >= 0:
        found[-1, -1] = 1 / settings[LONE_PRECISION]
    if weights is not None and all(axis.is_number for axis in effect.axes) and effect.axes[1:]:
        X = design(effect)
        variances = np.diag(weights @ X) - X.T * weights @ X
        found = np.linalg.inv(np.linalg.inv(found) + smoothing._TIE * variances)
    trend = effect.lines[TREND, : effect.knots]
    return found + np.outer(trend, trend) / settings[TREND_PRECISION]


@pytest.fixture
def problem(random):
    return Problem(random)


@pytest.mark.parametrize("places", PLACES)
def test_the_evidence_is_the_marginal_likelihood_at_its_peak(problem, places):
    effect, noise = problem.tuned(places), np.diag(NOISE / problem.weights)
    X = design(effect)

    def evidence(strength):
        tied, free = (covariance(effect, strength, x) for x in (problem.weights, None))
        trend = (
            np.outer(*[effect.lines[TREND, : effect.knots]] * 2) / effect.settings[TREND_PRECISION]
        )
        of_ties = np.linalg.slogdet(tied - trend)[1] - np.linalg.slogdet(free - trend)[1]
        with_it, without = (multivariate_normal(cov=noise + x) for x in (NOISE * X @ tied @ X.T, 0))
        return with_it.logpdf(problem.y) - without.logpdf(problem.y) + of_ties / 2

    assert effect.settings[EVIDENCE] == pytest.approx(evidence(0), rel=1e-6)
    assert evidence(0) > max(evidence(-1), evidence(1))


@pytest.mark.parametrize("place", range(3))
def test_a_band_is_the_posterior_deviation_of_the_centred_effect(problem, place):
    effect = problem.tuned([place])
    X = design(effect)
    posterior = np.linalg.inv(X.T * problem.weights @ X + np.linalg.inv(covariance(effect)))
    centring = np.eye(effect.knots) - problem.weights @ X / problem.weights.sum()
    expected = np.sqrt(NOISE * np.diag(centring @ posterior @ centring.T))
    np.testing.assert_allclose(effect.deviations(NOISE), expected, rtol=1e-4)


@pytest.mark.parametrize("cores", [1, 2])
def test_sweeps_reach_the_joint_posterior_mean(problem, cores):
    effects, residuals = list(map(problem.tuned, PLACES)), -problem.y
    with Threads(10**6, cores) as threads:
        for _ in range(15):
            backfit(effects, residuals, problem.weights, 0.0, threads)
    kernel = sum(design(x) @ covariance(x, 0, problem.weights) @ design(x).T for x in effects)
    expected = kernel @ np.linalg.solve(kernel + np.diag(1 / problem.weights), problem.y)
    np.testing.assert_allclose(residuals + problem.y, expected, atol=0.01)
    scores = sum(design(x) @ x.table.ravel() for x in effects)
    np.testing.assert_allclose(scores, residuals + problem.y, atol=1e-6)
