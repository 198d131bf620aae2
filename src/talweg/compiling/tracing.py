"""Records what an update computes, as a list of instructions for a code generator.

The record separates what is the same for a whole tensor, such as Adam's bias corrections, from
what differs by element. The first part runs once in float64, where `1 - beta2` keeps its digits.
"""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, partialmethod
from typing import Any, NamedTuple

Operand = str | float
"""The name of an input or of an earlier instruction's result, or a constant.

A constant is an `int` only beside integers, and then has their width.
"""
Step = Callable[[Sequence[Any], Any, Any, Sequence[Any]], Sequence[Any]]
"""From the held values, the gradient, the step count and the settings to the new held values."""

COMPARISONS = {"<", "<=", ">", ">=", "==", "!="}
_FUNCTIONS = ("sqrt", "exp", "power", "where")


class Instruction(NamedTuple):
    result: str
    operation: str
    """An operator's symbol, `negative`, or a function of `rules.operations` or a back end."""
    operands: tuple[Operand, ...]


@dataclass(frozen=True)
class Program:
    settings: tuple[str, ...]
    once: tuple[Instruction, ...]
    """Reads `step` and the `settings`."""
    coefficients: tuple[str, ...]
    """The values that pass from the first part to the second."""
    held: tuple[str, ...]
    each: tuple[Instruction, ...]
    """Reads `g`, the `held` values and the `coefficients`."""
    results: tuple[Operand, ...]
    """The new held values."""

    @property
    def history(self) -> int:
        """How many of the last held values form a queue, each taking its predecessor's value.

        Kept as a ring, they cost one write a step. Any last value is a queue of one.
        """
        length = 1
        while length < len(self.held) - 1 and self.results[-length] == self.held[-length - 1]:
            length += 1
        return length

    @property
    def stored(self) -> tuple[str, ...]:
        """The held values that the first results replace. In the queue, that is the oldest."""
        return (*self.held[: -self.history], self.held[-1])


def trace(
    bind: Callable[[Mapping[str, Any]], Step],
    held: int,
    settings: int,
    own: Sequence[str] = (),
    integers: Container[int] = (),
) -> Program:
    """Record the step that `bind` makes. The back end's `own` operations are not taken apart.

    `integers` are the positions of the held values that are not floating-point.
    """
    tape = _Tape()
    inputs = tuple(_Value(tape, f"held{at}", False, at in integers) for at in range(held))
    options = tuple(_Value(tape, f"setting{index}", True) for index in range(settings))
    update = bind({name: partial(tape.record, name) for name in (*_FUNCTIONS, *own)})
    g, step = _Value(tape, "g", False), _Value(tape, "step", True)
    results = tuple(map(tape.for_elements, update(inputs, g, step, options)))
    return Program(
        tuple(value.name for value in options),
        tuple(tape.once),
        tuple(tape.coefficients),
        tuple(value.name for value in inputs),
        tuple(tape.each),
        results,
    )


class _Tape:
    def __init__(self) -> None:
        self.once: list[Instruction] = []
        self.each: list[Instruction] = []
        self.coefficients: dict[str, None] = {}

    def record(self, operation: str, *values: Any) -> "_Value":
        uniform = all(value.uniform for value in values if isinstance(value, _Value))
        if operation == "where" and not uniform and values[0].uniform:
            # A coefficient is a number, so a condition crosses over as one.
            flag = self.record("where", values[0], 1.0, 0.0)
            values = (_Value(self, str(self.for_elements(flag)), False) > 0, *values[1:])
        operands = tuple(map(_operand if uniform else self.for_elements, values))
        integer = any(value.integer for value in values if isinstance(value, _Value))
        if integer:
            operands = tuple(x if isinstance(x, str) else int(x) for x in operands)
        if operation in (*COMPARISONS, "as_float", "as_bits"):
            integer = operation == "as_bits"
        result = f"x{len(self.once) + len(self.each)}"
        (self.once if uniform else self.each).append(Instruction(result, operation, operands))
        return _Value(self, result, uniform, integer)

    def for_elements(self, value: Any) -> Operand:
        if isinstance(value, _Value) and value.uniform:
            self.coefficients[value.name] = None
        return _operand(value)


def _operand(value: Any) -> Operand:
    return value.name if isinstance(value, _Value) else float(value)


@dataclass(eq=False)
class _Value:
    tape: _Tape
    name: str
    uniform: bool
    integer: bool = False

    def _left(self, operation: str, *other: Any) -> Any:
        return self.tape.record(operation, self, *other)

    def _right(self, operation: str, other: Any) -> Any:
        return self.tape.record(operation, other, self)

    def __bool__(self) -> bool:
        raise TypeError("a rule cannot branch on a value: use `where`")

    __add__, __radd__ = partialmethod(_left, "+"), partialmethod(_right, "+")
    __sub__, __rsub__ = partialmethod(_left, "-"), partialmethod(_right, "-")
    __mul__, __rmul__ = partialmethod(_left, "*"), partialmethod(_right, "*")
    __truediv__, __rtruediv__ = partialmethod(_left, "/"), partialmethod(_right, "/")
    __lt__, __le__ = partialmethod(_left, "<"), partialmethod(_left, "<=")
    __gt__, __ge__ = partialmethod(_left, ">"), partialmethod(_left, ">=")
    __eq__, __ne__ = partialmethod(_left, "=="), partialmethod(_left, "!=")
    __and__, __or__ = partialmethod(_left, "&"), partialmethod(_left, "|")
    __lshift__, __rshift__ = partialmethod(_left, "<<"), partialmethod(_left, ">>")
    __xor__ = partialmethod(_left, "^")
    __neg__ = partialmethod(_left, "negative")
