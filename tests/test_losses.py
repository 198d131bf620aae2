import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar

from talweg.compiling import vector_math
from talweg.compiling.kernels import specialise
from talweg.models.losses import LOGISTIC, LOSSES


@given(st.floats(-700, 700))
def test_exp(x):
    assert specialise(vector_math.exp)(x) == pytest.approx(math.exp(x), rel=1e-15, abs=0)


@given(st.floats(0, 1))
def test_log1p(x):
    got = specialise(vector_math.log1p_of_fraction)(x)
    assert got == pytest.approx(math.log1p(x), rel=1e-15, abs=1e-300)


@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
@given(score=st.floats(-20, 20), target=st.sampled_from([0.0, 1.0]))
def test_derivatives_match_finite_differences(loss, score, target):
    terms = specialise(loss.terms)
    change = (np.array(terms(score + 1e-5, target)) - terms(score - 1e-5, target)) / 2e-5
    assert terms(score, target)[1:] == pytest.approx(change[:2], abs=1e-7)
    assert 0 <= terms(score, target)[2] <= loss.peak_curvature


@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
def test_the_best_constant(loss):
    targets = np.array([0.0, 0, 0, 1])
    if not loss.classifies:
        targets = (targets - targets.mean()) / targets.std()
    best = minimize_scalar(lambda score: np.mean([loss.terms(score, y)[0] for y in targets]))
    assert loss.best_constant(targets.mean()) == pytest.approx((best.x, best.fun), abs=1e-6)


def test_the_logistic_loss_keeps_its_digits_at_extreme_scores():
    terms = specialise(LOGISTIC.terms)
    assert terms(100.0, 1.0) == pytest.approx(np.exp(-100) * np.array([1, -1, 1]), rel=1e-12, abs=0)
    assert terms(1e6, 0.0)[:2] == (1e6, 1)
