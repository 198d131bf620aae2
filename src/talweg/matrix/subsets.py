"""Some rows of shards, as a shard of their own."""

from collections.abc import Sequence

import numpy as np

from talweg.arrays import Integers
from talweg.matrix.entries import entries_of
from talweg.matrix.rows import NO_SPARSE, Rows, Shard, Sparse, padded

Arrays = list[np.ndarray]


def taken_rows(shard: Shard, picked: Integers) -> Arrays:
    """As plain arrays, which can be sent to `joined_rows`."""
    rows = shard.rows
    columns, arrays = (rows.number_columns, rows.columns8, rows.columns32), []
    for stored, own in zip((rows.values, rows.codes8, rows.codes32), columns, strict=True):
        arrays.append(out := np.zeros((len(own), padded(len(picked))), stored.dtype))
        for line, slot in zip(out, own[:, 0].tolist(), strict=True):
            stored[slot].take(picked, out=line[: len(picked)], mode="clip")
    by_row = [x[picked] if len(x) else x for x in (shard.targets, shard.weights, shard.offsets)]
    sparse = entries_of(rows.up_to_feature(1)._replace(sparse=rows.sparse), picked)
    layout = [np.column_stack([np.arange(len(own)), own[:, 1]]) for own in columns]
    return [*layout, *arrays, *by_row, *(sparse if rows.has_sparse else NO_SPARSE)]


def joined_rows(parts: Sequence[Arrays]) -> Shard:
    first, *others = (
        Shard.of(Rows.of(part[3:6], part[:3], Sparse(*part[9:])), *part[6:9]) for part in parts
    )
    if not others:
        return first
    sizes = [shard.size for shard in (first, *others)]
    by_kind, room = list(zip(*parts, strict=True)), padded(sum(sizes)) - sum(sizes)
    arrays = [
        np.hstack(
            [*(x[:, :n] for x, n in zip(own, sizes, strict=True)), own[0][:, :1].repeat(room, 1)]
        )
        for own in by_kind[3:6]
    ]
    targets, weights, offsets = map(np.concatenate, by_kind[6:9])
    sparse = NO_SPARSE
    if first.rows.has_sparse:
        starts = np.cumsum(np.concatenate([[0], *map(np.diff, by_kind[9])]))
        sparse = Sparse(starts, *map(np.concatenate, by_kind[10:]))
    return Shard.of(Rows.of(arrays, parts[0][:3], sparse), targets, weights, offsets)
