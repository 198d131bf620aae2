"""pandas, polars and Arrow tables as sources. narwhals turns any other frame into one of those."""

import sys
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Any, Self
from weakref import WeakKeyDictionary

import narwhals as nw
import numpy as np
import pyarrow as pa

from talweg.arrays import Integers
from talweg.columns.numbers import mark_of_mixed
from talweg.tables.arrow_types import family
from talweg.tables.bulk import BLOCK_CELLS, SHORT_ROWS, Block, as_index
from talweg.tables.names import Names
from talweg.tables.table import Cells, Source


class Frame(ABC):
    """A library's table, whose columns go by position. It is the `Bulk` of its source."""

    def __init__(self, native: Any, names: Sequence[str]) -> None:
        self.native, self.names = native, tuple(names)

    @classmethod
    @abstractmethod
    def of(cls, native: Any) -> Self: ...

    @abstractmethod
    def cells(self, position: int) -> Cells: ...

    @abstractmethod
    def row(self) -> Sequence[Any]: ...

    @abstractmethod
    def _number_types(self) -> Sequence[object]:
        """Each column's type if it is one of plain numbers, or else None."""

    @abstractmethod
    def _columns(self, index: slice | Integers) -> Any: ...

    def _numbers(self, positions: Integers) -> np.ndarray:
        return self._picked(positions).to_numpy()

    def _picked(self, positions: Integers) -> Any:
        is_all = len(positions) == len(self.names)
        return self.native if is_all else self._columns(as_index(positions))

    def between(self, start: int, stop: int) -> Self:
        return self.of(self.native[start:stop])

    def blocks(self, positions: Integers, whole: bool = False) -> Iterator[Block]:
        if not 0 < (rows := len(self.native)) <= SHORT_ROWS:
            return
        types, by_type = self._number_types(), defaultdict(list)
        for position in positions.tolist():
            by_type[types[position]].append(position)
        by_type.pop(None, None)
        for alike in by_type.values():
            for first in range(0, len(alike), step := BLOCK_CELLS // rows):
                some = np.array(alike[first : first + step])
                yield Block(some, 0, partial(self._numbers, some))


class _Pandas(Frame):
    @classmethod
    def of(cls, native: Any) -> Self:
        return cls(native, list(map(str, native.columns.tolist())))

    def between(self, start: int, stop: int) -> Self:
        return self.of(self.native.iloc[start:stop])

    def cells(self, position: int) -> Cells:
        return cells_of(self._numbered[position])

    @cached_property
    def _numbered(self) -> Any:
        """Finding a column by its label takes several times as long."""
        view = self.native.copy(deep=False)  # Before pandas 3, `set_axis` copies the cells.
        view.columns = range(len(self.names))
        return view

    def row(self) -> Sequence[Any]:
        return self.native.to_numpy(object)[0].tolist()

    def _number_types(self) -> Sequence[object]:
        return [x if _is_plain(x) else None for x in self.native.dtypes.tolist()]

    def _columns(self, index: slice | Integers) -> Any:
        return self.native.iloc[:, index]


class _Polars(Frame):
    @classmethod
    def of(cls, native: Any) -> Self:
        return cls(native, native.columns)

    def cells(self, position: int) -> Cells:
        return cells_of(self.native.to_series(position))

    def row(self) -> Sequence[Any]:
        return self.native.row(0)

    def _number_types(self) -> Sequence[object]:
        names = (type(dtype).__name__ for dtype in self.native.dtypes)
        return [name if name in _POLARS_NUMBERS else None for name in names]

    def _columns(self, index: slice | Integers) -> Any:
        return self.native[np.array(self.names, object)[index].tolist()]


_POLARS_NUMBERS = {"Float32", "Float64"} | {
    f"{kind}{bits}" for kind in ("Int", "UInt") for bits in (8, 16, 32, 64)
}


class _Arrow(Frame):
    @classmethod
    def of(cls, native: Any) -> Self:
        return cls(native, native.schema.names)

    def cells(self, position: int) -> Cells:
        return cells_of(self.native.column(position))

    def row(self) -> Sequence[Any]:
        """A time stays Arrow's, as Python's has no nanoseconds."""
        return [x[0] if pa.types.is_temporal(x.type) else x[0].as_py() for x in self.native.columns]

    def _number_types(self) -> Sequence[object]:
        types = self.native.schema.types
        return [x.id if pa.types.is_integer(x) or x in _ARROW_FLOATS else None for x in types]

    def _columns(self, index: slice | Integers) -> Any:
        return self.native.select(np.arange(len(self.names))[index].tolist())

    def _numbers(self, positions: Integers) -> np.ndarray:
        [batch] = self._picked(positions).combine_chunks().to_batches()
        return batch.to_tensor(null_to_nan=True, row_major=False).to_numpy()


_ARROW_FLOATS = pa.float64(), pa.float32()
_DRAINED: WeakKeyDictionary[pa.RecordBatchReader, pa.Table] = WeakKeyDictionary()
"""A reader gives its rows only once."""


def as_frame(data: Any) -> Frame | None:
    """None if `data` is no kind of frame."""
    if nw.dependencies.is_polars_dataframe(data):
        return _Polars.of(data)
    if isinstance(data, pa.Table | pa.RecordBatch):
        return _Arrow.of(data if isinstance(data, pa.Table) else pa.table(data))
    if nw.dependencies.is_pandas_dataframe(data):
        return _Pandas.of(data)
    if isinstance(data, pa.RecordBatchReader):
        if data not in _DRAINED:
            _DRAINED[data] = data.read_all()
        return _Arrow.of(_DRAINED[data])
    datasets = sys.modules.get("pyarrow.dataset")
    if datasets and isinstance(data, datasets.Dataset | datasets.Scanner):
        return _Arrow.of(data.to_table())
    frame = nw.from_native(data, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        return as_frame(frame.collect().to_native())
    return _Arrow.of(frame.to_arrow()) if isinstance(frame, nw.DataFrame) else None


def frame_source(frame: Frame, names: Sequence[str] | None = None) -> Source:
    """The frame's columns, under its own names or the given ones."""
    names = names or frame.names
    position_of = Names.of(names).position
    return Source(
        "the table",
        names,
        len(frame.native),
        lambda name: frame.cells(position_of(name)),
        between=lambda start, stop: frame_source(frame.between(start, stop), names),
        bulk=frame,
    )


def cells_of(values: Any, typed: bool = True) -> Cells:
    """The cells of a NumPy vector, an Arrow array, or any library's series."""
    try:
        array = _as_arrow(values)
    except (pa.ArrowException, TypeError, OverflowError):
        # Python objects of several types, such as numbers and a word: read them as a file's.
        cells = [None if _is_null(cell) else str(cell) for cell in values]
        text = pa.array(cells, pa.string())
        return Cells(text.type, lambda: [text], False, mark_of_mixed(text))
    chunks = array.chunks if isinstance(array, pa.ChunkedArray) else [array]
    return Cells(array.type, lambda: chunks, typed)


def _as_arrow(values: Any) -> Any:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if _is_plain(values.dtype):  # Floats keep their NaNs, which spares a pass to find them.
        return pa.array(values if isinstance(values, np.ndarray) else values.to_numpy())
    if hasattr(type(values), "to_arrow"):
        return values.to_arrow()
    if str(values.dtype).startswith("period["):
        values = values.array.to_timestamp()
    array = pa.array(values, from_pandas=True)
    if pa.types.is_dictionary(array.type) and family(array.type) == "unsupported":
        raise TypeError("levels such as the intervals of pandas.cut")
    return array


def _is_plain(dtype: object) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "fiu"


def _is_null(cell: object) -> bool:
    return cell is None or str(cell) in ("nan", "<NA>", "NaT")
