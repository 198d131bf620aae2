"""The first layer: each cell is a position in one table of vectors, and a row is their sum.

A number lies between two knots and takes some of each one's vector, which makes it a
piecewise-linear embedding (Gorishniy, Rubachev and Babenko, NeurIPS 2022) at two lookups a cell.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from talweg.additive.knots import spread
from talweg.arrays import Floats, Integers
from talweg.compiling.kernels import kernel
from talweg.matrix.interpolation import positions
from talweg.matrix.rows import Rows

_FEWEST_KNOTS, _MOST_KNOTS = 3, 33
_FEWEST_ROWS = 30
_MOST_VECTORS = 4_096  # For the numbers, and for the levels. A step updates every vector.


@dataclass(frozen=True, eq=False)
class Embedding:
    """The table has each number's knots and its missing cell, then the levels, then one spare."""

    knots: Floats
    """A line for each number, which ascends and then repeats its last."""
    places: Integers
    """Each level's vector, counted from the first level's. A category's rare levels share one."""
    sizes: Integers
    """Of each category's part of the `places`: its levels, and one for an unseen level."""

    @classmethod
    def of(cls, samples: Sequence[Floats], counts: Sequence[Floats]) -> "Embedding":
        """From some values of each number, and the rows that each category's levels have."""
        count = np.clip(_MOST_VECTORS // max(1, len(samples)), _FEWEST_KNOTS, _MOST_KNOTS)
        knots = np.zeros((len(samples), count))
        for line, values in zip(knots, samples, strict=True):
            if len(values := values[~np.isnan(values)]):
                points, repeats = np.unique(values, return_counts=True)
                own = points[spread(repeats, count - 1)[0]]
                line[:] = np.pad(own, (0, count - len(own)), "edge")
        ranked = np.sort(np.concatenate([np.zeros(_MOST_VECTORS + 1), *counts]))
        too_few, places, first = max(_FEWEST_ROWS - 1, ranked[-_MOST_VECTORS - 1]), [], 0
        for rows in counts:
            is_common = np.append(rows > too_few, True)
            places.append(first + is_common * np.cumsum(is_common))
            first += 1 + int(is_common.sum())
        sizes = np.array(list(map(len, places)), np.int64)
        return cls(knots, np.concatenate([sizes[:0], *places]), sizes)

    @property
    def columns(self) -> int:
        return len(self.knots) + len(self.sizes)

    @property
    def first_level(self) -> int:
        return len(self.knots) * (self.knots.shape[1] + 1)

    @cached_property
    def height(self) -> int:
        return self.first_level + int(self.places.max(initial=-1)) + 2

    @cached_property
    def by_category(self) -> list[Integers]:
        """Its levels' places in the table."""
        return np.split(self.first_level + self.places, np.cumsum(self.sizes))[:-1]

    @cached_property
    def by_number(self) -> list[Floats]:
        """Its distinct knots."""
        return [line[: line.argmax() + 1] for line in self.knots]

    def if_missing(self, line: int, has_missing: bool) -> float:
        """The position of a number's missing cell. If training saw none, that is the mean's."""
        knots = self.by_number[line]
        return float(self.knots.shape[1] if has_missing else np.interp(0, knots, range(len(knots))))

    def curves(self, table: Any) -> Any:
        """A view of the numbers' part of an array or a tensor, with a matrix for each."""
        numbers, count = self.knots.shape
        return table[: self.first_level].reshape(numbers, count + 1, table.shape[1])

    def positions(self, rows: Rows, start: int, stop: int, kind: type = np.float32) -> Floats:
        """A line for each column."""
        out: Floats = np.empty((self.columns, stop - start), kind)
        for line, (knots, values) in enumerate(zip(self.by_number, rows.numbers(), strict=True)):
            if_missing = self.if_missing(line, rows.number_columns[line, 1] > 0)
            own = positions(values[start:stop], knots, if_missing, kind)
            out[line] = line * (self.knots.shape[1] + 1) + own
        for at, places in enumerate(self.by_category):
            out[len(self.knots) + at] = places[rows.codes(at)[start:stop]]
        return out


@kernel
def embed(lines: Floats, columns: int, table: Floats, sums: Floats) -> None:
    """Each row's line begins with the positions of its `columns`."""
    for row in range(len(sums)):
        own = sums[row]
        for unit in range(len(own)):
            own[unit] = 0.0
        for column in range(columns):
            place = np.uint32(lines[row, column])
            share, lower = lines[row, column] - np.float32(place), table[place]
            if share:
                upper = table[place + 1]
                for unit in range(len(own)):
                    own[unit] += lower[unit] + share * (upper[unit] - lower[unit])
            else:
                for unit in range(len(own)):
                    own[unit] += lower[unit]


@kernel
def add_embedding_gradient(lines: Floats, columns: int, of_sums: Floats, table: Floats) -> None:
    for row in range(len(of_sums)):
        own = of_sums[row]
        for column in range(columns):
            place = np.uint32(lines[row, column])
            share, lower = lines[row, column] - np.float32(place), table[place]
            rest = np.float32(1.0) - share
            for unit in range(len(own)):
                lower[unit] += rest * own[unit]
            if share:
                upper = table[place + 1]
                for unit in range(len(own)):
                    upper[unit] += share * own[unit]
