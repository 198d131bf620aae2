"""Keeps BLAS to one thread while a fit runs, as its idle threads spin on our workers' cores."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import Lock

import numpy  # noqa: F401 (its BLAS has to be loaded to be found)
from threadpoolctl import ThreadpoolController

_libraries = ThreadpoolController().select(user_api="blas")
_setting = Lock()


@contextmanager
def serial_blas() -> Iterator[None]:
    """The limit is the whole process's, so of several fits at once only the first sets it."""
    with ExitStack() as stack:
        if _setting.acquire(blocking=False):
            stack.callback(_setting.release)
            stack.enter_context(_libraries.limit(limits=1))
        yield
