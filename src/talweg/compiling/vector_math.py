"""Elementary functions for kernels. libm's are calls, which stop a loop from vectorising."""

import math

import numpy as np

_LOG2_E = 1 / math.log(2)
_LN2_HIGH = 0.6931471803691238  # Its low bits are zero, so small multiples are exact.
_LN2_LOW = 1.9082149292705877e-10
_EXP_SERIES = np.array([1 / math.factorial(power) for power in range(12, -1, -1)])
_ATANH_SERIES = 1 / np.arange(31, 0, -2)


def exp(x: float) -> float:
    """e**x to about 15 digits. It saturates outside [-708, 709] instead of reaching 0 or inf."""
    x = -708.0 if x < -708.0 else x
    x = 709.0 if x > 709.0 else x
    twos = np.floor(x * _LOG2_E + 0.5)
    rest = x - twos * _LN2_HIGH - twos * _LN2_LOW
    power_of_two = np.int64((np.int64(twos) + 1023) << 52).view(np.float64)
    series = 0.0
    for term in range(len(_EXP_SERIES)):
        series = series * rest + _EXP_SERIES[term]
    return series * float(power_of_two)


def log1p_of_fraction(x: float) -> float:
    """log(1 + x) for x in [-1/2, 1], to about 15 digits."""
    ratio = x / (2.0 + x)
    series = 0.0
    for term in range(len(_ATANH_SERIES)):
        series = series * (ratio * ratio) + _ATANH_SERIES[term]
    return 2.0 * ratio * series


def log(x: float) -> float:
    """log(x) to about 15 decimals. At 0 it is a finite -709, so that `0 * log(0)` is 0."""
    bits = np.float64(x).view(np.int64)
    mantissa = np.int64(bits & ((1 << 52) - 1) | (1023 << 52)).view(np.float64)
    return float((bits >> 52) - 1023) * math.log(2) + log1p_of_fraction(float(mantissa) - 1.0)
