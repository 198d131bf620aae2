"""Lowers traced instructions to LLVM's vector operations, for use inside a numba intrinsic.

Left to itself, numba widens float32 arithmetic to float64, has no 16-bit floats, and may not
vectorise a loop over seven pointers that it cannot tell apart.
"""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numpy.polynomial import Chebyshev, Polynomial

from talweg.compiling.intrinsics import prefetch_line
from talweg.compiling.tracing import COMPARISONS, Instruction, Operand

_I8, _I16, _I32, _I64 = map(ir.IntType, (8, 16, 32, 64))
# Each type in memory, and its name in LLVM's intrinsics. A bfloat16 is handled as its bits.
_STORED = {
    "float64": (ir.DoubleType(), "f64"),
    "float32": (ir.FloatType(), "f32"),
    "float16": (ir.HalfType(), "f16"),
    "bfloat16": (_I16, "i16"),
    "int8": (_I8, "i8"),
    "uint8": (_I8, "i8"),
}
_ARITHMETIC = {"+": "fadd", "-": "fsub", "*": "fmul", "/": "fdiv"}
_ON_INTEGERS = {"+": "add", "-": "sub", "*": "mul", "&": "and_", "|": "or_", "^": "xor"}
_ON_INTEGERS |= {"<<": "shl", ">>": "ashr"}
_LLVM_FUNCTIONS = {"sqrt": "sqrt", "power": "pow", "magnitude": "fabs"}
_CACHE_LINE = 64
_EXP_DEGREE = {"float32": 5, "float64": 11}


