"""The Triton back end: one launch over the blocks of all tensors, after a tiny one over the rows.

Nothing here waits for the card, and everything may be captured in a CUDA graph.
"""

from functools import cache, partial
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from talweg.arrays import Integers
from talweg.torch import quantization
from talweg.torch.backends import gpu_kernels, gpu_source
from talweg.torch.backends.block import block_program
from talweg.torch.backends.table import STOP, Kind, LateSetting, Launch
from talweg.torch.state import is_capturing

BLOCK = 1024
_INLINE_BYTES = 2**16
"""CUDA puts a copy of this size from ordinary memory into its queue, and does not wait."""


def obstacle(kind: Kind) -> str | None:
    if triton.knobs.runtime.interpret != (kind.device.type == "cpu"):
        return f"Triton needs CUDA tensors, or CPU ones in its interpreter, not {kind.device} ones"
    try:  # Triton also needs a C compiler, and a card that it knows. An empty block tries both.
        table = np.zeros((1, kind.width), np.int64)
        table[0, STOP] = 1
        with np.errstate(all="ignore"):
            prepare(kind, table)([])
    except Exception as error:
        return f"Triton failed with {type(error).__name__}: {error}"
    return None


def prepare(kind: Kind, table: Integers) -> Launch:
    device, blocks = kind.device, int(table[-1, STOP])
    for_advance, for_update = constants(kind)
    on_host, captured = torch.from_numpy(table), []
    cells = torch.empty_like(on_host, device=device)
    coefficients = cells.new_empty(
        (len(table), for_update["COEFFICIENTS"]), dtype=getattr(torch, kind.precision)
    )

    def upload() -> None:
        source, capturing = on_host, is_capturing()
        if cells.is_cuda and (capturing or table.nbytes > _INLINE_BYTES):
            source = torch.empty_like(on_host, device="cpu", pin_memory=True).copy_(on_host)
            if capturing:
                captured.append(source)  # Every replay copies from it again.
        cells.copy_(source, non_blocking=True)

    with torch.cuda.device_of(cells):  # type: ignore[no-untyped-call]
        upload()
        stops, every_block = cells[:, STOP].contiguous(), torch.arange(blocks, device=device)
        row_of_block = torch.searchsorted(stops, every_block, right=True, out_int32=True)
        kernels = [_bound(gpu_kernels.advance, len(table), [cells, coefficients], for_advance)]
        if blocks:
            arrays = [cells, coefficients, row_of_block]
            kernels.append(_bound(gpu_kernels.update, blocks, arrays, for_update))

    def launch(late: list[LateSetting]) -> None:
        with torch.cuda.device_of(cells):  # type: ignore[no-untyped-call]
            upload()
            for rows, column, value in late:
                cells.view(torch.float64)[rows, column].copy_(value.reshape(()))
            for kernel in kernels:
                kernel()

    return launch


def _bound(kernel: Any, programs: int, arrays: list[Tensor], fixed: dict[str, Any]) -> Any:
    """Triton takes several times as long to look a compiled kernel up as to launch it."""
    if triton.knobs.runtime.interpret:
        return partial(kernel[programs,], *arrays, **fixed)
    compiled = kernel.warmup(*arrays, grid=(programs,), **fixed)
    values = [fixed[name] for name in kernel.arg_names[len(arrays) :]]
    return partial(compiled[programs, 1, 1], *arrays, *values)


@cache
def constants(kind: Kind) -> tuple[dict[str, Any], dict[str, Any]]:
    """The compile-time arguments and options of `advance` and of `update`."""
    program, ring = block_program(kind), kind.spec.program.history
    shared = {
        "WIDTH": kind.width,
        "COEFFICIENTS": len(program.coefficients),
        "enable_fp_fusion": True,
    }
    return (
        {
            **shared,
            "ONCE": gpu_source.once(program),
            "FIRST_SETTING": kind.first_setting,
            "num_warps": 1,
        },
        {
            **shared,
            "EACH": gpu_source.each(program, kind.precision),
            "FIXED": len(kind.formats) - ring,
            "RING": ring,
            "TYPES": tuple(getattr(tl, held.dtype) for held in kind.formats),
            "G": getattr(tl, kind.gradient_type),
            "ROWS": BLOCK // quantization.BLOCK,
            # 4 elements a thread keep the registers few. With no state, 8 keep the memory busy.
            "num_warps": 8 if kind.spec.state else 4,
        },
    )
