"""Runs a traced program as `torch._foreach_*` calls, much as one would write them by hand.

A rule's arithmetic, taken literally, makes a new tensor for every `*` and `+`. Here a product
joins the sum that uses it, and a result overwrites an operand that nothing reads again.
"""

import math
import operator
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from talweg.compiling.tracing import Instruction, Operand, Program, trace
from talweg.rules import operations
from talweg.torch.update_spec import UpdateSpec

_OPERATORS = {"+": "add", "-": "sub", "*": "mul", "/": "truediv", "negative": "neg"}
_COMPARISONS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}
_FUNCTIONS = {"magnitude": "abs", "power": "pow", "/": "div"}
_ONE_AT_A_TIME = {"where", *_COMPARISONS.values()}  # torch has no foreach form of these.
_SCALE_KEYWORDS = {"add": "alpha", "addcmul": "value", "addcdiv": "value"}


class Call(NamedTuple):
    result: str
    function: str
    operands: tuple[Operand, ...]
    scale: tuple[Operand, ...] = ()
    """The factors of its `alpha` or `value`."""
    in_place: bool = False
    frees: frozenset[Operand] = frozenset()


def coefficients(spec: UpdateSpec, step: float, settings: Sequence[float]) -> dict[Operand, Any]:
    """All that is the same for every element."""
    program, on_numbers, _ = translated(spec)
    values: dict[Any, Any] = dict(zip(program.settings, settings, strict=True), step=step)
    for result, operation, operands in on_numbers:
        name = _OPERATORS.get(operation) or _COMPARISONS.get(operation)
        function = getattr(operator, name) if name else getattr(operations, operation)
        values[result] = function(*[values.get(x, x) for x in operands])
    return values


def run(
    spec: UpdateSpec, held: Sequence[list[Tensor]], g: list[Tensor], numbers: dict[Operand, Any]
) -> list[list[Tensor]]:
    """The new held values. Where possible they are the old ones, overwritten."""
    program, _, calls = translated(spec)
    values = dict(numbers)
    values.update(zip((*program.held, "g"), (*held, g), strict=True))
    for result, function, operands, scale, in_place, frees in calls:
        arguments = [values.get(x, x) for x in operands]
        if function in _ONE_AT_A_TIME:
            values[result] = _one_at_a_time(function, arguments, g)
        else:
            factor = math.prod([values.get(x, x) for x in scale])
            keywords = {_SCALE_KEYWORDS[function]: factor} if scale else {}
            made = getattr(torch, f"_foreach_{function}{'_' * in_place}")(*arguments, **keywords)
            values[result] = arguments[0] if in_place else list(made)
        for name in frees:
            del values[name]
    return [values[result] for result in program.results]


def _one_at_a_time(function: str, arguments: list[Any], like: list[Tensor]) -> list[Tensor]:
    first, *others = arguments
    if not isinstance(first, list):  # Only the others may be numbers.
        first = like[0].new_full((), first, dtype=torch.bool if function == "where" else None)
    columns = [x if isinstance(x, list) else [x] * len(like) for x in (first, *others)]
    return list(map(getattr(torch, function), *columns))


@cache
def translated(spec: UpdateSpec) -> tuple[Program, list[Instruction], list[Call]]:
    """The program, its instructions on numbers, and the calls that replace all the others."""
    sizes = len(spec.program.held), len(spec.program.settings)
    program = trace(spec.bind, *sizes, own=("magnitude", "sign", "maximum"))
    joiner = _Joiner(program)
    calls = [call for x in joiner.on_tensors.values() for call in joiner.calls(*x)]
    return program, list(joiner.on_numbers.values()), _in_place(_needed(calls, program), program)


