import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import huber
from sklearn import metrics

from talweg.compiling import vector_math
from talweg.compiling.kernels import specialise
from talweg.compiling.vector_math import log
from talweg.losses.registry import LOSSES


@given(st.floats(-700, 700))
def test_exp(x):
    assert specialise(vector_math.exp)(x) == pytest.approx(math.exp(x), rel=1e-15, abs=0)


@given(st.floats(0, 1))
def test_log1p(x):
    got = specialise(vector_math.log1p_of_fraction)(x)
    assert got == pytest.approx(math.log1p(x), rel=1e-15, abs=1e-300)


@given(st.floats(1e-300, 1e300))
def test_log(x):
    assert specialise(log)(x) == pytest.approx(math.log(x), rel=1e-15, abs=1e-15)


SHAPES = {"tweedie": (1.3, 0.0), "huber": (1.35, 0.0), "quantile": (0.8, 0.1)}
ORACLES = {
    "squared": lambda y, mean: metrics.mean_squared_error([y], [mean]),
    "logistic": lambda y, mean: metrics.log_loss([y], [mean], labels=[0, 1]),
    "poisson": lambda y, mean: metrics.mean_poisson_deviance([y], [mean]),
    "gamma": lambda y, mean: metrics.mean_gamma_deviance([y], [mean]),
    "tweedie": lambda y, mean: metrics.mean_tweedie_deviance([y], [mean], power=1.3),
    "huber": lambda y, mean: huber(1.35, y - mean),
    "quantile": lambda y, mean: metrics.mean_pinball_loss([y], [mean], alpha=0.8),
}
SCALAR = [loss for loss in LOSSES.values() if loss.link != "softmax"]


def a_target(loss, number):
    if loss.classifies:
        return float(number > 2)
    return number + 0.1 * (loss.targets == "above zero")


@pytest.mark.parametrize("loss", SCALAR, ids=lambda loss: loss.name)
@given(score=st.floats(-4, 4), number=st.sampled_from([0.0, 0.3, 1.0, 7.0]))
def test_a_loss_is_its_oracles_and_has_its_slope(loss, score, number):
    terms, target = specialise(loss.terms), a_target(loss, number)
    shape = SHAPES.get(loss.name, (0.0, 0.0))
    expected = ORACLES[loss.name](target, loss.mean(np.array(score)))
    exact = terms(score, target, (shape[0], 0.0))[0]
    assert loss.reported_factor * exact == pytest.approx(expected, abs=1e-12)
    above, below = (np.array(terms(score + x, target, shape)) for x in (1e-6, -1e-6))
    _, slope, curvature = terms(score, target, shape)
    true_slope, true_curvature, _ = (above - below) / 2e-6
    assert slope == pytest.approx(true_slope, rel=1e-6, abs=1e-6)
    assert curvature > max(0, 0.89 * true_curvature - 1e-6)


def test_the_logistic_loss_keeps_its_digits_at_extreme_scores():
    terms, shape = specialise(LOSSES["logistic"].terms), (0.0, 0.0)
    expected = np.exp(-100) * np.array([1, -1, 1])
    assert terms(100.0, 1.0, shape) == pytest.approx(expected, rel=1e-12, abs=0)
    assert terms(1e6, 0.0, shape)[:2] == (1e6, 1)
