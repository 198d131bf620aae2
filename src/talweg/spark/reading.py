"""The one scan of the raw rows: each task packs and profiles its parts, and Spark caches them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from talweg.columns.packs import Pack
from talweg.diagnostics import Note, merge_notes
from talweg.errors import TalwegError
from talweg.matrix.rows import Shard
from talweg.preparing.encoding import Encoding
from talweg.preparing.packing import Profile, merge_profiles, read_part, settle
from talweg.preparing.request import Request, until_settled
from talweg.preparing.validation import conclude_held_out, held_out_shard
from talweg.runtime.threads import Threads
from talweg.spark.dataset import ObjectDataset, Summary
from talweg.spark.gathering import gather
from talweg.spark.inputs import Input, partition_id
from talweg.spark.scoring import scored_columns
from talweg.tables.table import Table

_HeldOut = tuple[int, list[Note]]
"""The count of the validation rows, and what reading them turned up."""


class Part(NamedTuple):
    source: int
    """The partition that it was read in."""
    number: int
    rows: Pack | Shard
    """Training rows are packed, and validation rows encoded."""


@dataclass(frozen=True)
class Scan:
    """A fit's tables in Spark's cache, in the partitions that they were read in."""

    encoding: Encoding
    tables: Sequence[ObjectDataset[Part]]
    """The training rows, then any validation rows."""
    rows: int
    """Of all those."""
    keeps_order: bool
    """As `Input.keeps_order`, of the training rows."""
    release: Callable[[], None]
    """Frees the cache early."""


@contextmanager
def scanned(table: Input, request: Request, validation: Input | None = None) -> Iterator[Scan]:
    with ExitStack() as caches:
        target = request.target
        roles = filter(None, (target.name, target.weight, target.exposure, target.offset))
        parts = table.parts(
            list(dict.fromkeys([*request.interpreted, *roles, *request.tags.clusters]))
        )
        encoding, packs = until_settled(partial(_read, parts, table.label, caches), request)
        tables, rows = [packs], encoding.target.rows
        if validation:
            held_out_rows, shards = _read_validation(validation, encoding, caches)
            tables, rows = [packs, shards], rows + held_out_rows
        yield Scan(encoding, tables, rows, table.keeps_order, caches.close)


def _read(
    parts: ObjectDataset[Table], label: str, caches: ExitStack, request: Request
) -> tuple[Encoding, ObjectDataset[Part]] | Request:
    caches.close()
    packs = caches.enter_context(parts.map(partial(_pack, request)).cached())
    if (profile := gather(packs, merge_profiles, "read the table")) is None:
        raise TalwegError(f"{label} has no rows")
    outcome = settle(profile, request)
    return outcome if isinstance(outcome, Request) else (outcome, packs.without_summaries())


def _pack(request: Request, parts: Iterator[Table]) -> Iterator[Part | Summary[Profile]]:
    profiles: list[Profile] = []
    for number, part in enumerate(parts):
        pack, profile = read_part(part, request, most_threads=1)
        profiles = [merge_profiles([*profiles, profile])]
        if pack.rows:
            yield Part(partition_id(), number, pack)
    yield from map(Summary, profiles)


def _read_validation(
    table: Input, encoding: Encoding, caches: ExitStack
) -> tuple[int, ObjectDataset[Part]]:
    columns = scored_columns(table, encoding.encoder, encoding.target.target, with_target=True)
    shards = caches.enter_context(table.parts(columns).map(partial(_encode, encoding)).cached())
    rows, notes = gather(shards, _merge_held_out, "read the validation rows") or (0, [])
    conclude_held_out(encoding, table.label, rows, notes)
    return rows, shards.without_summaries()


def _encode(encoding: Encoding, parts: Iterator[Table]) -> Iterator[Part | Summary[_HeldOut]]:
    rows, notes = 0, list[Note]()
    for number, part in enumerate(parts):
        column = part.column(encoding.target.target.name)
        with Threads(part.rows, 1) as threads:
            shard = held_out_shard(encoding, part, column, threads, notes)
        if shard.stop:
            rows += shard.stop
            yield Part(partition_id(), number, shard)
    yield Summary((rows, notes))


def _merge_held_out(parts: Sequence[_HeldOut]) -> _HeldOut:
    rows, notes = zip(*parts, strict=True)
    return sum(rows), merge_notes(notes)
