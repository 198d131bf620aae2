"""Stochastic rounding and the 8-bit format, as pure functions that every back end runs.

An 8-bit code is the top of a float32: 3 bits of mantissa, and an exponent that counts down from
the largest in its block. A signed code spans 16 powers of two. An unsigned one, for squares, spans
32, which is the same range of gradients. The scale of a block is a power of two, as in the
microscaling formats. So a change of scale moves no value, and a slow average does not drift.

Integers wrap around. Codes and scales are worked on as int16, which halves the instructions, and
all else as int32.
"""

from typing import Any, NamedTuple, Protocol

BLOCK = 64
"""The elements that share a scale and a random draw."""

_GOLDEN = 0x9E3779B9 - 2**32
_NAN = 0x7FC00000
_DROPPED = {"float16": 13, "bfloat16": 16, "int8": 20, "uint8": 20}
"""How many of a float32's lowest bits each type lacks."""
_TOP_EXPONENT = {"int8": 15, "uint8": 31}
# The upper half of a float32 has a sign, 8 bits of exponent and 7 of mantissa. A code keeps 3.
_SIGN, _MANTISSA, _UNUSED = -(2**15), 7, 4


class Operations(Protocol):
    """What a back end supplies."""

    def as_bits(self, x: Any) -> Any:
        """The bits of `x` as a float32."""

    def as_float(self, bits: Any) -> Any:
        """The reverse."""

    def upper_half(self, bits: Any) -> Any:
        """Of an int32, as an int16."""

    def from_upper_half(self, half: Any) -> Any:
        """The reverse, with zeros below."""

    def block_maximum(self, x: Any) -> Any: ...

    def where(self, condition: Any, if_true: Any, if_false: Any) -> Any: ...


class Format(NamedTuple):
    """How a weight or a tensor of its state is stored."""

    dtype: str
    stochastic: bool = False

    @property
    def is_narrow(self) -> bool:
        return self.dtype in _DROPPED

    @property
    def is_quantized(self) -> bool:
        """If so, the tensor is flat: the codes, and then a byte of scale for each block."""
        return self.dtype in _TOP_EXPONENT


class Noise(NamedTuple):
    """Uniform random bits for each element, from counters alone.

    They are a hash for its block, xor a multiple of the golden ratio for its lane. So they are
    independent from step to step, spread evenly within a block, and cost one instruction.
    """

    of_block: Any
    of_lane: Any

    @classmethod
    def at(cls, seed: Any, step: Any, block: Any, lane: Any) -> "Noise":
        return cls(_hash(_hash(seed * _GOLDEN + step) + block), lane * _GOLDEN)

    def bits(self, count: int) -> Any:
        return _top(self.of_block, count) ^ _top(self.of_lane, count)


NEAREST = Noise(-(2**31), 0)
"""Always one half, which rounds to the nearest."""


def rounded(operations: Operations, x: Any, dtype: str, noise: Noise) -> Any:
    """`x` as one of its two neighbours in a 16-bit type, with a mean of `x` over the noise."""
    dropped = _DROPPED[dtype]
    bits = (operations.as_bits(x) + noise.bits(dropped)) & -(1 << dropped)
    return operations.as_float(operations.where(x != x, _NAN, bits))  # A NaN's bits may overflow.


def encode(operations: Operations, x: Any, dtype: str, noise: Noise) -> tuple[Any, Any]:
    """The codes and the blocks' scales, to be cut to their lowest bytes."""
    half = operations.upper_half(operations.as_bits(x) + noise.bits(_DROPPED[dtype]))
    size = half & ~_SIGN
    largest = operations.block_maximum(size) >> _MANTISSA
    scale = _not_negative(operations, largest - _TOP_EXPONENT[dtype])
    code = _not_negative(operations, size - (scale << _MANTISSA)) >> _UNUSED
    return (code | ((half >> 8) & -128) if dtype == "int8" else code), scale


def decode(operations: Operations, code: Any, scale: Any, dtype: str) -> Any:
    """Below its block's range a signed value is 0, and a square is the least in the range.

    Either way a step shrinks. A square of 0 would make it explode.
    """
    half, offset = code << _UNUSED, (scale & 255) << _MANTISSA
    if dtype == "uint8":
        half = half + offset
    else:
        size = 127 << _UNUSED
        half = operations.where((half & size) != 0, (half & (_SIGN | size)) + offset, 0)
    return operations.as_float(operations.from_upper_half(half))


def _hash(x: Any) -> Any:
    """The finaliser of MurmurHash3."""
    x = (x ^ _top(x, 16)) * (0x85EBCA6B - 2**32)
    x = (x ^ _top(x, 19)) * (0xC2B2AE35 - 2**32)
    return x ^ _top(x, 16)


def _top(x: Any, count: int) -> Any:
    """The highest bits. `>>` alone would repeat the sign."""
    return (x >> (32 - count)) & ((1 << count) - 1)


def _not_negative(operations: Operations, x: Any) -> Any:
    return operations.where(x > 0, x, 0)
