"""The exchange. There is no server process: every rank works out the same merge."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from talweg.consensus import contribution, retained
from talweg.errors import TalwegError
from talweg.rules.updates import momentum
from talweg.torch.consensus.control import ControlVariates
from talweg.torch.consensus.loading import watch_loads
from talweg.torch.consensus.ranks import Ranks, Transfer
from talweg.torch.consensus.replica import Replica
from talweg.torch.state import state_type


@dataclass(frozen=True)
class MergeOptions:
    """What all ranks must have alike."""

    drift: float
    server_momentum: float
    control_variates: bool

    @property
    def scale_the_change(self) -> bool:
        """Whether a merge depends on where the round began."""
        return bool(self.drift or self.server_momentum)


class Rounds:
    def __init__(
        self, replica: Replica, ranks: Ranks, options: MergeOptions, weight: float
    ) -> None:
        self.replica, self.ranks, self.options, self._weight = replica, ranks, options, weight
        self.control = ControlVariates()
        self.velocities: dict[str, Tensor] = {}
        self.steps = 0
        """Taken by this rank since the last merge."""
        self.count = 0
        self.just_resumed = False
        """Whether the anchors are those of a mid-round checkpoint, and no step has followed."""
        self._hooks: list[RemovableHandle] = []

    @torch.no_grad()
    def start(self) -> None:
        """Give every rank the first rank's model, unless they are resuming a round."""
        replica, purpose = self.replica, "to start"
        replica.refresh()
        self.ranks.connect(replica.device)
        outline = [(name, x.shape, x.dtype) for name, x in replica.tensors.items()]
        digest = zlib.crc32(repr((outline, self.options)).encode())
        facts = torch.tensor(
            [digest, -digest, self.steps, not replica.anchors], device=replica.device
        )
        self.ranks.take_largest([(facts, facts.copy_)], purpose)
        highest, lowest, resuming, any_is_fresh = facts.tolist()
        if highest != -lowest:
            raise TalwegError(
                "the ranks differ in their models' tensors, "
                "or in drift, server_momentum or control_variates"
            )
        if resuming and any_is_fresh:
            raise TalwegError("only some ranks loaded a checkpoint: load one on every rank")
        if not resuming:
            self.ranks.take_first(map(_as_bytes, replica.tensors.values()), purpose)
            replica.anchors.clear()
            replica.anchor_new_tensors()
            replica.mark_agreed()
        else:
            replica.anchor_new_tensors()
        if self.options.scale_the_change:
            self._hooks += watch_loads(replica.model, self._after_load)

    def stop(self) -> None:
        while self._hooks:
            self._hooks.pop().remove()

    def before_step(self) -> None:
        """What changed the weights between two rounds, such as loading them, is not progress."""
        self.just_resumed = False
        self.replica.anchor_new_tensors()
        if self.options.scale_the_change and not self.steps:
            self.replica.anchor_again(self.replica.params)

    def _after_load(self, part: nn.Module) -> None:
        loaded = set(map(id, part.parameters(recurse=False)))
        if loaded and not self.just_resumed:
            self.replica.anchor_again(n for n, x in self.replica.params.items() if id(x) in loaded)

    @torch.no_grad()
    def merge(self, goes_on: bool) -> bool:
        """Join one round. Returns whether any rank will go on to take more steps."""
        replica, purpose = self.replica, f"in round {self.count + 1}"
        replica.refresh()
        work = self._weight * self.steps
        total, going_on, (moved, displaced, written) = self._report(work, goes_on, purpose)
        # A write through `.data` leaves no trace, so the last round compares all that did not move.
        doubtful = set(written if going_on else replica.params).difference(moved)
        names = moved + self._differing(sorted(doubtful), purpose)
        counters = {name: None for name in names if not _can_be_averaged(replica.tensors[name])}
        # With no step anywhere, whatever else changed the model is simply averaged.
        share = work / total if total else 1 / self.ranks.count
        averaged = [name for name in names if name not in counters]
        stepped = replica.params.keys() & moved if total else set()
        trained = {name: replica.params[name] for name in averaged if name in stepped}
        if self.options.scale_the_change:  # Or anchors that differ would keep the ranks apart.
            anchors = [replica.anchor(name) for name in displaced if name in trained]
            self.ranks.add(((_part(x, share), x.copy_) for x in anchors), purpose)
        self.ranks.add(self._transfers(averaged, trained, share, after_steps=total > 0), purpose)
        self.control.pool_trust(self.ranks, purpose)
        transfers = [
            (replica.tensors[name].long(), partial(replica.settle, name)) for name in counters
        ]
        self.ranks.take_largest(transfers, purpose)
        self.steps, self.count = 0, self.count + (total > 0)
        self.just_resumed = False
        replica.mark_agreed()
        return going_on > 0

    def _report(
        self, work: float, goes_on: bool, purpose: str
    ) -> tuple[float, float, list[list[str]]]:
        """The sums of both arguments, and the tensors moved, displaced and written on any rank."""
        replica, names = self.replica, list(self.replica.tensors)
        # Corrected gradients can hold a weight still, and must not lose their correction for it.
        moved = replica.moved(regardless={*self.control.gradient_sums, *replica.displaced})
        marked = replica.displaced, set(replica.frozen_but_written())
        marks = moved.new_tensor([name in some for some in marked for name in names])
        header = torch.cat([moved.new_tensor([work, goes_on]), moved, marks])
        total, going_on, *counts = self.ranks.totals(header, purpose)
        found = [list(compress(names, counts[row * len(names) :])) for row in range(3)]
        return total, going_on, found

    def _differing(self, names: list[str], purpose: str) -> list[str]:
        """Those whose checksums are not the same on all ranks."""
        if not names or self.ranks.count == 1:
            return []
        replica = self.replica
        sums = torch.stack([_checksum(replica.params[name]).to(replica.device) for name in names])
        bounds = torch.stack([sums, ~sums])
        self.ranks.take_largest([(bounds, bounds.copy_)], purpose)
        return list(compress(names, (bounds[0] != ~bounds[1]).tolist()))

    def _transfers(
        self, names: list[str], trained: dict[str, Tensor], share: float, after_steps: bool
    ) -> Iterator[Transfer]:
        replica = self.replica
        for name in names:
            part = _part(
                replica.tensors[name], share, self.options.drift if name in trained else 0.0
            )
            yield part, partial(self._move if name in trained else replica.settle, name)
        if self.options.control_variates and after_steps:
            yield from self.control.transfers(trained, self.steps, share)

    def _move(self, name: str, merged: Any) -> None:
        anchor: Any = _widened(self.replica.anchor(name))
        if self.options.drift:
            merged += retained(anchor, self.options.drift)
        if self.options.server_momentum:
            held: Any = anchor, self.velocities.get(name, 0.0)
            after: Any = momentum(held, anchor - merged, 0, 1.0, (self.options.server_momentum,))
            merged, self.velocities[name] = after
        self.replica.settle(name, merged)


def _can_be_averaged(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _widened(tensor: Tensor) -> Tensor:
    """A sum in 16 bits would round away more than a round changes."""
    return tensor.to(state_type(tensor))


def _part(tensor: Tensor, share: float, drift: float = 0.0) -> Any:
    local: Any = _widened(tensor)
    return contribution(local, share, drift) if share else torch.zeros_like(local)


def _bytes(tensor: Tensor) -> Tensor:
    return tensor.flatten().clone(memory_format=torch.contiguous_format).view(torch.uint8)


def _checksum(tensor: Tensor) -> Tensor:
    """A sum of integers, which no order of adding changes."""
    data = _bytes(tensor)
    return nn.functional.pad(data, (0, -len(data) % 8)).view(torch.int64).sum()


def _as_bytes(tensor: Tensor) -> Transfer:
    """Not every type can be broadcast, but its bytes can."""

    def receive(data: Tensor) -> None:
        tensor.copy_(data.clone().view(tensor.dtype).view(tensor.shape))  # The clone is aligned.

    return _bytes(tensor), receive
