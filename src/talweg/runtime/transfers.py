"""Bytes from and to a bucket or a web server: all of them, or an error."""

import base64
import os
import shutil
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote

import pyarrow as pa

from talweg.runtime import uris
from talweg.runtime.uris import Uri

Item = TypeVar("Item")
Result = TypeVar("Result")

_RANGE_BYTES = 1 << 24
_AS_THEY_ARE = "%/:=&?+,;@!$'()*[]"  # What a URL has already escaped, or needs to keep.


def pool() -> ThreadPoolExecutor:
    """For transfers that wait for no other. A forked process gets its own."""
    return _pool(os.getpid())


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(pa.io_thread_count(), "talweg-transfer")


def overlapped(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`map`, for work that mostly waits for a server."""
    with ThreadPoolExecutor(pa.io_thread_count()) as threads:
        return list(threads.map(function, items))


def cancel_transfers() -> None:
    """Python would finish those that are queued before it exits."""
    pool().shutdown(wait=False, cancel_futures=True)
    _pool.cache_clear()


def download(source: pa.NativeFile, copy: Path) -> None:
    """An object of a bucket, in several ranges at once."""

    def fetch(start: int) -> None:
        wanted = min(_RANGE_BYTES, source.size() - start)
        if len(content := source.read_at(wanted, start)) < wanted:
            raise OSError("the transfer was cut off")
        with copy.open("r+b") as file:
            file.seek(start)
            file.write(content)

    list(pool().map(fetch, range(0, source.size(), _RANGE_BYTES)))


def download_from_web(uri: Uri, copy: Path) -> None:
    from urllib.request import Request, urlopen

    request = Request(quote(f"{uri}?{uri.query}" if uri.query else str(uri), _AS_THEY_ARE))
    request.add_header("User-Agent", "talweg")
    if uri.login:  # A redirect may lead to a host that is not to see the password.
        token = base64.b64encode(":".join(uri.password).encode()).decode()
        request.add_unredirected_header("Authorization", f"Basic {token}")
    with (
        uri.reporting("read"),
        urlopen(request, timeout=uris.TIMEOUT_SECONDS) as reply,
        copy.open("wb") as file,
    ):
        shutil.copyfileobj(reply, file, 1 << 20)
        if reply.length:  # What is left of its Content-Length.
            raise OSError("the transfer was cut off")


def upload(draft: Path, uri: Uri) -> None:
    """Arrow's stream commits what it has been given whenever it closes, unless a request failed.

    So it gets everything in one call, on a thread that Ctrl-C does not reach.
    """

    def send() -> None:
        with uri.reporting("write"), pa.memory_map(os.fsencode(draft)) as mapped:
            content = mapped.read_buffer()
            with uri.filesystem().open_output_stream(uri.path, compression=None) as stream:
                stream.write(content)

    with ThreadPoolExecutor(1) as thread:
        thread.submit(send).result()
