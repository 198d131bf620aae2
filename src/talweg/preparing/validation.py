"""The user's own held-out rows, as shards."""

from collections.abc import Iterator

import numpy as np

from talweg.models.target import read_outcomes
from talweg.preparing.encoding import Encoding
from talweg.tables.encoding.applying import Applier
from talweg.tables.encoding.encoder import Findings
from talweg.tables.notes import CountingNote, add_notes
from talweg.tables.rows import Shard
from talweg.tables.table import Column, Table
from talweg.threads import Threads


def held_out_notes(findings: Findings) -> Iterator[str]:
    """A note that quotes cells keeps its type, by which a stored model leaves those out."""
    preface = "in the validation data, "
    for note in findings.notes:
        if isinstance(note, CountingNote):
            before, noun, after = note.about
            yield CountingNote(preface + before, note.total, noun, after, note.examples)
        else:
            yield preface + note


def held_out_shard(
    encoding: Encoding, part: Table, target: Column, threads: Threads, findings: Findings
) -> Shard:
    """The rows that count, encoded as for scoring and weighted as in training."""
    add_notes(findings.notes, part.notes)
    applier = Applier(encoding.encoder, encoding.target.target.name)
    applier.locate(part)
    outcomes = read_outcomes(encoding.target.target, part, target, encoding.encoder, findings.notes)
    counted = outcomes.counted
    outcomes, table = outcomes.where(counted), part.where(counted)
    targets, weights = outcomes.for_loss()
    if (class_weights := encoding.target.class_weights) is not None:
        weights = class_weights[targets.astype(np.int64)] * (weights if len(weights) else 1.0)
    rows = applier.rows(table, threads, findings)
    folds = np.zeros(table.rows, np.uint8)
    return Shard(rows, targets, weights, outcomes.offsets, folds, 0, table.rows)
