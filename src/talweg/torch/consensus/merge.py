"""One merge. There is no server process: every rank works out the same result.

The ranks first swap reports, from which each makes the same plan. Then the tensors travel, in one
fragment, or with `overlap` in several, one after another, while the next round's steps run. That is
Streaming DiLoCo (Douillard and others, 2025): a fragment is only a few steps old when it arrives.
"""

import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, compress, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from talweg.consensus import contribution, retained
from talweg.torch.consensus.control import ControlVariates
from talweg.torch.consensus.options import MergeOptions
from talweg.torch.consensus.ranks import Exchange, Ranks, Transfer, combined, exchanges, finish
from talweg.torch.consensus.replica import Replica, as_bytes, widened
from talweg.torch.layout import real

FRAGMENTS = 4
STAGES = 2 * (1 + FRAGMENTS)
"""With `overlap`, the report and each fragment take two stages, spread evenly over a round."""
_WORK = struct.Struct("<d?")
_MOVED, _DISPLACED, _WRITTEN = 1, 2, 4


@dataclass
class Server:
    """Each rank's copy of what outlasts a merge."""

    replica: Replica
    ranks: Ranks
    options: MergeOptions
    control: ControlVariates = field(default_factory=ControlVariates)
    velocities: dict[str, Tensor] = field(default_factory=dict)
    """How far a merge has moved each parameter, negated, until momentum has used it."""
    residuals: dict[str, Tensor] = field(default_factory=dict)
    """Error feedback: what rounding left out of one merge is sent with the next."""
    rounds: int = 0


class Plan(NamedTuple):
    share: float
    """This rank's, of the mean."""
    after_steps: bool
    goes_on: bool
    """Whether any rank will take more steps."""
    trained: list[str]
    others: list[str]
    """Buffers and parameters that differ between the ranks for another reason."""


