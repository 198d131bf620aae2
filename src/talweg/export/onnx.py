"""A model as an ONNX graph, in doubles. Each input and output is [rows, 1]."""

from functools import cache
from importlib.metadata import version
from itertools import count
from typing import Any

import numpy as np
import onnx
import pyarrow as pa
from onnx import TensorProto, helper, numpy_helper

from talweg.columns.fitted import MISSING, CategoryColumn
from talweg.columns.levels import as_text
from talweg.errors import TalwegError, quoted
from talweg.export import spellings
from talweg.export.cells import input_names
from talweg.export.graph import Node
from talweg.export.predictions import predictions
from talweg.model.model import Model

_OPSETS = [helper.make_opsetid("", 20), helper.make_opsetid("ai.onnx.ml", 2)]
_OPERATORS = {
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "floor": "Floor",
    "exp": "Exp",
    "less": "Less",
    "at_most": "LessOrEqual",
    "equal": "Equal",
    "where": "Where",
}
_MISSING_TEXTS = "", MISSING, "None", "nan", "<NA>"
"""A tensor has no null. These are what Python makes of one."""


def onnx_bytes(model: Model) -> bytes:
    outputs, names = predictions(model, "ONNX"), input_names(model)
    if not names:
        raise TalwegError("ONNX cannot hold a model that reads no column, as it would have no rows")
    if taken := [name for name in names if not name or name in outputs]:
        raise TalwegError(f"ONNX cannot hold an input named {quoted(taken[0])}; rename the column")
    texts = {x.name for x in model.encoder.used if isinstance(x, CategoryColumn)}
    inputs = [_column(x, TensorProto.STRING if x in texts else TensorProto.DOUBLE) for x in names]
    writer, results = _Writer({*names, *outputs}), []
    shape = writer.add("Shape", names[0])
    for name, node in outputs.items():
        kind = _labels(node.detail).dtype if node.operation == "label" else np.dtype(float)
        results.append(_column(name, helper.np_dtype_to_tensor_dtype(kind)))
        writer.nodes.append(helper.make_node("Expand", [writer.name(node), shape], [name]))
    graph = helper.make_graph(writer.nodes, "talweg", inputs, results, writer.constants)
    written = helper.make_model_gen_version(
        graph, opset_imports=_OPSETS, producer_name="talweg", producer_version=version("talweg")
    )
    return written.SerializeToString()


class _Writer:
    """A node is a tensor of [rows, width]."""

    def __init__(self, taken: set[str]) -> None:
        self.nodes, self.constants = list[onnx.NodeProto](), list[TensorProto]()
        self._names = (name for number in count() if (name := f"v{number}") not in taken)
        self.name = cache(self._new_name)

    def add(self, operator: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> str:
        """An input is a tensor's name, or a constant. Returns the name of the first output."""
        names = [x if isinstance(x, str) else self._constant(x) for x in inputs]
        results = [next(self._names) for _ in range(outputs)]
        self.nodes.append(helper.make_node(operator, names, results, **attributes))
        return results[0]

    def _constant(self, values: Any) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(values), next(self._names)))
        return self.constants[-1].name

    def _new_name(self, node: Node) -> str:
        add, detail, inputs = self.add, node.detail, list(map(self.name, node.inputs))
        match node.operation:
            case "number":
                return detail
            case "date":
                return detail.name
            case "level":
                return self._level(*detail)
            case "constant":
                return self._constant(detail[None])
            case "table":
                return self._constant(detail[:, 0] if node.width == 1 else detail)
            case "add":
                summed = inputs[0]
                for other in inputs[1:]:
                    summed = add("Add", summed, other)
                return summed
            case "whole" | "real":
                kind = TensorProto.INT64 if node.operation == "whole" else TensorProto.DOUBLE
                return add("Cast", *inputs, to=kind)
            case "is_known":
                return add("Not", add("IsNaN", *inputs))
            case "filled":
                return add("Where", add("IsNaN", inputs[0]), inputs[1], inputs[0])
            case "take":
                index = add("Add", inputs[1], [detail]) if detail else inputs[1]
                taken = add("Gather", inputs[0], index)
                return taken if node.width == 1 else add("Squeeze", taken, [1])
            case "dot":
                return add("MatMul", *inputs, detail)
            case "largest":
                return add("ReduceMax", *inputs, [1])
            case "argmax":
                return add("ArgMax", inputs[0], axis=1)
            case "label":
                return add("Gather", _labels(detail), *inputs)
        return add(_OPERATORS[node.operation], *inputs)

    def _level(self, column: CategoryColumn, nulls: tuple[str, ...]) -> str:
        missing = dict.fromkeys(_MISSING_TEXTS, spellings.missing_level(column))
        exact = self._found(missing | spellings.exact_levels(column), column.name, -1)
        # With no splits, this only strips spaces. If all cells are blank, it leaves no part.
        parts = self.add("StringSplit", column.name, outputs=2, maxsplit=0)
        usual = spellings.usual_spellings(column, nulls)
        known = missing | {text: level for text, level in usual.items() if level < column.size}
        loose = self._found(known, parts, column.size)
        loose = self.add("Pad", loose, [0, 0, 0, 0, 0, 1], known[""])
        loose = self.add("Gather", loose, 0, axis=2)
        return self.add("Where", self.add("Less", exact, [0]), loose, exact)

    def _found(self, levels: dict[str, int], texts: str, otherwise: int) -> str:
        entries: dict[str, Any] = {
            "keys_strings": list(levels),
            "values_int64s": list(levels.values()),
        }
        return self.add(
            "LabelEncoder", texts, domain="ai.onnx.ml", default_int64=otherwise, **entries
        )


def _column(name: str, kind: int) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, kind, ["rows", 1])


def _labels(labels: pa.Array) -> np.ndarray:
    """As text, unless they are numbers or truth values."""
    values = np.array(labels.to_pylist())
    return values if values.dtype.kind in "ifb" else np.array(as_text(labels).to_pylist(), object)
