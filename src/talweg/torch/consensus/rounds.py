"""A rank's course through its rounds: the start, what surrounds each step, and when to merge."""

import zlib
from collections.abc import Iterable
from itertools import filterfalse

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from talweg.errors import TalwegError
from talweg.torch.consensus.loading import watch_loads
from talweg.torch.consensus.merge import STAGES, Merge, Server
from talweg.torch.consensus.momentum import Momentum
from talweg.torch.consensus.ranks import Transfer, combined, exchanges, finish
from talweg.torch.consensus.replica import as_bytes, widened


class Rounds:
    def __init__(self, server: Server, weight: float) -> None:
        self.server, self._weight = server, weight
        self.steps = 0
        """Taken by this rank since the last merge began."""
        self.calls = 0
        """Of `after_step`, in this process."""
        self.merge: Merge | None = None
        """The one that overlaps this round."""
        self.just_resumed = False
        """Whether the anchors are those of a mid-round checkpoint, and no step has followed."""
        self.just_loaded = False
        """Whether any checkpoint has been loaded since the last step. Its model may follow it."""
        self.own_weights: dict[str, Tensor] = {}
        """Until that step, what to put back over a distributed checkpoint's model: one rank's."""
        self.borrowed = False
        """Whether it has loaded another rank's checkpoint."""
        self._hooks: list[RemovableHandle] = []

    @property
    def under_way(self) -> bool:
        """Whether the ranks' weights may differ."""
        return self.steps > 0 or self.merge is not None

    @torch.no_grad()
    def start(self) -> None:
        """Give every rank the first rank's model, unless they are resuming a round."""
        server, replica, ranks = self.server, self.server.replica, self.server.ranks
        replica.refresh()
        ranks.purpose = "to start"
        ranks.connect(replica.device)
        outline = [(name, x.shape, x.dtype) for name, x in replica.tensors.items()]
        digest = zlib.crc32(repr((outline, server.options)).encode())
        own = [digest, -digest, self.under_way, not replica.anchors, self.borrowed]
        facts = combined(ranks.largest, torch.tensor(own, device=replica.device))
        highest, lowest, resuming, any_is_fresh, any_borrowed = facts.tolist()
        if highest != -lowest:
            raise TalwegError(
                "the ranks differ in their models' tensors, "
                "or in drift, server_momentum, control_variates, bits or overlap"
            )
        if resuming and any_is_fresh:
            raise TalwegError("only some ranks loaded a checkpoint: load one on every rank")
        if any_borrowed:  # The ranks' corrections must cancel, and copies of one rank's do not.
            server.control.corrections.clear()
            self.borrowed = False
        if resuming:
            self._put_back(self.own_weights)
            replica.anchor_new_tensors()
        else:
            finish(exchanges(ranks.first, map(_in_bytes, replica.tensors.values())))
            self._forget_moves(filterfalse(replica.is_at_anchor, server.velocities))
            replica.anchors.clear()
            replica.anchor_new_tensors()
            replica.displaced = set()
            replica.note_versions()
        self._hooks += watch_loads(replica.model, self._after_load)

    def stop(self) -> None:
        while self._hooks:
            self._hooks.pop().remove()

    def momentum(self, tau: int) -> Momentum:
        given = self.server.options.server_momentum
        return Momentum.default(self.server.ranks.count, tau) if given is None else Momentum(given)

    def before_step(self) -> None:
        """What changed the weights between two rounds, such as loading them, is not progress."""
        self.just_resumed, self.own_weights = False, {}
        self.server.replica.anchor_new_tensors()
        if not self.under_way:
            self.server.replica.anchor_again(self.server.replica.params)
        self._forget_moves(self.server.replica.displaced)
        self.just_loaded = False

    def _forget_moves(self, names: Iterable[str]) -> None:
        """A merge's move says nothing of weights that were set since, but for a checkpoint's."""
        for name in () if self.just_loaded else list(names):
            self.server.velocities.pop(name, None)

    @torch.no_grad()
    def after_step(self, tau: int) -> None:
        server, replica = self.server, self.server.replica
        momentum = self.momentum(tau)
        while server.velocities:
            name, velocity = server.velocities.popitem()
            if momentum.coefficient and (param := replica.params[name]).grad is not None:
                ahead = momentum.looked_ahead(widened(param), velocity)
                param.copy_(replica.rounded(name, ahead, ~server.rounds))
        self.steps, self.calls = self.steps + 1, self.calls + 1
        if self.steps >= tau:
            self._begin_merge(goes_on=True)
            if not server.options.overlap:
                self._finish_merge()
        if self.merge:
            self.merge.advance(server, self.steps * STAGES // tau)

    @torch.no_grad()
    def synchronize(self) -> None:
        """Join rounds until no rank will take another step."""
        self._begin_merge(goes_on=False)
        while self._finish_merge():
            self._begin_merge(goes_on=False)

    @torch.no_grad()
    def _put_back(self, names: Iterable[str]) -> None:
        for name in names:
            self.server.replica.tensors[name].copy_(self.own_weights[name])

    def _begin_merge(self, goes_on: bool) -> None:
        self._finish_merge()
        self.server.ranks.purpose = f"in round {self.server.rounds + 1}"
        self.merge = Merge.begin(self.server, self.steps, self._weight * self.steps, goes_on)
        self.steps, self.just_resumed, self.own_weights = 0, False, {}

    def _finish_merge(self) -> bool:
        """Returns whether any rank will go on to take more steps."""
        merge, self.merge = self.merge, None
        return merge is not None and merge.run(self.server).goes_on

    def _after_load(self, part: nn.Module) -> None:
        loaded = set(map(id, [*part.parameters(recurse=False), *part.buffers(recurse=False)]))
        replica = self.server.replica
        names = [name for name, x in replica.tensors.items() if id(x) in loaded]
        if self.just_resumed:
            self._put_back(self.own_weights.keys() & names)
        else:
            replica.anchor_again(replica.params.keys() & names)


def _in_bytes(tensor: Tensor) -> Transfer:
    """Not every type can be broadcast, but its bytes can."""

    def receive(data: Tensor) -> None:
        tensor.copy_(data.clone().view(tensor.dtype).view(tensor.shape))  # The clone is aligned.

    return as_bytes(tensor), receive
