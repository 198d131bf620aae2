"""The engine whose workers are processes around a parameter server."""

import pickle
from collections.abc import Callable, Sequence
from functools import reduce
from operator import iadd
from typing import Any

import numpy as np

from talweg.arrays import Floats
from talweg.engines.blocks import merge_by_rows, steps_of
from talweg.engines.parameter_server.coordinator import Call, Coordinator
from talweg.engines.parameter_server.messages import Command, CommandKind, unpacked
from talweg.engines.parameter_server.remote_worker import (
    CollectPayload,
    RoundsPayload,
    TotalPayload,
)
from talweg.engines.protocol import Steps, WorkerProgram
from talweg.matrix.rows import Shard
from talweg.matrix.subsets import Arrays

_CLOSING_SHARE = 0.1  # Of a run's rounds. They need every shard, which makes up for any it missed.


class ServerEngine:
    """One of the tables that the workers hold. A worker with none of its rows is left out."""

    costly_rounds = False

    def __init__(self, coordinator: Coordinator, table: int, rows: Sequence[int]) -> None:
        self._coordinator, self._table = coordinator, table
        self._shards = [shard for shard, count in enumerate(rows) if count]
        self._known_work: set[str] = set()
        self.shard_sizes = [rows[shard] for shard in self._shards]
        self.missed_updates = 0
        """Those that a round closed without."""

    @property
    def bytes_exchanged(self) -> int:
        return self._coordinator.bytes_exchanged

    def as_one(self) -> "ServerEngine":
        return self

    def total(self, function: Callable[[Shard], Floats]) -> Floats:
        first, *others = self._ask(TotalPayload(self._table, function), is_ragged=False)
        return reduce(iadd, others, np.array(first))

    def collect(self, function: Callable[[Shard], Arrays]) -> list[Arrays]:
        results = self._ask(CollectPayload(self._table, function), is_ragged=True)
        return [part for values in results for part in unpacked(values)]

    def _ask(self, payload: TotalPayload | CollectPayload, is_ragged: bool) -> list[Any]:
        payloads = dict.fromkeys(self._shards, pickle.dumps(payload))
        function = getattr(payload.function, "func", payload.function)
        is_new = self._is_new(getattr(function, "__qualname__", ""))
        results = self._coordinator.gather(
            Call(Command(CommandKind.TOTAL), payloads, None, True, is_new, is_ragged=is_ragged)
        )
        return [results[shard] for shard in self._shards]

    def run_rounds(
        self, program: WorkerProgram, steps: Steps, server: Floats, workers: Floats
    ) -> None:
        payloads = {
            shard: pickle.dumps(RoundsPayload(self._table, program, steps_of(k, steps), workers[k]))
            for k, shard in enumerate(self._shards)
        }
        is_new, sizes = self._is_new(program.name), np.array(self.shard_sizes)
        held = np.zeros((len(workers), len(server) + workers.shape[1], server.shape[1]))
        firsts = range(0, len(steps.rates), steps.tau)
        closing = firsts[int((1 - _CLOSING_SHARE) * len(firsts))]
        for first in firsts:
            is_last = first == firsts[-1]
            command = Command(
                CommandKind.LAST_ROUND if is_last else CommandKind.ROUND, 0, 0, first, server
            )
            sent = held if is_last else held[:, : len(server)]
            call = Call(
                command,
                payloads,
                sent[0].size,
                needs_all=first >= closing,
                is_new_work=is_new and not first,
                is_stateless=not workers.size,
            )
            results = self._coordinator.gather(call)
            present = np.zeros_like(sizes)
            for k, shard in enumerate(self._shards):
                if shard not in results:
                    continue
                if (update := results[shard]) is None:
                    server[:] = np.nan  # Training rolls the steps back.
                    return
                sent[k], present[k] = update.reshape(sent[k].shape), sizes[k]
            self.missed_updates += len(sizes) - len(results)
            merge_by_rows(server, held, present, steps.drift)
        workers[:] = held[:, len(server) :]

    def _is_new(self, work: str) -> bool:
        is_new = work not in self._known_work
        self._known_work.add(work)
        return is_new
