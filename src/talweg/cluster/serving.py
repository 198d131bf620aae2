"""The `server` exchange on Spark: a parameter server on the driver, and one long task a worker."""

from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import wait
from contextlib import contextmanager
from functools import partial

from pyspark.sql import SparkSession

from talweg.cluster.carriers import numbered
from talweg.cluster.dealing import TABLES, Block
from talweg.cluster.flows import Flow
from talweg.cluster.inputs import partition_id
from talweg.cluster.jobs import JOIN_TIMEOUT, ROUND_TIMEOUT, seconds_for
from talweg.cluster.sessions import endpoint_of, is_connect, route_to
from talweg.cluster.slots import count_slots, is_local
from talweg.engines.flight.board import USE_JOBS, Patience
from talweg.engines.flight.engine import ServerEngine
from talweg.engines.flight.member import connect, take_part
from talweg.engines.flight.server import Invitation, ParameterServer, serving
from talweg.engines.spill import Spill
from talweg.errors import TalwegError, counted
from talweg.tables.rows import Shard

SERVER_HOST = "spark.talweg.serverHost"
_ANY_ADDRESS = ("0.0.0.0", "::", "[::]")
_LEAVING_SECONDS = 2.0
_HELD_IN_MEMORY = 1 << 28  # The other blocks are mapped from a file, which the system caches.


def check_slots(spark: SparkSession, workers: int, slots: int) -> None:
    is_elastic = (spark.conf.get("spark.dynamicAllocation.enabled", None) or "").lower() == "true"
    if workers > slots and not is_elastic:
        raise TalwegError(
            f"the server exchange needs a task slot for each of {counted(workers, 'worker')}, "
            f"and Spark has {slots}; ask for fewer --workers, or {USE_JOBS}"
        )


@contextmanager
def driver_server(spark: SparkSession, workers: int | None) -> Iterator[ParameterServer]:
    """An executor tries the route at once, before any time goes into reading the table."""
    if workers and is_local(spark):
        check_slots(spark, workers, count_slots(spark))
    patience = Patience(
        any_wait=seconds_for(spark, ROUND_TIMEOUT), joining=seconds_for(spark, JOIN_TIMEOUT)
    )
    with serving(*_hosts(spark), patience) as server:
        knock = Flow(numbered(spark, 1), partial(_knock, server.invitation))
        knock.start("reach the driver").result()
        yield server


def _hosts(spark: SparkSession) -> tuple[str, str]:
    """The address to listen on, and the one that executors call."""
    bound = host = spark.conf.get(SERVER_HOST, None)
    if not host and is_connect(spark):
        bound = host = route_to(endpoint_of(spark))
    elif not host:
        host = spark.conf.get("spark.driver.host")
        bound = spark.conf.get("spark.driver.bindAddress", None)
        bound = host if bound in (None, *_ANY_ADDRESS) else bound
    if bound in _ANY_ADDRESS:
        raise TalwegError(f"the parameter server will not listen on {bound}; set {SERVER_HOST}")
    return str(bound), str(host)


def _knock(invitation: Invitation, numbers: Iterator[object]) -> Iterator[None]:
    list(numbers)  # Spark reuses a Python process only if it has read its input.
    connect(invitation).close()
    yield from ()


@contextmanager
def engines(
    server: ParameterServer, blocks: Flow[Block], workers: int
) -> Iterator[list[ServerEngine]]:
    """An engine for the training rows, and one for the validation rows, on the same tasks."""
    board = server.expect(workers)
    job = blocks.map(partial(_work, server.invitation)).start("keep the workers running")
    job.outcome.add_done_callback(lambda outcome: board.close(outcome.exception()))
    try:
        rows = zip(*board.await_workers(), strict=True)
        yield [ServerEngine(board, table, counts) for table, counts in enumerate(rows)]
    finally:
        board.close()
        wait([job.outcome], _LEAVING_SECONDS)
        job.cancel()


def _work(invitation: Invitation, blocks: Iterator[Block]) -> Iterator[None]:
    worker = partition_id()
    holdings: dict[int, list[list[Shard]]] = defaultdict(lambda: [[] for _ in TABLES])
    with Spill[Block](_HELD_IN_MEMORY) as held:
        for block in blocks:
            held.add(block)
        for table, owner, shard in held:
            holdings[owner][table].append(shard)
        take_part(invitation, worker, holdings)
    yield from ()
