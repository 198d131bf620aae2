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


# The rest follow from `where`, so a back end needs its own only if that is faster.


def magnitude(x: float) -> float:
    return where(x < 0, -x, x)


def sign(x: float) -> float:
    return where(x > 0, 1.0, where(x < 0, -1.0, 0.0))


def maximum(x: float, y: float) -> float:
    return where(y > x, y, x)
