"""The target column as numbers for a loss: its values, or 0 and 1 for its two labels."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from talweg.arrays import Flags, Floats
from talweg.errors import listed, quoted
from talweg.models.losses import LOGISTIC, SQUARED, Loss
from talweg.tables.levels import (
    Levels,
    as_text,
    is_null_marker,
    match_levels,
    merge_spellings,
    read_levels,
)
from talweg.tables.meaning import Numbers, families, interpret, read_numbers
from talweg.tables.table import Column

_NO_TARGETS = "no row has a target"
_NUMBER = re.compile(r"\s*[+-]?\d+(\.\d*)?\s*")


@dataclass(frozen=True)
class Target:
    name: str
    loss: Loss
    labels: pa.Array | None
    """A classifier's two labels, sorted, in their own type."""


def learn_target(column: Column, loss: Loss | None, notes: list[str]) -> tuple[Target, Floats]:
    """The target and its values, NaN where missing. With no `loss`, the values choose one."""
    _check_type(column)
    if loss is not None and not loss.classifies:
        return Target(column.name, loss, None), _quantities(column, notes)
    if loss is None:
        cells = interpret(column, own_notes := list[str]())
        if isinstance(cells, Numbers) and cells.kind == "number" and not _is_two_classes(cells):
            notes += own_notes
            return Target(column.name, SQUARED, None), cells.values
    levels, _ = merge_spellings(_labels(column), by_value=column.is_mixed)
    _check_two_classes(column, levels)
    labels = _in_order(levels.values, column.typed)
    positions = match_levels(levels.text, as_text(labels))
    return Target(column.name, loss or LOGISTIC, labels), _per_row(levels, positions)


def read_target(target: Target, column: Column, notes: list[str]) -> Floats:
    """The values of a known target in another table, NaN where missing."""
    _check_type(column)
    if target.labels is None:
        return _quantities(column, notes)
    levels = _labels(column, known=target.labels)
    positions = match_levels(levels.text, as_text(target.labels))
    if (positions < 0).any():
        level = int(np.argmin(positions))
        raise column.error(
            f"unknown label {quoted(levels.values[level].as_py())}; "
            f"the model's labels are {listed(target.labels.to_pylist())}",
            levels.first_row(level),
        )
    return _per_row(levels, positions)


def rows_with_target(column: Column, values: Floats) -> Flags:
    present = ~np.isnan(values)
    if not present.any():
        raise column.error(_NO_TARGETS)
    return present


def _check_type(column: Column) -> None:
    if not families(column) <= {"number", "text", "category"}:
        raise column.error(f"a target cannot have the type {column.parts[0].type}")


def _per_row(levels: Levels, positions: np.ndarray) -> Floats:
    return levels.per_row(np.append(positions, np.nan))


def _quantities(column: Column, notes: list[str]) -> Floats:
    return read_numbers(column, "number", notes, advice="for labels, use the logistic loss").values


def _is_two_classes(numbers: Numbers) -> bool:
    low, high = numbers.low, numbers.high
    if not (low < high and low.is_integer() and high.is_integer()):
        return False
    return not any(((part > low) & (part < high)).any() for part in np.split(numbers.values, [99]))


def _labels(column: Column, known: pa.Array | None = None) -> Levels:
    """In a text file `NA` is a missing label, unless it is needed as one of the two classes."""
    levels = read_levels(column)
    if column.typed:
        return levels
    missing = is_null_marker(levels.text)
    if known is not None:
        return levels.without(missing & (match_levels(levels.text, as_text(known)) < 0))
    return levels if len(missing) == 2 and missing.sum() == 1 else levels.without(missing)


def _check_two_classes(column: Column, levels: Levels) -> None:
    count, examples = len(levels.values), listed(levels.values[:6].to_pylist())
    if count == 0:
        raise column.error(_NO_TARGETS)
    if count == 1:
        raise column.error(f"there is only one class, {examples}; a classifier needs two")
    if count > 2:
        raise column.error(
            f"there are {count:,} distinct values ({examples}). Only binary classification is "
            "supported. For a continuous target use the squared loss, which needs numbers; "
            "--null names a word that means missing"
        )


def _in_order(labels: pa.Array, typed: bool) -> pa.Array:
    """Sort the labels. A text file's become numbers if that loses nothing of their spelling."""
    text = as_text(labels).to_pylist()
    if typed or not all(map(_NUMBER.fullmatch, text)):
        return labels.take(pc.sort_indices(labels))
    text.sort(key=float)
    if all(re.fullmatch(r"0|-?[1-9]\d{0,17}", label) for label in text):
        return pa.array(list(map(int, text)))
    return pa.array(list(map(float, text)) if all(x == str(float(x)) for x in text) else text)
