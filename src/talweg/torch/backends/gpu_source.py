"""Spells a traced program as two Triton functions. Triton compiles only from source text."""

import hashlib
import linecache
from collections.abc import Iterable
from typing import Any

import triton
import triton.language as tl

from talweg.compiling.tracing import Instruction, Program
from talweg.torch.backends.block import Inputs

_SPELLINGS = {
    "negative": "-{}",
    "exp": "tl.exp({})",
    "power": "tl.exp(tl.log({}) * {})",
    "where": "tl.where({}, {}, {})",
    "as_bits": "{}.to(tl.float32).to(tl.int32, bitcast=True)",
    "upper_half": "({} >> 16).to(tl.int16)",
    "from_upper_half": "{}.to(tl.int32) << 16",
    "block_maximum": "tl.max({}, 1, keep_dims=True).to(tl.int16)",
    "magnitude": "tl.abs({})",
    "sign": "tl.where({0} > 0, 1.0, tl.where({0} < 0, -1.0, 0.0))",
}
# In float32, tl.sqrt is approximate and flushes small numbers to zero.
_ROOTS = {"float32": "tl.sqrt_rn({})", "float64": "tl.sqrt({})"}


def once(program: Program) -> Any:
    """`function(step, settings, coefficients)` reads from one pointer and writes to the other."""
    lines = [f"{name} = tl.load(settings + {at})" for at, name in enumerate(program.settings)]
    lines += _spelled(program.once, "float64")
    lines += [f"tl.store(coefficients + {at}, {x})" for at, x in enumerate(program.coefficients)]
    return _function("step, settings, coefficients", lines)


def each(program: Program, precision: str) -> Any:
    """A function of `block.Inputs`, the gradient and a pointer to the coefficients."""
    stored, scales, *others = Inputs.of(program.held)
    lines = [f"{name} = stored[{at}]" for at, name in enumerate(stored)]
    lines += [f"{name} = scales[{at}]" for at, name in enumerate(scales)]
    lines += [f"{x} = tl.load(coefficients + {at})" for at, x in enumerate(program.coefficients)]
    lines += _spelled(program.each, precision)
    lines.append(f"return ({', '.join(map(str, program.results))},)")
    return _function(f"stored, scales, {', '.join(others)}, g, coefficients", lines)


def _spelled(instructions: Iterable[Instruction], precision: str) -> Iterable[str]:
    spellings = {**_SPELLINGS, "sqrt": _ROOTS[precision]}
    spellings["as_float"] = f"{{}}.to(tl.float32, bitcast=True).to(tl.{precision})"
    for result, operation, operands in instructions:
        yield f"{result} = {spellings.get(operation, f'{{}} {operation} {{}}').format(*operands)}"


def _function(parameters: str, body: list[str]) -> Any:
    name = "rule_" + hashlib.sha256(repr(body).encode()).hexdigest()[:12]
    lines = [f"def {name}({parameters}):\n", *(f"    {line}\n" for line in body)]
    source, file = "".join(lines), f"<talweg {name}>"
    linecache.cache[file] = (len(source), None, lines, file)
    names: dict[str, Any] = {"__name__": __name__, "tl": tl}
    exec(compile(source, file, "exec"), names)
    return triton.jit(names[name])
