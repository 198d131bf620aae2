"""The few operations that kernels need and numba lacks."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

_LINE_BYTES = 64

intrinsic: Callable[..., Callable[[Any], Any]] = extending.intrinsic

yield_processor = types.ExternalFunction(
    "SwitchToThread" if sys.platform == "win32" else "sched_yield", types.int32()
)


@intrinsic(prefer_literal=True)
def atomic_increment(_: Any, array: Any) -> Any:
    """Add 1 to `array[0]`, and return what it held before."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        cell = context.make_array(array)(context, builder, arguments[0]).data
        return builder.atomic_rmw("add", cell, context.get_constant(types.int64, 1), "acq_rel")

    return types.int64(array), generate


@intrinsic(prefer_literal=True)
def atomic_load(_: Any, array: Any) -> Any:
    """`array[0]`, read anew each time."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        cell = context.make_array(array)(context, builder, arguments[0]).data
        return builder.load_atomic(cell, "acquire", 8)

    return types.int64(array), generate


@intrinsic(prefer_literal=True)
def prefetch(_: Any, array: Any) -> Any:
    """Ask for the cache line at which `array` begins. It may be empty."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        prefetch_line(builder, context.make_array(array)(context, builder, arguments[0]).data)

    return types.none(array), generate


def prefetch_all(array: np.ndarray) -> None:
    """For a run that is too short for the processor to read ahead by itself."""
    for at in range(0, len(array), _LINE_BYTES // array.itemsize):
        prefetch(array[at:])


def prefetch_line(builder: Any, pointer: Any) -> None:
    """For reading, into every level of the cache."""
    words = [builder.bitcast(pointer, cgutils.voidptr_t), *map(cgutils.int32_t, (0, 3, 1))]
    signature = ir.FunctionType(ir.VoidType(), [word.type for word in words])
    function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
    builder.call(function, words)


@intrinsic(prefer_literal=True)
def pointer_to_double(_: Any, address: Any) -> Any:
    """An integer address as a pointer, which can be indexed."""
    result = types.CPointer(types.float64)

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(result))

    return result(types.int64), generate


@intrinsic(prefer_literal=True)
def array_at(_: Any, address: Any, shape: Any, kind: Any) -> Any:
    """The contiguous array of a NumPy `kind` at an integer address. The caller keeps it alive."""
    result = types.Array(kind.instance_type, len(shape), "C")

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        array = context.make_array(result)(context, builder)
        lengths = cgutils.unpack_tuple(builder, arguments[1])
        strides = [context.get_constant(types.intp, result.dtype.bitwidth // 8)]
        for length in lengths[:0:-1]:
            strides.insert(0, builder.mul(strides[0], length))
        data = builder.inttoptr(arguments[0], array.data.type)
        context.populate_array(
            array, data=data, shape=lengths, strides=strides, itemsize=strides[-1], meminfo=None
        )
        return array._getvalue()

    return result(types.int64, types.UniTuple(types.intp, len(shape)), kind), generate


@intrinsic(prefer_literal=True)
def read_column(_: Any, matrix: Any, column: Any, height: Any) -> Any:
    """`tuple(matrix[:, column])` for a constant height. With no loop, its caller vectorises."""
    result = types.UniTuple(matrix.dtype, height.literal_value)

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        cells = _column_cells(context, builder, matrix, arguments, len(result))
        return context.make_tuple(builder, result, [builder.load(cell) for cell in cells])

    return result(matrix, types.intp, height), generate


@intrinsic(prefer_literal=True)
def write_column(_: Any, matrix: Any, column: Any, values: Any) -> Any:
    """`matrix[:, column] = values`, likewise."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        for row, cell in enumerate(_column_cells(context, builder, matrix, arguments, len(values))):
            builder.store(builder.extract_value(arguments[2], row), cell)

    return types.none(matrix, types.intp, types.UniTuple(matrix.dtype, len(values))), generate


def _column_cells(context: Any, builder: Any, matrix: Any, arguments: Any, height: int) -> Any:
    array = context.make_array(matrix)(context, builder, arguments[0])
    places = [[context.get_constant(types.intp, row), arguments[1]] for row in range(height)]
    return [cgutils.get_item_pointer(context, builder, matrix, array, place) for place in places]
