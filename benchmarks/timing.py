"""Timing contenders in turns, so that a slow spell of the machine falls on all alike."""

import gc
import multiprocessing
import os
import signal
import time
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np

# Pinning OpenBLAS to an older processor's kernels would slow the peers more than us.
ENVIRONMENT = {name: value for name, value in os.environ.items() if "OPENBLAS" not in name}
_QUICK_TURN = 4.0  # Seconds.


class _Overrun(BaseException):
    pass


def timed(work):
    """Its result, and its seconds."""
    gc.collect()
    time.sleep(0.05)  # BLAS threads spin for a while after the previous contender's work.
    began = time.perf_counter()
    return work(), time.perf_counter() - began


def timed_within(work, limit):
    """None and infinity, if it is still going after so many seconds."""

    def stop(*_):
        raise _Overrun

    signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, limit)
    try:
        return timed(work)
    except _Overrun:
        return None, np.inf
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def in_turns(*jobs, warm=False):
    """A line of seconds for each: three turns, or seven quick ones, after one that warms them."""
    for job in () if warm else jobs:
        job()
    turns = []
    while len(turns) < (7 if turns and sum(turns[0]) < _QUICK_TURN else 3):
        turns.append([timed(job)[1] for job in jobs])
    return np.transpose(turns)


def figure(value):
    """To two digits."""
    return f"{value:,.0f}" if value >= 9.95 else f"{value:#.2g}"


def with_range(values):
    """Their median, then the least and the greatest."""
    return f"{figure(np.median(values))} ({figure(min(values))}-{figure(max(values))})"


def speed_up(ours, theirs):
    """From the seconds of each turn. It is bold where talweg is the slower."""
    text = with_range(ratios := theirs / ours)
    return f"**{text}**" if np.median(ratios) < 1 else text


def apart(function, *arguments):
    """In a process of its own, which gives back the tables' memory."""
    for name in os.environ.keys() - ENVIRONMENT.keys():
        del os.environ[name]
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, warnings.simplefilter, ["ignore"]) as process:
        return process.submit(function, *arguments).result()
