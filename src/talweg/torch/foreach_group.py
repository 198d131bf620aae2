"""Parameters of one group, device and type that torch's own operations update together."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import accumulate, chain, groupby, repeat
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor

from talweg.torch import storage
from talweg.torch.backends import foreach, plain
from talweg.torch.fused_group import Member, Ready
from talweg.torch.layout import dense_gradient, is_ordinary, real
from talweg.torch.quantization import NEAREST
from talweg.torch.state import State, state_type
from talweg.torch.update_spec import UpdateSpec

_OUTLINE = attrgetter("shape", "dtype", "device")
_FORM = attrgetter("shape", "layout")
# How many elements go through the rule at a time. It bounds the memory of what lies between.
_ON_THE_CPU, _ELSEWHERE = 2**20, 2**26


class ForeachGroup:
    def __init__(
        self, spec: UpdateSpec, members: Sequence[Member], states: Mapping[Tensor, State]
    ) -> None:
        self._spec = spec
        self._positions, groups, self._seeds, self._params = map(list, zip(*members, strict=True))
        self._group = groups[0]
        self._formats = spec.formats(storage.name_of(self._params[0].dtype))
        self._strides = self._strides_that_codes_follow()
        self._keys = spec.keys
        self._outlines = list(map(_OUTLINE, chain(*self._columns(states))))
        self._forms = list(map(_FORM, self._params))
        self._ordinary = is_ordinary(self._params[0])
        most = _ON_THE_CPU if self._params[0].is_cpu else _ELSEWHERE
        self._pieces = [end // most for end in accumulate(map(Tensor.numel, self._params))]
        # The counters are kept so that no other tensor takes their ids.
        self._counted: tuple[list[Tensor], list[tuple[int, int]], list[float]] = [], [], []

    def gather(self, gradients: list[Tensor], states: Mapping[Tensor, State]) -> Ready | None:
        try:
            columns = self._columns(states)
            if list(map(_OUTLINE, chain(*columns))) != self._outlines:
                return None
        except (KeyError, TypeError, AttributeError):  # Someone removed state, or made it a number.
            return None
        if self._strides != self._strides_that_codes_follow():
            return None
        gradients = [gradients[position] for position in self._positions]
        if not self._ordinary or list(map(_FORM, gradients)) != self._forms:
            gradients = list(map(dense_gradient, gradients, self._params))
        return partial(self._run, columns, gradients)

    def _strides_that_codes_follow(self) -> list[tuple[int, ...]]:
        return [x.stride() for x in self._params] if self._spec.state_bits == 8 else []

    def _columns(self, states: Mapping[Tensor, State]) -> list[list[Tensor]]:
        entries: list[Any] = list(map(states.get, self._params)) if self._keys else []
        return [self._params, *([entry[key] for entry in entries] for key in self._keys)]

    def _run(
        self, columns: list[list[Tensor]], g: list[Tensor], settings: Sequence[Any], replayed: bool
    ) -> None:
        counters = columns.pop() if self._spec.counts_steps else []
        own = settings[self._group]
        unreadable = any(isinstance(x, Tensor) and not x.is_cpu for x in own) or (
            counters and not counters[0].is_cpu and replayed
        )
        if unreadable or torch.is_grad_enabled() or not self._ordinary:
            for row, gradient in enumerate(g):
                step = counters[row].add_(1) if counters else 0.0
                stored = [column[row] for column in columns]
                plain.take_step(self._spec, stored, gradient, step, own, self._seeds[row])
            return
        if self._params[0].is_complex():
            g, *columns = (list(map(real, column)) for column in (g, *columns))
        steps, start = self._count(counters) if counters else [0.0] * len(g), 0
        numbers = {x: foreach.coefficients(self._spec, x, list(map(float, own))) for x in {*steps}}
        for (step, _), run in groupby(zip(steps, self._pieces, strict=True)):
            rows = slice(start, start := start + len(list(run)))
            piece = [column[rows] for column in columns]
            self._update(piece, g[rows], self._seeds[rows], int(step), numbers[step])

    def _count(self, counters: list[Tensor]) -> list[float]:
        """Advance the counts. Those on a GPU are read only if someone else has changed them."""
        if counters[0].is_cpu:
            torch._foreach_add_(counters, torch.ones((), device="cpu"), alpha=1)
            return list(map(Tensor.item, counters))
        _, stamps, steps = self._counted
        if stamps != _stamps(counters):
            steps = torch.stack(counters).tolist()
        torch._foreach_add_(counters, 1)
        self._counted = counters, _stamps(counters), [step + 1 for step in steps]
        return self._counted[2]

    def _update(
        self, stored: list[list[Tensor]], g: list[Tensor], seeds: list[int], step: int, numbers: Any
    ) -> None:
        length, precision = self._spec.program.history, state_type(stored[0][0])
        fixed, ring = stored[:-length], stored[-length:]
        past = [ring[(step - age) % length] for age in range(1, length + 1)]
        weights, columns = stored[0], [*fixed, *past]
        if self._spec.state_bits == 8:
            columns = [list(map(storage.decoded, column, weights)) for column in columns]
        g, *held = (_as(precision, column) for column in (g, *columns))
        results = foreach.run(self._spec, held, g, numbers)
        noise = [NEAREST] * len(weights)
        if any(x.stochastic for x in self._formats):
            noise = list(map(storage.noise_for, weights, seeds, repeat(step)))
        for column, result, form in zip([*fixed, past[-1]], results, self._formats, strict=False):
            if form.is_narrow:
                result = list(map(storage.encoded, result, repeat(form), weights, noise))
            if result is not column:
                torch._foreach_copy_(column, result)


def _stamps(tensors: list[Tensor]) -> list[tuple[int, int]]:
    return [(id(tensor), tensor._version) for tensor in tensors]


def _as(dtype: torch.dtype, column: list[Tensor]) -> list[Tensor]:
    return column if column[0].dtype == dtype else [tensor.to(dtype) for tensor in column]
