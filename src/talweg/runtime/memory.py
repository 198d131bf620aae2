"""How much memory a job may take."""

import re
import time
from functools import lru_cache
from numbers import Integral

import pyarrow as pa

from talweg.errors import TalwegError, quoted
from talweg.runtime import cgroups

_SIZE = re.compile(r"\s*(\d+(?:\.\d*)?|\.\d+)\s*(?:([kmgt])(i)?)?b?\s*", re.IGNORECASE)
_LIBRARIES = 320 << 20  # What the interpreter and the libraries take before any row is read.


def part_bytes(memory: int | str | None) -> int:
    """What `Dataset.parts` may take, for the process to stay within the option `memory`.

    That is half of what is left for data. The other half is for what is made of the parts.
    """
    if memory is None:
        # A power of two, so that the same table is cut in the same way from one run to the next.
        return 1 << (max(_free_bytes(int(time.monotonic())) // 2, 1 << 24).bit_length() - 1)
    limit = _parse_size(memory)
    return max(limit - _LIBRARIES, limit // 4, 2) // 2


def release_freed() -> None:
    """Allocators hold on to what one phase of a job has freed, though the next cannot use it."""
    for pool in (pa.default_memory_pool(), pa.system_memory_pool()):
        pool.release_unused()


def _parse_size(size: int | str) -> int:
    count = 0.0
    if isinstance(size, Integral):
        count = int(size)
    elif match := _SIZE.fullmatch(str(size)):
        number, prefix, binary = match.groups(default=" ")
        count = float(number) * (1000 if binary == " " else 1024) ** " kmgt".index(prefix.lower())
    if count < 1000:
        raise TalwegError(f"memory must be a size such as 500MB or 2GB, not {quoted(size)}")
    return int(count)


@lru_cache(maxsize=1)
def _free_bytes(_second: int) -> int:
    """Asking takes longer than scoring a row, so an answer stands for a second."""
    import psutil

    return min([psutil.virtual_memory().available, *cgroups.free_bytes()])
