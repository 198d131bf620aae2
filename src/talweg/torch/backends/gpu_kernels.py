"""The Triton kernels, for any rule. `table.py` describes their table."""

# Triton gives annotations a meaning of its own, so these functions cannot carry Python's.
# mypy: ignore-errors

import triton
import triton.language as tl

from talweg.torch import quantization
from talweg.torch.backends import table

START, SIZE = tl.constexpr(table.START), tl.constexpr(table.SIZE)
COUNTER, STEP = tl.constexpr(table.COUNTER), tl.constexpr(table.STEP)
GRADIENT, HELD = tl.constexpr(table.GRADIENT), tl.constexpr(table.HELD)
SEED, LANES = tl.constexpr(table.SEED), tl.constexpr(quantization.BLOCK)


@triton.jit
def advance(
    cells,
    coefficients,
    ONCE: tl.constexpr,
    WIDTH: tl.constexpr,
    FIRST_SETTING: tl.constexpr,
    COEFFICIENTS: tl.constexpr,
):
    """For one tensor: count the step, and work out the coefficients that its blocks share."""
    number = tl.program_id(0)
    row = cells + number * WIDTH
    address = tl.load(row + COUNTER)
    counter = address.to(tl.pointer_type(tl.float64))
    step = tl.load(counter, mask=address != 0, other=0.0) + 1.0
    tl.store(counter, step, mask=address != 0)
    tl.store(row + STEP, step.to(tl.int64))
    settings = (row + FIRST_SETTING).to(tl.pointer_type(tl.float64))
    ONCE(step, settings, coefficients + number * COEFFICIENTS)


@triton.jit
def update(
    cells,
    coefficients,
    row_of_block,
    EACH: tl.constexpr,
    WIDTH: tl.constexpr,
    COEFFICIENTS: tl.constexpr,
    FIXED: tl.constexpr,
    RING: tl.constexpr,
    TYPES: tl.constexpr,
    G: tl.constexpr,
    ROWS: tl.constexpr,
):
    """Update one tile of one tensor. Each of its `ROWS` is a block of the 8-bit format."""
    number = tl.load(row_of_block + tl.program_id(0))
    row = cells + number * WIDTH
    first = (tl.program_id(0) - tl.load(row + START)) * (ROWS * LANES)
    left = tl.load(row + SIZE) - first

    gradient = tl.load(row + GRADIENT)
    addresses = ()
    for index in tl.static_range(FIXED):
        addresses += (tl.load(row + HELD + index),)
    for age in tl.static_range(1, RING + 1):
        addresses += (tl.load(row + HELD + FIXED + (tl.load(row + STEP) + RING - age) % RING),)
    bits = gradient
    for index in tl.static_range(FIXED + RING):
        bits |= addresses[index]

    shared = coefficients + number * COEFFICIENTS
    # Loads are 16 bytes wide only if they are unmasked and known to be aligned.
    if (left >= ROWS * LANES) & (bits % 16 == 0):
        _tile(row, addresses, gradient, shared, first, None, EACH, FIXED, TYPES, G, ROWS)
    else:
        count = tl.minimum(left, ROWS * LANES).to(tl.int32)
        _tile(row, addresses, gradient, shared, first, count, EACH, FIXED, TYPES, G, ROWS)


@triton.jit
def _tile(
    row,
    addresses,
    gradient,
    coefficients,
    first,
    left,
    EACH: tl.constexpr,
    FIXED: tl.constexpr,
    TYPES: tl.constexpr,
    G: tl.constexpr,
    ROWS: tl.constexpr,
):
    """`left` is the number of elements in the tile, or None if it is full and aligned."""
    precision: tl.constexpr = coefficients.dtype.element_ty
    rows, lane = tl.arange(0, ROWS)[:, None], tl.arange(0, LANES)[None, :]
    block = first // LANES + rows
    if left is None:
        left_in_row, mask, row_mask = LANES, None, None
    else:
        left_in_row = left - rows * LANES
        mask, row_mask = lane < left_in_row, left_in_row > 0
    to_scale = tl.load(row + SIZE) + block

    stored, scales = (), ()
    for index in tl.static_range(len(addresses)):
        values = tl.load(_elements(addresses[index], first, mask, TYPES[index], ROWS), mask=mask)
        if values.dtype.is_int():
            scale = tl.load(addresses[index].to(tl.pointer_type(tl.uint8)) + to_scale, row_mask)
            stored += (values.to(tl.int16),)
            scales += (scale.to(tl.int16),)
        else:
            stored += (values.to(precision),)
            scales += (rows,)  # Nothing reads it.
    g = tl.load(_elements(gradient, first, mask, G, ROWS), mask=mask).to(precision)
    seed, count = tl.load(row + SEED).to(tl.int32), tl.load(row + STEP).to(tl.int32)
    results = EACH(
        stored, scales, seed, count, block.to(tl.int32), lane, left_in_row, g, coefficients
    )
    if stored[len(addresses) - 1].dtype.is_int():
        tl.debug_barrier()  # Many threads read a scale, and one writes it.
    for index in tl.static_range(FIXED + 1):
        # The newest entry of the ring replaces its oldest.
        address = addresses[index if index < FIXED else len(addresses) - 1]
        place = _elements(address, first, mask, TYPES[index], ROWS)
        values = results[2 * index]
        if values.dtype.is_int():
            scale = results[2 * index + 1]
            tl.store(address.to(tl.pointer_type(tl.uint8)) + to_scale, scale, row_mask)
        elif place.dtype.element_ty.primitive_bitwidth < 32:
            values = values.to(tl.float32)
        tl.store(place, values, mask=mask)


@triton.jit
def _elements(address, first, mask, TYPE: tl.constexpr, ROWS: tl.constexpr):
    start = address.to(tl.pointer_type(TYPE)) + first
    if mask is None:
        start = tl.multiple_of(start, 16)
    return start + (tl.arange(0, ROWS)[:, None] * LANES + tl.arange(0, LANES)[None, :])
