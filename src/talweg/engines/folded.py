"""The rows of another engine that are in some folds, for a fit that knows nothing of folds."""

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn, Self, TypeVar

import numpy as np

from talweg.arrays import Floats
from talweg.engines.protocol import Engine
from talweg.matrix.folds import rows_in
from talweg.matrix.rows import Shard
from talweg.matrix.subsets import Arrays, shard_of, taken_rows

Result = TypeVar("Result")


class FoldedEngine:
    """Each pass copies the rows, so it suits few passes, and takes no rounds."""

    def __init__(self, engine: Engine, folds: tuple[int, int], features: int) -> None:
        self._engine, self._on_folds = engine, partial(_on_folds, folds, features)
        self.costly_rounds = engine.costly_rounds
        rows, workers = int(self.total(_size)[0]), len(engine.shard_sizes)
        self.shard_sizes = [(rows + worker) // workers for worker in range(workers)]
        """Only their sum is exact."""

    def total(self, function: Callable[[Shard], Floats]) -> Floats:
        return self._engine.total(partial(self._on_folds, function))

    def collect(self, function: Callable[[Shard], Arrays]) -> list[Arrays]:
        return self._engine.collect(partial(self._on_folds, function))

    def as_one(self) -> Self:
        return self

    def run_rounds(self, *_: Any) -> NoReturn:
        raise NotImplementedError("rounds leave folds out by their own transform")


def _on_folds(
    folds: tuple[int, int], features: int, function: Callable[[Shard], Result], shard: Shard
) -> Result:
    return function(shard_of(taken_rows(shard, rows_in(shard, folds, features))))


def _size(shard: Shard) -> Floats:
    return np.array([shard.size], np.float64)
