"""One rank's copy of the model, and its anchors: the values that all ranks last agreed on."""

import zlib
from collections.abc import Container, Iterable, Iterator
from itertools import compress

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from talweg.errors import TalwegError
from talweg.torch import storage
from talweg.torch.layout import is_distributed
from talweg.torch.quantization import Format
from talweg.torch.state import state_type


class Replica:
    def __init__(self, model: nn.Module, optimizer: Optimizer) -> None:
        self.model, self._optimizer = model, optimizer
        self.anchors: dict[str, Tensor] = {}
        self.displaced: set[str] = set()
        """The anchors that this rank has set by itself since the last merge."""
        self._versions: dict[str, int] = {}
        self.refresh()
        if any(isinstance(part, nn.parallel.DistributedDataParallel) for part in model.modules()):
            raise TalwegError("Consensus replaces DistributedDataParallel: pass the bare model")
        if any(map(is_distributed, self.params.values())):
            raise TalwegError("Consensus needs the whole model on each rank, not DTensor shards")

    def refresh(self) -> None:
        """List the tensors again, since a module may replace its buffers."""
        named = {_plain(name): param for name, param in self.model.named_parameters()}
        known = set(map(id, named.values()))
        self.params: dict[str, Tensor] = {**named, **dict(self._outside_the_model(known))}
        # Buffers that a model does not save are caches, whose shapes may differ between ranks.
        saved = set(map(id, self.model.state_dict(keep_vars=True).values()))
        self.buffers = {
            _plain(name): buffer
            for name, buffer in self.model.named_buffers()
            if id(buffer) in saved and buffer.layout == torch.strided
        }
        self.tensors = self.params | self.buffers

    def _outside_the_model(self, known: set[int]) -> Iterator[tuple[str, Tensor]]:
        for number, group in enumerate(self._optimizer.param_groups):
            for index, param in enumerate(group["params"]):
                if id(param) not in known:
                    yield f"param_groups[{number}][{index}]", param

    def anchor_new_tensors(self) -> None:
        """A frozen parameter costs no memory and no traffic, until it thaws."""
        for name, tensor in self.tensors.items():
            if name not in self.anchors and (tensor.requires_grad or name in self.buffers):
                self.anchor(name)
                self.displaced.add(name)

    def anchor_again(self, names: Iterable[str]) -> None:
        """Take these parameters as they are for the start of the round."""
        names = [name for name in names if name in self.anchors]
        flags = [self._has_left_anchor(name).to(self.device) for name in names]
        for name in compress(names, torch.stack(flags).tolist() if flags else ()):
            self.anchors[name].copy_(self.params[name].detach())
            self.displaced.add(name)

    def note_versions(self) -> None:
        """All ranks have the same frozen parameters."""
        self._versions = {name: param._version for name, param in self.params.items()}

    def frozen_but_written(self) -> list[str]:
        """Parameters with no anchor that were written to, other than through `.data`."""
        return [
            name
            for name, param in self.params.items()
            if name not in self.anchors and param._version != self._versions.get(name)
        ]

    def anchor(self, name: str) -> Tensor:
        if name not in self.anchors:
            self.anchors[name] = self.tensors[name].detach().clone()
        return self.anchors[name]

    def settle(self, name: str, merged: Tensor, sent: Tensor | None, draw: int) -> None:
        """Take the merged value. A parameter keeps the steps that it took since it was `sent`."""
        tensor, merged = self.tensors[name], self.rounded(name, merged, draw)
        if name in self.anchors:
            self.anchors[name].copy_(merged)
        if sent is not None and name in self.params:
            ahead = widened(merged) + (widened(tensor) - widened(sent))
            merged = torch.where(tensor == sent, merged, self.rounded(name, ahead, draw + 2**30))
        elif sent is not None and not tensor.is_floating_point():  # A count has gone on.
            merged = torch.where(tensor == sent, merged, tensor)
        tensor.copy_(merged)

    def rounded(self, name: str, value: Tensor, draw: int) -> Tensor:
        """Stochastically, for a 16-bit parameter, and alike on all ranks."""
        dtype = self.tensors[name].dtype
        if name not in self.params or state_type(self.tensors[name]) == dtype:
            return value
        value = value.contiguous()
        noise = storage.noise_for(value, zlib.crc32(name.encode()) >> 1, draw)
        return storage.encoded(value, Format(storage.name_of(dtype), True), value, noise)

    def moved(self, regardless: Container[str]) -> Tensor:
        """For each tensor, 1 if it has left its anchor or is named in `regardless`."""
        flags = torch.zeros(len(self.tensors), dtype=torch.uint8, device=self.device)
        for index, name in enumerate(self.tensors):
            if name in self.anchors:
                left = self._has_left_anchor(name)
                flags[index] = name in regardless or left
        return flags

    def is_at_anchor(self, name: str) -> bool:
        now, anchor = self.tensors.get(name), self.anchors.get(name)
        return now is not None and anchor is not None and torch.equal(now, anchor.to(now))

    def _has_left_anchor(self, name: str) -> Tensor:
        now, anchor = self.tensors[name], self.anchors[name]
        if (now.shape, now.dtype, now.device) != (anchor.shape, anchor.dtype, anchor.device):
            raise TalwegError(
                f"{name} changed its shape, type or device inside `with Consensus(...)`. "
                "If the model sizes it on first use, run one forward pass before entering"
            )
        return (now != anchor).any()

    @property
    def device(self) -> torch.device:
        return next(iter(self.params.values())).device


def widened(tensor: Tensor) -> Tensor:
    """A sum in 16 bits would round away more than a round changes."""
    return tensor.to(state_type(tensor))


def as_bytes(tensor: Tensor) -> Tensor:
    return tensor.flatten().clone(memory_format=torch.contiguous_format).view(torch.uint8)


def _plain(name: str) -> str:
    """So that a checkpoint serves a model with or without `torch.compile`."""
    return name.replace("_orig_mod.", "")
