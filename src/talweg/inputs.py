"""What the estimators are given, as datasets and columns."""

import os
from collections.abc import Collection, Sequence
from typing import Any

import narwhals as nw
import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_array, column_or_1d

from talweg.errors import TalwegError, counted
from talweg.tables.encoding.encoder import Encoder
from talweg.tables.sources.frames import (
    as_frame,
    cells_of,
    frame_source,
    matrix_source,
    records_source,
    sparse_source,
)
from talweg.tables.sources.parts import Dataset, open_dataset
from talweg.tables.table import Column, Source, Table


def array_names(width: int) -> list[str]:
    return [f"x{index}" for index in range(width)]


def width_of(encoder: Encoder) -> int:
    return len(encoder.columns) + (encoder.matrix.width if encoder.matrix else 0)


def dataset_of(
    X: Any, y: Any, nulls: Sequence[str], owner: str, fitted: Encoder | None = None
) -> Dataset:
    """Columns go by name. They go by position if `X`, or what was `fitted`, is an array."""
    expected: Collection[str] = fitted.used_names if fitted else ()
    if isinstance(X, str | os.PathLike):
        return open_dataset(X, [y, *expected] if isinstance(y, str) else expected, nulls)
    return Dataset.of(Table([_source(X, expected, owner, fitted)], nulls))


def _source(X: Any, expected: Collection[str], owner: str, fitted: Encoder | None) -> Source:
    frame = None if isinstance(X, np.ndarray) else as_frame(X)
    names = None if fitted is None else [column.name for column in fitted.columns]
    by_position = fitted is not None and names == array_names(len(fitted.columns))
    if frame is None and (records := records_source(X)):
        return records
    if frame is None:
        X = np.ma.filled(X.astype(float), np.nan) if np.ma.isMaskedArray(X) else X
        X = check_array(
            X, accept_sparse="csr", dtype=None, ensure_all_finite=False, estimator=owner
        )
    elif fitted and fitted.matrix:
        X, frame = frame.to_numpy(), None
    elif not by_position or set(expected) <= set(frame.columns):
        return frame_source(frame)
    width = X.shape[1] if frame is None else len(frame.columns)
    # A LIBSVM file does not say how wide it is.
    if fitted and width != width_of(fitted) and not (fitted.matrix and not fitted.matrix.prefix):
        raise TalwegError(
            f"X has {width} features, but {owner} is expecting {width_of(fitted)} features as input"
        )
    if frame is not None:
        return frame_source(frame, names)
    if fitted.matrix if fitted else sparse.issparse(X):
        return sparse_source(X)
    return matrix_source(X.toarray() if sparse.issparse(X) else X, names or array_names(width))


def validation_pair(given: Any, X: Any, y: Any) -> tuple[Any, Any]:
    """The held-out features and target, given those of training."""
    is_pair = isinstance(given, tuple | list)
    is_table = isinstance(given, str | os.PathLike) or (not is_pair and as_frame(given) is not None)
    if not (len(given) == 2 if is_pair else is_table and isinstance(y, str)):
        raise TalwegError(
            "validation must be a pair (X, y) or, if y is a column's name, a table that has it"
        )
    features, target = given if is_pair else (given, y)
    shapes = [getattr(each, "shape", ()) for each in (features, X)]
    if as_frame(features) is None and all(shapes) and shapes[0][1:] != shapes[1][1:]:
        raise TalwegError(f"the validation X has the shape {shapes[0]}, but X has {shapes[1]}")
    return features, target


def column_of(given: Any, dataset: Dataset, name: str) -> str | Column:
    """The name of one of the dataset's columns, or a value for each of its rows."""
    if isinstance(given, str):
        return given
    values = nw.from_native(given, series_only=True, pass_through=True)
    if not isinstance(values, nw.Series):
        values = np.array(values, object) if isinstance(values, list) else values
        values = column_or_1d(values, input_name=name, warn=True)
    if dataset.rows not in (None, len(values)):
        rows = counted(dataset.rows or 0, "row")
        raise TalwegError(f"{dataset.label} has {rows}, but {name} has {len(values):,}")
    own = str(getattr(values, "name", None) or name)
    source = Source(name, [own], len(values), lambda _: cells_of(values))
    return Table([source], dataset.nulls).column(own)
