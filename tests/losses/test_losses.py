import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import huber
from sklearn import metrics
from statsmodels.genmod.families import NegativeBinomial

from talweg.compiling import vector_math
from talweg.compiling.kernels import specialise
from talweg.compiling.vector_math import log
from talweg.losses.registry import LOSSES


@given(st.floats(-700, 700))
def test_exp(x):
    assert specialise(vector_math.exp)(x) == pytest.approx(math.exp(x), rel=1e-15, abs=0)


@given(st.floats(-0.5, 1))
def test_log1p(x):
    got = specialise(vector_math.log1p_of_fraction)(x)
    assert got == pytest.approx(math.log1p(x), rel=1e-15, abs=1e-300)


@given(st.floats(1e-300, 1e300))
def test_log(x):
    assert specialise(log)(x) == pytest.approx(math.log(x), rel=1e-15, abs=1e-15)


PARAMS = {
    "tweedie": (1.3, 0.0),
    "huber": (1.35, 0.0),
    "quantile": (0.8, 0.1),
    "negative-binomial": (0.4, 0.0),
}
ORACLES = {
    "squared": lambda y, mean: metrics.mean_squared_error([y], [mean]),
    "logistic": lambda y, mean: metrics.log_loss([y], [mean], labels=[0, 1]),
    "poisson": lambda y, mean: metrics.mean_poisson_deviance([y], [mean]),
    "negative-binomial": lambda y, mean: NegativeBinomial(alpha=0.4).deviance(y, mean),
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
def test_a_loss_is_its_oracles_and_has_its_derivatives(loss, score, number):
    derivatives, target = specialise(loss.derivatives), a_target(loss, number)
    params = PARAMS.get(loss.name, (0.0, 0.0))
    expected = ORACLES[loss.name](target, loss.mean(np.array(score)))
    exact = derivatives(score, target, (params[0], 0.0))[0]
    assert loss.reported_factor * exact == pytest.approx(expected, abs=1e-12)
    above, below = (np.array(derivatives(score + x, target, params)) for x in (1e-6, -1e-6))
    value, gradient, information = derivatives(score, target, params)
    assert [gradient, information] == pytest.approx((above - below)[:2] / 2e-6, rel=1e-5, abs=1e-6)
    damped = specialise(loss.damped or loss.derivatives)(score, target, params)
    assert damped[:2] == pytest.approx((value, gradient)) and damped[2] > 0.89 * information


@pytest.mark.parametrize("loss", [x for x in SCALAR if x.degree is not None], ids=lambda x: x.name)
def test_a_loss_scales_as_it_declares(loss):
    derivatives, parameter = specialise(loss.derivatives), PARAMS.get(loss.name, (0.0,))[0]
    degree = loss.degree(parameter) if callable(loss.degree) else loss.degree
    score = 0.5 + math.log(3) if loss.link == "log" else 3 * 0.5
    scaled = derivatives(score, 3 * 2.0, (parameter * (3 if loss.name == "huber" else 1), 0.0))
    assert scaled[0] == pytest.approx(3**degree * derivatives(0.5, 2.0, (parameter, 0.0))[0])


def test_the_logistic_loss_keeps_its_digits_at_extreme_scores():
    derivatives, params = specialise(LOSSES["logistic"].derivatives), (0.0, 0.0)
    expected = np.exp(-100) * np.array([1, -1, 1])
    assert derivatives(100.0, 1.0, params) == pytest.approx(expected, rel=1e-12, abs=0)
    assert derivatives(1e6, 0.0, params)[:2] == (1e6, 1)
