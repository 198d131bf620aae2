"""Worker processes around a parameter server, with faults to order."""

import multiprocessing
import os
import signal
import time
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from talweg.engines.blocks import backup_of
from talweg.engines.parameter_server import remote_worker
from talweg.engines.parameter_server.coordinator import Timeouts
from talweg.engines.parameter_server.engine import ServerEngine
from talweg.engines.parameter_server.server import serving
from talweg.preparing.local import prepare
from talweg.runtime.progress import no_progress
from talweg.sources.frames import as_frame, frame_source
from talweg.sources.parts import Dataset
from talweg.tables.table import Table
from talweg.training.fitting import fit_prepared

# Forks of a process that has only imported talweg start at once, and share no gRPC state.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["talweg.api", "talweg.engines.parameter_server.engine"])


@dataclass(frozen=True)
class Fault:
    slowdown: float = 1.0
    pause: float = 0.0
    """Seconds added to each order."""
    dies_at: int | None = None
    """The number of the order."""


def work(connection, worker, holdings, fault, faults_begin):
    carry_out, orders = remote_worker.carry_out, 0

    def faulty(*arguments):
        nonlocal orders
        if not faults_begin.is_set():
            return carry_out(*arguments)
        orders += 1
        if orders == fault.dies_at:
            os.kill(os.getpid(), signal.SIGKILL)
        began = time.perf_counter()
        result = carry_out(*arguments)
        time.sleep(fault.pause + (fault.slowdown - 1) * (time.perf_counter() - began))
        return result

    if fault != Fault():
        remote_worker.carry_out = faulty
    remote_worker.serve_commands(connection, worker, holdings)


class Crew:
    def __init__(self, server, shards):
        self.server, self._shards, self.processes = server, shards, []
        self.faults_begin = PROCESSES.Event()

    def start(self, worker, fault=None):
        count = len(self._shards)
        held = [k for k in range(count) if worker in (k, backup_of(k, count))]
        holdings = {k: [[self._shards[k]]] for k in held}
        arguments = self.server.connection, worker, holdings, fault or Fault(), self.faults_begin
        self.processes.append(PROCESSES.Process(target=work, args=arguments, daemon=True))
        self.processes[-1].start()


def shards_of(engine):
    shards = []
    engine.total(lambda shard: shards.append(shard) or np.zeros(1))
    return sorted(shards, key=lambda shard: shard.start)


@contextmanager
def served(shards, faults=None, timeouts=None):
    """An engine over one process for each shard, and its crew."""
    with serving("127.0.0.1", "127.0.0.1", timeouts or Timeouts(any_wait=60)) as server:
        coordinator, crew = server.expect(len(shards)), Crew(server, shards)
        try:
            for worker in range(len(shards)):
                crew.start(worker, (faults or {}).get(worker))
            yield (
                ServerEngine(coordinator, 0, [rows for (rows,) in coordinator.await_workers()]),
                crew,
            )
        finally:
            for process in crew.processes:
                process.kill()
                process.join()


def preparing(table, options):
    """`table` is an Arrow table whose last column is the target."""
    source = Dataset.of(Table([frame_source(as_frame(table))]))
    return prepare(source, table.column_names[-1], options, no_progress)


def fit_locally(table, options):
    return fit_prepared(preparing(table, options), options)


def fit_through_server(table, options, faults=None, timeouts=None, edit=None, meanwhile=None):
    """The model from the local engine's shards, and the engine that made it."""
    engines = []

    @contextmanager
    def moved_to_processes():
        with preparing(table, options) as prepared:
            shards = shards_of(prepared.engine)
            if edit:
                edit(shards)
            with served(shards, faults, timeouts) as (engine, crew):
                engines.append(engine)
                crew.faults_begin.set()
                if meanwhile:
                    meanwhile(crew)
                yield replace(prepared, engine=engine)

    return fit_prepared(moved_to_processes(), options), engines[0]
