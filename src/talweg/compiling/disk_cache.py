"""numba's disk cache, without the start-up work that only compiling needs.

Before it loads anything, numba imports its whole compiler, which takes longer than fitting a
million rows. Skipping that leans on its internals, so pyproject.toml bounds numba's version.
"""

import hashlib
import pickle
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba.core import config
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys

# The only part of that work which loaded code calls into.
rtsys.initialize(cpu_target.target_context)


def enable_caching(dispatcher: Any) -> None:
    with suppress(RuntimeError):  # There is nowhere to write, so every process compiles.
        dispatcher._cache = _Cache(dispatcher.py_func)


class _Files(IndexDataCacheFile):  # type: ignore[misc]
    """Each is named for its key. With numba's numbered ones, processes that compile at once, as
    Spark's workers do, can file one signature's code under another.

    Each has a checksum, since machine code with zeroed bytes, as a crash leaves them, still loads.
    """

    def save(self, key: Any, data: Any) -> None:
        content = self._dump(data)
        self._save_data(self._name(key), (hashlib.sha256(content).digest(), content))

    def load(self, key: Any) -> Any:
        digest, content = self._load_data(self._name(key))
        return pickle.loads(content) if hashlib.sha256(content).digest() == digest else None

    def _name(self, key: Any) -> str:
        digest = hashlib.sha256(repr((self._version, self._source_stamp, key)).encode())
        return self._data_name(int(digest.hexdigest()[:12], 16))


class _Cache(FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Any) -> None:
        super().__init__(function)
        if config.CACHE_DIR:  # Not by the code's path, which is new for each Spark executor.
            folder = Path(config.CACHE_DIR, function.__module__)
            with suppress(OSError):
                folder.mkdir(parents=True, exist_ok=True)
                self._cache_path = str(folder)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _Files(self._cache_path, self._impl.filename_base, stamp)

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(Exception):  # A damaged file is as good as none.
            return self._load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):  # A full disk costs the next process time, not this one its fit.
            super().save_overload(signature, compiled)
