"""A number cut at the user's edges, with an effect for each band in place of its straight line."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.columns.column_types import Numbers
from talweg.columns.fitted import MISSING, NumberColumn, UsedColumn
from talweg.diagnostics import Topic
from talweg.errors import TalwegError, quoted
from talweg.terms.base import Inputs, Learnt, Stored, Term, levels_of_seen
from talweg.terms.evidence import Evidence, TermOptions
from talweg.terms.expressions import Expression, Interval, Lookup

_EMPTY = Topic("{column:quoted} has no row in {bands:listed}, which will score as {stand_in}")


@dataclass(frozen=True, eq=False)
class Bands(Term):
    number: NumberColumn
    edges: list[float]
    """They ascend, and each belongs to the band above it."""
    seen: list[int]
    """The bands that training rows had. The one after the last is for a missing number."""

    kind, stored = "bands", Stored.CODED

    @classmethod
    def summarise(cls, name: str, cells: Numbers, weights: Floats, options: TermOptions) -> Any:
        if edges := options.bands.get(name):
            return np.bincount(band_of(cells.values, edges), minlength=len(edges) + 2)[:-1]
        return None

    @classmethod
    def learn(cls, table: Evidence) -> Iterator[Learnt]:
        for number in table.quantities(table.options.bands, "bands"):
            if number.kind == "date":
                raise TalwegError(f"bands are for numbers, and {quoted(number.name)} holds dates")
            edges, stats = table.options.bands[number.name], table.columns[number.name].stats
            counts = np.append(own := stats.for_terms[cls.kind], stats.rows - own.sum())
            if empty := cls(number, edges, np.flatnonzero(own == 0).tolist()).labels():
                is_directed = number.name in table.options.directions
                stand_in = "a neighbouring band" if is_directed else "the average row"
                table.notes.append(_EMPTY(column=number.name, bands=empty, stand_in=stand_in))
            yield Learnt(cls(number, edges, np.flatnonzero(counts).tolist()), counts[counts > 0])

    def labels(self) -> list[str]:
        ends = pairwise(["(-inf", *(f"[{edge:.15g}" for edge in self.edges), "[inf"])
        labels = [*(f"{low}, {high[1:]})" for low, high in ends), MISSING]
        return [labels[band] for band in self.seen]

    def transform(self, inputs: Inputs) -> tuple[Integers, Integers]:
        level_of = levels_of_seen(self.seen, len(self.edges) + 2)
        return band_of(inputs[self.number], self.edges), level_of

    def export(self, weights: Floats) -> Expression:
        return Lookup(Interval(self.number, _cuts(self.edges)), np.array(self.seen), weights)

    def remark(self, column: UsedColumn) -> str:
        return f"cut into {len(self.edges) + 1} bands"


def band_of(values: Floats, edges: list[float]) -> Integers:
    return np.searchsorted([*_cuts(edges), np.nan], values, "right").astype(np.int32)


def _cuts(edges: list[float]) -> list[float]:
    """A cell of 0.7 is on the edge 0.7 even as a float32, which is a little less."""
    return [x if x.is_integer() else min(x, float(np.float32(x))) for x in edges]
