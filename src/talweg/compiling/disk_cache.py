"""numba's disk cache, without the start-up work that only compiling needs.

Before it loads anything, numba imports its whole compiler, which takes longer than fitting a
million rows. Skipping that leans on its internals, so pyproject.toml bounds numba's version.
"""

from contextlib import suppress
from typing import Any

from numba.core.caching import FunctionCache
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys

# The only part of that work which loaded code calls into.
rtsys.initialize(cpu_target.target_context)


def enable_caching(dispatcher: Any) -> None:
    with suppress(RuntimeError):  # There is nowhere to write, so every process compiles.
        dispatcher._cache = _Cache(dispatcher.py_func)


class _Cache(FunctionCache):  # type: ignore[misc]
    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(Exception):  # A damaged file is as good as none.
            return self._load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):  # A full disk costs the next process time, not this one its fit.
            super().save_overload(signature, compiled)
