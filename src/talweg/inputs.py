"""What the estimators are given, as datasets and columns."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import narwhals as nw
import numpy as np
import pyarrow as pa
from scipy import sparse
from sklearn.utils.validation import check_array, column_or_1d

from talweg.diagnostics import Note, Topic
from talweg.encoding.encoder import Encoder
from talweg.errors import TalwegError, counted
from talweg.sources.frames import Frame, as_frame, cells_of, frame_source
from talweg.sources.location import is_location
from talweg.sources.matrices import matrix_source, sparse_source
from talweg.sources.parts import Dataset
from talweg.sources.records import records_source
from talweg.tables.names import Names, are_elements, element_names
from talweg.tables.table import Column, Source, Table
from talweg.terms.sparse import SparseFeatures

_USUAL = np.ndarray, sparse.csr_array, sparse.csr_matrix
_OTHER_ORDER = Topic(
    "{name} has the index of X in another order, and rows are paired by position; "
    "to pair them by label, pass {name}.loc[X.index]"
)


def has_names(encoder: Encoder) -> bool:
    """False if it was fitted on an array."""
    return bool(encoder.named and encoder.names) or not are_elements(encoder.names)


def width_of(encoder: Encoder) -> int:
    return len(encoder.columns) + (encoder.matrix.width if encoder.matrix else 0)


def dataset_of(X: Any, nulls: Sequence[str], owner: str, fitted: Encoder | None) -> Dataset:
    """Columns go by name. They go by position if `X`, or what was `fitted`, is an array."""
    X = _opened(X, owner)
    dataset = Dataset.of(Table([_source(X, owner, fitted)], nulls))
    return replace(dataset, is_named=False) if is_array(X) else dataset


def _source(X: Any, owner: str, fitted: Encoder | None) -> Source:
    if isinstance(X, Source):
        return X
    frame = X if isinstance(X, Frame) else None
    if frame and fitted and fitted.matrix:
        X = nw.from_native(frame.native).to_numpy()
        if set(frame.names) == set(names := element_names(X.shape[1])):
            X = X[:, list(map(Names.of(frame.names).position, names))]
        frame = None
    elif frame and (not fitted or _goes_by_name(frame, fitted)):
        return frame_source(frame)
    width = X.shape[1] if frame is None else len(frame.names)
    # A LIBSVM file does not say how wide it is.
    if fitted and width != width_of(fitted) and not (fitted.matrix and not fitted.matrix.prefix):
        raise TalwegError(
            f"X has {width} features, but {owner} is expecting {width_of(fitted)} features as input"
        )
    if frame is not None:
        return frame_source(frame, fitted.names if fitted else None)
    if fitted.matrix if fitted else sparse.issparse(X):
        X = X if sparse.issparse(X) else sparse.csr_array(X, dtype=np.float64)
        return sparse_source(_by_index(X, fitted.matrix) if fitted and fitted.matrix else X)
    names = fitted.names if fitted else element_names(width)
    return matrix_source(X.toarray() if sparse.issparse(X) else X, names)


def _goes_by_name(frame: Frame, fitted: Encoder) -> bool:
    return has_names(fitted) or not fitted.used or not set(fitted.names).isdisjoint(frame.names)


def _by_index(X: Any, known: SparseFeatures) -> Any:
    """With a LIBSVM file's index `j` in column `j`. `load_svmlight_file` moves 1 to column 0."""
    if known.prefix or known.uses_zero:
        return X
    if X.shape[1] < known.width or (X.indices == 0).any():
        return sparse.csr_array((X.data, X.indices + 1, X.indptr), (X.shape[0], X.shape[1] + 1))
    if X.shape[1] == known.width and (X.indices == known.width - 1).any():
        return X
    raise TalwegError(
        "the model's LIBSVM file counts from 1, and X does not show whether its column 0 is that "
        "index; give the file itself, or load it with "
        f"zero_based=False and n_features={known.width - 1}"
    )


def is_array(X: Any) -> bool:
    return isinstance(X, np.ndarray) or sparse.issparse(X)


def _opened(X: Any, owner: str) -> Any:
    """A `Source`, a `Frame` or an array."""
    found = None if is_array(X) else records_source(X) or as_frame(X)
    return found or _checked(X, owner)


def index_notes(X: Any, **vectors: Any) -> Iterator[Note]:
    """Rows are paired by position, as in scikit-learn, where pandas would pair them by label."""
    for name, vector in vectors.items():
        if vector is None or not (_is_pandas(vector) and _is_pandas(X)):
            continue
        own, other = vector.index, X.index
        if len(own) == len(other) and not own.equals(other) and own.isin(other).all():
            yield _OTHER_ORDER(name=name)


def in_kind(table: pa.Table, X: Any) -> Any:
    """As a frame if `X` is one. The `table` has the same number of rows for each of `X`'s."""
    if nw.dependencies.is_polars_dataframe(X):
        return nw.from_arrow(table, backend="polars").to_native()
    if not nw.dependencies.is_pandas_dataframe(X):
        return table
    frame, copies = table.to_pandas(use_threads=False), len(table) // max(len(X), 1)
    frame.index = X.index if copies == 1 else X.index.repeat(copies)
    return frame


def _is_pandas(given: Any) -> bool:
    return nw.dependencies.is_pandas_series(given) or nw.dependencies.is_pandas_dataframe(given)


def _checked(X: Any, owner: str) -> Any:
    is_usual = type(X) in _USUAL and X.dtype.kind in "fiuO"
    if is_usual and X.ndim == 2 and all(X.shape):  # scikit-learn takes as long as scoring a row.
        return X
    X = np.ma.filled(X.astype(float), np.nan) if np.ma.isMaskedArray(X) else X
    return check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False, estimator=owner)


def validation_pair(given: Any, X: Any, y: Any) -> tuple[Any, Any]:
    """The held-out features and target, given those of training."""
    is_pair = isinstance(given, tuple | list) and not is_location(given)
    is_table = is_location(given) or (not is_pair and as_frame(given) is not None)
    if not (len(given) == 2 if is_pair else is_table and isinstance(y, str)):
        raise TalwegError(
            "validation must be a pair (X, y) or, if y is a column's name, a table that has it"
        )
    features, target = given if is_pair else (given, y)
    shapes = [getattr(each, "shape", ()) for each in (features, X)]
    if is_array(features) and all(shapes) and shapes[0][1:] != shapes[1][1:]:
        raise TalwegError(f"the validation X has the shape {shapes[0]}, but X has {shapes[1]}")
    return features, target


def column_of(given: Any, dataset: Dataset, name: str) -> str | Column | None:
    """The name of one of the dataset's columns, or a value for each of its rows."""
    if given is None or isinstance(given, str):
        return given
    if isinstance(given, int):  # A label of pandas' columns.
        return str(given)
    values = given if _is_vector(given) else _as_vector(given, name)
    if dataset.rows not in (None, len(values)):
        rows = counted(dataset.rows or 0, "row")
        raise TalwegError(f"{dataset.label} has {rows}, but {name} has {len(values):,}")
    own = str(getattr(values, "name", None) or name)
    source = Source(name, [own], len(values), lambda _: cells_of(values))
    return Table([source], dataset.nulls).column(own)


def _is_vector(given: Any) -> bool:
    if type(given) is np.ndarray:
        return given.ndim == 1 and given.dtype.kind in "fiub"
    return nw.dependencies.is_into_series(given)


def _as_vector(given: Any, name: str) -> np.ndarray:
    values = np.array(given, object) if isinstance(given, list) else given
    return column_or_1d(values, warn=True)
