"""Which back end updates which parameter. A plan is reused for as long as it holds."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise
from operator import is_
from typing import Any, NamedTuple

import torch
from torch import Tensor

from talweg.errors import TalwegError
from talweg.torch.backends import choose
from talweg.torch.backends.table import Backend, Kind
from talweg.torch.foreach_group import ForeachGroup
from talweg.torch.fused_group import FusedGroup, Member
from talweg.torch.layout import check_shapes, extent, has_memory, is_flat, local
from talweg.torch.state import State, complete
from talweg.torch.update_spec import UpdateSpec

_FUSED_TYPES = {
    getattr(torch, name): name for name in ("float16", "bfloat16", "float32", "float64")
}


class Group(NamedTuple):
    """The part of a parameter group that a plan depends on."""

    spec: UpdateSpec
    backend: str
    initial: float
    """The value at which state starts."""
    size: int
    """The number of parameters with a gradient."""


class Plan:
    def __init__(
        self,
        groups: list[Group],
        params: list[Tensor],
        gradients: list[Tensor],
        states: Mapping[Tensor, State],
        seeds: Mapping[Tensor, int],
    ) -> None:
        self._groups, self._params = groups, params
        numbers = [number for number, group in enumerate(groups) for _ in range(group.size)]
        members = [Member(at, numbers[at], seeds[x], x) for at, x in enumerate(params)]
        specs = [groups[x.group].spec.for_weights(x.param.dtype) for x in members]
        kinds = list(map(_kind, specs, params, gradients))
        overlapping = _overlapping(params)
        fused: dict[tuple[Kind, Backend], list[Member]] = defaultdict(list)
        plain: dict[tuple[Any, ...], list[Member]] = defaultdict(list)
        for member, kind in zip(members, kinds, strict=True):
            at, number, _, param = member
            if at in overlapping:
                plain[number, at].append(member)
            elif kind and (backend := choose(groups[number].backend, kind)):
                fused[kind, backend].append(member)
            else:
                alike = type(param), param.device, param.dtype, gradients[at].dtype
                plain[number, *alike].append(member)
        for member, spec in zip(members, specs, strict=True):
            state = states[member.param] if spec.keys else {}
            complete(state, member.param, spec, groups[member.group].initial)
        self._parts: list[FusedGroup | ForeachGroup] = [
            *(FusedGroup(*key, some, states) for key, some in fused.items()),
            *(ForeachGroup(specs[some[0].position], some, states) for some in plain.values()),
        ]

    def covers(self, groups: list[Group], params: list[Tensor]) -> bool:
        return groups == self._groups and all(map(is_, params, self._params))

    def run(
        self,
        gradients: list[Tensor],
        settings: Sequence[Sequence[Any]],
        states: Mapping[Tensor, State],
        replayed: bool,
    ) -> bool:
        """Take the step, or change no weight and return False if the plan no longer holds."""
        steps = [step for part in self._parts if (step := part.gather(gradients, states))]
        if len(steps) < len(self._parts):
            return False
        for step in steps:
            step(settings, replayed)
        return True


def _kind(spec: UpdateSpec, param: Tensor, gradient: Tensor) -> Kind | None:
    """None if only plain operations can update this parameter."""
    if param.layout != torch.strided:
        raise TalwegError(f"a parameter must be dense, but one has the layout {param.layout}")
    if param.dtype not in (*_FUSED_TYPES, torch.complex64, torch.complex128):
        raise TalwegError(
            f"a parameter must be {', '.join(_FUSED_TYPES.values())}, complex64 or complex128, "
            f"but one is {param.dtype}"
        )
    check_shapes(gradient, param)
    weight = local(param)
    types = _FUSED_TYPES.get(weight.dtype), _FUSED_TYPES.get(gradient.dtype)
    if types[0] and types[1] and has_memory(weight) and is_flat(weight):
        return Kind(spec, weight.device, types[0], types[1])
    return None


def _overlapping(params: list[Tensor]) -> set[int]:
    """The positions of parameters that may share memory with another: threads would race."""
    weights = [(at, x) for at, x in enumerate(map(local, params)) if has_memory(x) and x.numel()]
    spans = sorted((x.data_ptr(), at, extent(x)) for at, x in weights)
    found, reach = set(), 0
    for (start, _, size), (next_start, position, _) in pairwise(spans):
        reach = max(reach, start + size)
        if next_start < reach:
            found.add(position)
    return found
