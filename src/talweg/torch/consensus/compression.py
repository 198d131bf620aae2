"""Changes of weights in 8 or 4 bits: multiples of a scale that each block of them shares."""

import torch
from torch import Tensor

BLOCK = 128


def packed(blocks: Tensor, bits: int) -> Tensor:
    """Each row of `BLOCK` numbers as a row of bytes: a bfloat16 scale, and the codes."""
    levels = 2 ** (bits - 1) - 1
    scales = (blocks.abs().amax(-1, keepdim=True) / levels).bfloat16()
    codes = (blocks / scales).nan_to_num_(0).round_().clamp_(-levels, levels).add_(levels).byte()
    if bits == 4:
        codes = codes[..., ::2] | codes[..., 1::2] << 4
    return torch.cat([scales.view(torch.uint8), codes], -1)


def unpacked(rows: Tensor, bits: int) -> Tensor:
    scales, codes = rows[..., :2].contiguous().view(torch.bfloat16), rows[..., 2:]
    if bits == 4:
        codes = torch.stack([codes & 15, codes >> 4], -1).flatten(-2)
    return codes.float().sub_(2 ** (bits - 1) - 1).mul_(scales)
