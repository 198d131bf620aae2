"""The notes on a table that is scored, above all on cells that training never saw."""

from collections import Counter

import numpy as np
import pyarrow as pa

from talweg.arrays import Flags, Integers
from talweg.errors import quoted
from talweg.tables.encoding.calendar import Calendar
from talweg.tables.encoding.columns import MISSING, CategoryColumn, Inputs, NumberColumn
from talweg.tables.encoding.crosses import Pairs
from talweg.tables.encoding.encoder import Encoder, Findings
from talweg.tables.notes import EXAMPLES, CountingNote


class Surprises:
    """Those of one table's own columns. Threads may add to it at once."""

    def __init__(self) -> None:
        self._notes: dict[str, list[str]] = {}
        self._unseen: list[tuple[str, int]] = []

    def add_notes(self, name: str, notes: list[str]) -> None:
        if notes:
            self._notes.setdefault(name, []).extend(notes)

    def add_gaps(self, known: NumberColumn, count: int) -> None:
        """Missing cells in a column that had none in training."""
        self._unseen.append((known.name, count))

    def add_outliers(self, known: NumberColumn, count: int, encoder: Encoder) -> None:
        """Cells beyond the `limits` of their line."""
        is_curved = known in encoder.curved
        ends = " to ".join(_shown(known, end) for end in (known.low, known.high))
        outcome = "scored as its nearer end" if is_curved or encoder.clips_all else "extrapolated"
        after = f" {'' if is_curved else 'far '}outside the training range ({ends}), {outcome}"
        note = CountingNote(f"column {quoted(known.name)} has ", count, "cell", after)
        self.add_notes(known.name, [note])

    def add_levels(
        self, known: CategoryColumn, texts: pa.Array, levels: Integers, counts: Integers
    ) -> None:
        """Of distinct texts, given the level and the number of cells of each."""
        unseen = levels == known.size
        outcomes = [(" with a level unseen in training, scored as the average row: ", unseen)]
        if known.buckets:
            outcome = " with a level that was rare or unseen in training, scored as its bucket: "
            outcomes.append((outcome, (levels >= len(known.levels)) & ~unseen))
        for outcome, is_new in outcomes:
            if len(new := is_new.nonzero()[0]):
                subject, count = f"column {quoted(known.name)} has ", int(counts[new].sum())
                firsts = (texts[at].as_py() for at in new[:EXAMPLES].tolist())
                examples = [MISSING if text is None else text for text in firsts]
                note = CountingNote(subject, count, "cell", outcome, examples)
                self.add_notes(known.name, [note])
                self._unseen.append((known.name, count))

    def report(self, encoder: Encoder, findings: Findings) -> None:
        """In the order of the columns, however they were read."""
        if not (self._notes or self._unseen):
            return
        found, unseen = Findings(), Counter[str]()
        for name, count in self._unseen:
            unseen[name] += count
        for at in sorted(map(encoder.used_names.position, {*unseen, *self._notes})):
            name = (column := encoder.used[at]).name
            found.notes += self._notes.get(name, ())
            if count := unseen[name]:
                found.unseen[name] = count
                if isinstance(column, NumberColumn):
                    subject = f"column {quoted(name)} had no missing cell in training"
                    before = f"{subject}; its mean stands in for "
                    found.notes.append(CountingNote(before, count, "missing cell"))
        findings.add(found)


def _shown(known: NumberColumn, value: float) -> str:
    return str(np.datetime64(int(value // 1), "D")) if known.kind == "date" else f"{value:.10g}"


def report_derived(
    term: Calendar | Pairs, unseen: Flags, inputs: Inputs, findings: Findings
) -> None:
    """`unseen` flags the rows whose level of `term` training never saw."""
    for source in term.sources:  # What is new in a column itself has a note already.
        cells = inputs[source.name]
        unseen &= cells < source.size if isinstance(source, CategoryColumn) else ~np.isnan(cells)
    if count := int(np.count_nonzero(unseen)):
        outcome = " with a level unseen in training, scored as the average row"
        note = CountingNote(f"{quoted(term.name)} has ", count, "row", outcome)
        findings.add(Findings([note], {term.name: count}))
