"""From a scanned table to shuffled blocks on the executors, behind one of the two exchanges."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from pyspark.sql import SparkSession

from talweg.diagnostics import Topic
from talweg.engines.blocks import changed_rows
from talweg.engines.protocol import Engine
from talweg.errors import TalwegError
from talweg.options import MAX_WORKERS, Options
from talweg.preparing.encoding import Encoding, Prepared
from talweg.runtime.cost_model import sizes
from talweg.runtime.extras import require
from talweg.runtime.progress import Progress
from talweg.spark.engine import JobsEngine
from talweg.spark.progress import SHUFFLING
from talweg.spark.reading import Scan
from talweg.spark.shuffle import ShufflePlan
from talweg.spark.slots import count_busy_slots, count_slots

if TYPE_CHECKING:
    from talweg.engines.parameter_server.server import ParameterServer

_NO_CACHE = Topic("this Spark keeps no cache, so the table was read anew for each job")


@contextmanager
def server_for(spark: SparkSession, options: Options) -> Iterator["ParameterServer | None"]:
    """The `jobs` exchange has none."""
    if options.exchange != "server":
        yield None
        return
    require("the server exchange", "cryptography")
    try:
        from talweg.spark.serving import driver_server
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
    progress(SHUFFLING, 0, None)
    spark, rows = scan.tables[0].stored.spark, scan.encoding.target.rows
    slots = count_slots(spark)
    # A job's tasks can queue for a slot, and the server's cannot.
    free = max(1, slots - count_busy_slots(spark)) if server else slots
    workers = options.workers or min(free, MAX_WORKERS, 1 + rows // sizes().rows_a_task)
    plan = ShufflePlan.of(scan, workers, options.seed, with_backups=server is not None)
    plan = plan if mixed else replace(plan, buckets=1)
    with ExitStack() as stack:
        engines: Sequence[Engine]
        if server:
            from talweg.spark import serving

            serving.check_slots(spark, workers, slots)
            blocks = plan.blocks(scan.tables, scan.encoding)
            engines = stack.enter_context(serving.engines(server, blocks, workers))
        else:
            tables = (table.planned("shuffle the rows") for table in scan.tables)
            caches = (plan.blocks([table], scan.encoding).cached() for table in tables)
            engines = [JobsEngine(stack.enter_context(cache)) for cache in caches]
        if not scan.tables[0].is_cached:
            scan.encoding.notes.append(_NO_CACHE())
        scan.release()
        yield prepared_on(engines[: len(scan.tables)], scan.encoding)


def prepared_on(engines: Sequence[Engine], encoding: Encoding) -> Prepared:
    """`engines` hold the training rows, then any validation rows."""
    if sum(engines[0].shard_sizes) != encoding.target.rows:
        raise changed_rows()
    return encoding.prepared(*engines)
