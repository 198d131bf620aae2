"""The numba back end: one vectorised pass over all tensors, on torch's own threads."""

import ctypes
import inspect
import platform
import sys
from functools import cache
from pathlib import Path
from typing import Any

import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target

from talweg.arrays import Integers
from talweg.compiling import lanes
from talweg.compiling.intrinsics import intrinsic, pointer_to_double
from talweg.compiling.kernels import INGREDIENT, c_address, called_from_c, kernel, specialise
from talweg.torch import quantization
from talweg.torch.backends import table as columns
from talweg.torch.backends.block import Inputs, block_program
from talweg.torch.backends.table import (
    COUNTER,
    GRADIENT,
    HELD,
    SEED,
    SIZE,
    START,
    STEP,
    STOP,
    Kind,
    LateSetting,
    Launch,
)

BLOCK = quantization.BLOCK
_BLOCKS_A_THREAD = 2048  # With fewer, waking a thread costs more than it saves.
_AHEAD = 16 * BLOCK  # A block's code is too long for the processor to see the next loads coming.
_SOURCES = [inspect.getsource(module) for module in (lanes, columns, sys.modules[__name__])]

WIDTH: int = INGREDIENT
update_elements: Any = INGREDIENT


def obstacle(kind: Kind) -> str | None:
    if kind.device.type != "cpu":
        return f"numba needs tensors on the CPU, not on {kind.device}"
    if "float16" in (kind.weight_type, kind.gradient_type):
        # LLVM would call conversion routines instead, which numba does not link.
        features = cpu_target.target_context.codegen().magic_tuple()[2]
        if "+f16c" not in features and platform.machine() not in ("aarch64", "arm64"):
            return "this processor has no float16 instructions"
    return None


def prepare(kind: Kind, table: Integers) -> Launch:
    parallel_for, update_blocks = _parallel_for(), _compiled(kind)
    blocks, address = int(table[-1, STOP]), table.ctypes.data

    def launch(late: list[LateSetting]) -> None:
        for rows, column, value in late:
            table.view("float64")[rows, column] = value.item()
        _advance(table)
        if parallel_for(0, blocks, _BLOCKS_A_THREAD, update_blocks, address):
            raise RuntimeError("torch's thread pool failed during an optimizer step")

    return launch


@cache
def _parallel_for() -> Any:
    """From torch's stable C interface. A pool of our own would compete with torch's as it spins."""
    name = {"win32": "torch_cpu.dll", "darwin": "libtorch_cpu.dylib"}.get(sys.platform)
    path = Path(torch.__file__).parent / "lib" / (name or "libtorch_cpu.so")
    function = ctypes.CDLL(str(path) if path.exists() else path.name).torch_parallel_for
    function.argtypes = [ctypes.c_int64] * 3 + [ctypes.c_void_p] * 2
    return function


@cache
def _compiled(kind: Kind) -> int:
    update = specialise(_update_blocks, WIDTH=kind.width, update_elements=_loop(kind))
    return c_address(update, "void(int64, int64, CPointer(int64))")


@kernel
def _advance(table: Integers) -> None:
    for row in range(len(table)):
        if table[row, COUNTER]:
            counter = pointer_to_double(table[row, COUNTER])
            counter[0] += 1
            table[row, STEP] = counter[0]


@called_from_c
def _update_blocks(start: int, stop: int, cells: Any) -> None:
    row = 0
    while start < stop:
        if start < cells[row + STOP]:
            first = (start - cells[row + START]) * BLOCK
            last = min((stop - cells[row + START]) * BLOCK, cells[row + SIZE])
            update_elements(cells, row, first, last)
            start = cells[row + STOP]
        row += WIDTH


def _loop(kind: Kind) -> Any:
    """An intrinsic that updates a range of the elements of one row's tensors."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        cells, row, first, last = arguments
        _write_loop(kind, builder, builder.gep(cells, [row]), first, last)

    def update_elements(_: Any, cells: Any, row: Any, first: Any, last: Any) -> Any:
        return types.none(cells, types.int64, types.int64, types.int64), generate

    loop: Any = intrinsic(prefer_literal=True)(update_elements)
    loop.made_from = (block_program(kind), kind.formats, kind.gradient_type, _SOURCES)
    return loop


def _write_loop(kind: Kind, builder: Any, row: Any, first: Any, last: Any) -> None:
    program, whole = block_program(kind), first.type
    double = ir.DoubleType()

    def cell(column: int, offset: Any = None) -> Any:
        return builder.load(builder.gep(row, [builder.add(whole(column), offset or whole(0))]))

    scalar, step = lanes.Lanes(builder, "float64", 1), cell(STEP)
    scalars = {"step": scalar.spread(builder.sitofp(step, double))}
    for column, name in enumerate(program.settings, kind.first_setting):
        scalars[name] = scalar.spread(builder.bitcast(cell(column), double))
    scalar.run(program.once, scalars)

    vector = lanes.Lanes(builder, kind.precision, BLOCK)
    values = {
        name: vector.spread(builder.extract_element(scalars[name], whole(0)))
        for name in program.coefficients
    }
    gradient, ring = cell(GRADIENT), kind.spec.program.history
    fixed = len(kind.formats) - ring
    addresses = [cell(HELD + index) for index in range(fixed)]
    for age in range(1, ring + 1):
        slot = builder.urem(builder.add(step, whole(ring - age)), whole(ring))
        addresses.append(cell(HELD + fixed, slot))
    places = list(zip(addresses, kind.formats, strict=True))
    names, size = Inputs.of(program.held), cell(SIZE)
    values[names.lane] = vector.indices()
    values[names.seed], values[names.count] = map(vector.spread_integer, (cell(SEED), step))

    def update(index: Any, left: Any = None) -> None:
        mask = None if left is None else vector.first(left)
        block = builder.udiv(index, whole(BLOCK))
        to_scale = builder.add(size, block)
        values[names.block] = vector.spread_integer(block)
        values[names.left] = vector.spread_integer(left or whole(BLOCK))
        values["g"] = vector.load(gradient, index, kind.gradient_type, mask)
        for name, scale, (address, held) in zip(names.stored, names.scales, places, strict=True):
            values[name] = vector.load(address, index, held.dtype, mask)
            if held.is_quantized:
                values[scale] = vector.load_byte(builder.add(address, to_scale))
        if left is None:
            ahead = builder.add(index, whole(_AHEAD))
            vector.prefetch(gradient, ahead, kind.gradient_type)
            for address, held in places:
                vector.prefetch(address, ahead, held.dtype)
        vector.run(program.each, values)
        results = (vector.value(result, values) for result in program.results)
        # The newest entry of the ring replaces its oldest.
        for address, held in [*places[:fixed], places[-1]]:
            value, scale = next(results), next(results)
            vector.store(value, address, index, held.dtype, mask)
            if held.is_quantized:
                vector.store_byte(scale, builder.add(address, to_scale))

    rest = builder.urem(last, whole(BLOCK))
    tail = builder.sub(last, rest)
    with cgutils.for_range_slice(builder, first, tail, whole(BLOCK)) as (index, _):
        update(index)
    with builder.if_then(builder.icmp_signed("!=", rest, whole(0))):
        update(tail, rest)
