"""Sending work to executors, which must have the same talweg as the driver."""

import hashlib
import secrets
from collections.abc import Callable, Iterator
from functools import cache
from importlib import resources
from importlib.resources.abc import Traversable
from typing import Any

from pyspark import cloudpickle


@cache
def code_digest() -> str:
    """A digest of the code, since a copy that was sent with --py-files has no version number."""
    digest = hashlib.sha256()

    def add(folder: Traversable) -> None:
        for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
            if entry.name.endswith(".py"):
                digest.update(entry.read_bytes())
            elif entry.is_dir():
                add(entry)

    add(resources.files("talweg"))
    return digest.hexdigest()[:12]


def shipped(
    function: Callable[[Any], Iterator[Any]], post: Callable[[bytes], Any] = bytes
) -> Callable[[Any], Iterator[Any]]:
    """`function`, to be unpickled only where the code that it names is the same as here.

    `post` may put a broadcast in the place of the pickle.
    """
    # Spark would give two equal plans one cache, which the first fit to end would free.
    unique = function, secrets.token_bytes(8)
    payload, wanted = post(cloudpickle.dumps(unique)), code_digest()  # type: ignore[no-untyped-call]

    # This travels by value, so it must not use a global of this module.
    def run(items: Any) -> Iterator[Any]:
        import pickle
        import socket
        import sys

        try:
            from talweg.spark import version_check

            found = version_check.code_digest()
            problem = found != wanted and f"has another version of talweg ({found}, not {wanted})"
        except ImportError as error:
            problem = f"cannot import talweg ({error})"
        if problem:
            raise type("TalwegError", (ValueError,), {"__module__": "talweg.errors"})(
                f"the executor on {socket.gethostname()}, running {sys.executable}, {problem}; "
                "install the driver's version of talweg[spark] there"
            )
        yield from pickle.loads(getattr(payload, "value", payload))[0](items)

    return run
