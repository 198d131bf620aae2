"""A tariff as a workbook with a sheet for each factor, or as one long CSV file."""

import re
from itertools import product
from typing import Any

import numpy as np
import pyarrow as pa

from talweg.arrays import Floats
from talweg.columns.levels import as_text
from talweg.export.rating import Factor, tariff
from talweg.model.model import Model
from talweg.runtime.files import replacing
from talweg.runtime.uris import PathLike
from talweg.writing.output import writer_for
from talweg.writing.workbook import Sheet, write_sheets

_BASE = "(base)"
_KEYS = ["factor", "column", "level", "reading", "column_2", "level_2", "reading_2"]
_FORMULAS = {
    "log": "base rate, times each factor's relativity; between points, interpolate its logarithm",
    "identity": "base value, plus each factor's effect",
    "logit": "base log odds, plus each factor's effect; the probability is 1 / (1 + exp(-sum))",
    "softmax": "base score, plus each factor's effect; the probabilities go as exp(sum)",
}


def write_rating_tables(model: Model, path: PathLike, suffix: str) -> None:
    base, factors = tariff(model)
    if model.target.loss.link == "log":
        base, factors = np.exp(base), [x._replace(effects=np.exp(x.effects)) for x in factors]
    if suffix == ".csv":
        with writer_for(path) as write:
            for table in (_heading(model, base), *(_long(model, x) for x in factors)):
                write(table)
        return
    # Excel takes few characters in a sheet's name, and the number tells the rest apart.
    names = [re.sub(r"[^\w .-]", " ", f"{n} {x.name}")[:24] for n, x in enumerate(factors, 1)]
    sheets = {name.strip(): _sheet(model, x) for name, x in zip(names, factors, strict=True)}
    index = [["sheet", "column", "reading", "column_2", "reading_2"]]
    for name, factor in zip(sheets, factors, strict=True):
        index.append([name, *(text for x in factor.axes for text in (x.name, x.reading))])
    first: Sheet = [["factor", "column", "reading", *_value_names(model)]]
    first += [*_base_rows(model, base), [], *index]
    with replacing(path) as file:
        write_sheets(file, {"base": first} | sheets)


def _value_names(model: Model) -> list[str]:
    name = "relativity" if model.target.loss.link == "log" else "effect"
    if model.family.outputs == 1:
        return [name]
    return [f"{name}_{label}" for label in as_text(model.target.labels).to_pylist()]


def _base_rows(model: Model, base: Floats) -> list[list[Any]]:
    """Each has its name, a column, how to use it, and any values."""
    target, link = model.target, model.target.loss.link
    subject = target.name
    if link == "logit":
        subject += f"={as_text(target.labels)[-1]}"
    rows = [[_BASE, subject, _FORMULAS[link], *base.tolist()]]
    if target.offset is not None:
        use = "multiply by its exponential" if link == "log" else "add it to the sum"
        rows.append(["(offset)", target.offset, use])
    if target.exposure is not None:
        rows.append(["(exposure)", target.exposure, "multiply the prediction by it"])
    return rows


def _heading(model: Model, base: Floats) -> pa.Table:
    rows, names = _base_rows(model, base), ["factor", "column", "reading", *_value_names(model)]
    return pa.Table.from_pylist([dict(zip(names, x, strict=False)) for x in rows], _schema(model))


def _long(model: Model, factor: Factor) -> pa.Table:
    lines = factor.effects.reshape(-1, factor.effects.shape[-1]).T
    columns = [[factor.name] * lines.shape[1]]
    levels = zip(*product(*(map(_text, axis.levels) for axis in factor.axes)), strict=True)
    for axis, own in zip(factor.axes, levels, strict=True):
        columns += [[axis.name] * len(own), list(own), [axis.reading] * len(own)]
    nulls = [pa.nulls(lines.shape[1])] * (len(_KEYS) - len(columns))
    return pa.table([*columns, *nulls, *lines], schema=_schema(model))


def _schema(model: Model) -> pa.Schema:
    values = [(name, pa.float64()) for name in _value_names(model)]
    return pa.schema([(name, pa.string()) for name in _KEYS] + values)


def _text(level: str | float) -> str:
    return level if isinstance(level, str) else repr(level).removesuffix(".0")


def _sheet(model: Model, factor: Factor) -> Sheet:
    """A pair is a grid, with its longer axis down the sheet."""
    (down, *across), effects, names = factor.axes, factor.effects, _value_names(model)
    if across and len(across[0].levels) > len(down.levels):
        down, across, effects = across[0], [down], effects.swapaxes(0, 1)
    headings: Sheet = [[down.name, *names * (effects[0].size // len(names))]]
    for axis in across:
        headings.insert(0, [axis.name, *(level for level in axis.levels for _ in names)])
    rows = effects.reshape(len(effects), -1).tolist()
    return headings + [[level, *row] for level, row in zip(down.levels, rows, strict=True)]