class _Joiner:
    def __init__(self, program: Program) -> None:
        self.on_numbers: dict[Operand, Instruction] = {}
        self.on_tensors: dict[Operand, Instruction] = {}
        self._tensors: set[Operand] = {"g", *program.held}
        self._uses = Counter(program.results)
        for instruction in (*program.once, *program.each):
            self._uses.update(instruction.operands)
            if self._tensors.isdisjoint(instruction.operands):
                self.on_numbers[instruction.result] = instruction
            else:
                self.on_tensors[instruction.result] = instruction
                self._tensors.add(instruction.result)

    def calls(self, result: str, operation: str, operands: tuple[Operand, ...]) -> list[Call]:
        """torch wants a tensor as the first operand."""
        if operation in ("+", "-") and self._tensors.issuperset(operands):
            return [self._sum(result, operands[0], operands[1], -1.0 if operation == "-" else 1.0)]
        if operands[0] not in self._tensors:
            if operation in ("-", "/"):
                inverse, then = ("neg", "add") if operation == "-" else ("reciprocal", "mul")
                first = Call(f"{result}'", inverse, operands[1:])
                return [first, Call(result, then, (first.result, operands[0]))]
            if operation in ("+", "*", "maximum"):
                operands = operands[::-1]
        names = _OPERATORS | _COMPARISONS | _FUNCTIONS
        return [Call(result, names.get(operation, operation), operands)]

    def _sum(self, result: str, x: Operand, y: Operand, sign: float) -> Call:
        y, scale = self._unscaled(y)
        operation, operands = self._making(y)
        if operation in ("*", "/") and self._tensors.issuperset(operands):
            a, of_a = self._unscaled(operands[0])
            b, of_b = self._unscaled(operands[1]) if operation == "*" else (operands[1], ())
            function = "addcmul" if operation == "*" else "addcdiv"
            return Call(result, function, (x, a, b), (sign, *scale, *of_a, *of_b))
        old, memory = self._unscaled(x)
        weight = self.on_numbers.get(scale[0]) if len(scale) == 1 and sign > 0 else None
        if weight and (weight.operation, weight.operands) == ("-", (1.0, *memory)):
            return Call(result, "lerp", (old, y, weight.result))
        return Call(result, "add", (x, y), (sign, *scale))

    def _unscaled(self, x: Operand) -> tuple[Operand, tuple[Operand, ...]]:
        """`x` as a tensor and the numbers that multiply it."""
        operation, operands = self._making(x)
        if operation == "negative" or (operation == "-" and operands[0] == 0):
            operation, operands = "*", (-1.0, operands[-1])
        if operation != "*" or self._tensors.issuperset(operands):
            return x, ()
        number, tensor = sorted(operands, key=self._tensors.__contains__)
        tensor, scale = self._unscaled(tensor)
        return tensor, (number, *scale)

    def _making(self, x: Operand) -> tuple[str, tuple[Operand, ...]]:
        """How a tensor is made, if only one instruction reads it."""
        return self.on_tensors[x][1:] if x in self.on_tensors and self._uses[x] == 1 else ("", ())


def _needed(calls: list[Call], program: Program) -> list[Call]:
    """Those that the results depend on, each with the tensors that it is the last to read."""
    tensors = {*program.held, *(call.result for call in calls)}
    live, needed = set(program.results), []
    for call in reversed(calls):
        if call.result in live:
            needed.append(call._replace(frees=frozenset(call.operands).difference(live) & tensors))
            live.update(call.operands)
    return needed[::-1]


def _in_place(calls: list[Call], program: Program) -> list[Call]:
    """A held value may be overwritten only on the way to the result that will be stored there."""
    bound_for = dict(zip(program.results, program.stored, strict=False))
    for call in reversed(calls):
        if call.result in bound_for:
            bound_for.setdefault(call.operands[0], bound_for[call.result])
    lies_in: dict[Operand, str] = {name: name for name in program.held}
    marked = []
    for call in calls:
        first, home = call.operands[0], lies_in.get(call.operands[0])
        writable = first in call.frees and home in (None, bound_for.get(call.result))
        if writable and call.function not in _ONE_AT_A_TIME:
            call = call._replace(in_place=True)
            if home:
                lies_in[call.result] = home
        marked.append(call)
    return marked
