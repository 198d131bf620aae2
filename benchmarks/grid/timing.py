"""Timing a call, however short or long it is."""

import gc
import math
import signal
import time

ENOUGH_SECONDS = 0.4
LONG_SECONDS = 4.0


class _Overrun(BaseException):
    pass


def seconds(call, too_long=LONG_SECONDS):
    """The best of several runs, unless the first was too long to repeat.

    Noise only adds time, and most of all to the peers, whose fresh memory can be slow to come.
    """
    gc.collect()
    time.sleep(0.05)  # BLAS threads spin for a while after the previous contender's work.
    runs = [_once(call)]
    while runs[0] < too_long and (sum(runs) < ENOUGH_SECONDS or len(runs) < 2 + (min(runs) < 1)):
        runs.append(_once(call))
    return min(runs)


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
