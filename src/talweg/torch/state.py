"""A parameter's optimizer state: its types, its place and its layout."""

from collections.abc import Container
from typing import Any

import torch
from torch import Tensor

from talweg.errors import TalwegError
from talweg.torch.layout import is_flat, is_laid_out_like, local
from talweg.torch.update_spec import UpdateSpec

State = dict[str, Any]

_WIDENED = {torch.float16: torch.float32, torch.bfloat16: torch.float32}


def state_type(param: Tensor) -> torch.dtype:
    return _WIDENED.get(param.dtype, param.dtype)


def _type_of(name: str, param: Tensor, spec: UpdateSpec) -> torch.dtype:
    dtype = state_type(param)
    return torch.bfloat16 if dtype == torch.float32 and name in spec.narrow else dtype


def is_capturing() -> bool:
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()  # type: ignore[no-untyped-call]


def complete(state: State, param: Tensor, spec: UpdateSpec, initial: float) -> None:
    """Create what `spec` needs, and bring what exists in line with the parameter as it is now."""
    if spec.counts_steps and not _is_counter(state.get("step"), param):
        _refuse_capture()
        # torch's SGD counts nothing, but its buffer shows that the first step is over.
        begun = any(name in state for name in spec.state)
        state["step"] = _counter(state.get("step", begun), param)
    for name in spec.state:
        dtype = _type_of(name, param, spec)
        if name not in state:
            _refuse_capture()
            value = complex(initial, initial) if param.is_complex() else initial
            state[name] = torch.full_like(param, value, dtype=dtype)
        elif not _suits(state[name], param, dtype):
            _refuse_capture()
            state[name] = _copy_for(param, name, state[name], dtype)


def restored(saved: State, param: Tensor, spec: UpdateSpec, optional: Container[str]) -> State:
    """A copy of a checkpoint's entry. torch's loading would round it to the parameter's type."""
    state = {name: value for name, value in saved.items() if value is not None}
    for name in spec.state if state else ():
        if name in state:
            state[name] = _copy_for(param, name, state[name], _type_of(name, param, spec))
        elif name not in optional:
            raise TalwegError(
                f"the state dict has no {name!r} for a parameter that has {sorted(state)}: "
                "it was saved by another kind of optimizer"
            )
    for name in state.keys() - {"step", *spec.state}:  # A wrapper's, or another variant's.
        if isinstance(state[name], Tensor):
            state[name] = state[name].to(param.device, copy=True)
    if "step" in state:
        state["step"] = _counter(state["step"], param)
    return state


def _counter(count: Any, param: Tensor) -> Tensor:
    # torch's float32 would stop at 2**24.
    return torch.full((), float(count), dtype=torch.float64, device=_counter_device(param))


def _counter_device(param: Tensor) -> torch.device:
    """Graphs need the count on the card. Some other devices have no float64."""
    return param.device if param.is_cuda else torch.device("cpu")


def _is_counter(step: Any, param: Tensor) -> bool:
    return (
        type(step) is Tensor
        and step.dtype == torch.float64
        and step.shape == ()
        and step.device == _counter_device(param)
    )


def _suits(tensor: Tensor, param: Tensor, dtype: torch.dtype) -> bool:
    if (tensor.dtype, tensor.shape, tensor.device) != (dtype, param.shape, param.device):
        return False
    return is_laid_out_like(local(tensor), local(param)) or not is_flat(local(param))


def _copy_for(param: Tensor, name: str, tensor: Tensor, dtype: torch.dtype) -> Tensor:
    if tensor.shape != param.shape:
        raise TalwegError(
            f"the optimizer's {name!r} has shape {tuple(tensor.shape)}, "
            f"but its parameter has shape {tuple(param.shape)}"
        )
    return torch.empty_like(param, dtype=dtype).copy_(tensor)


def _refuse_capture() -> None:
    if is_capturing():
        raise TalwegError(
            "take one step before capturing a CUDA graph, "
            "or every replay would set up the optimizer's state again"
        )
