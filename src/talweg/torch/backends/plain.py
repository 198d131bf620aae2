"""The rule itself on one parameter's tensors, for autograd, subclasses and numbers on a GPU."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from talweg.compiling.tracing import Step
from talweg.rules import operations
from talweg.torch import storage
from talweg.torch.layout import local, real
from talweg.torch.state import state_type
from talweg.torch.update_spec import UpdateSpec


def take_step(
    spec: UpdateSpec,
    stored: Sequence[Tensor],
    gradient: Tensor,
    step: Any,
    settings: Sequence[Any],
    seed: int,
) -> None:
    """Update `stored`, the weights and their state. The step has been counted."""
    step, *settings = (_scalar(value, stored[0]) for value in (step, *settings))
    formats = spec.formats(storage.name_of(stored[0].dtype))
    # Rounding has no gradient, so under autograd the last copy rounds to the nearest.
    rounds = any(x.is_narrow for x in formats) and not torch.is_grad_enabled()
    gradient, *stored = (real(local(x) if rounds else x) for x in (gradient, *stored))
    weight, fixed = stored[0], len(stored) - spec.program.history
    ring = stored[fixed:]
    past = [_pick(ring, (step - age) % len(ring)) for age in range(1, len(ring) + 1)]
    precision = state_type(weight)
    # Autograd needs the old values that it saved to outlive the writes below.
    held = [
        storage.decoded(x, weight).to(precision, copy=torch.is_grad_enabled())
        for x in (*stored[:fixed], *past)
    ]
    results = _bound(spec)(held, gradient.to(precision), step, settings)[: fixed + 1]
    if rounds:
        noise = storage.noise_for(weight, seed, step)
        results = [storage.encoded(*x, weight, noise) for x in zip(results, formats, strict=False)]
    for tensor, result in zip(stored[:fixed], results, strict=False):
        tensor.copy_(result)
    for slot, tensor in enumerate(ring):
        tensor.copy_(where(len(ring) == 1 or step % len(ring) == slot, results[fixed], tensor))


def _scalar(value: Any, param: Tensor) -> Any:
    """A Python number if that is free. Reading another device would stall it, or break a graph."""
    if not isinstance(value, Tensor):
        return value
    if value.is_cpu and not (value.requires_grad and torch.is_grad_enabled()):
        return value.item()
    return value.reshape(()).to(param.device)


def _pick(tensors: Sequence[Tensor], index: Any) -> Tensor:
    picked = tensors[0]
    for at in range(1, len(tensors)):
        picked = where(index == at, tensors[at], picked)
    return picked


def where(condition: Any, if_true: Any, if_false: Any) -> Any:
    if isinstance(condition, Tensor):
        return torch.where(condition, if_true, if_false)
    return if_true if condition else if_false


def _function(name: str, x: Any) -> Any:
    return getattr(torch if isinstance(x, Tensor) else operations, name)(x)


@cache
def _bound(spec: UpdateSpec) -> Step:
    functions = {name: partial(_function, name) for name in ("sqrt", "exp")}
    return spec.bind({**functions, "power": pow, "where": where})
