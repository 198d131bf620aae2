"""Rows as lists of (feature, value), for the sums that pair a row's features with each other."""

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.compiling.kernels import kernel
from talweg.matrix.rows import Rows, Sparse


def columns_of(rows: Rows) -> int:
    """The entries that every row has."""
    return len(rows.number_columns) + len(rows.columns8) + len(rows.columns32)


def room_for_entries(rows: Rows, count: int, sparse_entries: int) -> Sparse:
    size = count * columns_of(rows) + sparse_entries
    return Sparse(np.empty(count + 1, np.int64), np.empty(size, np.uint32), np.empty(size))


def room_for_runs(rows: Rows, count: int) -> Sparse:
    """For any `count` adjacent rows. They lie within two of the spans measured here."""
    spans = np.diff(rows.sparse.starts[::count], append=rows.sparse.starts[-1:])
    return room_for_entries(rows, count, 2 * int(spans.max(initial=0)))


def entries_of(rows: Rows, picked: Integers) -> Sparse:
    starts = rows.sparse.starts
    sparse_entries = int((starts[picked + 1] - starts[picked]).sum()) if len(starts) else 0
    kernel(gather)(rows, picked, entries := room_for_entries(rows, len(picked), sparse_entries))
    return entries


def wide_blocks(rows: Rows) -> int:
    """The categories with many levels, and then the sparse features if there are any."""
    return len(rows.columns32) + (len(rows.sparse.starts) > 0)


def wide_block(rows: Rows, block: int, start: int, count: int) -> tuple[Integers, int]:
    """The features that some adjacent rows have there: codes, and what to add to each."""
    if block < len(rows.columns32):
        slot, first = rows.columns32[block, 0], rows.columns32[block, 1]
        return rows.codes32[slot][start : start + count], first
    starts = rows.sparse.starts
    return rows.sparse.features[starts[start] : starts[start + count]], 0


def gather(rows: Rows, picked: Integers, entries: Sparse) -> None:
    """Each picked row's numbers, then its levels, then its sparse features. No intercept."""
    numbers, few = len(rows.number_columns), len(rows.columns8)
    columns, sparse, used = numbers + few + len(rows.columns32), rows.sparse, 0
    for at in range(len(picked)):
        entries.starts[at] = used
        used += columns
        if len(sparse.starts):
            for entry in range(sparse.starts[picked[at]], sparse.starts[picked[at] + 1]):
                entries.features[used] = sparse.features[entry]
                entries.values[used] = sparse.values[entry]
                used += 1
    entries.starts[len(picked)] = used
    if rows.precise:
        _gather_numbers(rows.values64, rows.number_columns, picked, entries)
    else:
        _gather_numbers(rows.values32, rows.number_columns, picked, entries)
    _gather_levels(rows.codes8, rows.columns8, picked, entries, numbers)
    _gather_levels(rows.codes32, rows.columns32, picked, entries, numbers + few)


def _gather_numbers(numbers: Floats, columns: Integers, picked: Integers, entries: Sparse) -> None:
    for line in range(len(columns)):
        own, missing = numbers[columns[line, 0]], columns[line, 1]
        features, values = entries.features[line:], entries.values[line:]
        for at in range(len(picked)):
            value, place = own[np.uint64(picked[at])], np.uint64(entries.starts[at])
            features[place] = missing if np.isnan(value) else 1 + line
            values[place] = (1.0 if missing else 0.0) if np.isnan(value) else value


def _gather_levels(
    codes: Integers, columns: Integers, picked: Integers, entries: Sparse, before: int
) -> None:
    for line in range(len(columns)):
        own, first = codes[columns[line, 0]], columns[line, 1]
        features, values = entries.features[before + line :], entries.values[before + line :]
        for at in range(len(picked)):
            place = np.uint64(entries.starts[at])
            features[place], values[place] = first + own[np.uint64(picked[at])], 1.0


def equal_levels(rows: Rows, first: Integers, second: Integers) -> Integers:
    """For each category, the pairs of rows that have the same level."""
    few, counts = len(rows.columns8), np.zeros(len(rows.columns8) + len(rows.columns32), np.int64)
    _count_equal(rows, first, second, counts[:few], counts[few:])
    return counts


@kernel
def _count_equal(
    rows: Rows, first: Integers, second: Integers, few: Integers, many: Integers
) -> None:
    for at in range(len(few)):
        few[at] = _equal(rows.codes8[rows.columns8[at, 0]], first, second)
    for at in range(len(many)):
        many[at] = _equal(rows.codes32[rows.columns32[at, 0]], first, second)


def _equal(codes: Integers, first: Integers, second: Integers) -> int:
    count = 0
    for at in range(len(first)):
        count += codes[np.uint64(first[at])] == codes[np.uint64(second[at])]
    return count
