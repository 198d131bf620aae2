"""Rows as lists of (feature, value), for the sums that pair a row's features with each other."""

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.tables.rows import NO_SPARSE, Rows, Sparse


def columns_of(rows: Rows) -> int:
    """The entries that every row has."""
    return len(rows.number_columns) + len(rows.byte_columns) + len(rows.word_columns)


def up_to_feature(rows: Rows, stop: int) -> Rows:
    """Only the columns whose features begin below `stop`, and no sparse ones."""
    few, many = rows.byte_columns, rows.word_columns
    return rows._replace(
        number_columns=rows.number_columns[: stop - 1],
        byte_columns=few[few[:, 1] < stop],
        word_columns=many[many[:, 1] < stop],
        sparse=NO_SPARSE,
    )


def room_for_entries(rows: Rows, count: int, sparse_entries: int) -> Sparse:
    size = count * columns_of(rows) + sparse_entries
    return Sparse(np.empty(count + 1, np.int64), np.empty(size, np.uint32), np.empty(size))


def room_for_runs(rows: Rows, count: int) -> Sparse:
    """For any `count` adjacent rows. They lie within two of the spans measured here."""
    spans = np.diff(rows.sparse.starts[::count], append=rows.sparse.starts[-1:])
    return room_for_entries(rows, count, 2 * int(spans.max(initial=0)))


def gather(rows: Rows, picked: Integers, entries: Sparse) -> None:
    """Each picked row's numbers, then its levels, then its sparse features. No intercept."""
    numbers, few = len(rows.number_columns), len(rows.byte_columns)
    columns, sparse, used = numbers + few + len(rows.word_columns), rows.sparse, 0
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
        _gather_numbers(rows.doubles, rows.number_columns, picked, entries)
    else:
        _gather_numbers(rows.singles, rows.number_columns, picked, entries)
    _gather_levels(rows.bytes, rows.byte_columns, picked, entries, numbers)
    _gather_levels(rows.words, rows.word_columns, picked, entries, numbers + few)


def _gather_numbers(numbers: Floats, columns: Integers, picked: Integers, entries: Sparse) -> None:
    for line in range(len(columns)):
        own, gap = numbers[columns[line, 0]], columns[line, 1]
        features, values = entries.features[line:], entries.values[line:]
        for at in range(len(picked)):
            value, place = own[np.uint64(picked[at])], np.uint64(entries.starts[at])
            features[place] = gap if np.isnan(value) else 1 + line
            values[place] = (1.0 if gap else 0.0) if np.isnan(value) else value


def _gather_levels(
    codes: Integers, columns: Integers, picked: Integers, entries: Sparse, before: int
) -> None:
    for line in range(len(columns)):
        own, first = codes[columns[line, 0]], columns[line, 1]
        features, values = entries.features[before + line :], entries.values[before + line :]
        for at in range(len(picked)):
            place = np.uint64(entries.starts[at])
            features[place], values[place] = first + own[np.uint64(picked[at])], 1.0
