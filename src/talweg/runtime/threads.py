"""A pool of threads for work that releases the GIL."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Self, TypeVar

import pyarrow as pa

from talweg.runtime.cgroups import core_quotas

Item = TypeVar("Item")
Result = TypeVar("Result")

_QUOTAS = list(core_quotas())
_ROWS_A_THREAD = 5_000  # With fewer, handing work over costs more than doing it.


def core_count() -> int:
    # Arrow's count obeys OMP_NUM_THREADS, which joblib sets in a parallel grid search.
    return min([pa.cpu_count(), *_QUOTAS])


class Threads:
    """As many threads as the cores and the rows are worth. One thread means the caller's."""

    def __init__(self, for_rows: int, most: int | None = None) -> None:
        self.count = min(most or core_count(), core_count(), 1 + for_rows // _ROWS_A_THREAD)
        self._started: ThreadPoolExecutor | None = None

    @property
    def _pool(self) -> ThreadPoolExecutor:
        self._started = self._started or ThreadPoolExecutor(self.count, "talweg")
        return self._started

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        return map(function, items) if self.count == 1 else self._pool.map(function, items)

    def together(self, function: Callable[[int], None]) -> None:
        """Call `function` on every thread at once. The caller's stays free to hear Ctrl-C."""
        list(self._pool.map(function, range(self.count)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._started:
            self._started.shutdown(cancel_futures=True)
