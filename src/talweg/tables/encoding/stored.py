"""The encoder as plain data, for the model file. docs/model-format.md defines it."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from talweg.arrays import Floats, Integers
from talweg.tables.buffers import values_of
from talweg.tables.cells.readings import Habits
from talweg.tables.encoding.calendar import PARTS, Calendar
from talweg.tables.encoding.columns import CategoryColumn, LeftOut, NumberColumn
from talweg.tables.encoding.crosses import Pairs, Product, Slopes
from talweg.tables.encoding.encoder import Derived, Encoder
from talweg.tables.encoding.matrix import Matrix
from talweg.tables.encoding.splines import Spline
from talweg.tables.levels import TEXT

AnyColumn = NumberColumn | CategoryColumn | LeftOut

_NO_PAIRS = pa.array([], pa.uint64())


def store_encoder(encoder: Encoder) -> tuple[dict[str, Any], dict[str, pa.Array]]:
    """Keys for the file's JSON description, and arrays to go beside it."""
    levels = [column.levels for column in encoder.columns if isinstance(column, CategoryColumn)]
    pairs = [pa.array(term.pairs) for term in encoder.derived if isinstance(term, Pairs)]
    matrix = encoder.matrix
    used = pa.array([] if matrix is None or matrix.used is None else matrix.used, pa.int64())
    description = {
        "columns": list(map(_describe, encoder.columns)),
        "nulls": list(encoder.nulls),
        "derived": list(map(_describe_derived, encoder.derived)),
        "matrix": matrix
        and {"prefix": matrix.prefix, "size": matrix.width, "uses_zero": bool(matrix.uses_zero)},
        "clips_all": encoder.clips_all,
        "named": encoder.named,
    }
    arrays = {"levels": [pa.array([], TEXT), *levels], "pairs": [_NO_PAIRS, *pairs], "used": [used]}
    for name, values in (("shares", encoder.shares), ("reach", matrix and matrix.reach)):
        arrays[name] = [pa.array([] if values is None else values, pa.float64())]
    return description, {name: pa.concat_arrays(parts) for name, parts in arrays.items()}


def restore_encoder(description: Mapping[str, Any], arrays: Mapping[str, pa.Array]) -> Encoder:
    """Raises ValueError or LookupError for what `store_encoder` cannot have written."""
    levels, pairs = arrays["levels"].cast(TEXT), arrays.get("pairs", _NO_PAIRS)
    columns: dict[str, AnyColumn] = {}
    for entry in description["columns"]:
        name = entry["name"]
        if entry["kind"] == "left out":
            columns[name] = LeftOut(name, entry["reason"])
        elif entry["kind"] == "category":
            count, buckets = _count(entry["levels"]), _count(entry.get("buckets", 0))
            columns[name], levels = CategoryColumn(name, levels[:count], buckets), levels[count:]
        else:
            entry |= {"scale": entry["scale"] or math.inf, "habits": Habits(**entry["habits"])}
            columns[name] = NumberColumn(**entry)
    if len(columns) < len(description["columns"]):
        raise ValueError("it repeats a column")
    derived = []
    for entry in description.get("derived", ()):
        count = _count(entry.get("pairs", 0))
        derived.append(_restore_derived(entry, [columns[x] for x in entry["of"]], pairs[:count]))
        pairs = pairs[count:]
    shares, reach = (
        np.array(arrays[name], np.float64) if len(arrays.get(name, ())) else None
        for name in ("shares", "reach")
    )
    matrix = description.get("matrix")
    matrix = matrix and _restore_matrix(matrix, np.array(arrays["used"], np.int64), reach)
    flags = (bool(description.get(name)) for name in ("clips_all", "named"))
    encoder = Encoder(list(columns.values()), description["nulls"], derived, matrix, shares, *flags)
    if shares is not None and len(shares) != sum(term.size for term in encoder.coded):
        raise ValueError("its shares do not match its levels")
    return encoder


def _restore_matrix(entry: Mapping[str, Any], used: Integers, reach: Floats | None) -> Matrix:
    width = _count(entry["size"])
    if (np.diff(used, prepend=-1, append=width) <= 0).any():
        raise ValueError("its sparse features are out of order")
    if reach is not None and len(reach) != (len(used) or width):
        raise ValueError("its ranges do not match its sparse features")
    uses_zero = entry.get("uses_zero", True)
    return Matrix(entry["prefix"], width, used if len(used) else None, reach, uses_zero)


def _count(value: object) -> int:
    if not isinstance(value, int) or value < 0:
        raise ValueError(f"{value!r} is not a count")
    return value


def _describe(column: AnyColumn) -> dict[str, Any]:
    if isinstance(column, LeftOut):
        return {"name": column.name, "kind": "left out", "reason": column.reason}
    if isinstance(column, CategoryColumn):
        sizes = {"levels": len(column.levels), "buckets": column.buckets}
        return {"name": column.name, "kind": "category", **sizes}
    return {
        "name": column.name,
        "kind": column.kind,
        "mean": column.mean,
        "scale": column.scale if math.isfinite(column.scale) else None,
        "has_missing": column.has_missing,
        "habits": vars(column.habits),
        **({"low": column.low, "high": column.high} if math.isfinite(column.low) else {}),
    }


def _describe_derived(term: Derived) -> dict[str, Any]:
    entry: dict[str, Any] = {
        "kind": type(term).__name__.lower(),
        "of": [x.name for x in term.sources],
    }
    match term:
        case Calendar():
            entry |= {"part": term.part, "seen": term.seen}
        case Spline():
            entry |= {"knots": term.knots.tolist(), "bends": term.bends.tolist()}
        case Pairs():
            entry |= {"pairs": len(term.pairs), "has_other": term.has_other}
    return entry


def _restore_derived(entry: Mapping[str, Any], of: list[AnyColumn], pairs: pa.Array) -> Derived:
    match entry["kind"], of:
        case "calendar", [NumberColumn() as date]:
            positions = range(len(PARTS[entry["part"]].labels) + 1)
            return Calendar(date, entry["part"], [positions[at] for at in entry["seen"]])
        case "spline", [NumberColumn() as number]:
            knots = np.array(entry["knots"], float)
            return Spline(number, knots, np.array(entry["bends"], float).reshape(len(knots), -1))
        case "product", [NumberColumn() as first, NumberColumn() as second]:
            return Product(first, second)
        case "slopes", [NumberColumn() as number, CategoryColumn() as category]:
            return Slopes(number, category)
        case "pairs", [CategoryColumn() as one, CategoryColumn() as other]:
            codes = values_of(pairs.cast(pa.uint64()), np.uint64).copy()
            return Pairs(one, other, codes, bool(entry["has_other"]))
    raise ValueError(f"it has an unknown kind of derived feature, {entry['kind']!r}")
