"""Data frames, NumPy arrays and SciPy matrices as sources."""

from collections.abc import Mapping, Sequence, Sized
from typing import Any

import narwhals as nw
import numpy as np
import pyarrow as pa

from talweg.errors import TalwegError, listed
from talweg.tables.arrow_types import family
from talweg.tables.cells.spelled_numbers import mark_of_mixed
from talweg.tables.sources.transposing import Transposer
from talweg.tables.table import Cells, Source, SparseCells


def as_frame(data: Any) -> nw.DataFrame[Any] | None:
    """`data` as an eager frame, or None if it is no kind of frame."""
    if isinstance(data, pa.RecordBatch):
        data = pa.table(data)
    try:
        frame = nw.from_native(data, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise TalwegError(
            f"the table repeats a column name: {' '.join(str(error).split())}"
        ) from error
    if isinstance(frame, nw.LazyFrame):
        return frame.collect()
    return frame if isinstance(frame, nw.DataFrame) else None


def frame_source(frame: nw.DataFrame[Any], names: Sequence[str] | None = None) -> Source:
    """The frame's columns, under its own names or the given ones."""
    names = names or [str(name) for name in frame.columns]
    own_names = dict(zip(names, frame.columns, strict=True))
    return Source(
        "the table",
        names,
        len(frame),
        lambda name: cells_of(frame.get_column(own_names[name])),
        between=lambda start, stop: frame_source(frame[start:stop], names),
    )


def records_source(data: Any) -> Source | None:
    """A dict of one row's cells or of columns, or a list of rows. None for anything else."""
    if isinstance(data, Mapping) and not hasattr(data, "tocsr"):  # SciPy's DOK is a dict.
        is_row = not all(isinstance(x, Sized) and not isinstance(x, str) for x in data.values())
        columns = {name: [x] if is_row else x for name, x in data.items()}
    elif isinstance(data, list | tuple) and data and isinstance(data[0], Mapping):
        names = dict.fromkeys(name for row in data for name in row)
        columns = {name: [row.get(name) for row in data] for name in names}
    else:
        return None
    if len(lengths := set(map(len, columns.values()))) > 1:
        raise TalwegError(f"the table's columns differ in length: {listed(sorted(lengths))}")
    cells = {str(name): column for name, column in columns.items()}
    return Source(
        "the table",
        list(cells),
        max(lengths, default=0),
        lambda name: cells_of(np.fromiter(cells[name], object)),
    )


def matrix_source(matrix: np.ndarray, names: Sequence[str]) -> Source:
    positions = {name: index for index, name in enumerate(names)}
    transposer = Transposer(matrix)
    typed = matrix.dtype.kind != "U"  # NumPy turns numbers into text if a neighbour is text.
    return Source(
        "the array",
        names,
        len(matrix),
        lambda name: cells_of(transposer.column(positions[name]), typed),
        between=lambda start, stop: matrix_source(matrix[start:stop], names),
    )


def sparse_source(matrix: Any) -> Source:
    """Any SciPy sparse matrix or array, which is never changed. It has no ordinary columns."""
    from scipy import sparse

    rows = sparse.csr_array(matrix, dtype=np.float64)
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    no_columns: dict[str, Cells] = {}
    features = SparseCells(rows, "x")
    return Source("the matrix", [], rows.shape[0], no_columns.__getitem__, sparse=features)


def cells_of(values: Any, typed: bool = True) -> Cells:
    """The cells of a narwhals series or a NumPy vector."""
    try:
        if isinstance(values, np.ndarray):
            # Floats keep their NaNs, which spares a pass to find them.
            array = pa.array(values, from_pandas=values.dtype.kind == "O")
        else:
            array = values.to_arrow()
            if pa.types.is_dictionary(array.type) and family(array.type) == "unsupported":
                raise TypeError("levels such as the intervals of pandas.cut")
    except (pa.ArrowException, TypeError, OverflowError):
        # Python objects of several types, such as numbers and a word: read them as a file's.
        cells = [None if _is_null(cell) else str(cell) for cell in values]
        text = pa.array(cells, pa.string())
        return Cells(text.type, lambda: [text], False, mark_of_mixed(text))
    chunks = array.chunks if isinstance(array, pa.ChunkedArray) else [array]
    return Cells(array.type, lambda: chunks, typed)


def _is_null(cell: object) -> bool:
    return cell is None or str(cell) in ("nan", "<NA>", "NaT")