@dataclass
class Merge:
    """Its fields are plain data, from which a checkpoint takes up a merge that is under way."""

    report: Tensor
    steps: int
    stage: int = 0
    plan: Plan | None = None
    sent: dict[str, Tensor] = field(default_factory=dict)
    """The fragment that is travelling, as it was when it left."""

    def __post_init__(self) -> None:
        self._travelling: list[Exchange] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Merge.restored, (self.saved(),)

    def saved(self) -> tuple[Any, ...]:
        return self.report, self.steps, self.stage, tuple(self.plan or ()), dict(self.sent)

    @staticmethod
    def restored(saved: tuple[Any, ...]) -> "Merge":
        report, steps, stage, plan, sent = saved
        return Merge(report, steps, stage, Plan(*plan) if plan else None, dict(sent))

    @staticmethod
    def begin(server: Server, steps: int, work: float, goes_on: bool) -> "Merge":
        replica = server.replica
        replica.refresh()
        # Corrected gradients can hold a weight still, and must not lose their correction for it.
        moved = replica.moved(regardless={*server.control.gradient_sums, *replica.displaced})
        written = set(replica.frozen_but_written())
        marks = [
            _DISPLACED * (name in replica.displaced) + _WRITTEN * (name in written)
            for name in replica.tensors
        ]
        replica.displaced = set()
        head = moved.new_tensor(list(_WORK.pack(work, goes_on)))
        return Merge(torch.cat([head, moved + moved.new_tensor(marks)]), steps)

    def run(self, server: Server) -> Plan:
        """Wait for all that is left of it."""
        if server.options.overlap:
            self.advance(server, STAGES)
        else:
            finish(self._reports(server))
            finish(self._tensors(server, list(server.replica.tensors)))
            server.control.pool_trust(server.ranks)
        assert self.plan
        server.rounds += self.plan.after_steps
        server.replica.note_versions()
        if not self.plan.goes_on:  # So that any one rank's checkpoint serves them all.
            server.residuals.clear()
        return self.plan

    def advance(self, server: Server, stage: int) -> None:
        """Wait until this many stages are over, and start the next."""
        while self.stage < STAGES:
            slot, second_half = divmod(self.stage, 2)
            if self._travelling is None:
                self._travelling = list(
                    self._fragment(server, slot - 1) if slot else self._reports(server)
                )
                for exchange in self._travelling * second_half:  # A checkpoint had come this far.
                    next(exchange)
            if self.stage >= stage:
                return
            for exchange in self._travelling:
                next(exchange, None)
            self.stage += 1
            if second_half:
                self._travelling, self.sent = None, {}

    def _reports(self, server: Server) -> Iterator[Exchange]:
        report = self.report.to(server.replica.device)
        return exchanges(server.ranks.everyones, [(report, partial(self._make_plan, server))])

    def _make_plan(self, server: Server, reports: Tensor) -> None:
        replica, ranks, rows = server.replica, server.ranks, reports.cpu().numpy()
        works, going_on = zip(*map(_WORK.unpack_from, rows), strict=True)
        total, (work, _) = math.fsum(works), _WORK.unpack_from(self.report.cpu().numpy().data)
        flags = np.bitwise_or.reduce(rows[:, _WORK.size :])
        moved, displaced, written = (
            list(compress(replica.tensors, flags & flag)) for flag in (_MOVED, _DISPLACED, _WRITTEN)
        )
        # A write through `.data` leaves no trace, so the last round compares all that did not move.
        doubtful = set(written if any(going_on) else replica.params).difference(moved)
        # With no step anywhere, whatever else changed the model is simply averaged.
        share = work / total if total else 1 / ranks.count
        stepped = replica.params.keys() & moved if total else set()
        trained = [name for name in moved if name in stepped]
        others = [name for name in moved if name not in stepped]
        others += _differing(server, sorted(doubtful))
        self.plan = Plan(share, total > 0, any(going_on), trained, others)
        if server.options.drift or server.options.bits < 32:  # These build on the anchors.
            anchors = [replica.anchor(name) for name in displaced if name in stepped]
            finish(exchanges(ranks.sum, ((_part(x, share), x.copy_) for x in anchors)))

    def _fragment(self, server: Server, number: int) -> Iterator[Exchange]:
        assert self.plan
        tensors, names = server.replica.tensors, [*self.plan.trained, *self.plan.others]
        ends = [0, *accumulate(tensors[name].numel() for name in names)]
        middles = [(start + end) / 2 for start, end in pairwise(ends)]
        mine = [int(FRAGMENTS * middle / (ends[-1] + 1)) == number for middle in middles]
        self.sent = self.sent or {name: tensors[name].clone() for name in compress(names, mine)}
        return self._tensors(server, list(self.sent))

    def _tensors(self, server: Server, names: list[str]) -> Iterator[Exchange]:
        assert self.plan
        (share, after_steps, _, trained, others), ranks = self.plan, server.ranks
        values, chosen = server.replica.tensors | self.sent, set(names)
        trained, others = ([x for x in some if x in chosen] for some in (trained, others))
        counters = [name for name in others if not _can_be_averaged(values[name])]
        bits = server.options.bits if ranks.count > 1 else 32

        def exact() -> Iterator[Transfer]:
            for name in trained if bits == 32 else ():
                part = _part(values[name], share, server.options.drift)
                yield part, partial(self._receive_mean, server, name)
            for name in others:
                if _can_be_averaged(values[name]):
                    yield _part(values[name], share), partial(self._settle, server, name)
            if server.options.control_variates and after_steps:
                params = {name: values[name] for name in trained}
                yield from server.control.transfers(params, self.steps, share)

        def changes() -> Iterator[Transfer]:
            for name in trained if bits < 32 else ():
                now, anchor = widened(values[name]), widened(server.replica.anchor(name))
                change = torch.where(now == anchor, 0, now - anchor)  # Either may be infinite.
                part = _part(change, share, server.options.drift) + server.residuals.get(name, 0)
                yield real(part), partial(self._receive_change, server, name)

        yield from exchanges(partial(ranks.quantized_sum, bits=bits), changes())
        yield from exchanges(ranks.sum, exact())
        yield from exchanges(
            ranks.largest, ((values[x].long(), partial(self._settle, server, x)) for x in counters)
        )

    def _receive_mean(self, server: Server, name: str, merged: Any) -> None:
        anchor: Any = widened(server.replica.anchor(name))
        if server.options.drift:
            merged += retained(anchor, server.options.drift)
        self._move(server, name, merged, torch.where(merged == anchor, 0, merged - anchor))

    def _receive_change(self, server: Server, name: str, rows: Tensor) -> None:
        anchor = widened(server.replica.anchor(name))
        move, residual = torch.view_as_complex(rows.contiguous()) if anchor.is_complex() else rows
        server.residuals[name] = residual.clone()
        self._move(server, name, anchor + move, move)

    def _move(self, server: Server, name: str, merged: Tensor, move: Tensor) -> None:
        if name in server.replica.displaced:  # It was loaded while the fragment travelled.
            return
        if server.options.server_momentum != 0:
            server.velocities[name] = server.velocities.get(name, 0) - move
        self._settle(server, name, merged)

    def _settle(self, server: Server, name: str, merged: Tensor) -> None:
        server.replica.settle(name, merged, self.sent.get(name), server.rounds)


def _differing(server: Server, names: list[str]) -> list[str]:
    """Those whose checksums are not the same on all ranks."""
    if not names or server.ranks.count == 1:
        return []
    replica = server.replica
    sums = torch.stack([_checksum(replica.params[name]).to(replica.device) for name in names])
    bounds = combined(server.ranks.largest, torch.stack([sums, ~sums]))
    return list(compress(names, (bounds[0] != ~bounds[1]).tolist()))


def _can_be_averaged(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _part(tensor: Tensor, share: float, drift: float = 0.0) -> Any:
    local: Any = widened(tensor)
    return contribution(local, share, drift) if share else torch.zeros_like(local)


def _checksum(tensor: Tensor) -> Tensor:
    """A sum of integers, which no order of adding changes."""
    data = as_bytes(tensor)
    return nn.functional.pad(data, (0, -len(data) % 8)).view(torch.int64).sum()
