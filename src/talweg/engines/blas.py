"""Keeps BLAS to one thread while any fit runs, as its idle threads spin on our workers' cores."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import Lock

import scipy.linalg  # noqa: F401 (its BLAS has to be loaded to be found)
from threadpoolctl import ThreadpoolController

_libraries = ThreadpoolController().select(user_api="blas")
_lock, _limit, _fits = Lock(), ExitStack(), 0


@contextmanager
def serial_blas() -> Iterator[None]:
    """The limit is the whole process's, so the first fit sets it and the last lifts it."""
    global _fits
    with _lock:
        if not _fits:
            _limit.enter_context(_libraries.limit(limits=1))
        _fits += 1
    try:
        yield
    finally:
        with _lock:
            _fits -= 1
            if not _fits:
                _limit.close()
