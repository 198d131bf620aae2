"""Columns that are carried through to the predictions as they came."""

from collections.abc import Iterable
from contextlib import suppress

import pyarrow as pa

from talweg.errors import TalwegError, quoted
from talweg.sources.parts import Dataset
from talweg.tables.arrow_types import family
from talweg.tables.table import Table
from talweg.writing.cells import spelled


class Keys:
    """A column has one type in all parts: its files' own, or text if they disagree."""

    def __init__(self, dataset: Dataset, names: Iterable[str]) -> None:
        self._types = {name: _common_type(dataset, name) for name in map(dataset.resolve, names)}

    def beside(self, part: Table, predictions: pa.Table) -> pa.Table:
        """The keys of a part of the dataset, followed by its predictions."""
        for position, name in enumerate(self._types):
            if name in predictions.column_names:
                raise TalwegError(
                    f"column {quoted(name)} cannot be kept, as the output has one of that name"
                )
            predictions = predictions.add_column(position, name, self._cells(part, name))
        return predictions

    def _cells(self, part: Table, name: str) -> pa.ChunkedArray:
        column, kind = part.column(name), self._types[name]
        try:
            chunks = [spelled(x) if kind == pa.string() else x.cast(kind) for x in column.chunks()]
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise column.error(f"it cannot be kept as {kind}: {error}") from error
        return pa.chunked_array(chunks, kind)


def _common_type(dataset: Dataset, name: str) -> pa.DataType:
    spellings = ((origin, origin.name_set.find(name)) for origin in dataset.origins)
    declared = [origin.type_of(own) for origin, own in spellings if own is not None]
    kinds = {kind.value_type if pa.types.is_dictionary(kind) else kind for kind in declared}
    kinds = kinds - {pa.null()} or kinds
    if len(kinds) == 1:
        return kinds.pop()
    # As floats, long ids would lose their last digits.
    if len({(family(kind), pa.types.is_floating(kind)) for kind in kinds}) == 1:
        with suppress(pa.ArrowTypeError):
            schemas = [pa.schema([(name, kind)]) for kind in kinds]
            return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    return pa.string()
