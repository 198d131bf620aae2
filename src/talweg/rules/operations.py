"""The operations that a rule may use beside arithmetic, here for plain numbers.

A back end lays its own versions over these names with `talweg.compiling.rebinding.rebind`.
"""

import math


def sqrt(x: float) -> float:
    return math.sqrt(x)


def exp(x: float) -> float:
    return math.exp(x)


def power(base: float, exponent: float) -> float:
    return math.pow(base, exponent)


def where(condition: bool, if_true: float, if_false: float) -> float:
    return if_true if condition else if_false
