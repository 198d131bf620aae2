"""A whole fit in one task, for a table that one core passes over sooner than a job can start."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

from talweg.cluster.preparing import prepared_on
from talweg.cluster.reading import Part, Scan
from talweg.engines.local import LocalEngine
from talweg.engines.spill import Spill
from talweg.engines.spilled import SpilledEngine
from talweg.fitting import fit_prepared
from talweg.models.model import Model
from talweg.preparing.encoding import Encoding
from talweg.preparing.packing import assemble
from talweg.progress import Progress
from talweg.tables.encoding.packs import Pack
from talweg.tables.rows import Shard
from talweg.threads import Threads
from talweg.training.options import Options
from talweg.training.shards import Engine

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
        engines: list[Engine] = [LocalEngine(shard, 1, threads)]
        if sizes := [each.stop for each in held_out]:
            engines.append(SpilledEngine(held_out, sizes, 1, threads))
        yield fit_prepared(nullcontext(prepared_on(engines, encoding)), options)
