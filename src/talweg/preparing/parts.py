"""A dataset's parts, each with its own rows of the columns that come from outside."""

from collections.abc import Iterator

import numpy as np

from talweg.errors import TalwegError, counted
from talweg.preparing.targets import Outside
from talweg.tables.sources.parts import Dataset
from talweg.tables.table import Column, Table


class Parts:
    """Each loop over them reads the data anew, except that `whole` costs the first one nothing."""

    def __init__(self, dataset: Dataset, outside: Outside, room: int) -> None:
        self.dataset, self.room, self._outside = dataset, room, outside
        self._rest = _read(dataset, outside, room)
        self._ahead = [next(self._rest)]

    def whole(self) -> Table | None:
        """The only part, if there are no others. Ask before any loop."""
        first, _ = self._ahead[0]
        return first if first.is_whole else None

    def __iter__(self) -> Iterator[tuple[Table, Outside]]:
        if self._ahead:
            yield self._ahead.pop()
            yield from self._rest
        else:
            yield from _read(self.dataset, self._outside, self.room)


def _read(dataset: Dataset, outside: Outside, room: int) -> Iterator[tuple[Table, Outside]]:
    """As a method, it would form a cycle with its object, which kept the raw table in memory."""
    for part in dataset.parts(room):
        yield part, Outside(*(column and own_rows(column, part) for column in outside))


def own_rows(column: Column, part: Table) -> Column:
    """Of a column that is as long as a dataset, the rows that belong to one of its parts."""
    stop, length = part.first_row + part.rows, column.table.rows
    if stop > length or (part.is_last and stop < length):
        rows = counted(stop, "row") if part.is_last else "more rows"
        raise TalwegError(f"{part.label} has {rows}, but {column.name} has {length:,}")
    if part.is_whole:
        return column
    kept = np.zeros(length, bool)
    kept[part.first_row : stop] = True
    return column.table.where(kept).column(column.name)
