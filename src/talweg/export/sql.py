"""A model as one SELECT, which has no join and so keeps the table's rows as they come."""

import math
from collections.abc import Sequence
from functools import cache

from talweg.errors import TalwegError, quoted
from talweg.export.cells import input_names
from talweg.export.dialects import Dialect
from talweg.export.graph import Node
from talweg.export.predictions import predictions
from talweg.export.sql_cells import SqlCells
from talweg.export.stages import Sql, Stage, in_stages, joined, put, shared
from talweg.families.neural import Neural
from talweg.model.model import Model

_TEMPLATES = {
    "subtract": "(_0_ - _1_)",
    "multiply": "(_0_ * _1_)",
    "divide": "(_0_ / _1_)",
    "floor": "FLOOR(_0_)",
    "exp": "EXP(_0_)",
    "whole": "CAST(_0_ AS INT)",
    "real": "CAST(_0_ AS DOUBLE)",
    "less": "_0_ < _1_",
    "at_most": "_0_ <= _1_",
    "equal": "_0_ = _1_",
    "is_known": "NOT _0_ IS NULL",
    "where": "CASE WHEN _0_ THEN _1_ ELSE _2_ END",
    "filled": "COALESCE(_0_, _1_)",
}
_LONGEST_SUM = 16  # A parser nests once for each addition.


def query(model: Model, dialect: Dialect, table: str, keep: Sequence[str] = ()) -> str:
    stages, source = stages_of(model, dialect, keep), dialect.table(table)
    prefix, selects = _unused_prefix("step", table.split(".")), []
    for number, stage in enumerate(stages, 1):
        if len(stage.carried) + len(stage.added) > dialect.most_columns:
            raise TalwegError(
                f"the {dialect.name} dialect cannot hold so many terms: "
                f"its SELECT has at most {dialect.most_columns:,} columns"
            )
        columns = [", ".join(stage.carried)] * bool(stage.carried)
        columns += [f"{sql} AS {name}" for name, sql in stage.added.items()]
        selects.append("SELECT\n  " + ",\n  ".join(columns) + f"\nFROM {source}")
        source = f"{prefix}{number}"
    steps = (f"{prefix}{n} AS (\n{x}{dialect.fence}\n)" for n, x in enumerate(selects[:-1], 1))
    return f"WITH {', '.join(steps)}\n" * (len(selects) > 1) + selects[-1] + "\n"


def stages_of(model: Model, dialect: Dialect, keep: Sequence[str] = ()) -> list[Stage]:
    """Of expressions over the raw columns. The last adds those to `keep`, and then `predict`'s."""
    if isinstance(model.family, Neural):  # Its products would be 30,000 terms, written out.
        raise TalwegError("SQL cannot hold a network; export it to ONNX, or fit the additive model")
    outputs, names = predictions(model, "SQL"), list(dict.fromkeys([*input_names(model), *keep]))
    if taken := [name for name in keep if name in outputs]:
        raise TalwegError(
            f"column {quoted(taken[0])} cannot be kept, as the output has one of that name"
        )
    dialect.check_apart(names)
    writer = SqlWriter(dialect, SqlCells(dialect, names))
    columns: dict[str, Sql] = {name: writer.cells.raw[name] for name in keep}
    columns |= {name: writer.output(node) for name, node in outputs.items()}
    named = {dialect.identifier(name): sql for name, sql in columns.items()}
    return in_stages(named, _unused_prefix("v", [*names, *outputs]), dialect.barrier)


class SqlWriter:
    """Each of a node's lines is an expression of its own."""

    def __init__(self, dialect: Dialect, cells: SqlCells, most_lines: float = math.inf) -> None:
        self._dialect, self.cells, self._most_lines = dialect, cells, most_lines
        self._line, self._sql = cache(self._new_line), self.cells.sql

    def output(self, node: Node) -> Sql:
        if node.operation != "label":
            return self._sql(_TEMPLATES["real"], self.line(node, 0))
        labels = map(self._dialect.literal, node.detail.to_pylist())
        cases = " ".join(f"WHEN {at} THEN {label}" for at, label in enumerate(labels))
        return put("CASE _0_ _1_ END", self.line(node.inputs[0], 0), cases)

    def line(self, node: Node, at: int) -> Sql:
        is_flat = node.operation == "table" and not self._dialect.copies_arrays
        return self._line(node, 0 if node.width == 1 or is_flat else at)

    def _new_line(self, node: Node, at: int) -> Sql:
        if self._line.cache_info().currsize > self._most_lines:
            raise TalwegError(f"the model has over {self._most_lines:,} operations")
        if node.operation == "constant":
            value = node.detail[at].item()
            is_infinite = math.isinf(value)  # It may be a null marker.
            return self._sql(_TEMPLATES["real"], f"'{value}'") if is_infinite else (_number(value),)
        return shared(self._expression(node, at), node.operation == "table")

    def _expression(self, node: Node, at: int) -> Sql:
        dialect, detail = self._dialect, node.detail
        match node.operation:
            case "number":
                return self.cells.number(detail)
            case "date":
                return self.cells.date(detail)
            case "level":
                return self.cells.level(*detail)
            case "table":
                entries = (detail[:, at] if dialect.copies_arrays else detail.T.ravel()).tolist()
                return put(dialect.array, ",".join(map(repr, entries)), self._type_of(node))
            case "take":
                source, index = (self.line(each, at) for each in node.inputs)
                start = 0 if dialect.copies_arrays else at * len(node.inputs[0].detail)
                shift = dialect.first_index + start + detail
                index += (f" + {shift}",) * bool(shift)
                return put(dialect.take, source, index, self._type_of(node.inputs[0]))
            case "add":
                return _sum([self.line(each, at) for each in node.inputs])
            case "dot":
                factors = zip(self._lines(node.inputs[0]), detail[:, at].tolist(), strict=True)
                parts = [(*x, f" * {_number(by)}" * (by != 1)) for x, by in factors if by]
                return _sum(parts or [(_number(0.0),)])
            case "largest":
                return put("GREATEST(_0_)", joined(", ", self._lines(node.inputs[0])))
            case "argmax":
                lines, [largest] = map(self._lines, node.inputs)
                cases = (("WHEN ", *line, f" THEN {at}") for at, line in enumerate(lines))
                return put("CASE _0_ _1_ END", largest, joined(" ", cases))
        return self._sql(_TEMPLATES[node.operation], *(self.line(x, at) for x in node.inputs))

    def _lines(self, node: Node) -> list[Sql]:
        return [self.line(node, at) for at in range(node.width)]

    def _type_of(self, table: Node) -> str:
        return self._dialect.type_name("DOUBLE" if table.detail.dtype.kind == "f" else "INT")


def _sum(parts: list[Sql]) -> Sql:
    if len(parts) > _LONGEST_SUM:
        starts = range(0, len(parts), _LONGEST_SUM)
        return _sum([_sum(parts[start : start + _LONGEST_SUM]) for start in starts])
    return "(", *joined(" + ", parts), ")"


def _number(value: float) -> str:
    """Without an exponent, a fraction would be a decimal."""
    if math.isnan(value):
        return "NULL"
    return repr(value) + "e0" * (isinstance(value, float) and "e" not in repr(value))


def _unused_prefix(prefix: str, names: Sequence[str]) -> str:
    while any(x.lower().startswith(prefix) and x[len(prefix) :].isdigit() for x in names):
        prefix += "_"
    return prefix
