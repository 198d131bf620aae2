"""The one scan of the raw rows: each task packs and profiles its parts, and cuts them in pieces."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from talweg.arrays import Integers
from talweg.errors import TalwegError
from talweg.preparing.encoding import Encoding
from talweg.preparing.packing import Profile, merge_profiles, read_part, settle
from talweg.preparing.request import Request
from talweg.preparing.targets import read_targets
from talweg.preparing.validation import held_out_shard
from talweg.spark.dealing import TRAINING, VALIDATION, Piece, cut
from talweg.spark.flows import Flow
from talweg.spark.gathering import Summary, gather
from talweg.spark.inputs import Input, Part, partition_id
from talweg.spark.scoring import merge_findings, scored_columns
from talweg.tables.encoding.encoder import Findings
from talweg.threads import Threads


def read_training(
    table: Input, request: Request, hands: int, seed: int, caches: ExitStack
) -> tuple[Encoding, Flow[Any]]:
    """The table is read again only if its parts dispute what a column means."""
    target = request.target
    roles = filter(None, (target.name, target.weight, target.exposure, target.offset))
    parts = table.parts([*request.features, *roles], hashed=True)
    outcome: Request | Encoding = request
    while isinstance(outcome, Request):
        caches.close()
        pieces = caches.enter_context(parts.map(partial(_pack, outcome, hands, seed)).cached())
        profile = gather(pieces, merge_profiles, "read the table")
        if profile is None:
            raise TalwegError(f"{table.label} has no rows")
        outcome = settle(profile, outcome)
    return outcome, pieces


def _pack(
    request: Request, hands: int, seed: int, parts: Iterator[Part]
) -> Iterator[Piece | Summary[Profile]]:
    source = partition_id()
    profiles: list[Profile] = []
    for index, (part, hashes) in enumerate(parts):
        pack, profile = read_part(part, request, most_threads=1)
        profiles = [merge_profiles([*profiles, profile])]
        lots: Integers
        if hashes is None:
            lots = np.random.default_rng([seed, source, index]).integers(hands, size=pack.rows)
        elif pack.rows < part.rows:
            lots = hashes[read_targets(part, request.target, None, tentative=True)[1].kept]
        else:
            lots = hashes
        for hand, rows in cut(pack, lots, hands):
            yield Piece.of(TRAINING, source, index, hand, rows)
    yield from map(Summary, profiles)


def read_validation(table: Input, encoding: Encoding, caches: ExitStack) -> Flow[Any]:
    """Pieces that are encoded shards. What the reading turns up joins the encoding's notes."""
    columns = scored_columns(table, encoding.encoder, encoding.target.target, with_target=True)
    pieces = caches.enter_context(table.parts(columns).map(partial(_encode, encoding)).cached())
    findings = gather(pieces, merge_findings, "read the validation rows") or Findings()
    encoding.notes.extend(f"in the validation data, {note}" for note in findings.notes)
    return pieces


def _encode(encoding: Encoding, parts: Iterator[Part]) -> Iterator[Piece | Summary[Findings]]:
    findings = Findings()
    for index, (part, _) in enumerate(parts):
        column = part.column(encoding.target.target.name)
        with Threads(part.rows, 1) as threads:
            shard = held_out_shard(encoding, part, column, threads, findings)
        if shard.stop:
            yield Piece.of(VALIDATION, partition_id(), index, 0, shard)
    yield Summary(findings)
