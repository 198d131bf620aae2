"""Files in shares of about equal size, for the tasks of a cluster to read."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from talweg.runtime.files import File
from talweg.sources.data_files import DataFile, each_file
from talweg.sources.listing import size_of
from talweg.sources.parquet import is_parquet, row_group_sizes


def splits(files: Sequence[DataFile], count: int) -> list[Sequence[DataFile]]:
    """At most `count`, in row order. Parquet is split by row group, and all else by file."""
    sizes = each_file(_group_sizes, files)
    total = 0 if None in sizes else sum(map(sum, filter(None, sizes)))
    if not total:
        step = -(-len(files) // count)
        return [files[at : at + step] for at in range(0, len(files), step)]
    shares: dict[int, list[tuple[int, int]]] = {}
    before = 0
    for at, groups in enumerate(sizes):
        for group, rows in enumerate(groups or ()):
            share = min(count - 1, (before + rows // 2) * count // total)  # Where its middle falls.
            shares.setdefault(share, []).append((at, group))
            before += rows
    return [
        [_cut(files[at], [x for _, x in run]) for at, run in groupby(members, lambda x: x[0])]
        for members in shares.values()
    ]


def known_rows(files: Sequence[DataFile]) -> int:
    """Of those that are Parquet."""
    stored = sum(sum(sizes or ()) for sizes in each_file(_group_sizes, files))
    return stored - sum(len(data.live.deleted) for data in files if data.live)


def _group_sizes(data: DataFile) -> list[int] | None:
    if size_of(data.place) is None:  # Each task would have to fetch all of it.
        return None
    file = File(data.place)
    return row_group_sizes(file) if is_parquet(file) else None


def _cut(data: DataFile, groups: Sequence[int]) -> DataFile:
    return replace(data, groups=range(groups[0], groups[-1] + 1))
