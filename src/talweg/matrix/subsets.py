"""Some rows of shards, as a shard of their own."""

from collections.abc import Sequence

import numpy as np

from talweg.arrays import Integers
from talweg.compiling.kernels import kernel
from talweg.matrix.entries import entries_of
from talweg.matrix.rows import NO_SPARSE, Rows, Shard, Sparse, padded
from talweg.runtime.threads import Threads

Arrays = list[np.ndarray]


def taken_rows(shard: Shard, picked: Integers) -> Arrays:
    """As plain arrays, which can be sent to `joined_rows`. `picked` ascends."""
    rows, sparse = shard.rows, shard.rows.sparse
    columns, arrays = (rows.number_columns, rows.columns8, rows.columns32), []
    for stored, own in zip((rows.values, rows.codes8, rows.codes32), columns, strict=True):
        arrays.append(out := np.empty((len(own), padded(len(picked))), stored.dtype))
        _take(stored, own[:, 0].copy(), picked, out)
    if rows.has_sparse and len(picked) == shard.size:  # All of them need no copy.
        starts = sparse.starts[shard.start : shard.stop + 1]
        span = slice(starts[0], starts[-1])
        sparse = Sparse(starts - starts[0], sparse.features[span], sparse.values[span])
    elif rows.has_sparse:
        sparse = entries_of(rows.up_to_feature(1)._replace(sparse=sparse), picked)
    by_row = [x[picked] if len(x) else x for x in (shard.targets, shard.weights, shard.offsets)]
    layout = [np.column_stack([np.arange(len(own)), own[:, 1]]) for own in columns]
    return [*layout, *arrays, *by_row, *sparse]


def shard_of(part: Arrays) -> Shard:
    return Shard.of(Rows.of(part[3:6], part[:3], Sparse(*part[9:])), *part[6:9])


def without_categories(places: Sequence[int], sizes: Integers, shard: Shard) -> Shard:
    """The features after them close the gaps. `sizes` are those of all categories."""
    if not places:
        return shard
    if shard.rows.has_sparse:
        shard = shard_of(taken_rows(shard, np.arange(shard.start, shard.stop)))
    rows, is_gone = shard.rows, np.isin(np.arange(len(sizes)), places)
    columns, gaps = np.vstack([rows.columns8, rows.columns32]), np.cumsum(sizes * is_gone)
    columns[:, 1] -= gaps
    few, many = np.split(columns[~is_gone], [np.count_nonzero(~is_gone[: len(rows.columns8)])])
    sparse = rows.sparse._replace(features=rows.sparse.features - np.uint32(gaps[-1]))
    return shard._replace(rows=rows._replace(columns8=few, columns32=many, sparse=sparse))


def joined_rows(parts: Sequence[Arrays], order: Integers, threads: Threads) -> Shard:
    """With the rows of all `parts` in this `order`."""
    places, by_kind = np.empty_like(order), list(zip(*parts, strict=True))
    places[order] = np.arange(len(order))
    places_of = np.split(places, np.cumsum(list(map(len, by_kind[6])))[:-1])
    arrays = [np.zeros((len(x), padded(len(order))), x.dtype) for x in parts[0][3:6]]
    by_row = [x[order] if len(x) else x for x in map(np.concatenate, by_kind[6:9])]
    sparse = NO_SPARSE
    if len(parts[0][9]):
        starts = np.append(0, np.concatenate(list(map(np.diff, by_kind[9])))[order].cumsum())
        sparse = Sparse(starts, np.empty(starts[-1], np.uint32), np.empty(starts[-1]))

    def fill(thread: int) -> None:
        for part, own in zip(parts, places_of, strict=True):
            for cells, out in zip(part[3:6], arrays, strict=True):
                _place(cells, own, out, thread, threads.count)
            _place_sparse(Sparse(*part[9:]), own, sparse, thread, threads.count)

    list(threads.map(fill, range(threads.count)))
    return shard_of([*parts[0][:3], *arrays, *by_row, *sparse])


@kernel
def _take(cells: np.ndarray, slots: Integers, picked: Integers, out: np.ndarray) -> None:
    for line in range(len(slots)):
        source, own = cells[slots[line]], out[line]
        for at in range(len(own)):
            own[at] = source[np.uint64(picked[at])] if at < len(picked) else 0


@kernel
def _place(cells: np.ndarray, places: Integers, out: np.ndarray, first: int, step: int) -> None:
    for line in range(first, len(out), step):
        source, own = cells[line], out[line]
        for at in range(len(places)):
            own[np.uint64(places[at])] = source[at]


@kernel
def _place_sparse(entries: Sparse, places: Integers, out: Sparse, first: int, step: int) -> None:
    for row in range(first, len(entries.starts) - 1, step):
        start, to = entries.starts[row], out.starts[places[row]]
        features, values = entries.features[start:], entries.values[start:]
        out_features, out_values = out.features[to:], out.values[to:]
        for at in range(entries.starts[row + 1] - start):
            out_features[at], out_values[at] = features[at], values[at]
