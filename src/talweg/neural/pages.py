"""A shard's rows as tensors for a `Learner`, a page at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from talweg.arrays import Floats, Integers
from talweg.compiling.kernels import specialise
from talweg.engines.masked import Mask
from talweg.engines.protocol import Steps
from talweg.matrix.folds import ALL_FOLDS, hashed, rows_in
from talweg.matrix.rows import SPLIT, Shard
from talweg.matrix.subsets import shard_of, taken_rows
from talweg.neural.embedding import Embedding
from talweg.runtime.threads import Threads
from talweg.solvers.passes import TargetTransform, read_targets

_PAGE_ROWS, _PAGE_CELLS = 1 << 15, 1 << 23


@dataclass(frozen=True)
class Reading:
    """Which rows of a shard the network gets, and what it adds to there."""

    below: Callable[[Shard], Floats]
    """From rows to their scores, a line for each output, in the unit of the `transform`."""
    transform: TargetTransform
    features: int
    share: float
    mask: Mask | None
    room: int
    """The bytes of a shard's pages that stay on the device."""


class Pages:
    def __init__(self, shard: Shard, reading: Reading, embedding: Embedding, device: str) -> None:
        self._shard, self._reading = shard, reading
        self._embedding, self._device = embedding, device
        rows = rows_in(shard, reading.transform.folds, reading.features)
        rows = rows[reading.mask(shard)] if reading.mask else rows
        self.rows = rows[: round(reading.share * len(rows))]
        self._length = min(_PAGE_ROWS, _PAGE_CELLS // embedding.columns)
        self._kept: dict[int, Tensor] = {}

    def __iter__(self) -> Iterator[Tensor]:
        return self._read(range(-(-len(self.rows) // self._length)))

    def groups(self) -> Integers:
        """Equal for rows whose losses rise and fall together."""
        if self._reading.mask:
            return hashed(self._shard.tags[SPLIT, self.rows]).astype(np.uint8)
        is_folded = self._reading.transform.folds != ALL_FOLDS
        return self._shard.folds[self.rows] if is_folded else self.rows

    def batches(self, steps: Steps) -> Iterator[Tensor]:
        spans = zip(steps.offsets[0].tolist(), steps.batch_sizes.tolist(), strict=True)
        batches = [list(self._pieces(*span)) for span in spans if len(self.rows)]
        numbers = [number for number, _ in groupby(x for batch in batches for x, _ in batch)]
        pages, current = self._read(numbers), None
        for batch in batches:
            pieces = []
            for number, rows in batch:
                if number != current:
                    current, page = number, next(pages)
                pieces.append(page[rows])
            yield torch.cat(pieces) if pieces[1:] else pieces[0]

    def _pieces(self, offset: int, size: int) -> Iterator[tuple[int, slice]]:
        """Of a batch, which wraps: a page, and some of its rows."""
        size = min(size, rows := len(self.rows))
        while size:
            number, at = divmod(offset := offset % rows, self._length)
            count = min(size, self._length - at, rows - offset)
            yield number, slice(at, at + count)
            offset, size = offset + count, size - count

    def _read(self, numbers: Sequence[int]) -> Iterator[Tensor]:
        """Threads make a page each. A full cache drops its newest, as rows are read in a cycle."""
        kept, missing = self._kept, set(numbers) - set(self._kept)
        with Threads(self._length * (len(missing) - 1 if missing else 0)) as threads:
            for first in range(0, len(numbers), threads.count):
                wave = numbers[first : first + threads.count]
                pages = {x: kept[x] for x in wave if x in kept}
                absent = sorted(set(wave) - set(pages))
                for number, cells in zip(absent, threads.map(self._cells, absent), strict=True):
                    if kept and len(kept) * cells[:, 0].nbytes * self._length > self._reading.room:
                        kept.popitem()
                    pages[number] = kept[number] = cells.to(self._device).T.contiguous()
                yield from map(pages.__getitem__, wave)

    def _cells(self, number: int) -> Tensor:
        rows = self.rows[number * self._length :][: self._length]
        own, cells = shard_of(taken_rows(self._shard, rows)), np.zeros((3, len(rows)))
        transform = self._reading.transform._replace(folds=ALL_FOLDS)
        specialise(read_targets)(own, transform, 0, len(rows), cells[:1], cells[1:])
        lines = self._embedding.positions(own.rows, 0, len(rows)), self._reading.below(own), cells
        return torch.from_numpy(np.concatenate(lines, dtype=np.float32))
