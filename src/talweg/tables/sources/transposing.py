"""The columns of a row-major array, read without a pass over the whole array for each."""

from threading import Lock

import numpy as np

_GROUP = 8  # Columns at a time: a cache line of float64.
_BLOCK = 16_384  # Rows at a time, which stay in cache until all those columns are copied.


class Transposer:
    """Copies a column's neighbours along with it, and keeps each until it is asked for."""

    def __init__(self, matrix: np.ndarray) -> None:
        self._matrix, self._lock = matrix, Lock()
        self._ahead: dict[int, _Group] = {}

    def column(self, index: int) -> np.ndarray:
        matrix = self._matrix
        if len(matrix) < _BLOCK or matrix.strides[0] <= matrix.strides[1] or matrix.dtype.hasobject:
            return matrix[:, index]
        with self._lock:
            if index not in self._ahead:
                # Threads go through the columns in order, so those far behind are not wanted.
                self._ahead = {at: x for at, x in self._ahead.items() if 0 < index - at < _GROUP}
                group = _Group(matrix, range(index, min(index + _GROUP, matrix.shape[1])))
                self._ahead |= dict.fromkeys(group.columns, group)
            group = self._ahead.pop(index)
        group.copy()
        return group.columns.pop(index)


class _Group:
    def __init__(self, matrix: np.ndarray, indexes: range) -> None:
        self.columns = {index: np.empty(len(matrix), matrix.dtype) for index in indexes}
        self._matrix = matrix
        self._waiting = {start: Lock() for start in range(0, len(matrix), _BLOCK)}

    def copy(self) -> None:
        """Threads that come at the same time share the blocks, and then wait for each other."""
        for patient in (False, True):
            for start, lock in list(self._waiting.items()):
                if patient or not lock.locked():
                    with lock:
                        if start in self._waiting:
                            for index, column in self.columns.items():
                                rows = slice(start, start + _BLOCK)
                                column[rows] = self._matrix[rows, index]
                            del self._waiting[start]
