"""From a scanned table to shuffled blocks on the executors, behind one of the two exchanges."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from pyspark.sql import SparkSession

from talweg.cluster.dealing import Deal
from talweg.cluster.engine import JobsEngine
from talweg.cluster.reading import Scan
from talweg.cluster.slots import count_busy_slots, count_slots
from talweg.engines.blocks import changed_rows
from talweg.errors import TalwegError
from talweg.extras import require
from talweg.preparing.encoding import Encoding, Prepared
from talweg.progress import Progress
from talweg.training.options import MAX_WORKERS, Options
from talweg.training.shards import Engine

if TYPE_CHECKING:
    from talweg.engines.flight.server import ParameterServer

_ROWS_A_WORKER = 10_000  # With fewer, a task costs more than its work.


@contextmanager
def server_for(spark: SparkSession, options: Options) -> Iterator["ParameterServer | None"]:
    """The `jobs` exchange has none."""
    if options.exchange != "server":
        yield None
        return
    require("the server exchange", "cryptography")
    try:
        from talweg.cluster.serving import driver_server
    except ImportError as error:  # Some builds of pyarrow have no Flight.
        raise TalwegError(
            f"the server exchange needs a pyarrow with Flight ({error}); use --exchange jobs"
        ) from error
    with driver_server(spark, options.workers) as server:
        yield server


@contextmanager
def prepare(
    scan: Scan,
    server: "ParameterServer | None",
    options: Options,
    progress: Progress,
    mixed: bool = True,
) -> Iterator[Prepared]:
    """Unless the rows are `mixed`, each partition stays whole: for experiments on skewed shards."""
    progress("Shuffling", 0, None)
    spark, rows = scan.tables[0].carrier.spark, scan.encoding.target.rows
    slots = count_slots(spark)
    # A job's tasks can queue for a slot, and the server's cannot.
    free = max(1, slots - count_busy_slots(spark)) if server else slots
    workers = options.workers or min(free, MAX_WORKERS, 1 + rows // _ROWS_A_WORKER)
    deal = Deal.of(scan, workers, options.seed, with_deputies=server is not None)
    deal = deal if mixed else replace(deal, hands=1)
    with ExitStack() as stack:
        engines: Sequence[Engine]
        if server:
            from talweg.cluster import serving

            serving.check_slots(spark, workers, slots)
            blocks = deal.blocks(scan.tables, scan.encoding)
            engines = stack.enter_context(serving.engines(server, blocks, workers))
        else:
            tables = (table.planned("shuffle the rows") for table in scan.tables)
            caches = (deal.blocks([table], scan.encoding).cached() for table in tables)
            engines = [JobsEngine(stack.enter_context(cache)) for cache in caches]
        scan.release()
        yield prepared_on(engines[: len(scan.tables)], scan.encoding)


def prepared_on(engines: Sequence[Engine], encoding: Encoding) -> Prepared:
    """`engines` hold the training rows, then any validation rows."""
    if sum(engines[0].shard_sizes) != encoding.target.rows:
        raise changed_rows()
    return encoding.prepared(*engines)
