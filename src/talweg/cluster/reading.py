"""The one scan of the raw rows: each task packs and profiles its parts, and Spark caches them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from talweg.cluster.flows import Flow, Summary
from talweg.cluster.gathering import gather
from talweg.cluster.inputs import Input, partition_id
from talweg.cluster.scoring import merge_findings, scored_columns
from talweg.errors import TalwegError
from talweg.preparing.encoding import Encoding
from talweg.preparing.packing import Profile, merge_profiles, read_part, settle
from talweg.preparing.request import Request
from talweg.preparing.validation import held_out_notes, held_out_shard
from talweg.tables.encoding.encoder import Findings
from talweg.tables.encoding.packs import Pack
from talweg.tables.rows import Shard
from talweg.tables.table import Table
from talweg.threads import Threads

_HeldOut = tuple[int, Findings]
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
    tables: Sequence[Flow[Part]]
    """The training rows, then any validation rows."""
    cells: int
    """About how many all those rows have when they are encoded."""
    keeps_order: bool
    """As `Input.keeps_order`, of the training rows."""
    release: Callable[[], None]
    """Frees the cache early."""


@contextmanager
def scanned(table: Input, request: Request, validation: Input | None = None) -> Iterator[Scan]:
    with ExitStack() as caches:
        encoding, profile, packs = _read_training(table, request, caches)
        tables, rows = [packs], profile.rows
        if validation:
            held_out_rows, shards = _read_validation(validation, encoding, caches)
            tables, rows = [packs, shards], rows + held_out_rows
        encoder, entries = encoding.encoder, profile.matrix.entries if profile.matrix else 0
        a_row = sum(term.size for term in encoder.dense) + len(encoder.coded) + len(encoder.sparse)
        cells = rows * (1 + a_row) + entries * rows // profile.rows
        yield Scan(encoding, tables, cells, table.keeps_order, caches.close)


def _read_training(
    table: Input, request: Request, caches: ExitStack
) -> tuple[Encoding, Profile, Flow[Part]]:
    """The table is read again only if its parts dispute what a column means."""
    target = request.target
    roles = filter(None, (target.name, target.weight, target.exposure, target.offset))
    parts = table.parts([*request.features, *roles])
    while True:
        caches.close()
        packs = caches.enter_context(parts.map(partial(_pack, request)).cached())
        profile = gather(packs, merge_profiles, "read the table")
        if profile is None:
            raise TalwegError(f"{table.label} has no rows")
        if isinstance(outcome := settle(profile, request), Encoding):
            return outcome, profile, packs.without_summaries()
        request = outcome


def _pack(request: Request, parts: Iterator[Table]) -> Iterator[Part | Summary[Profile]]:
    profiles: list[Profile] = []
    for number, part in enumerate(parts):
        pack, profile = read_part(part, request, most_threads=1)
        profiles = [merge_profiles([*profiles, profile])]
        if pack.rows:
            yield Part(partition_id(), number, pack)
    yield from map(Summary, profiles)


def _read_validation(table: Input, encoding: Encoding, caches: ExitStack) -> tuple[int, Flow[Part]]:
    """What the reading turns up joins the encoding's notes."""
    columns = scored_columns(table, encoding.encoder, encoding.target.target, with_target=True)
    shards = caches.enter_context(table.parts(columns).map(partial(_encode, encoding)).cached())
    rows, findings = gather(shards, _merge_held_out, "read the validation rows") or (0, Findings())
    if not rows:
        raise TalwegError(f"{table.label} has no row with a target to validate on")
    encoding.notes.extend(held_out_notes(findings))
    return rows, shards.without_summaries()


def _encode(encoding: Encoding, parts: Iterator[Table]) -> Iterator[Part | Summary[_HeldOut]]:
    rows, findings = 0, Findings()
    for number, part in enumerate(parts):
        column = part.column(encoding.target.target.name)
        with Threads(part.rows, 1) as threads:
            shard = held_out_shard(encoding, part, column, threads, findings)
        if shard.stop:
            rows += shard.stop
            yield Part(partition_id(), number, shard)
    yield Summary((rows, findings))


def _merge_held_out(parts: Sequence[_HeldOut]) -> _HeldOut:
    rows, findings = zip(*parts, strict=True)
    return sum(rows), merge_findings(findings)
