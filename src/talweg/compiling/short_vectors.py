"""A short vector of doubles that stays in registers. numba would run so short a loop as scalars."""

import operator
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from talweg.arrays import Floats
from talweg.compiling.intrinsics import intrinsic

_FLAGS = ("contract", "reassoc")


class _Lanes(types.Type):  # type: ignore[misc]
    def __init__(self, count: int) -> None:
        self.count = count
        super().__init__(f"Lanes({count})")


class _Model(extending.models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _Lanes) -> None:
        super().__init__(manager, kind, ir.VectorType(ir.DoubleType(), kind.count))


extending.register_model(_Lanes)(_Model)


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, index: Any, count: Any) -> Any:
    """`array[index * count : (index + 1) * count]`, for a constant count."""
    lanes = _Lanes(count.literal_value)

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.load(_place(context, builder, array, lanes, arguments), align=8)

    return lanes(array, types.intp, count), generate


@intrinsic(prefer_literal=True)
def store(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """The reverse of `load`."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _place(context, builder, array, lanes, arguments), align=8)

    return types.none(array, types.intp, lanes), generate


@intrinsic(prefer_literal=True)
def repeat(_: Any, value: Any, count: Any) -> Any:
    lanes = _Lanes(count.literal_value)

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        empty = context.get_value_type(lanes)(None)
        first = builder.insert_element(empty, arguments[0], cgutils.int32_t(0))
        return builder.shuffle_vector(
            first, empty, ir.VectorType(cgutils.int32_t, lanes.count)(None)
        )

    return lanes(types.float64, count), generate


@intrinsic(prefer_literal=True)
def total(_: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        signature = ir.FunctionType(ir.DoubleType(), [ir.DoubleType(), arguments[0].type])
        name = f"llvm.vector.reduce.fadd.v{lanes.count}f64"
        add_up = cgutils.get_or_insert_function(builder.module, signature, name)
        return builder.call(add_up, [ir.DoubleType()(0.0), arguments[0]], fastmath=_FLAGS)

    return types.float64(lanes), generate


def add_multiple(out: Floats, factor: float, values: Floats) -> None:
    """`out[: len(values)] += factor * values`, for a few contiguous values."""
    for at in range(len(values) // 4):
        store(out, at, load(out, at, 4) + repeat(factor, 4) * load(values, at, 4))
    for at in range(len(values) // 4 * 4, len(values)):
        out[at] += factor * values[at]


def _place(context: Any, builder: Any, array: Any, lanes: _Lanes, arguments: Any) -> Any:
    data = context.make_array(array)(context, builder, arguments[0]).data
    first = builder.mul(arguments[1], context.get_constant(types.intp, lanes.count))
    return builder.bitcast(builder.gep(data, [first]), context.get_value_type(lanes).as_pointer())


def _define(operation: Any, instruction: str) -> None:
    def typer(_: Any) -> Any:
        return lambda left, right: left if isinstance(left, _Lanes) and left == right else None

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return getattr(builder, instruction)(*arguments, flags=_FLAGS)

    extending.type_callable(operation)(typer)
    extending.lower_builtin(operation, _Lanes, _Lanes)(generate)


for _operation in (operator.add, operator.sub, operator.mul):
    _define(_operation, f"f{_operation.__name__}")
