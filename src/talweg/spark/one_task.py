"""A whole fit in one task, for a table that one core passes over sooner than a job can start."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

from talweg.columns.packs import Pack
from talweg.engines.disk import DiskEngine
from talweg.engines.protocol import Engine
from talweg.engines.threads import ThreadEngine
from talweg.matrix.rows import Shard
from talweg.model.model import Model
from talweg.options import Options
from talweg.preparing.encoding import Encoding
from talweg.preparing.packing import assemble
from talweg.runtime.cost_model import sizes
from talweg.runtime.progress import Progress
from talweg.runtime.spill import Spill
from talweg.runtime.threads import Threads
from talweg.spark.preparing import prepared_on
from talweg.spark.reading import Part, Scan
from talweg.training.fitting import fit_prepared


def suits_one_task(scan: Scan, options: Options) -> bool:
    """A checkpoint is on the driver, so it needs the driver to lead the rounds."""
    if (options.workers or 1) > 1 or options.exchange != "jobs" or options.checkpoint is not None:
        return False
    work = scan.encoding.workload(options, scan.rows)
    # Without a cache each pass would read the table anew, so only the memory counts.
    size = work.products if scan.tables[0].is_cached else work.rows * work.entries
    return size <= sizes().one_task_products


def fit_in_one_task(scan: Scan, options: Options, progress: Progress) -> Model:
    progress("Training", 0, None)
    training, *others = scan.tables
    fit = partial(_fit, scan.encoding, replace(options, validation=None))
    [model] = training.coalesced(others).map(fit).start("fit the model").result()
    return model


def _fit(encoding: Encoding, options: Options, parts: Iterator[Part]) -> Iterator[Model]:
    packs: list[Pack] = []
    with Spill[Shard]() as held_out, Threads(encoding.target.rows, most=1) as threads:
        for _, _, rows in sorted(parts, key=lambda part: part[:2]):
            if isinstance(rows, Pack):
                packs.append(rows)
            else:
                held_out.add(rows)
        shard = assemble(packs, encoding, options.seed, most_threads=1)
        packs.clear()
        engines: list[Engine] = [ThreadEngine(shard, 1, threads)]
        if counts := [each.size for each in held_out]:
            engines.append(DiskEngine(held_out, counts, 1, threads))
        yield fit_prepared(nullcontext(prepared_on(engines, encoding)), options)
