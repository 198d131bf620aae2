"""What a fused kernel computes between its loads and its stores: decode, update, round, encode."""

from collections.abc import Mapping, Sequence
from functools import cache
from types import SimpleNamespace
from typing import Any, NamedTuple

from talweg.compiling.tracing import Program, Step, trace
from talweg.torch import quantization
from talweg.torch.backends.table import Kind


class Inputs(NamedTuple):
    """The held values of a block's program."""

    stored: Sequence[Any]
    """The weights and their state, as floating-point numbers or as codes."""
    scales: Sequence[Any]
    """One for each of those. Only the scales of codes are read."""
    seed: Any
    count: Any
    """Of steps."""
    block: Any
    """The block's number in its tensor."""
    lane: Any
    """The element's number in its block."""
    left: Any
    """Lanes from this one on lie beyond the tensor."""

    @classmethod
    def of(cls, held: Sequence[Any]) -> "Inputs":
        count = (len(held) - _COUNTERS) // 2
        return cls(held[:count], held[count:-_COUNTERS], *held[-_COUNTERS:])


_COUNTERS = len(Inputs._fields) - 2
_OWN = "as_bits", "as_float", "upper_half", "from_upper_half", "block_maximum", "magnitude", "sign"
"""What the fused back ends have instructions for."""


@cache
def block_program(kind: Kind) -> Program:
    """Its results are a value and a scale for each tensor that a step writes."""
    formats, rule = kind.formats, kind.spec.program

    def bind(functions: Mapping[str, Any]) -> Step:
        update, operations = kind.spec.bind(functions), SimpleNamespace(**functions)

        def take_step(held: Sequence[Any], g: Any, step: Any, settings: Sequence[Any]) -> Any:
            stored, scales, seed, count, block, lane, left = Inputs.of(held)
            values = [
                quantization.decode(operations, x, scale, held.dtype) if held.is_quantized else x
                for x, scale, held in zip(stored, scales, formats, strict=True)
            ]
            updated = update(values, g, step, settings)[: len(rule.stored)]
            random = quantization.Noise.at(seed, count, block, lane)
            results = []
            for x, held in zip(updated, formats, strict=False):
                noise, scale = random if held.stochastic else quantization.NEAREST, block
                if held.is_quantized:
                    inside = operations.where(lane < left, x, 0.0)
                    x, scale = quantization.encode(operations, inside, held.dtype, noise)
                elif held.is_narrow:
                    x = quantization.rounded(operations, x, held.dtype, noise)
                results += [x, scale]
            return results

        return take_step

    count = 2 * len(formats) + _COUNTERS
    integers = {at for at in range(count) if at >= len(formats) or formats[at].is_quantized}
    return trace(bind, count, len(rule.settings), _OWN, integers)
