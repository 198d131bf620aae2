"""A pool of threads for work that releases the GIL."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cached_property
from threading import Lock
from typing import Self, TypeVar

import pyarrow as pa
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_ROWS_A_THREAD = 5_000  # With fewer, handing work over costs more than doing it.


def core_count() -> int:
    # Arrow's count obeys OMP_NUM_THREADS, which joblib sets in a parallel grid search.
    return pa.cpu_count()


class Threads:
    """As many threads as the cores and the rows are worth. One thread means the caller's."""

    def __init__(self, for_rows: int, most: int | None = None) -> None:
        self.count = min(most or core_count(), core_count(), 1 + for_rows // _ROWS_A_THREAD)
        self._pool = ThreadPoolExecutor(self.count, thread_name_prefix="talweg")

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        return map(function, items) if self.count == 1 else self._pool.map(function, items)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)


class _SerialBlas:
    """Keeps BLAS to one thread while any fit runs. Its idle threads spin on our workers' cores."""

    def __init__(self) -> None:
        self._lock, self._users, self._restore = Lock(), 0, ExitStack()

    @cached_property
    def _libraries(self) -> ThreadpoolController:
        return ThreadpoolController()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._restore.enter_context(self._libraries.limit(limits=1, user_api="blas"))
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._restore.close()


serial_blas = _SerialBlas()
