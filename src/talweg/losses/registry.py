"""The losses. Each is half a unit deviance, as a function of a row's score and target.

Their `derivatives` choose by `where`, as the rules do, so that they also run on tensors.
"""

import numpy as np

from talweg.arrays import Floats
from talweg.compiling.vector_math import exp, log, log1p_of_fraction
from talweg.losses.loss import Loss, LossParams, Parameter
from talweg.rules.operations import sqrt, where


def _squared(score: float, target: float, params: LossParams) -> tuple[float, float, float]:
    error = score - target
    return 0.5 * error * error, error, 1.0


def _logistic(score: float, target: float, params: LossParams) -> tuple[float, float, float]:
    odds = exp(-abs(score))  # Of the less likely class, so that nothing overflows or cancels.
    unlikely = odds / (1.0 + odds)
    likely_target = where(score > 0, 1.0, 0.0)
    surprise = likely_target - target
    gradient = surprise + where(score > 0, -unlikely, unlikely)
    return log1p_of_fraction(odds) + surprise * score, gradient, unlikely * (1.0 - unlikely)


def _softmax(score: float, target: float, params: LossParams) -> tuple[float, float, float]:
    """One class's part. The score is its log probability, and the target 1 if it is the label."""
    probability = exp(score)
    return -target * score, probability - target, probability * (1.0 - probability)


def _poisson(score: float, target: float, params: LossParams) -> tuple[float, float, float]:
    mean = exp(score)
    return mean - target - target * (score - log(target)), mean - target, mean


def _negative_binomial(
    score: float, target: float, params: LossParams
) -> tuple[float, float, float]:
    """NB2: a count's variance is `mean + dispersion · mean²`."""
    mean, size = exp(score), 1.0 / params[0]
    total, share, excess = target + size, mean / (mean + size), (target - mean) / (mean + size)
    # Near the Poisson limit `total` is huge, and would magnify the rounding of `1 + excess`.
    is_near = (excess > -0.5) & (excess < 1.0)
    log_ratio = where(is_near, log1p_of_fraction(excess), log(total / (mean + size)))
    loss = target * (log(target) - score) - total * log_ratio
    return loss, -size * excess, total * share * size / (mean + size)


def _negative_binomial_likelihood(means: Floats, targets: Floats, dispersion: float) -> Floats:
    from scipy.special import gammaln, xlogy

    size, odds = 1 / dispersion, dispersion * means
    ways = gammaln(targets + size) - gammaln(size) - gammaln(targets + 1)
    return ways + xlogy(targets, odds) - (targets + size) * np.log1p(odds)


def _gamma(score: float, target: float, params: LossParams) -> tuple[float, float, float]:
    ratio = target * exp(-score)
    return ratio - 1.0 + score - log(target), 1.0 - ratio, ratio


def _damped_gamma(score: float, target: float, params: LossParams) -> tuple[float, float, float]:
    loss, gradient, information = _gamma(score, target, params)
    return loss, gradient, 0.9 * information + 0.1


def _tweedie(score: float, target: float, params: LossParams) -> tuple[float, float, float]:
    low, high = params[0] - 1.0, 2.0 - params[0]
    falling, rising = target * exp(-low * score), exp(high * score)
    own = where(target > 0, exp(high * log(target)), 0.0)
    loss = (high * falling + low * rising - own) * (1.0 / (low * high))
    return loss, rising - falling, low * falling + high * rising


def _tweedie_degree(power: float) -> float:
    return 2 - power


def _huber(score: float, target: float, params: LossParams) -> tuple[float, float, float]:
    error, delta = score - target, params[0]
    gradient = where(error > delta, delta, where(error < -delta, -delta, error))
    return gradient * (error - 0.5 * gradient), gradient, where(gradient == error, 1.0, 0.0)


def _damped_huber(score: float, target: float, params: LossParams) -> tuple[float, float, float]:
    loss, gradient, information = _huber(score, target, params)
    return loss, gradient, information if information else 0.25 * gradient / (score - target)


def _quantile(score: float, target: float, params: LossParams) -> tuple[float, float, float]:
    """The pinball loss, with its kink rounded off to a hyperbola."""
    error, tilt, rounding = score - target, 0.5 - params[0], params[1]
    size = sqrt(error * error + rounding * rounding)
    inverse = 1.0 / (size + 1e-300)
    nearness = rounding * inverse
    information = 0.5 * inverse * nearness * nearness
    return 0.5 * size + tilt * error, 0.5 * error * inverse + tilt, information


def _damped_quantile(score: float, target: float, params: LossParams) -> tuple[float, float, float]:
    loss, gradient, information = _quantile(score, target, params)
    error, rounding = score - target, params[1]
    inverse = 1.0 / (sqrt(error * error + rounding * rounding) + 1e-300)
    return loss, gradient, 0.9 * information + 0.05 * inverse


_ALL = [
    Loss("squared", _squared, "identity", 2, "mean squared error", 2, quadratic=True),
    Loss("logistic", _logistic, "logit", None, "log loss"),
    Loss("softmax", _softmax, "softmax", None, "log loss"),
    Loss("poisson", _poisson, "log", 1, "mean Poisson deviance", 2, targets="zero or more"),
    Loss(
        "negative-binomial",
        _negative_binomial,
        "log",
        None,
        "mean negative binomial deviance",
        2,
        Parameter("dispersion", 1.0, 1e-6, 1e6, _negative_binomial_likelihood),
        targets="zero or more",
    ),
    Loss(
        "gamma",
        _gamma,
        "log",
        0,
        "mean gamma deviance",
        2,
        damped=_damped_gamma,
        targets="above zero",
    ),
    Loss(
        "tweedie",
        _tweedie,
        "log",
        _tweedie_degree,
        "mean Tweedie deviance",
        2,
        Parameter("tweedie_power", 1.5, 1, 2),
        targets="zero or more",
    ),
    Loss(
        "huber",
        _huber,
        "identity",
        2,
        "mean Huber loss",
        1,
        Parameter("huber_delta", 1.35, 1e-6, 1e6),
        _damped_huber,
        robust=True,
    ),
    Loss(
        "quantile",
        _quantile,
        "identity",
        1,
        "pinball loss",
        1,
        Parameter("quantile", 0.5, 1e-6, 1 - 1e-6),
        _damped_quantile,
        robust=True,
        kinked=True,
    ),
]
LOSSES = {loss.name: loss for loss in _ALL}
