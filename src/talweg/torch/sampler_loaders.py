"""How far the loader that reads the sampler is ahead of training.

A `DataLoader` with workers reads ahead, and so does Accelerate's loader, which also counts epochs
from 0 in every process. Neither has a hook that tells a sampler so. It therefore looks for the
loader among its callers, and reads only that loader's public attributes.
"""

import inspect
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from torch.utils.data import DataLoader


class Reader(NamedTuple):
    ahead: int = 0
    """How many batches it has requested and not yet delivered."""
    prepared: Any = None
    """Accelerate's loader, whose requests stop short of showing that it has delivered all."""
    at_once: int = 1
    """On several processes, Accelerate takes a batch for each and keeps one."""
    in_order: bool = True

    def delivered(self, requests: int) -> int:
        return math.ceil(max(0, requests - self.ahead) / self.at_once) * self.at_once

    @property
    def has_ended(self) -> bool:
        return self.prepared is not None and self.prepared.end_of_dataloader


def calling_reader(sampler: object) -> Reader:
    callers = list(_calling_loaders())
    prepared = next(filter(_is_prepared, callers), None)
    loader = prepared.base_dataloader if prepared is not None else next(iter(callers), None)
    # A loader with a state of its own allows for its reading ahead itself.
    if loader is None or hasattr(loader, "state_dict"):
        return Reader()
    source = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
    ahead = loader.num_workers * (loader.prefetch_factor or 0)
    in_order = loader.in_order or not ahead
    if source is sampler:
        return Reader(ahead + (prepared is not None), prepared, 1, in_order)
    if prepared is not None and getattr(source, "batch_sampler", None) is sampler:
        processes = getattr(source, "num_processes", 1)
        return Reader((ahead + 1) * processes, prepared, processes, in_order)
    return Reader()


def is_accelerates_call() -> bool:
    """Whether its loader is starting a pass, and so calls `set_epoch` unasked."""
    return any(map(_is_prepared, _calling_loaders()))


def _is_prepared(loader: Any) -> bool:
    return hasattr(loader, "base_dataloader")


def _calling_loaders() -> Iterator[Any]:
    """Those inside `__iter__`, innermost first."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        # Reading a frame's locals can keep them alive, so never the user's own.
        if package in ("torch", "accelerate") and frame.f_code.co_name == "__iter__":
            owner = frame.f_locals.get("self")
            if isinstance(owner, DataLoader):
                yield owner
