"""What passes between the ranks: many tensors, in few flat buckets."""

import atexit
import os
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from talweg.errors import TalwegError

BUCKET_BYTES = 25 * 2**20

Transfer = tuple[Tensor, Callable[[Tensor], object]]
"""A tensor to send, and what to do with the one that comes back."""


class Ranks:
    """A process that is not part of a distributed job is the only rank."""

    def __init__(self, group: "dist.ProcessGroup | None") -> None:
        self._group = group
        self.count = 1
        self.bytes_sent = 0

    def connect(self, device: torch.device) -> None:
        if int(os.environ.get("WORLD_SIZE", 1)) > 1 and not dist.is_initialized():
            dist.init_process_group(dist.get_default_backend_for_device(device))
            atexit.register(lambda: dist.is_initialized() and dist.destroy_process_group())
        if dist.is_available() and dist.is_initialized():
            self.count = dist.get_world_size(self._group)
        if self.count < 1:
            raise TalwegError("this rank is not a member of process_group")

    def add(self, transfers: Iterable[Transfer], purpose: str) -> None:
        self._transfer(transfers, dist.all_reduce, purpose)

    def take_largest(self, transfers: Iterable[Transfer], purpose: str) -> None:
        self._transfer(transfers, partial(dist.all_reduce, op=dist.ReduceOp.MAX), purpose)

    def take_first(self, transfers: Iterable[Transfer], purpose: str) -> None:
        self._transfer(transfers, partial(dist.broadcast, group_src=0), purpose)

    def totals(self, numbers: Tensor, purpose: str) -> list[Any]:
        self.add([(numbers, numbers.copy_)], purpose)
        return numbers.tolist()

    def _transfer(self, transfers: Iterable[Transfer], collective: Any, purpose: str) -> None:
        """One bucket travels while the next is filled, so memory does not grow with the model."""
        travelling: deque[tuple[Any, Tensor, Sequence[Transfer]]] = deque()
        for bucket in _buckets(transfers):
            flat, work = torch.cat([tensor.reshape(-1) for tensor, _ in bucket]), None
            if self.count > 1:
                work = collective(flat, group=self._group, async_op=True)
                self.bytes_sent += flat.nbytes
            travelling.append((work, flat, bucket))
            if len(travelling) > 1:
                _deliver(*travelling.popleft(), purpose)
        for bucket_in_transit in travelling:
            _deliver(*bucket_in_transit, purpose)


def _buckets(transfers: Iterable[Transfer]) -> Iterable[list[Transfer]]:
    filling: dict[Any, list[Transfer]] = defaultdict(list)
    sizes: dict[Any, int] = defaultdict(int)
    for tensor, receive in transfers:
        key = tensor.device, tensor.dtype
        filling[key].append((tensor, receive))
        sizes[key] += tensor.nbytes
        if sizes[key] >= BUCKET_BYTES:
            del sizes[key]
            yield filling.pop(key)
    yield from filling.values()


def _deliver(work: Any, flat: Tensor, bucket: Sequence[Transfer], purpose: str) -> None:
    try:
        if work is not None:
            work.wait()
    except RuntimeError as error:
        raise RuntimeError(
            f"Consensus gave up waiting for the other ranks {purpose}. One may have failed, or be "
            f"waiting in another collective: call synchronize() before those. {error}"
        ) from error
    pieces = flat.split_with_sizes([tensor.numel() for tensor, _ in bucket])
    for piece, (tensor, receive) in zip(pieces, bucket, strict=True):
        receive(piece.view(tensor.shape))
