"""The parameters that one fused launch updates.

A group keeps only addresses, so that moving a model frees its memory. Before each launch it checks
that every tensor still is where and what it was. On small models these checks are the whole cost
of a step, which is why they are written as `map`s.
"""

import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import chain, groupby
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from talweg.torch.backends.table import (
    COUNTER,
    GRADIENT,
    HELD,
    SEED,
    SIZE,
    START,
    STOP,
    Backend,
    Kind,
    LateSetting,
)
from talweg.torch.layout import dense_gradient, has_memory, is_distributed, is_laid_out_like, local
from talweg.torch.state import State

_ADDRESS, _DEVICE = Tensor.data_ptr, Tensor.get_device
_BYTES, _TYPE = attrgetter("nbytes"), attrgetter("dtype")


class Member(NamedTuple):
    position: int
    """Among the parameters that take this step."""
    group: int
    seed: int
    """Its position among all the optimizer's parameters, which is the same on every rank."""
    param: Tensor


Ready = Callable[[Sequence[Sequence[Any]], bool], None]
"""Takes the step, given each group's settings and whether CUDA graphs take steps too."""


class FusedGroup:
    def __init__(
        self,
        kind: Kind,
        backend: Backend,
        members: Sequence[Member],
        states: Mapping[Tensor, State],
    ) -> None:
        self._first_setting = kind.first_setting
        self._positions, groups, seeds, self._params = map(list, zip(*members, strict=True))
        self._sharded = any(map(is_distributed, self._params))
        keys = kind.spec.keys
        # With a single key, itemgetter would not return a tuple.
        self._state_of: Any = itemgetter(*keys * (2 if len(keys) == 1 else 1)) if keys else None
        self._rows_of_group, row = {}, 0
        for group, run in groupby(groups):
            self._rows_of_group[group] = slice(row, row := row + len(list(run)))

        weights = self._locals(self._params)
        # The cheaper question, where it tells as much.
        contiguous = all(map(Tensor.is_contiguous, weights))
        self._order: Callable[[Tensor], Any] = Tensor.is_contiguous if contiguous else Tensor.stride
        self._memory = self._survey(weights, states)
        stored = [weights, *(self._locals([states[x][key] for x in self._params]) for key in keys)]
        # While their memory lives, the same address means the same tensor. That saves many checks.
        self._freed: list[Any] = []
        self._watch = [weakref.ref(x.untyped_storage(), self._freed.append) for x in chain(*stored)]
        sizes = np.array([weight.numel() for weight in weights], np.int64)
        gradient_type = getattr(torch, kind.gradient_type)
        self._gradient_types = [gradient_type] * len(weights)
        self._gradient_layouts = [
            (_BYTES, (sizes * gradient_type.itemsize).tolist()),
            (self._order, list(map(self._order, weights))),
            (_DEVICE, list(map(_DEVICE, weights))),
        ]
        # Lazy negation comes from `conj().imag`, whose gaps give it away unless it is one number.
        self._single_numbers: list[int] = np.flatnonzero(sizes == 1).tolist()

        table = self._table = np.zeros((len(weights), kind.width), np.int64)
        table[:, SIZE], table[:, STOP] = sizes, np.cumsum(-(-sizes // backend.BLOCK))
        table[1:, START], table[:, SEED] = table[:-1, STOP], seeds
        columns = list(range(HELD, kind.first_setting))
        columns += [COUNTER] * kind.spec.counts_steps
        table[:, columns] = np.transpose([list(map(_ADDRESS, some)) for some in stored])
        self._launch = backend.prepare(kind, table)

    def gather(self, gradients: list[Tensor], states: Mapping[Tensor, State]) -> Ready | None:
        """Point the table at this step's gradients, or return None if the group is stale."""
        weights = self._locals(self._params)
        if len(gradients) != len(weights):
            gradients = [gradients[position] for position in self._positions]
        try:
            if self._freed or self._survey(weights, states) != self._memory:
                return None
        except (KeyError, TypeError):  # Someone removed state, or made a number of it.
            return None
        if list(map(_TYPE, gradients)) != self._gradient_types:
            return None
        addresses = self._addresses_if_usable(gradients)
        if addresses is None:
            gradients = list(map(_usable, gradients, self._params, weights))
            addresses = list(map(_ADDRESS, gradients))
        self._table[:, GRADIENT] = np.fromiter(addresses, np.int64, len(addresses))
        return partial(self._run, gradients)  # This keeps any copies alive until the launch.

    def _run(self, _: list[Tensor], settings: Sequence[Sequence[Any]], replayed: bool) -> None:
        numbers = self._table.view(np.float64)
        late: list[LateSetting] = []
        for group, rows in self._rows_of_group.items():
            values = list(settings[group])
            for index, value in enumerate(values):
                if isinstance(value, Tensor) and not value.is_cpu:
                    late.append((rows, self._first_setting + index, value))
                    values[index] = 0.0
            numbers[rows, self._first_setting :] = list(map(float, values))
        self._launch(late)
        # So that autograd notices a backward pass through weights that have changed.
        torch.autograd.graph.increment_version(self._params)
        if self._sharded:
            torch.autograd.graph.increment_version(self._locals(self._params))

    def _locals(self, tensors: Any) -> Any:
        return list(map(local, tensors)) if self._sharded else tensors

    def _survey(self, weights: list[Tensor], states: Mapping[Tensor, State]) -> list[list[Any]]:
        """The addresses, sizes and orders of the weights, and the addresses of their state."""
        found = [list(map(read, weights)) for read in (_ADDRESS, _BYTES, self._order)]
        if self._state_of:
            state = chain.from_iterable(map(self._state_of, map(states.get, self._params)))
            found.append(list(map(_ADDRESS, self._locals(state))))
        return found

    def _addresses_if_usable(self, gradients: list[Tensor]) -> list[int] | None:
        if set(map(type, gradients)) != {Tensor}:
            return None
        try:
            if any(list(map(read, gradients)) != like for read, like in self._gradient_layouts):
                return None
        except RuntimeError:  # A sparse tensor has no size in bytes.
            return None
        for position in self._single_numbers:
            if gradients[position].is_neg():
                return None
        addresses = list(map(_ADDRESS, gradients))
        return addresses if all(addresses) else None


def _usable(gradient: Tensor, param: Tensor, weight: Tensor) -> Tensor:
    """The gradient itself if a kernel can walk it in step with `weight`, or else a copy."""
    gradient = local(dense_gradient(gradient, param))
    if has_memory(gradient) and is_laid_out_like(gradient, weight):
        return gradient
    return torch.empty_like(weight, dtype=gradient.dtype).copy_(gradient)
