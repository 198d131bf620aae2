"""How the batch size changes from epoch to epoch."""

import math


def grown_batch_size(first: int, growth: float, epoch: int, every: int, cap: int) -> int:
    """Adadb's schedule, `round(first * growth ** (epoch // every))`, up to `cap`.

    >>> grown_batch_size(32, 1.05, epoch=99, every=5, cap=1000)
    81
    """
    rises = epoch // every
    if rises * math.log(growth) > math.log(cap):  # The power itself may overflow.
        return cap
    return min(cap, round(first * growth**rises))
