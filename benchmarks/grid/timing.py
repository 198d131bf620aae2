"""Timing a call, however short or long it is."""

import gc
import math
import signal
import time
from statistics import median

ENOUGH_SECONDS = 0.4
LONG_SECONDS = 2.0


class _Overrun(BaseException):
    pass


def seconds(call, too_long=LONG_SECONDS):
    """The median of the runs after a first one, unless that was too long to repeat."""
    gc.collect()
    time.sleep(0.05)  # BLAS threads spin for a while after the previous contender's work.
    first, runs = _once(call), []
    while first < too_long and (sum(runs) < ENOUGH_SECONDS or len(runs) < 3 - 2 * first):
        runs.append(_once(call))
    return median(runs or [first])


def seconds_within(call, limit):
    """Infinite if a first run is still going at the `limit`."""

    def stop(*_):
        raise _Overrun

    signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, 0 if math.isinf(limit) else limit + 0.2)
    try:
        first = _once(call)
    except _Overrun:
        return math.inf
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    return first if first > LONG_SECONDS else seconds(call)


def _once(call):
    began = time.perf_counter()
    call()
    return time.perf_counter() - began
