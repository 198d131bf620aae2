"""Whether a tensor's memory is a flat run of numbers that a kernel may walk."""

import sys

import torch
from torch import Tensor

from talweg.errors import TalwegError


def is_distributed(tensor: Tensor) -> bool:
    module = sys.modules.get("torch.distributed.tensor")  # It is slow to import, and optional.
    return module is not None and isinstance(tensor, module.DTensor)


def local(tensor: Tensor) -> Tensor:
    """This rank's shard of a DTensor, or any other tensor itself."""
    return tensor.to_local() if is_distributed(tensor) else tensor  # type: ignore[attr-defined]


def real(tensor: Tensor) -> Tensor:
    """Complex numbers as pairs of real ones."""
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def is_ordinary(tensor: Tensor) -> bool:
    """False for a subclass that runs torch's operations in its own way."""
    return type(tensor).__torch_dispatch__ is Tensor.__torch_dispatch__


def has_memory(tensor: Tensor) -> bool:
    """False on other devices, for freed storage, and where a subclass or a lazy negation makes the
    values other than what is stored."""
    return (
        is_ordinary(tensor)
        and (tensor.is_cpu or tensor.is_cuda)
        and not tensor.is_neg()
        and (tensor.data_ptr() != 0 or tensor.numel() == 0)
    )


def is_flat(tensor: Tensor) -> bool:
    """True if the elements fill their memory, in any order of dimensions."""
    if tensor.is_contiguous():
        return True
    span = 1
    for stride, size in sorted(_walk(tensor)):
        if stride != span:
            return False
        span *= size
    return True


def extent(tensor: Tensor) -> int:
    """The bytes from its first element to the end of its last, with any gaps."""
    return tensor.itemsize * (1 + sum(stride * (size - 1) for stride, size in _walk(tensor)))


def is_laid_out_like(tensor: Tensor, other: Tensor) -> bool:
    return (
        tensor.shape == other.shape
        and tensor.device == other.device
        and (_walk(tensor) == _walk(other) or not tensor.numel())
    )


def check_shapes(gradient: Tensor, param: Tensor) -> None:
    if gradient.shape != param.shape:
        raise TalwegError(
            f"a parameter of shape {tuple(param.shape)} has a gradient of shape "
            f"{tuple(gradient.shape)}"
        )


def dense_gradient(gradient: Tensor, param: Tensor) -> Tensor:
    """The gradient as a strided tensor, sharded as its parameter is."""
    check_shapes(gradient, param)
    if gradient.layout != torch.strided:
        return gradient.to_dense()
    if is_distributed(param) and gradient.placements != param.placements:  # type: ignore[attr-defined]
        return gradient.redistribute(placements=param.placements)  # type: ignore[attr-defined]
    return gradient


def _walk(tensor: Tensor) -> list[tuple[int, int]]:
    """The stride and size of each dimension, but for those of size 1, whose stride is arbitrary."""
    return [pair for pair in zip(tensor.stride(), tensor.shape, strict=True) if pair[1] != 1]
