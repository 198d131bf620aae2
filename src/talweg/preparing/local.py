"""From a table on this machine to shuffled shards on an engine, within a limit of memory."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from talweg.columns.packs import Pack
from talweg.diagnostics import Note
from talweg.engines.disk import DiskEngine
from talweg.engines.protocol import Engine
from talweg.engines.threads import ThreadEngine
from talweg.errors import TalwegError
from talweg.matrix.rows import Shard
from talweg.options import Options
from talweg.preparing.blocks import Parts, read_packs, shuffled_blocks
from talweg.preparing.encoding import Encoding, Prepared
from talweg.preparing.request import Request, until_settled
from talweg.preparing.validation import conclude_held_out, held_out_shard
from talweg.preparing.whole import encode_whole
from talweg.runtime.memory import part_bytes, release_freed
from talweg.runtime.progress import Progress
from talweg.runtime.spill import Spill
from talweg.runtime.threads import Threads
from talweg.sources.parts import Dataset
from talweg.tables.table import MAX_ROWS, Column
from talweg.targets.profile import Outside


@contextmanager
def prepare(
    dataset: Dataset,
    target: str | Column,
    options: Options,
    progress: Progress,
    *,
    sample_weight: Column | None = None,
    validation: tuple[Dataset, str | Column] | None = None,
) -> Iterator[Prepared]:
    """A target is the name of one of its dataset's columns, or a column from outside."""
    if sample_weight and options.weight is not None:
        raise TalwegError("give either a weight column or sample_weight, not both")
    target = dataset.resolve_target(target) if isinstance(target, str) else target
    request = Request.of(dataset.names, dataset.label, target, options)
    outside = Outside(None if isinstance(target, str) else target, sample_weight)
    room = part_bytes(options.memory)
    with ExitStack() as stack:
        parts = Parts(dataset, outside, room)
        whole = parts.whole()
        threads = stack.enter_context(Threads(whole.rows if whole else MAX_ROWS, options.workers))
        if whole:
            encode = partial(encode_whole, whole, outside, options.seed, threads, progress)
            encoding, shard = until_settled(encode, request)
            del whole, parts, encode
            engine = _engine(iter([shard]), False, encoding, options, stack)
        else:
            with Spill[Pack](room // 4) as packs:
                read = partial(read_packs, parts, packs, options, progress)
                encoding, count = until_settled(read, request)
                blocks = shuffled_blocks(packs, count, encoding, options, progress)
                engine = _engine(blocks, count > 1, encoding, options, stack)
            release_freed()
        held_out = validation and _held_out(*validation, encoding, room, options, threads, stack)
        yield encoding.prepared(engine, held_out)


def _engine(
    shards: Iterator[Shard], several: bool, encoding: Encoding, options: Options, stack: ExitStack
) -> Engine:
    whole = None if several else list(shards).pop()
    effort = encoding.workload(options, whole.size).effort if whole else MAX_ROWS
    threads = stack.enter_context(Threads(effort, options.workers))
    workers = options.workers or threads.count
    if whole:
        return ThreadEngine(whole, min(workers, whole.stop), threads)
    blocks, sizes = stack.enter_context(Spill[Shard]()), []
    for shard in shards:
        blocks.add(shard)
        sizes.append(shard.stop)
        del shard
    return DiskEngine(blocks, sizes, min(workers, *sizes), threads)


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

    def shards() -> Iterator[Shard]:
        rows, notes = 0, list[Note]()
        for part, (column, _) in parts:
            column = column or part.column(str(target))
            if (shard := held_out_shard(encoding, part, column, threads, notes)).size:
                rows += shard.size
                yield shard
        conclude_held_out(encoding, dataset.label, rows, notes)

    return _engine(shards(), parts.whole() is None, encoding, options, stack)
