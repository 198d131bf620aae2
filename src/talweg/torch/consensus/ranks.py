"""What passes between the ranks: many tensors, in few flat buckets."""

import atexit
import os
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.functional import pad

from talweg.errors import TalwegError
from talweg.torch.consensus.compression import BLOCK, packed, unpacked

BUCKET_BYTES = 25 * 2**20

Transfer = tuple[Tensor, Callable[[Tensor], object]]
"""A tensor to send, and what to do with the one that comes back."""
Collective = Generator[None, None, Tensor]
"""It starts, pauses twice so that training can go on meanwhile, and returns its result."""
Exchange = Iterator[None]
"""A collective of one bucket, which delivers its result."""


class Ranks:
    """A process that is not part of a distributed job is the only rank."""

    def __init__(self, group: "dist.ProcessGroup | None") -> None:
        self._group = group
        self.count = 1
        self.bytes_sent = 0
        self.purpose = "to start"
        """What the ranks are waiting for, for an error's message."""

    def connect(self, device: torch.device) -> None:
        if int(os.environ.get("WORLD_SIZE", 1)) > 1 and not dist.is_initialized():
            dist.init_process_group(dist.get_default_backend_for_device(device))
            atexit.register(lambda: dist.is_initialized() and dist.destroy_process_group())
        if _in_a_job():
            self.count = dist.get_world_size(self._group)
        if self.count < 1:
            raise TalwegError("this rank is not a member of process_group")

    @property
    def in_the_job(self) -> int:
        """This process's rank among all, whatever the group."""
        return dist.get_rank() if _in_a_job() else int(os.environ.get("RANK", 0))

    def sum(self, flat: Tensor) -> Collective:
        return self._in_place(dist.all_reduce, flat)

    def largest(self, flat: Tensor) -> Collective:
        return self._in_place(dist.all_reduce, flat, op=dist.ReduceOp.MAX)

    def first(self, flat: Tensor) -> Collective:
        return self._in_place(dist.broadcast, flat, group_src=0)

    def everyones(self, flat: Tensor) -> Collective:
        """A row for each rank. It takes one hop, where an all-reduce takes two for each rank."""
        self.bytes_sent += flat.nbytes * (self.count > 1)
        received, work = self._swap(flat.expand(self.count, -1))
        yield
        yield
        self._wait(work)
        return received

    def quantized_sum(self, flat: Tensor, bits: int) -> Collective:
        """Two rows: the sum, and what this rank's rounding has left out of it.

        A reduce-scatter and an all-gather: each rank adds up one part, and hands it to the others.
        """
        parts = pad(flat, (0, -len(flat) % (self.count * BLOCK))).view(self.count, -1, BLOCK)
        codes = packed(parts, bits)
        self.bytes_sent += codes.nbytes
        received, work = self._swap(codes)
        error = parts - unpacked(codes, bits)
        yield
        self._wait(work)
        total = unpacked(received, bits).sum(0)
        codes = packed(total, bits)
        received, work = self._swap(codes.expand(self.count, -1, -1))
        error[dist.get_rank(self._group)] += total - unpacked(codes, bits)
        yield
        self._wait(work)
        return torch.stack([unpacked(received, bits), error]).flatten(1)[:, : len(flat)]

    def _in_place(self, collective: Any, flat: Tensor, **options: Any) -> Collective:
        work = None
        if self.count > 1:
            work = collective(flat, group=self._group, async_op=True, **options)
            self.bytes_sent += flat.nbytes
        yield
        yield
        self._wait(work)
        return flat

    def _swap(self, rows: Tensor) -> tuple[Tensor, Any]:
        """Start to send row `k` to rank `k`, and to receive a row from each."""
        if self.count == 1:
            return rows, None
        received = torch.empty_like(rows := rows.contiguous())
        return received, dist.all_to_all_single(received, rows, group=self._group, async_op=True)

    def _wait(self, work: Any) -> None:
        try:
            if work is not None:
                work.wait()
        except RuntimeError as error:
            raise RuntimeError(
                f"Consensus gave up waiting for the other ranks {self.purpose}. One may have "
                "failed, or be waiting in another collective: call synchronize() before those. "
                f"{error}"
            ) from error


def exchanges(
    collective: Callable[[Tensor], Collective], transfers: Iterable[Transfer]
) -> Iterator[Exchange]:
    """One for each bucket, already started."""
    for bucket in _buckets(transfers):
        next(exchange := _exchange(collective, bucket))
        yield exchange


def finish(started: Iterable[Exchange]) -> None:
    """One bucket travels while the next is filled, so memory does not grow with the model."""
    previous: Exchange = iter(())
    for exchange in started:
        list(previous)
        previous = exchange
    list(previous)


def combined(collective: Callable[[Tensor], Collective], numbers: Tensor) -> Tensor:
    """Wait for the collective of one tensor."""
    finish(exchanges(collective, [(numbers, numbers.copy_)]))
    return numbers


def _exchange(collective: Callable[[Tensor], Collective], bucket: Sequence[Transfer]) -> Exchange:
    flat = yield from collective(torch.cat([tensor.reshape(-1) for tensor, _ in bucket]))
    pieces = flat.split_with_sizes([tensor.numel() for tensor, _ in bucket], dim=-1)
    for piece, (tensor, receive) in zip(pieces, bucket, strict=True):
        receive(piece.view(flat.shape[:-1] + tensor.shape))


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


def _in_a_job() -> bool:
    return dist.is_available() and dist.is_initialized()
