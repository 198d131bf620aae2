"""A barrier for threads inside kernels. It costs under a microsecond; Python's costs over 100."""

import sys
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from talweg.arrays import Integers

_ARRIVALS, _BROKEN = 0, 1
_SPINS = 2_000  # About as long as a system call takes.

_yield_processor = types.ExternalFunction(
    "SwitchToThread" if sys.platform == "win32" else "sched_yield", types.int32()
)


def new_barrier() -> Integers:
    return np.zeros(2, np.int64)


def break_barrier(barrier: Integers) -> None:
    """Release every thread that waits, now or later."""
    barrier[_BROKEN] = 1


def wait(barrier: Integers, threads: int) -> bool:
    """Wait for all `threads` to arrive. False if the barrier was broken."""
    complete = (_increment(barrier[_ARRIVALS:]) // threads + 1) * threads
    spins = 0
    while not _load(barrier[_BROKEN:]):
        if _load(barrier[_ARRIVALS:]) >= complete:
            return True
        spins += 1
        if spins > _SPINS:  # The thread we wait for may need this core.
            _yield_processor()
    return False


@intrinsic  # type: ignore[untyped-decorator]
def _increment(_: Any, array: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        cell = context.make_array(array)(context, builder, arguments[0]).data
        return builder.atomic_rmw("add", cell, context.get_constant(types.int64, 1), "acq_rel")

    return types.int64(array), generate


@intrinsic  # type: ignore[untyped-decorator]
def _load(_: Any, array: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        cell = context.make_array(array)(context, builder, arguments[0]).data
        return builder.load_atomic(cell, "acquire", 8)

    return types.int64(array), generate
