"""From a table on this machine to shuffled shards on an engine, within a limit of memory."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from talweg.engines.local import LocalEngine
from talweg.engines.spill import Spill
from talweg.engines.spilled import SpilledEngine
from talweg.errors import TalwegError
from talweg.memory import part_bytes, release_freed
from talweg.preparing.blocks import read_packs, shuffled_blocks
from talweg.preparing.encoding import Encoding, Prepared
from talweg.preparing.parts import Parts
from talweg.preparing.request import Request
from talweg.preparing.targets import Outside
from talweg.preparing.validation import held_out_shard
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
            engine = _engine(iter([shard]), False, options, threads, stack)
        else:
            with Spill[Pack](room // 4) as packs:
                encoding, count = read_packs(parts, request, packs, options, progress)
                blocks = shuffled_blocks(packs, count, encoding, options, progress)
                engine = _engine(blocks, count > 1, options, threads, stack)
            release_freed()
        held_out = validation and _held_out(*validation, encoding, room, options, threads, stack)
        yield encoding.prepared(engine, held_out)


def _engine(
    shards: Iterator[Shard], several: bool, options: Options, threads: Threads, stack: ExitStack
) -> Engine:
    workers = options.workers or threads.count
    if not several:
        return LocalEngine(shard := next(shards), min(workers, shard.stop), threads)
    blocks, sizes = stack.enter_context(Spill[Shard]()), []
    for shard in shards:
        blocks.add(shard)
        sizes.append(shard.stop)
        del shard
    return SpilledEngine(blocks, sizes, min(workers, *sizes), threads)


def _held_out(
    dataset: Dataset,
    target: str | Column,
    encoding: Encoding,
    room: int,
    options: Options,
    threads: Threads,
    stack: ExitStack,
) -> Engine:
    parts = Parts(dataset, Outside(None if isinstance(target, str) else target), room // 2)
    findings = Findings()

    def shards() -> Iterator[Shard]:
        rows = 0
        for part, (column, _) in parts:
            column = column or part.column(dataset.resolve_target(str(target)))
            if (shard := held_out_shard(encoding, part, column, threads, findings)).stop:
                rows += shard.stop
                yield shard
        if not rows:
            raise TalwegError(f"{dataset.label} has no row with a target to validate on")

    engine = _engine(shards(), parts.whole() is None, options, threads, stack)
    encoding.notes.extend(f"in the validation data, {note}" for note in findings.notes)
    return engine
