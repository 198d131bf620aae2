"""The Triton kernels, for any rule. `table.py` describes their table."""

# Triton gives annotations a meaning of its own, so these functions cannot carry Python's.
# mypy: ignore-errors

import triton
import triton.language as tl

from talweg.torch.backends import table

START, SIZE = tl.constexpr(table.START), tl.constexpr(table.SIZE)
COUNTER, STEP = tl.constexpr(table.COUNTER), tl.constexpr(table.STEP)
GRADIENT, HELD = tl.constexpr(table.GRADIENT), tl.constexpr(table.HELD)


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
    WEIGHT: tl.constexpr,
    PAST: tl.constexpr,
    G: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Update one block of one tensor. `WEIGHT`, `PAST` (of the ring) and `G` are types."""
    number = tl.load(row_of_block + tl.program_id(0))
    row = cells + number * WIDTH
    first = (tl.program_id(0) - tl.load(row + START)) * BLOCK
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
    if (left >= BLOCK) & (bits % 16 == 0):
        _block(addresses, gradient, shared, first, None, EACH, FIXED, WEIGHT, PAST, G, BLOCK)
    else:
        mask = tl.arange(0, BLOCK) < left
        _block(addresses, gradient, shared, first, mask, EACH, FIXED, WEIGHT, PAST, G, BLOCK)


@triton.jit
def _block(
    addresses,
    gradient,
    coefficients,
    first,
    mask,
    EACH: tl.constexpr,
    FIXED: tl.constexpr,
    WEIGHT: tl.constexpr,
    PAST: tl.constexpr,
    G: tl.constexpr,
    BLOCK: tl.constexpr,
):
    precision: tl.constexpr = coefficients.dtype.element_ty
    places = (_elements(addresses[0], first, mask, WEIGHT, BLOCK),)
    for index in tl.static_range(1, len(addresses)):
        if index < FIXED:
            places += (_elements(addresses[index], first, mask, precision, BLOCK),)
        else:
            places += (_elements(addresses[index], first, mask, PAST, BLOCK),)
    held = ()
    for index in tl.static_range(len(addresses)):
        held += (tl.load(places[index], mask=mask).to(precision),)
    g = tl.load(_elements(gradient, first, mask, G, BLOCK), mask=mask).to(precision)
    results = EACH(held, g, coefficients)
    for index in tl.static_range(FIXED):
        tl.store(places[index], results[index], mask=mask)
    # The newest entry of the ring replaces its oldest.
    tl.store(places[len(addresses) - 1], results[FIXED], mask=mask)


@triton.jit
def _elements(address, first, mask, TYPE: tl.constexpr, BLOCK: tl.constexpr):
    start = address.to(tl.pointer_type(TYPE)) + first
    if mask is None:
        start = tl.multiple_of(start, 16)
    return start + tl.arange(0, BLOCK)
