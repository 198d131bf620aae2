"""Reading many columns of a table in memory at once."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from talweg.arrays import Flags, Integers

BLOCK_CELLS = 1 << 19
SHORT_ROWS = 50_000
"""With more, copying columns into a block costs more than a visit to each."""


class Block(NamedTuple):
    """Plain numbers. Unless it is `whole`, at most `BLOCK_CELLS`, which stay in cache."""

    positions: Integers
    first_row: int
    read: Callable[[], np.ndarray]
    """A column for each position, with NaN for a missing cell."""


class Bulk(Protocol):
    """Reads many of a source's columns at once. Their positions ascend."""

    def blocks(self, positions: Integers, whole: bool = False) -> Iterable[Block]:
        """Those of these columns that are quickest read in blocks. A `whole` one has all rows."""

    def row(self) -> Sequence[Any] | None:
        """The cells of its only row as Python objects, unless blocks are the quicker."""


class KeptRows:
    """A `Bulk` of some of another's rows."""

    def __init__(self, bulk: Bulk, kept: Flags) -> None:
        self._bulk, self._kept = bulk, kept

    def blocks(self, positions: Integers, whole: bool = False) -> Iterator[Block]:
        for block in self._bulk.blocks(positions, whole):
            first_row = int(np.count_nonzero(self._kept[: block.first_row]))
            yield Block(block.positions, first_row, partial(self._read, block))

    def _read(self, block: Block) -> np.ndarray:
        values = block.read()
        return values[self._kept[block.first_row :][: len(values)]]

    def row(self) -> None:
        """The row that is kept may be among very many."""


def as_index(positions: Integers) -> slice | Integers:
    """A slice if the ascending `positions` have no gap, as that gives a view and not a copy."""
    first, last = int(positions[0]), int(positions[-1])
    return slice(first, last + 1) if last - first < len(positions) else positions
