"""A dataset's parts, each with its own rows of the columns that come from outside."""

from collections.abc import Iterator

from talweg.preparing.targets import Outside
from talweg.tables.sources.parts import Dataset
from talweg.tables.table import Table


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
        yield part, Outside(*(column and column.within(part) for column in outside))
