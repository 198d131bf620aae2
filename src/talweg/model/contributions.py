"""A table's scores, split exactly among the columns and pairs that give them."""

from collections.abc import Iterator

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.compiling.kernels import kernel
from talweg.diagnostics import Note
from talweg.encoding.grouping import average_row, by_feature, grouped_terms
from talweg.encoding.interpolated_sums import InterpolatedSums
from talweg.encoding.sinks import RowSink
from talweg.encoding.transformer import Transformer
from talweg.families.base import Family
from talweg.matrix.entries import columns_of, entries_of
from talweg.matrix.rows import Rows, Sparse
from talweg.model.reference import Reference
from talweg.runtime.threads import Threads
from talweg.tables.table import Table

_MOST_APART = 1_000  # Sparse features. A wider matrix is one column of the result.
_CACHED_ENTRIES = 1 << 16


class Contributions:
    """The intercept's come first. They take in the means of the others, which are centred."""

    def __init__(
        self, transformer: Transformer, family: Family, lines: Floats, reference: Reference | None
    ) -> None:
        """`lines` are the family's, with the spare levels."""
        encoder, groups = transformer.encoder, grouped_terms(transformer.encoder)
        self.names = ["base", *(":".join(x.name for x in sources) for sources in groups)]
        owner = {term: at for at, terms in enumerate(groups.values(), 1) for term in terms}
        of_terms = np.array([owner.get(term, 0) for term in encoder.features_of])
        self._owners, average = by_feature(encoder, of_terms, True), average_row(encoder, True)
        if matrix := encoder.matrix:  # Its features come last.
            is_apart = matrix.size <= _MOST_APART
            own = len(self.names) + is_apart * np.arange(matrix.size)
            self._owners[len(self._owners) - matrix.size :] = own
            self.names += matrix.coefficient_names() if is_apart else ["(sparse features)"]
        self._transformer, self._weights = transformer, lines[: family.outputs]
        self._curves = InterpolatedSums(encoder, self._weights)
        self._of_curves = [owner[term] for term in encoder.interpolated]
        spared, flat = family.with_lines(lines)
        self._split_pairs = spared.pair_splitter(flat, self._owners, average)
        self._starts = np.zeros((family.outputs, len(self.names)))
        centres = reference.centres if reference else self._weights * average
        np.subtract.at(self._starts.T, of_terms if reference else self._owners, centres.T)
        self._starts[:, 0] = self._weights[:, 0] - self._starts[:, 1:].sum(axis=1)

    def of(self, table: Table, notes: list[Note]) -> Floats:
        """By output, name and row."""
        transformer, found = self._transformer, np.repeat(self._starts[:, :, None], table.rows, 2)
        with Threads(for_rows=transformer.effort(table)) as threads:
            sink = RowSink(transformer.layout, table.rows)
            inputs, rows = transformer.apply(table, sink, threads, notes), sink.rows()

            def add(picked: Integers) -> None:
                entries = entries_of(rows, picked)
                _add_entries(entries, self._weights, self._owners, found, picked[0])
                if self._split_pairs:
                    self._split_pairs(entries, found, picked[0])

            list(threads.map(add, tiles(rows, 0, table.rows)))
            self._curves.add(inputs, [found[:, at] for at in self._of_curves], threads)
        return found


def tiles(rows: Rows, start: int, stop: int) -> Iterator[Integers]:
    """Runs of the rows, whose entries stay in cache."""
    step = max(16, _CACHED_ENTRIES // (1 + columns_of(rows)))
    return (np.arange(at, min(at + step, stop)) for at in range(start, stop, step))


@kernel
def _add_entries(
    entries: Sparse, weights: Floats, owners: Integers, found: Floats, start: int
) -> None:
    for output in range(len(found)):
        own, out = weights[output], found[output]
        for row in range(len(entries.starts) - 1):
            for at in range(entries.starts[row], entries.starts[row + 1]):
                feature = entries.features[at]
                out[owners[feature], start + row] += own[feature] * entries.values[at]