class Lanes:
    """Writes code that computes on `count` integers, or float32s or float64s, at once."""

    def __init__(self, builder: Any, precision: str, count: int) -> None:
        self._builder, self._precision, self._count = builder, precision, count
        self._type = self._vector(_STORED[precision][0])
        self._integers, self._halves = self._vector(_I32), self._vector(_I16)
        self._singles = self._vector(ir.FloatType())

    def run(self, instructions: Iterable[Instruction], values: dict[str, Any]) -> None:
        """Add each instruction's result to `values`."""
        for result, operation, operands in instructions:
            given = [values[x] for x in operands if isinstance(x, str)]
            arguments = [
                given[-1].type(x) if isinstance(x, int) else self.value(x, values) for x in operands
            ]
            values[result] = self._apply(operation, *arguments)

    def value(self, operand: Operand, values: dict[str, Any]) -> Any:
        return values[operand] if isinstance(operand, str) else self._type(operand)

    def spread(self, double: Any) -> Any:
        """A float64 scalar in every lane."""
        narrowed = self._builder.fptrunc(double, self._type.element)
        return self._broadcast(narrowed)

    def spread_integer(self, integer: Any) -> Any:
        """The lowest 32 bits of an int64 scalar in every lane."""
        return self._broadcast(self._builder.trunc(integer, _I32))

    def indices(self) -> Any:
        return self._integers(list(range(self._count)))

    def first(self, count: Any) -> Any:
        """A mask of the first `count` lanes."""
        return self._builder.icmp_signed("<", self.indices(), self.spread_integer(count))

    def load_byte(self, address: Any) -> Any:
        """One byte in every lane, as an int16."""
        byte = self._builder.load(self._builder.inttoptr(address, _I8.as_pointer()))
        return self._broadcast(self._builder.zext(byte, _I16))

    def store_byte(self, value: Any, address: Any) -> None:
        """The first lane's lowest byte."""
        byte = self._builder.trunc(self._builder.extract_element(value, _I64(0)), _I8)
        self._builder.store(byte, self._builder.inttoptr(address, _I8.as_pointer()))

    def prefetch(self, address: Any, index: Any, dtype: str) -> None:
        """Ask for what `load` will read. An address beyond the tensor does no harm."""
        builder = self._builder
        start = builder.bitcast(self._pointer(address, index, dtype), _I8.as_pointer())
        for offset in range(0, self._count * int(_STORED[dtype][1][1:]) // 8, _CACHE_LINE):
            prefetch_line(builder, builder.gep(start, [_I64(offset)]))

    def load(self, address: Any, index: Any, dtype: str, mask: Any) -> Any:
        builder, pointer = self._builder, self._pointer(address, index, dtype)
        stored = self._vector(_STORED[dtype][0])
        if mask is None:
            loaded = builder.load(pointer, align=1)
        else:
            name = f"masked.load.{self._suffix(dtype)}.p0"
            loaded = self._call(name, stored, pointer, _I32(1), mask, stored(None))
        if stored.element == _I8:
            return (builder.sext if dtype == "int8" else builder.zext)(loaded, self._halves)
        if dtype == "bfloat16":
            return self._as_float(self._from_upper_half(loaded))
        narrow = _STORED[dtype][0] != ir.DoubleType()
        return (builder.fpext if narrow else builder.fptrunc)(loaded, self._type)

    def store(self, value: Any, address: Any, index: Any, dtype: str, mask: Any) -> None:
        """A value for a bfloat16 must have been rounded already."""
        pointer, stored = self._pointer(address, index, dtype), self._vector(_STORED[dtype][0])
        if dtype == "bfloat16":
            value = self._upper_half(self._as_bits(value))
        elif dtype == "float16":
            value = self._builder.fptrunc(value, self._singles)
        if stored.element == _I8:
            value = self._part(value, _I8, 0)
        else:
            value = self._builder.fptrunc(value, stored)
        if mask is None:
            self._builder.store(value, pointer, align=1)
        else:
            name = f"masked.store.{self._suffix(dtype)}.p0"
            self._call(name, ir.VoidType(), value, pointer, _I32(1), mask)

    def _apply(self, operation: str, *operands: Any) -> Any:
        builder = self._builder
        on_integers = operands[0].type in (self._integers, self._halves)
        if on_integers and operation in _ON_INTEGERS:
            return getattr(builder, _ON_INTEGERS[operation])(*operands)
        if on_integers and operation in COMPARISONS:
            return builder.icmp_signed(operation, *operands)
        if operation in _ARITHMETIC:
            return getattr(builder, _ARITHMETIC[operation])(*operands, flags=["contract"])
        if operation in COMPARISONS:
            compare = builder.fcmp_unordered if operation == "!=" else builder.fcmp_ordered
            return compare(operation, *operands)
        if operation in _LLVM_FUNCTIONS:
            name = f"{_LLVM_FUNCTIONS[operation]}.{self._suffix(self._precision)}"
            return self._call(name, self._type, *operands)
        others = {"negative": builder.fneg, "where": builder.select}
        return (others.get(operation) or getattr(self, f"_{operation}"))(*operands)

    def _as_bits(self, x: Any) -> Any:
        return self._builder.bitcast(self._builder.fptrunc(x, self._singles), self._integers)

    def _as_float(self, bits: Any) -> Any:
        return self._builder.fpext(self._builder.bitcast(bits, self._singles), self._type)

    def _upper_half(self, bits: Any) -> Any:
        return self._part(bits, _I16, 1)

    def _part(self, x: Any, half: Any, which: int) -> Any:
        """The lower or the upper half of each lane. A shuffle takes two registers at a time."""
        halves = self._builder.bitcast(x, ir.VectorType(half, 2 * self._count))
        chosen = self._integers(list(range(which, 2 * self._count, 2)))
        return self._builder.shuffle_vector(halves, halves, chosen)

    def _from_upper_half(self, half: Any) -> Any:
        places = [at for lane in range(self._count) for at in (self._count, lane)]
        chosen = ir.VectorType(_I32, len(places))(places)
        pairs = self._builder.shuffle_vector(half, self._halves(None), chosen)
        return self._builder.bitcast(pairs, self._integers)

    def _block_maximum(self, x: Any) -> Any:
        """Of int16s that are not negative."""
        return self._broadcast(self._call(f"vector.reduce.umax.v{self._count}i16", _I16, x))

    def _sign(self, x: Any) -> Any:
        one = self._call(f"copysign.{self._suffix(self._precision)}", x.type, x.type(1.0), x)
        return self._builder.select(
            self._builder.fcmp_ordered("!=", x, x.type(0.0)), one, x.type(0.0)
        )

    def _exp(self, x: Any) -> Any:
        """`2**k * e**rest` with a small rest. It saturates instead of reaching 0 or infinity."""
        apply, number, builder = self._apply, self._type, self._builder
        info = np.finfo(self._precision)
        limit = -(info.minexp + 1) * math.log(2)
        x = apply("where", apply("<", x, number(-limit)), number(-limit), x)
        x = apply("where", apply(">", x, number(limit)), number(limit), x)
        # Adding this rounds to a whole number, and leaves 2**k's exponent in the lowest bits.
        shift = number(1.5 * 2**info.nmant + info.maxexp - 1)
        shifted = apply("+", apply("*", x, number(1 / math.log(2))), shift)
        k = apply("-", shifted, shift)
        rest = apply("-", x, apply("*", k, number(math.log(2))))
        ends = [-math.log(2) / 2, math.log(2) / 2]
        fit = Chebyshev.interpolate(np.exp, _EXP_DEGREE[self._precision], ends)
        *others, series = (number(float(x)) for x in fit.convert(kind=Polynomial).coef)
        for coefficient in reversed(others):
            series = apply("+", apply("*", series, rest), coefficient)
        words = self._vector(ir.IntType(info.bits))
        exponent = builder.shl(builder.bitcast(shifted, words), words(info.nmant))
        return apply("*", series, builder.bitcast(exponent, number))

    def _pointer(self, address: Any, index: Any, dtype: str) -> Any:
        element = _STORED[dtype][0]
        start = self._builder.gep(self._builder.inttoptr(address, element.as_pointer()), [index])
        return self._builder.bitcast(start, self._vector(element).as_pointer())

    def _broadcast(self, scalar: Any) -> Any:
        blank = self._vector(scalar.type)(ir.Undefined)
        one = self._builder.insert_element(blank, scalar, _I64(0))
        return self._builder.shuffle_vector(one, blank, self._vector(_I32)(None))

    def _call(self, name: str, returns: Any, *arguments: Any) -> Any:
        signature = ir.FunctionType(returns, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self._builder.module, signature, f"llvm.{name}")
        return self._builder.call(function, arguments)

    def _vector(self, element: Any) -> Any:
        return ir.VectorType(element, self._count)

    def _suffix(self, dtype: str) -> str:
        return f"v{self._count}{_STORED[dtype][1]}"
