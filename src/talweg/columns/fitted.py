"""How a model reads each of its table's columns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from talweg.arrays import Floats, Integers
from talweg.columns.column_types import ColumnType, Kind, ParseFormat
from talweg.columns.hashing import NULL_KEY, text_keys
from talweg.columns.spellings import Matcher, respelled_wholes
from talweg.figures import figure, short
from talweg.tables.buffers import SECONDS_A_DAY

MISSING = "(missing)"


class Reason(StrEnum):
    """Why a column is in no term. The texts are in model files and summaries."""

    CONSTANT = "constant"
    EMPTY = "empty"
    IGNORED = "ignored"
    UNIQUE = "unique ids or free text"
    TARGET = "the target"
    WEIGHT = "the weight"
    EXPOSURE = "the exposure"
    OFFSET = "the offset"
    NO_EFFECT = "no effect found"


@dataclass(frozen=True)
class LeftOut:
    name: str
    reason: Reason


@dataclass(frozen=True, eq=False)
class NumberColumn:
    name: str
    kind: Kind
    mean: float
    scale: float
    """Infinite if all cells that are present are equal."""
    has_missing: bool
    parsing: ParseFormat
    low: float = -math.inf
    high: float = math.inf
    """The range of the training cells."""
    sentinels: Sequence[str] = ()
    """The numbers that stand for a missing cell."""
    histogram: Floats | None = None
    """Of the training rows, as `number_histogram` gives it. Earlier releases stored none."""

    @cached_property
    def column_type(self) -> ColumnType:
        return ColumnType(self.kind, self.parsing)

    def standardised(self, values: Floats) -> Floats:
        """With the mean for a missing value."""
        return np.nan_to_num((values - self.mean) / self.scale, copy=False)

    def from_units_of(self, old: "NumberColumn") -> tuple[float, float]:
        """A cell standardised as `old` is this column's times the first, plus the second."""
        factor = self.scale / old.scale if math.isfinite(self.scale) else 0.0
        return factor, (self.mean - old.mean) / old.scale

    def text(self, standardised: float) -> str:
        value = self.mean + (standardised and standardised * self.scale)
        return str(np.datetime64(round(value), "D")) if self.kind == "date" else figure(value)

    def labels(self, values: Floats) -> list[str]:
        """For values that ascend, with the digits that it takes to tell them apart."""
        if self.kind == "date":
            times = np.rint(values * SECONDS_A_DAY).astype(np.int64).astype("datetime64[s]")
            return np.datetime_as_string(times, "auto").tolist()
        digits = 6 - int(np.floor(np.log10(np.diff(values).min() if len(values) > 1 else 1e-9)))
        return [f"{round(value, digits) + 0.0:.15g}" for value in values.tolist()]

    @property
    def usual_range(self) -> tuple[float, float]:
        """A cell beyond it is far outside the training range."""
        margin = self.high - self.low if math.isfinite(self.scale) else math.inf
        return self.low - margin, self.high + margin

    @property
    def deviation_text(self) -> str:
        return figure(self.scale, 3) + " days" * (self.kind == "date")


@dataclass(frozen=True, eq=False)
class CategoryColumn:
    name: str
    levels: pa.Array
    """Text, then a null if any training cell was missing."""
    buckets: int = 0
    """After the levels, which all other texts share according to their keys."""
    histogram: Floats | None = None
    """Of the training rows, as `level_histogram` gives it."""

    kind = "category"

    @property
    def size(self) -> int:
        """Its levels and buckets. As a level, this stands for one that training never saw."""
        return len(self.levels) + self.buckets

    @property
    def missing_level(self) -> int | None:
        return len(self.levels) - 1 if self.levels.null_count else None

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

    def places_in(self, old: "CategoryColumn") -> Integers:
        """Each level's and bucket's among those of `old`, or one past them."""
        buckets = np.arange(len(old.levels), old.size)
        buckets = buckets if old.buckets == self.buckets else np.full(self.buckets, old.size)
        return np.append(old.levels_of(self.levels), buckets)

    def text(self, level: int) -> str:
        if level >= len(self.levels):
            return "(some rare levels)"
        text = self.levels[level].as_py()
        return MISSING if text is None else short(text) or "(empty)"


UsedColumn = NumberColumn | CategoryColumn
