"""What the reader does to a typed cell before any term sees it."""

import math

import numpy as np
import pyarrow as pa

from talweg.arrays import Floats
from talweg.columns.checks import marker_numbers
from talweg.columns.dates import days_on_clocks_of, parse_dates
from talweg.columns.fitted import CategoryColumn, NumberColumn, UsedColumn
from talweg.encoding.transformer import Transformer
from talweg.errors import TalwegError, listed
from talweg.export.graph import Node, apply, clipped, where
from talweg.model.model import Model


class Cells:
    """Each column's node, made once."""

    def __init__(self, transformer: Transformer) -> None:
        encoder = transformer.encoder
        self._nulls = tuple(encoder.nulls)
        self.unclipped: dict[UsedColumn, Node] = {x: self._read(x) for x in encoder.used}
        limits = limits_of(transformer).items()
        self.clipped = self.unclipped | {x: clipped(self.unclipped[x], *own) for x, own in limits}

    def role(self, name: str) -> Node:
        """The exposure or the offset."""
        return _without(Node("number", (), name), marker_numbers(self._nulls))

    def _read(self, column: UsedColumn) -> Node:
        if isinstance(column, CategoryColumn):
            return Node("level", (), (column, self._nulls))
        cells = Node(column.kind, (), column if column.kind == "date" else column.name)
        return _without(cells, markers_of(column, self._nulls))


def limits_of(transformer: Transformer) -> dict[NumberColumn, list[float]]:
    """Of the numbers that are clipped."""
    pairs = zip(transformer.layout.numbers, transformer.layout.limits[2:].T.tolist(), strict=False)
    return {number: limits for number, limits in pairs if math.isfinite(limits[0])}


def markers_of(column: NumberColumn, nulls: tuple[str, ...]) -> Floats:
    """The values that stand for a missing cell."""
    found = [marker_numbers((*nulls, *column.sentinels))]
    if column.kind == "date" and nulls:
        order = bool(column.parsing.day_first)
        own, other = (parse_dates(pa.array(nulls), first)[0] for first in (order, not order))
        days = np.where(np.isnan(own), other, own)[~np.isnan(np.fmin(own, other))]
        found += [days, days_on_clocks_of(column.parsing.time_zone, days)]
    return np.unique(np.concatenate(found))


def input_names(model: Model) -> list[str]:
    roles = model.target.exposure, model.target.offset
    return list(dict.fromkeys([*model.encoder.used_names, *(x for x in roles if x is not None)]))


def check_columns(model: Model, form: str) -> None:
    if model.encoder.matrix:
        raise TalwegError(f"{form} cannot hold sparse features, as they have no raw columns")
    if hashed := [x.name for x in model.encoder.used if getattr(x, "buckets", 0)]:
        raise TalwegError(
            f"{form} cannot hold the hashed buckets of {listed(hashed)}; "
            "group the rare levels, or leave the column out with --ignore"
        )


def _without(cells: Node, markers: Floats) -> Node:
    kept = cells
    for marker in np.unique(markers).tolist():
        kept = where(apply("equal", cells, marker), math.nan, kept)
    return kept
