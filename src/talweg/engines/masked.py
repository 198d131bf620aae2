"""Some of another engine's rows, for a fit that knows nothing of the others."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np

from talweg.arrays import Flags, Floats
from talweg.engines.protocol import Engine, Steps, Team, WorkerProgram
from talweg.matrix.rows import Shard
from talweg.matrix.subsets import Arrays, shard_of, taken_rows

Mask = Callable[[Shard], Flags]
"""It pickles, and says which of a shard's rows count."""
Result = TypeVar("Result")


class MaskedEngine:
    """In passes and rounds the other rows have no weight. What is collected never sees them."""

    def __init__(self, engine: Engine, mask: Mask, rows: int) -> None:
        self._engine, self._mask, self.costly_rounds = engine, mask, engine.costly_rounds
        workers = len(engine.shard_sizes)
        self.shard_sizes = [max(1, (rows + worker) // workers) for worker in range(workers)]
        """Only their sum is exact."""

    def as_one(self) -> "MaskedEngine":
        return MaskedEngine(self._engine.as_one(), self._mask, sum(self.shard_sizes))

    def total(self, function: Callable[[Shard], Floats]) -> Floats:
        return self._engine.total(partial(_on_weights, self._mask, function))

    def collect(self, function: Callable[[Shard], Arrays]) -> list[Arrays]:
        return self._engine.collect(partial(_on_copy, self._mask, function))

    def run_rounds(
        self, program: WorkerProgram, steps: Steps, server: Floats, workers: Floats
    ) -> None:
        """Batches are stretched, so that as many of their rows count."""
        stretch = sum(self._engine.shard_sizes) / sum(self.shard_sizes)
        offsets, sizes = (np.rint(stretch * x).astype(np.int64) for x in steps[:2])
        steps = steps._replace(offsets=offsets, batch_sizes=sizes)
        self._engine.run_rounds(_MaskedProgram(program, self._mask), steps, server, workers)


@dataclass(frozen=True)
class _MaskedProgram:
    program: WorkerProgram
    mask: Mask

    @property
    def name(self) -> str:
        return self.program.name

    def run_round(self, shard: Shard, steps: Steps, held: Floats) -> None:
        self.program.run_round(_masked(self.mask, shard), steps, held)

    def run_rounds(
        self, team: Team, thread: int, steps: Steps, server: Floats, held: Floats
    ) -> None:
        team = team._replace(whole=_masked(self.mask, team.whole))
        self.program.run_rounds(team, thread, steps, server, held)


def _masked(mask: Mask, shard: Shard) -> Shard:
    weights, own = np.empty(len(shard.targets)), shard.own(shard.weights)
    np.multiply(mask(shard), own if len(own) else 1.0, out=shard.own(weights))
    return shard._replace(weights=weights)


def _on_weights(mask: Mask, function: Callable[[Shard], Floats], shard: Shard) -> Floats:
    return function(_masked(mask, shard))


def _on_copy(mask: Mask, function: Callable[[Shard], Result], shard: Shard) -> Result:
    picked = shard.start + np.flatnonzero(mask(shard))
    tags = shard.tags[:, picked] if shard.tags.size else shard.tags
    return function(shard_of(taken_rows(shard, picked))._replace(tags=np.ascontiguousarray(tags)))
