"""Arithmetic on columns, as a graph that SQL and ONNX each translate node by node.

A node has `width` values in each row, and one of width 1 stands for any width. They are doubles or
integers, which no operation mixes. Arithmetic keeps a missing number missing, and no comparison
with one holds.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from talweg.arrays import Floats

Operation = Literal[
    "number", "date", "level", "constant", "table",
    "add", "subtract", "multiply", "divide", "floor", "exp", "whole", "real",
    "less", "at_most", "equal", "is_known", "where", "filled",
    "take", "dot", "largest", "argmax", "label",
]  # fmt: skip

FARTHEST = 700.0  # PostgreSQL refuses an exponential that is too large or too small.


@dataclass(frozen=True, eq=False)
class Node:
    operation: Operation
    inputs: tuple["Node", ...] = ()
    detail: Any = None
    """The column that it reads, the array that it holds or applies, or a shift of an index."""
    width: int = 1

    def __add__(self, other: Any) -> "Node":
        return total([self, other])

    def __sub__(self, other: Any) -> "Node":
        return self if _is_all(other, 0) else apply("subtract", self, other)

    def __mul__(self, other: Any) -> "Node":
        other = float(other) if isinstance(other, int) else other
        return self if _is_all(other, 1) else apply("multiply", self, other)

    def __truediv__(self, other: Any) -> "Node":
        return apply("divide", self, other)

    def __floor__(self) -> "Node":
        return apply("floor", self)

    def __floordiv__(self, divisor: float) -> "Node":
        return apply("floor", self / divisor)

    def __mod__(self, divisor: float) -> "Node":
        return self - self // divisor * divisor

    def __matmul__(self, matrix: Floats) -> "Node":
        assert len(matrix) == self.width
        return Node("dot", (self,), matrix, matrix.shape[1])

    def line(self, at: int) -> "Node":
        return self if self.width == 1 else self @ np.eye(self.width)[:, [at]]


def constant(values: Any) -> Node:
    if isinstance(values, Node):
        return values
    values = np.atleast_1d(values)
    return Node("constant", (), values, len(values))


def apply(operation: Operation, *inputs: Any) -> Node:
    nodes = tuple(map(constant, inputs))
    return Node(operation, nodes, None, max(node.width for node in nodes))


def where(test: Node, chosen: Any, otherwise: Any) -> Node:
    return apply("where", test, chosen, otherwise)


def filled(values: Node, if_missing: Any) -> Node:
    return apply("filled", values, if_missing)


def clipped(values: Node, low: Any, high: Any) -> Node:
    below_high = where(apply("less", high, values), high, values)
    return where(apply("less", values, low), low, below_high)


def exp(values: Node) -> Node:
    return apply("exp", clipped(values, -FARTHEST, FARTHEST))


def sigmoid(values: Node) -> Node:
    return constant(1.0) / (exp(constant(0.0) - values) + 1.0)


def total(parts: Iterable[Any]) -> Node:
    nodes = list(map(constant, parts))
    nodes = [node for node in nodes if not _is_all(node, 0)] or nodes[:1]
    return nodes[0] if len(nodes) == 1 else apply("add", *nodes)


def flat_index(indices: Sequence[Node], strides: Sequence[int]) -> Node:
    return total(at * constant(stride) for at, stride in zip(indices, strides, strict=True))


def table(entries: Any) -> Node:
    """For `take`. Each entry is one value, or a line of them."""
    entries = np.reshape(entries, (len(entries), -1))
    return Node("table", (), entries, entries.shape[1])


def take(source: Node, index: Node, shift: int = 0) -> Node:
    """The entry at `index + shift`, from 0."""
    if index.operation == "constant":
        return constant(source.detail[index.detail[0] + shift])
    if (source.detail == source.detail[0]).all():
        return constant(source.detail[0])
    return Node("take", (source, index), shift, source.width)


def last_reached(edges: Node, count: int, values: Node) -> Node:
    """The last of the first `count` edges that is at most the value, or 0.

    It is a binary search without branches, so each step is one operation on whole columns.
    """
    found = constant(0)
    while half := count // 2:
        found += where(apply("at_most", take(edges, found, half), values), half, 0)
        count -= half
    return found


def _is_all(values: Any, number: int) -> bool:
    node = constant(values)
    return node.operation == "constant" and node.detail.tolist() == [number]
