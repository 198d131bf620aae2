"""Parquet files in shares of about equal size, for the tasks of a cluster to read."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from talweg.files import File
from talweg.tables.sources.parquet import is_parquet, open_parquet, row_group_sizes
from talweg.tables.sources.parts import Dataset
from talweg.tables.sources.paths import Partitions, data_files, with_notes, with_partitions


@dataclass(frozen=True)
class Split:
    """Small enough to be pickled for each task."""

    stretches: Sequence[tuple[Path, Partitions, range]]
    """Each is a file, what its Hive folders say, and some of its row groups."""
    rows: int
    notes: Sequence[str] = ()

    def open(self, nulls: Sequence[str]) -> Dataset:
        origins = [
            with_partitions(open_parquet(File(file), groups), partitions)
            for file, partitions, groups in self.stretches
        ]
        return Dataset([with_notes(origins[0], self.notes), *origins[1:]], nulls)


def parquet_splits(pattern: str | os.PathLike[str], count: int) -> list[Split] | None:
    """At most `count` splits of whole row groups, in row order. None unless all is Parquet."""
    files, notes = data_files(pattern)
    if not all(is_parquet(File(file)) for file in files):
        return None
    sizes = {file: row_group_sizes(file) for file in files}
    total = sum(map(sum, sizes.values()))
    if not total:
        file = next(iter(files))
        return [Split([(file.absolute(), files[file], range(0))], 0, notes)]
    shares: dict[int, list[tuple[Path, int]]] = {}
    before = 0
    for file in files:
        for group, rows in enumerate(sizes[file]):
            share = min(count - 1, (before + rows // 2) * count // total)  # Where its middle falls.
            shares.setdefault(share, []).append((file, group))
            before += rows
    splits: list[Split] = []
    for members in shares.values():
        stretches = []
        for file, run in groupby(members, key=lambda member: member[0]):
            groups = [group for _, group in run]
            stretches.append((file.absolute(), files[file], range(groups[0], groups[-1] + 1)))
        rows = sum(sizes[file][group] for file, group in members)
        splits.append(Split(stretches, rows, () if splits else notes))
    return splits
