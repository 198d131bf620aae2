"""A barrier for threads inside kernels. It costs under a microsecond; Python's costs over 100."""

import numpy as np

from talweg.arrays import Integers
from talweg.compiling.intrinsics import atomic_increment, atomic_load, yield_processor

_ARRIVALS, _BROKEN = 0, 1
_SPINS = 2_000  # About as long as a system call takes.


def new_barrier() -> Integers:
    return np.zeros(2, np.int64)


def break_barrier(barrier: Integers) -> None:
    """Release every thread that waits, now or later."""
    barrier[_BROKEN] = 1


def wait(barrier: Integers, threads: int) -> bool:
    """Wait for all `threads` to arrive. False if the barrier was broken."""
    complete = (atomic_increment(barrier[_ARRIVALS:]) // threads + 1) * threads
    spins = 0
    while not atomic_load(barrier[_BROKEN:]):
        if atomic_load(barrier[_ARRIVALS:]) >= complete:
            return True
        spins += 1
        if spins > _SPINS:  # The thread we wait for may need this core.
            yield_processor()
    return False
