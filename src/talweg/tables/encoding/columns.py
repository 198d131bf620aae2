"""The ways in which a table's own columns are encoded."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from talweg.arrays import Floats, Integers
from talweg.tables.cells.readings import Habits, Kind, Reading
from talweg.tables.cells.spellings import Matcher, respelled_wholes
from talweg.tables.hashing import NULL_KEY, text_keys

CONSTANT, EMPTY, IGNORED = "constant", "empty", "ignored"
UNIQUE = "unique ids or free text"
MISSING = "(missing)"

Inputs = Mapping[str, np.ndarray]
"""What derived features are made of: by name, a number's values or a category's levels."""


@dataclass(frozen=True, eq=False)
class NumberColumn:
    name: str
    kind: Kind
    mean: float
    scale: float
    has_missing: bool
    habits: Habits
    low: float = -math.inf
    high: float = math.inf
    """The range of the training cells."""

    size = 1

    @cached_property
    def reading(self) -> Reading:
        return Reading(self.kind, self.habits)

    def standardised(self, values: Floats) -> Floats:
        """With the mean for a missing value."""
        return np.nan_to_num((values - self.mean) / self.scale, copy=False)


@dataclass(frozen=True, eq=False)
class CategoryColumn:
    name: str
    levels: pa.Array
    """Text, then a null if any training cell was missing."""
    buckets: int = 0
    """Features after the levels, which all other texts share according to their keys."""

    @property
    def size(self) -> int:
        """Its features. As a level, this stands for one that training never saw."""
        return len(self.levels) + self.buckets

    @cached_property
    def matcher(self) -> Matcher:
        return Matcher(self.levels)

    @cached_property
    def _share_with_point_zero(self) -> float:
        return float(pc.mean(pc.ends_with(self.levels, ".0")).as_py() or 0)

    def bucket_of(self, keys: Integers) -> Integers:
        return len(self.levels) + (keys % np.uint64(self.buckets)).astype(np.int64)

    def levels_of(self, text: pa.Array) -> Integers:
        if not self.buckets:
            positions = self.matcher.positions(text)
            return np.where(positions < 0, self.size, positions)
        share = self._share_with_point_zero
        # Where training has both `4` and `4.0`, the two are different levels.
        keys = text_keys(respelled_wholes(text, bool(share)) if share in (0, 1) else text)
        positions = self.matcher.exact.find(keys)
        others = np.where(keys == NULL_KEY, self.size, self.bucket_of(keys))
        return np.where(positions < 0, others, positions)

    def labels(self) -> list[str]:
        buckets = [f"(bucket {bucket})" for bucket in range(self.buckets)]
        return self.levels.fill_null(MISSING).to_pylist() + buckets


@dataclass(frozen=True)
class LeftOut:
    name: str
    reason: str
