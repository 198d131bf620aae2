"""A shard's rows as tensors for a `Learner`, a page at a time."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from talweg.arrays import Floats, Integers
from talweg.compiling.kernels import specialise
from talweg.engines.protocol import Steps
from talweg.matrix.folds import ALL_FOLDS, rows_in
from talweg.matrix.rows import Shard
from talweg.matrix.subsets import shard_of, taken_rows
from talweg.neural.embedding import Embedding
from talweg.runtime.threads import Threads
from talweg.solvers.passes import TargetTransform, read_targets

_PAGE_ROWS = 1 << 18
_CACHED_ROWS = 1 << 15


@dataclass(frozen=True)
class Reading:
    """Which rows of a shard the network gets, and what it adds to there."""

    below: Callable[[Shard], Floats]
    """From rows to their scores, a line for each output, in the unit of the `transform`."""
    transform: TargetTransform
    features: int
    share: float = 1.0


class Pages:
    """Only the last page is kept, which bounds the memory. On a GPU, one page has all rows."""

    def __init__(self, shard: Shard, reading: Reading, embedding: Embedding, device: str) -> None:
        self.shard, self._reading, self._embedding, self._device = shard, reading, embedding, device
        rows = rows_in(shard, reading.transform.folds, reading.features)
        rows = rows[: round(reading.share * len(rows))]
        pages = math.ceil(len(rows) / _PAGE_ROWS) if device == "cpu" else 1
        self.rows = np.array_split(rows, pages) if len(rows) else []
        """Of each page."""
        self._last: dict[int, Tensor] = {}

    def __getitem__(self, page: int) -> Tensor:
        if page not in self._last:
            self._last.clear()
            rows = self.rows[page]
            with Threads(len(rows)) as threads:
                runs = np.array_split(rows, math.ceil(len(rows) / _CACHED_ROWS))
                lines = [x.to(self._device).T for x in threads.map(self._lines, runs)]
            self._last[page] = torch.cat(lines).contiguous()
        return self._last[page]

    def batches(self, steps: Steps) -> Iterator[Tensor]:
        """Each wraps within the page in which it begins."""
        rows = sum(map(len, self.rows))
        for offset, size in zip(steps.offsets[0].tolist(), steps.batch_sizes.tolist(), strict=True):
            if rows:
                page, at = divmod(offset % rows, len(self.rows[0]))
                lines = self[page]
                batch = lines[at : at + size]
                rest = min(size - len(batch), at)
                yield torch.cat([batch, lines[:rest]]) if rest else batch

    def _lines(self, rows: Integers) -> Tensor:
        own, cells = shard_of(taken_rows(self.shard, rows)), np.zeros((3, len(rows)))
        transform = self._reading.transform._replace(folds=ALL_FOLDS)
        specialise(read_targets)(own, transform, 0, len(rows), cells[:1], cells[1:])
        lines = self._embedding.positions(own.rows, 0, len(rows)), self._reading.below(own), cells
        return torch.from_numpy(np.concatenate(lines, dtype=np.float32))
