"""From a table on this machine to shuffled shards on an engine, within a limit of memory."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from talweg.engines.local import LocalEngine
from talweg.engines.spill import Spill
from talweg.engines.spilled import SpilledEngine
from talweg.errors import TalwegError
from talweg.memory import part_bytes, release_freed
from talweg.models.entries import columns_of
from talweg.preparing.blocks import read_packs, shuffled_blocks
from talweg.preparing.encoding import Encoding, Prepared
from talweg.preparing.parts import Parts
from talweg.preparing.request import Request
from talweg.preparing.targets import Outside
from talweg.preparing.validation import held_out_notes, held_out_shard
from talweg.preparing.whole import encode_whole
from talweg.progress import Progress
from talweg.tables.encoding.encoder import Findings
from talweg.tables.encoding.packs import Pack
from talweg.tables.rows import Shard
from talweg.tables.sources.parts import Dataset
from talweg.tables.table import MAX_ROWS, Column
from talweg.threads import Threads
from talweg.training.options import Options
from talweg.training.shards import Engine

_CELLS_A_ROW = 100
_WIDEST_ROW = 20  # As so many rows. A thread with fewer than 250 would mostly change columns.
_CELLS_FOR_THE_LOSS = 10
_FACTORS_WORK = 8


@contextmanager
def prepare(
    dataset: Dataset,
    target: str | Column,
    options: Options,
    progress: Progress,
    *,
    sample_weight: Column | None = None,
    classify: bool = False,
    validation: tuple[Dataset, str | Column] | None = None,
) -> Iterator[Prepared]:
    """A target is the name of one of its dataset's columns, or a column from outside.

    With `classify` it holds labels, even if no loss says so.
    """
    if sample_weight and options.weight is not None:
        raise TalwegError("give either a weight column or sample_weight, not both")
    target = dataset.resolve_target(target) if isinstance(target, str) else target
    request = Request.of(dataset.names, dataset.label, target, options, classify)
    outside = Outside(None if isinstance(target, str) else target, sample_weight)
    room = part_bytes(options.memory)
    with ExitStack() as stack:
        parts = Parts(dataset, outside, room)
        whole = parts.whole()
        threads = stack.enter_context(Threads(whole.rows if whole else MAX_ROWS, options.workers))
        if whole:
            encoding, shard = encode_whole(whole, request, outside, options.seed, threads, progress)
            del whole, parts
            engine = _engine(iter([shard]), False, encoding, options, stack)
        else:
            with Spill[Pack](room // 4) as packs:
                encoding, count = read_packs(parts, request, packs, options, progress)
                blocks = shuffled_blocks(packs, count, encoding, options, progress)
                engine = _engine(blocks, count > 1, encoding, options, stack)
            release_freed()
        held_out = validation and _held_out(*validation, encoding, room, options, threads, stack)
        yield encoding.prepared(engine, held_out)


def _engine(
    shards: Iterator[Shard], several: bool, encoding: Encoding, options: Options, stack: ExitStack
) -> Engine:
    whole = None if several else next(shards)
    effort = _effort(whole, encoding, options) if whole else MAX_ROWS
    threads = stack.enter_context(Threads(effort, options.workers))
    workers = options.workers or threads.count
    if whole:
        return LocalEngine(whole, min(workers, whole.stop), threads)
    blocks, sizes = stack.enter_context(Spill[Shard]()), []
    for shard in shards:
        blocks.add(shard)
        sizes.append(shard.stop)
        del shard
    return SpilledEngine(blocks, sizes, min(workers, *sizes), threads)


def _effort(shard: Shard, encoding: Encoding, options: Options) -> int:
    """The work of a pass over `shard`, as a count of rows for `Threads`."""
    target, sparse_entries = encoding.target.target, len(shard.rows.sparse.values)
    cells = shard.stop * (columns_of(shard.rows) + _CELLS_FOR_THE_LOSS) + 2 * sparse_entries
    outputs = len(target.labels or ()) if target.loss.link == "softmax" else 1
    work = cells * outputs * (_FACTORS_WORK if options.model == "fm" else 1)
    return min(work // _CELLS_A_ROW, shard.stop * _WIDEST_ROW)


def _held_out(
    dataset: Dataset,
    target: str | Column,
    encoding: Encoding,
    room: int,
    options: Options,
    threads: Threads,
    stack: ExitStack,
) -> Engine:
    if isinstance(target, str) and not dataset.names.find(target):
        target = dataset.resolve_target(target)
    parts = Parts(dataset, Outside(None if isinstance(target, str) else target), room // 2)
    findings = Findings()

    def shards() -> Iterator[Shard]:
        rows = 0
        for part, (column, _) in parts:
            column = column or part.column(str(target))
            if (shard := held_out_shard(encoding, part, column, threads, findings)).stop:
                rows += shard.stop
                yield shard
        if not rows:
            raise TalwegError(f"{dataset.label} has no row with a target to validate on")

    engine = _engine(shards(), parts.whole() is None, encoding, options, stack)
    encoding.notes.extend(held_out_notes(findings))
    return engine
