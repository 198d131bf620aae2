"""The limits of a container, from Linux's control groups of version 1 or 2."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_CGROUPS = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")


def free_bytes() -> Iterator[int]:
    """What each group still allows."""
    for folder, is_first in _groups("memory"):
        limit, key = ("memory.limit_in_bytes", "total_rss") if is_first else ("memory.max", "anon")
        with suppress(OSError, ValueError):  # A group with no limit says `max`.
            words = (folder / "memory.stat").read_text().split()
            used = int(words[words.index(key) + 1])  # Cached files give way.
            yield int((folder / limit).read_text()) - used


def core_quotas() -> Iterator[int]:
    """The cores' worth of time that each group may use."""
    for folder, is_first in _groups("cpu"):
        names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if is_first else ["cpu.max"]
        with suppress(OSError, ValueError):
            time, period = map(int, " ".join((folder / x).read_text() for x in names).split())
            if time > 0:
                yield math.ceil(time / period)


def _groups(controller: str) -> Iterator[tuple[Path, bool]]:
    """This process's groups and their parents, each with whether it is of version 1."""
    with suppress(OSError):
        for line in _OWN_CGROUPS.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                root, own = _CGROUPS / controllers, Path(group.lstrip("/"))
                yield from ((root / each, bool(controllers)) for each in (own, *own.parents))
