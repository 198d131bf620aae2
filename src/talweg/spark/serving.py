"""The `server` exchange on Spark: a parameter server on the driver, and one long task a worker."""

from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import wait
from contextlib import contextmanager
from functools import partial

from pyspark.sql import SparkSession

from talweg.engines.parameter_server.coordinator import USE_JOBS, Timeouts
from talweg.engines.parameter_server.engine import ServerEngine
from talweg.engines.parameter_server.remote_worker import connect, serve_commands
from talweg.engines.parameter_server.server import ConnectionInfo, ParameterServer, serving
from talweg.errors import TalwegError, counted
from talweg.matrix.rows import Shard
from talweg.runtime.spill import Spill
from talweg.spark.dataset import ObjectDataset
from talweg.spark.inputs import partition_id
from talweg.spark.sessions import address_towards, is_connect
from talweg.spark.settings import JOIN_TIMEOUT, ROUND_TIMEOUT, is_on, seconds_for, setting
from talweg.spark.shuffle import TABLES, WorkerBlock
from talweg.spark.slots import IS_ELASTIC, local_slots
from talweg.spark.transport import numbered

SERVER_HOST = "spark.talweg.serverHost"
_ANY_ADDRESS = ("0.0.0.0", "::", "[::]")
_LEAVING_SECONDS = 2.0
_HELD_IN_MEMORY = 1 << 28  # The other blocks are mapped from a file, which the system caches.


def check_slots(spark: SparkSession, workers: int, slots: int) -> None:
    if workers > slots and not is_on(spark, IS_ELASTIC):
        raise TalwegError(
            f"the server exchange needs a task slot for each of {counted(workers, 'worker')}, "
            f"and Spark has {slots}; ask for fewer --workers, or {USE_JOBS}"
        )


@contextmanager
def driver_server(spark: SparkSession, workers: int | None) -> Iterator[ParameterServer]:
    """An executor tries the route at once, before any time goes into reading the table."""
    if workers and (slots := local_slots(spark)):
        check_slots(spark, workers, slots)
    timeouts = Timeouts(
        any_wait=seconds_for(spark, ROUND_TIMEOUT), joining=seconds_for(spark, JOIN_TIMEOUT)
    )
    with serving(*_hosts(spark), timeouts) as server:
        knock = ObjectDataset(numbered(spark, 1), partial(_knock, server.connection))
        knock.start("reach the driver").result()
        yield server


def _hosts(spark: SparkSession) -> tuple[str, str]:
    """The address to listen on, and the one that executors call."""
    bound = host = setting(spark, SERVER_HOST)
    if not host and is_connect(spark):
        bound = host = address_towards(spark)
    elif not host:
        host = spark.sparkContext.getConf().get("spark.driver.host")
        bound = setting(spark, "spark.driver.bindAddress")
        bound = host if bound in (None, *_ANY_ADDRESS) else bound
    if bound in _ANY_ADDRESS:
        raise TalwegError(f"the parameter server will not listen on {bound}; set {SERVER_HOST}")
    return str(bound), str(host)


def _knock(connection: ConnectionInfo, numbers: Iterator[object]) -> Iterator[None]:
    list(numbers)  # Spark reuses a Python process only if it has read its input.
    connect(connection).close()
    yield from ()


@contextmanager
def engines(
    server: ParameterServer, blocks: ObjectDataset[WorkerBlock], workers: int
) -> Iterator[list[ServerEngine]]:
    """An engine for the training rows, and one for the validation rows, on the same tasks."""
    coordinator = server.expect(workers)
    job = blocks.map(partial(_work, server.connection)).start("keep the workers running")
    job.outcome.add_done_callback(lambda outcome: coordinator.close(outcome.exception()))
    try:
        rows = zip(*coordinator.await_workers(), strict=True)
        yield [ServerEngine(coordinator, table, counts) for table, counts in enumerate(rows)]
    finally:
        coordinator.close()
        wait([job.outcome], _LEAVING_SECONDS)
        job.cancel()


def _work(connection: ConnectionInfo, blocks: Iterator[WorkerBlock]) -> Iterator[None]:
    worker = partition_id()
    holdings: dict[int, list[list[Shard]]] = defaultdict(lambda: [[] for _ in TABLES])
    with Spill[WorkerBlock](_HELD_IN_MEMORY) as held:
        for block in blocks:
            held.add(block)
        for table, owner, shard in held:
            holdings[owner][table].append(shard)
        serve_commands(connection, worker, holdings)
    yield from ()
