"""The user's own held-out rows, as shards."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from talweg.diagnostics import Note, add_notes
from talweg.encoding.transformer import Transformer
from talweg.errors import TalwegError
from talweg.matrix.rows import Shard
from talweg.preparing.encoding import Encoding
from talweg.runtime.threads import Threads
from talweg.tables.table import Column, Table
from talweg.targets.outcomes import read_outcomes


def held_out_shard(
    encoding: Encoding, part: Table, target: Column, threads: Threads, notes: list[Note]
) -> Shard:
    """The rows that count, encoded as for scoring and weighted as in training."""
    add_notes(notes, part.notes)
    transformer = Transformer(encoding.encoder, encoding.target.target.name)
    transformer.locate(part)
    outcomes = read_outcomes(encoding.target.target, part, target, encoding.encoder.names, notes)
    counted = outcomes.counted
    outcomes, table = outcomes.where(counted), part.where(counted)
    targets, weights = outcomes.for_loss()
    if (class_weights := encoding.target.class_weights) is not None:
        weights = class_weights[targets.astype(np.int64)] * (weights if len(weights) else 1.0)
    rows, tags = transformer.rows(table, threads, notes), encoding.tags.unsplit(table)
    return Shard.of(rows, targets, weights, outcomes.offsets, tags)


def conclude_held_out(encoding: Encoding, label: str, rows: int, notes: Iterable[Note]) -> None:
    """What reading the table turned up joins the encoding's notes."""
    if not rows:
        raise TalwegError(f"{label} has no row with a target to validate on")
    encoding.notes.extend(replace(note, is_of_validation=True) for note in notes)
