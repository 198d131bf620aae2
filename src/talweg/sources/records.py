"""Python's own dicts and lists as sources."""

from collections.abc import Collection, Iterable, Mapping, Sized
from itertools import chain
from typing import Any

import narwhals as nw
import numpy as np
import pyarrow as pa

from talweg.errors import TalwegError, listed
from talweg.sources.frames import cells_of
from talweg.sources.matrices import matrix_source
from talweg.tables.table import Source

_LABEL = "the table"


def records_source(data: Any) -> Source | None:
    """A dict of one row's cells or of columns, or a list of rows. None for anything else."""
    if isinstance(data, list | tuple) and data and all(isinstance(x, Mapping) for x in data):
        keys = list(dict.fromkeys(chain.from_iterable(data)))
        matrix = _object_matrix([list(map(row.get, keys)) for row in data], len(keys))
    elif not isinstance(data, Mapping):
        return None
    elif all(isinstance(x, Sized) and not isinstance(x, str | bytes) for x in data.values()):
        return _columns_source(tuple(map(str, data)), list(data.values()))
    else:
        keys, matrix = list(data), _object_matrix([data.values()], len(data))
    return matrix_source(matrix, tuple(map(str, keys)), _LABEL)


def _columns_source(names: tuple[str, ...], columns: list[Any]) -> Source:
    # A column may go from the rows' labels to its cells, as in pandas' `to_dict()`.
    labels = dict.fromkeys(chain.from_iterable(x for x in columns if isinstance(x, Mapping)))
    columns = [list(map(x.get, labels)) if isinstance(x, Mapping) else x for x in columns]
    if len(lengths := set(map(len, columns))) > 1:
        raise TalwegError(f"{_LABEL}'s columns differ in length: {listed(sorted(lengths))}")
    rows = max(lengths, default=0)
    if not any(map(_has_a_type, columns)):
        return matrix_source(_object_matrix(columns, rows).T, names, _LABEL)
    vectors = (x if _has_a_type(x) else np.fromiter(x, object, rows) for x in columns)
    by_name = dict(zip(names, vectors, strict=True))
    return Source(_LABEL, names, rows, lambda name: cells_of(by_name[name]))


def _has_a_type(column: Any) -> bool:
    if isinstance(column, np.ndarray):
        # NumPy's scalars keep their type, and one row is quickest read as objects.
        return column.ndim == 1 and (len(column) > 1 or np.ma.isMaskedArray(column))
    return isinstance(column, pa.Array) or nw.dependencies.is_into_series(column)


def _object_matrix(lines: Collection[Iterable[Any]], length: int) -> np.ndarray:
    """Unlike `np.array`, this leaves a cell that is a list as it is."""
    cells = np.fromiter(chain.from_iterable(lines), object, len(lines) * length)
    return cells.reshape(len(lines), length)
