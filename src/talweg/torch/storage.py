"""Reads and writes the narrow formats with torch's own operations, as the fused kernels do."""

from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from talweg.torch import quantization
from talweg.torch.quantization import BLOCK, NEAREST, Format, Noise

OPERATIONS = SimpleNamespace(
    as_bits=lambda x: x.float().view(torch.int32),
    as_float=lambda bits: bits.view(torch.float32),
    upper_half=lambda bits: (bits >> 16).short(),
    from_upper_half=lambda half: half.int() << 16,
    block_maximum=lambda x: x.amax(1, keepdim=True),
    where=torch.where,
)


def name_of(dtype: torch.dtype) -> str:
    return str(dtype.to_real()).removeprefix("torch.")


def is_quantized(stored: Tensor) -> bool:
    return stored.dtype in (torch.int8, torch.uint8)


def quantized_size(elements: int) -> int:
    return elements + -(-elements // BLOCK)


def memory_order(weight: Tensor) -> list[int]:
    """Its dimensions, from the one that changes most slowly in memory."""
    return sorted(range(weight.ndim), key=weight.stride().__getitem__, reverse=True)


def noise_for(weight: Tensor, seed: int, step: Any) -> Noise:
    """A row for each block. `step` is a number, or a tensor that must stay on its device."""
    counters: Any = {"dtype": torch.int32, "device": weight.device}
    blocks = torch.arange(-(-weight.numel() // BLOCK), **counters)[:, None]
    count = step.long().int() if isinstance(step, Tensor) else _wrapped(int(step))
    seeds = torch.full((), seed, **counters)
    return Noise.at(seeds, count, blocks, torch.arange(BLOCK, **counters))


def decoded(stored: Tensor, weight: Tensor, order: list[int] | None = None) -> Tensor:
    """Codes as float32 in the shape of `weight`, or any other tensor itself."""
    if not is_quantized(stored):
        return stored
    codes, scales = stored[: weight.numel()].short(), stored[weight.numel() :].short()
    values = quantization.decode(OPERATIONS, _blocks(codes), scales[:, None], name_of(stored.dtype))
    return _shaped(values, weight, memory_order(weight) if order is None else order)


def encoded(values: Tensor, held: Format, weight: Tensor, noise: Noise = NEAREST) -> Tensor:
    """What to copy into a tensor of this format. Without noise, it rounds to the nearest."""
    if not held.is_narrow:
        return values
    order, draws = memory_order(weight), noise if held.stochastic else NEAREST
    blocks = _blocks(values.permute(order).reshape(-1))
    if not held.is_quantized:
        return _shaped(quantization.rounded(OPERATIONS, blocks, held.dtype, draws), weight, order)
    codes, scales = quantization.encode(OPERATIONS, blocks, held.dtype, draws)
    flat = torch.cat([codes.reshape(-1)[: weight.numel()], scales.reshape(-1)])
    return flat.to(getattr(torch, held.dtype))


def _blocks(flat: Tensor) -> Tensor:
    return pad(flat, (0, -len(flat) % BLOCK)).reshape(-1, BLOCK)


def _shaped(blocks: Tensor, weight: Tensor, order: list[int]) -> Tensor:
    values = blocks.reshape(-1)[: weight.numel()].reshape([weight.shape[at] for at in order])
    return values.permute([order.index(at) for at in range(weight.ndim)])


def _wrapped(count: int) -> int:
    return (count + 2**31) % 2**32 - 2**31
