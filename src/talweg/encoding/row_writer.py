"""From the columns of a training table to its encoded rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.columns.fitted import CategoryColumn, NumberColumn, UsedColumn
from talweg.encoding.encoder import Encoder
from talweg.matrix.building import Lines, RowBuffers, sparse_entries
from talweg.matrix.rows import BYTE_LEVELS, Rows
from talweg.matrix.shuffle import Order
from talweg.terms.base import Stored, Term
from talweg.terms.categorical import Categorical
from talweg.terms.evidence import TermOptions
from talweg.terms.numeric import Numeric
from talweg.terms.registry import TERM_KINDS


class RowWriter:
    """Threads put in the table's own columns, and the derived terms follow."""

    def __init__(
        self,
        rows: int,
        order: Order,
        precise: bool,
        room: tuple[int, int, int],
        options: TermOptions,
    ) -> None:
        """`room` is that of `RowBuffers`."""
        self._buffers, self._order = RowBuffers(rows, order, precise, room), order
        self._wanted, self._replaced = options.crossed | options.quantities, options.replaced
        self._inputs: dict[UsedColumn | None, Any] = {}

    def put_numbers(self, column: NumberColumn, values: Floats) -> None:
        if column.name not in self._replaced:
            self._buffers.put_numbers((Numeric(column), 0), values, column.mean, column.scale)
        if column.name in self._wanted or column.kind == "date":
            self._inputs[column] = values

    def put_codes(self, column: CategoryColumn, codes: Integers, level_of: Integers) -> None:
        self._buffers.put_codes(Categorical(column), codes, level_of, column.size)
        if column.name in self._wanted:
            self._inputs[column] = level_of.astype(np.int32)[codes]

    def rows(self, encoder: Encoder, matrices: Sequence[Any]) -> Rows:
        buffers, inputs, starts = self._buffers, self._inputs, encoder.level_bounds
        for term in encoder.derived:
            if term.stored == Stored.DENSE:
                for index, values in enumerate(term.transform(inputs)):
                    buffers.put_numbers((term, index), values, 0.0, 1.0)
            elif term.stored == Stored.CODED:
                codes, level_of = term.transform(inputs)
                buffers.put_codes(term, codes, level_of, term.size)
        if encoder.matrix:
            inputs[None] = encoder.matrix.stacked(matrices)
        keys = ((term, index) for term in encoder.dense for index in range(term.size))
        numbers: Lines = list(zip(keys, encoder.missing_features.tolist(), strict=True))
        blocks = [_without_spares(term, term.transform(inputs)) for term in encoder.sparse]
        entries = sparse_entries(blocks, self._order, starts[-1])
        return buffers.rows(numbers, list(zip(encoder.coded, starts, strict=False)), entries)


def room_for_any(options: TermOptions, columns: int) -> tuple[int, int, int]:
    """Before the terms are known. Only a column or a cross has many levels."""
    dense, coded = (
        sum(kind.room(options, columns) for kind in TERM_KINDS.values() if kind.stored == stored)
        for stored in (Stored.DENSE, Stored.CODED)
    )
    return dense, coded, columns + len(options.crosses)


def room_for(encoder: Encoder) -> tuple[int, int, int]:
    few = sum(term.size <= BYTE_LEVELS for term in encoder.coded)
    return len(encoder.missing_features), few, len(encoder.coded) - few


def _without_spares(term: Term, matrix: Any) -> Any:
    return matrix[:, : term.size] if term.spares else matrix
