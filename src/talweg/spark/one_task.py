"""A whole fit in one task, for a table that one core passes over sooner than a job can start."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import partial

from talweg.engines.spill import Spill
from talweg.engines.spilled import SpilledEngine
from talweg.fitting import fit_prepared
from talweg.models.model import Model
from talweg.preparing.encoding import Encoding
from talweg.progress import Progress
from talweg.spark.dealing import HELD_IN_MEMORY, Block, Deal
from talweg.spark.preparing import prepared_on
from talweg.spark.reading import Scan
from talweg.tables.rows import Shard
from talweg.threads import Threads
from talweg.training.options import Options

_MOST_PRODUCTS = 50_000_000
"""Of a cell and a weight, in a pass."""
_USUAL_RANK = 8


def suits_one_task(scan: Scan, options: Options) -> bool:
    """A checkpoint is on the driver, so it needs the driver to lead the rounds."""
    if (options.workers or 1) > 1 or options.exchange != "jobs" or options.checkpoint is not None:
        return False
    target = scan.encoding.target.target
    outputs = len(target.labels or ()) if target.loss.link == "softmax" else 1
    rank = options.rank or _USUAL_RANK if options.model == "fm" else 0
    return scan.cells * outputs * (1 + rank) <= _MOST_PRODUCTS


def fit_in_one_task(scan: Scan, options: Options, progress: Progress) -> Model:
    progress("Training", 0, None)
    blocks = Deal.of(scan, 1, options.seed).blocks(scan.tables, scan.encoding)
    fit = partial(_fit, scan.encoding, replace(options, validation=None))
    [model] = blocks.map(fit).start("fit the model").result()
    return model


def _fit(encoding: Encoding, options: Options, blocks: Iterator[Block]) -> Iterator[Model]:
    with ExitStack() as stack:
        tables: dict[int, Spill[Shard]] = defaultdict(
            lambda: stack.enter_context(Spill(HELD_IN_MEMORY))
        )
        for table, _, shard in blocks:
            tables[table].add(shard)
        threads = stack.enter_context(Threads(encoding.target.rows, most=1))
        engines = [
            SpilledEngine(shards, [shard.stop for shard in shards], 1, threads)
            for shards in tables.values()
        ]
        yield fit_prepared(nullcontext(prepared_on(engines, encoding)), options)
