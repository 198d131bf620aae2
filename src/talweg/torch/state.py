"""A parameter's optimizer state: its formats, its place and its layout."""

from collections.abc import Container
from typing import Any

import torch
from torch import Tensor

from talweg.errors import TalwegError
from talweg.torch import storage
from talweg.torch.layout import is_distributed, is_flat, is_laid_out_like, local, real
from talweg.torch.quantization import Format
from talweg.torch.update_spec import MEAN, SQUARE, VARIANCE, UpdateSpec

State = dict[str, Any]

ORDER = "dim_order"
"""Codes follow the weights' order in memory. This key records it, in case it changes."""
_WIDENED = {torch.float16: torch.float32, torch.bfloat16: torch.float32}


def state_type(param: Tensor) -> torch.dtype:
    return _WIDENED.get(param.dtype, param.dtype)


def is_capturing() -> bool:
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()  # type: ignore[no-untyped-call]


def complete(state: State, param: Tensor, spec: UpdateSpec, initial: float) -> None:
    """Create what `spec` needs, and bring what exists in line with the parameter as it is now."""
    if spec.counts_steps and not _is_counter(state.get("step"), param):
        _refuse_capture()
        # torch's SGD counts nothing, but its buffer shows that the first step is over.
        begun = any(name in state for name in spec.state)
        state["step"] = _counter(state.get("step", begun), param)
    formats = _formats(param, spec)
    if all(name in state and _suits(state, name, param, x) for name, x in formats.items()):
        return
    _refuse_capture()
    _convert(state, param, spec, copy=False)
    for name in formats:
        if name not in state:
            value = complex(initial, initial) if param.is_complex() else initial
            values = torch.full_like(param, value, dtype=state_type(param))
            state[name] = _stored(values, param, formats[name])


def restored(saved: State, param: Tensor, spec: UpdateSpec, optional: Container[str]) -> State:
    """A copy of a checkpoint's entry. torch's loading would round it to the parameter's type."""
    # A flattened distributed checkpoint gives an empty dict for what it lacks.
    state = {name: value for name, value in saved.items() if value is not None and value != {}}
    if state.keys() - {"step"}:
        _convert(state, param, spec, copy=True)
        for name in spec.state:
            if name not in state and name not in optional:
                raise TalwegError(
                    f"the state dict has no {name!r} for a parameter that has {sorted(saved)}: "
                    "it was saved by another kind of optimizer"
                )
    for name in state.keys() - {"step", ORDER, *spec.state}:  # A wrapper's, or another variant's.
        if isinstance(state[name], Tensor):
            state[name] = state[name].to(param.device, copy=True)
    if "step" in state:
        state["step"] = _counter(state["step"], param)
    return state


def exported(state: State, param: Tensor, spec: UpdateSpec) -> State:
    """A checkpoint's entry. Any number of ranks can share out a bfloat16 DTensor, and not codes.

    Every code is a bfloat16 exactly.
    """
    if not (ORDER in state and is_distributed(param)):
        return state
    _convert(state := dict(state), param, spec._replace(state_bits=16), copy=False)
    return state


def _formats(param: Tensor, spec: UpdateSpec) -> dict[str, Format]:
    return dict(zip(spec.state, spec.formats(storage.name_of(param.dtype))[1:], strict=True))


def _convert(state: State, param: Tensor, spec: UpdateSpec, copy: bool) -> None:
    """Give the tensors that `state` has the formats of `spec`."""
    formats = _formats(param, spec)
    values = {
        name: _values(state, name, param)
        for name in formats
        if name in state and (copy or not _suits(state, name, param, formats[name]))
    }
    for old, new, sign in [(SQUARE, VARIANCE, -1), (VARIANCE, SQUARE, 1)]:
        if old in state and new in formats:
            mean = real(_values(state, MEAN, param)) if MEAN in state else 0
            values[new] = _values(state, old, param).clone()
            real(values[new]).add_(sign * mean**2).clamp_(min=0)
            del state[old]
    for name, x in state.items():  # Codes that an option has put out of use outlive their order.
        if ORDER in state and name not in (*formats, ORDER) and _holds_codes(x, param):
            state[name] = _values(state, name, param)
    state.update({name: _stored(x, param, formats[name]) for name, x in values.items()})
    state.pop(ORDER, None)
    if spec.state_bits == 8 and formats:
        order = storage.memory_order(_weight(param))
        state[ORDER] = torch.tensor(order, dtype=torch.uint8, device="cpu")


def _weight(param: Tensor) -> Tensor:
    return real(local(param.detach()))


def _holds_codes(x: Any, param: Tensor) -> bool:
    size = storage.quantized_size(_weight(param).numel())
    return isinstance(x, Tensor) and storage.is_quantized(x) and x.shape == (size,)


def _values(state: State, name: str, param: Tensor) -> Tensor:
    """A tensor of any format, in full precision and shaped like its parameter."""
    tensor = state[name]
    if ORDER in state and _holds_codes(tensor, param) and len(state[ORDER]) == _weight(param).ndim:
        values = torch.empty_like(param, dtype=state_type(param))
        _weight(values).copy_(storage.decoded(tensor, _weight(param), state[ORDER].tolist()))
        return values
    if param.is_complex() and tensor.shape == (*param.shape, 2):
        tensor = torch.view_as_complex(tensor.float().contiguous())
    if tensor.shape != param.shape:
        raise TalwegError(
            f"the optimizer's {name!r} has shape {tuple(tensor.shape)}, "
            f"but its parameter has shape {tuple(param.shape)}"
        )
    return torch.empty_like(param, dtype=state_type(param)).copy_(tensor)


def _stored(values: Tensor, param: Tensor, held: Format) -> Tensor:
    if held.is_quantized:
        return storage.encoded(_weight(values), held, _weight(param))
    return real(values).bfloat16() if held.is_narrow else values


def _suits(state: State, name: str, param: Tensor, held: Format) -> bool:
    tensor = state[name]
    if tensor.device != param.device or storage.name_of(tensor.dtype) != held.dtype:
        return False
    weight = _weight(param)
    if held.is_quantized:
        order = state[ORDER].tolist() if ORDER in state else None
        return _holds_codes(tensor, param) and order == storage.memory_order(weight)
    if real(tensor).shape != real(param).shape:
        return False
    return is_laid_out_like(_weight(tensor), weight) or not is_flat(weight)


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


def _refuse_capture() -> None:
    if is_capturing():
        raise TalwegError(
            "take one step before capturing a CUDA graph, "
            "or every replay would set up the optimizer's state again"
        )
