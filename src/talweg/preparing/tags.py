"""What rows carry beside their features: which are held out together, and which are clustered."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from talweg.arrays import Floats
from talweg.columns.column_types import Numbers
from talweg.columns.hashing import mixed
from talweg.columns.levels import Levels, read_levels
from talweg.matrix.folds import hashed, observations, place_salts
from talweg.matrix.products import projections
from talweg.matrix.rows import EXPOSURE, SPLIT, Shard
from talweg.options import Options
from talweg.tables.names import Names
from talweg.tables.table import Column, Table
from talweg.targets.outcomes import read_role


@dataclass(frozen=True)
class Tags:
    """The columns from which `Shard.tags` is read."""

    is_judged: bool
    split_by: str | None
    exposure: str | None
    clusters: list[str]
    seed: int
    is_in_time: bool = False
    """Whether the column to split by has turned out to hold dates."""

    @classmethod
    def of(cls, options: Options, names: Names, label: str, exposure: str | None) -> Self:
        split_by = None if options.split_by is None else names.require(options.split_by, label)
        clusters = list(dict.fromkeys(names.require(name, label) for name in options.cluster))
        return cls(options.holds_out, split_by, exposure, clusters, options.seed)

    @property
    def lines(self) -> int:
        return self.is_judged * (1 + (self.exposure is not None)) + len(self.clusters)

    def read(self, table: Table, split_cells: Numbers | Levels | None) -> Floats:
        """`split_cells` is what training made of the column to split by."""
        lines = [self._keys(table.column(name)) for name in self.clusters]
        if self.is_judged:
            lines[:0] = self.unsplit(table)
            if isinstance(split_cells, Numbers) and split_cells.column_type.kind == "date":
                lines[SPLIT] = split_cells.values
            elif self.split_by is not None:
                lines[SPLIT] = self._keys(table.column(self.split_by), if_missing=np.nan)
        return np.reshape(lines, (self.lines, table.rows))

    def unsplit(self, table: Table) -> Floats:
        lines = np.zeros((1 + (self.exposure is not None), table.rows))
        if self.exposure is not None:
            lines[EXPOSURE] = read_role(table.column(self.exposure), "exposure")
        return lines

    def completed(self, shard: Shard, features: int) -> Shard:
        """Without a column to split by, a row's content decides, so copies of it stay together."""
        if self.is_judged and self.split_by is None:
            hashes = observations(shard, hashed(projections(shard, place_salts(features))))
            shard.tags[SPLIT] = self._as_fractions(hashes)
        return shard

    def _keys(self, column: Column, if_missing: float = 1.0) -> Floats:
        levels = read_levels(column)
        return levels.per_row(np.append(self._as_fractions(levels.keys), if_missing))

    def _as_fractions(self, hashes: np.ndarray) -> Floats:
        return (mixed(hashes + np.uint64(self.seed % 2**64)) >> np.uint64(11)) / 2.0**53
