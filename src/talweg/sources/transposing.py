"""The columns of a row-major array, read without a pass over the whole array for each."""

from threading import Lock

import numpy as np

from talweg.runtime.threads import core_count

_GROUP = 8  # Columns at a time: a cache line of float64.
_BLOCK = 4_096  # Rows at a time, which stay in cache until all those columns are copied.


class Transposer:
    """Copies a column's neighbours along with it, and keeps each until it is asked for."""

    def __init__(self, matrix: np.ndarray) -> None:
        self._matrix, self._lock = matrix, Lock()
        self._groups: dict[int, _Group] = {}

    def column(self, index: int) -> np.ndarray:
        matrix = self._matrix
        if len(matrix) < _BLOCK or matrix.strides[0] <= matrix.strides[1] or matrix.dtype.hasobject:
            return matrix[:, index]
        first = index // _GROUP * _GROUP
        with self._lock:
            group = self._groups.pop(first, None)
            if group is None or index - first not in group.columns:
                group = _Group(matrix[:, first : first + _GROUP])
            column = group.columns.pop(index - first)
            # Each thread goes through neighbours in order, so only the latest groups are wanted.
            self._groups = dict(list(self._groups.items())[-core_count() :])
            if group.columns:
                self._groups[first] = group
        group.copy()
        return column


class _Group:
    def __init__(self, matrix: np.ndarray) -> None:
        self._matrix, self._copy = matrix, np.empty(matrix.shape[::-1], matrix.dtype)
        self.columns = dict(enumerate(self._copy))
        self._waiting = {start: Lock() for start in range(0, len(matrix), _BLOCK)}

    def copy(self) -> None:
        """Threads that come at the same time share the blocks, and then wait for each other."""
        for patient in (False, True):
            for start, lock in list(self._waiting.items()):
                if patient or not lock.locked():
                    with lock:
                        if start in self._waiting:
                            rows = slice(start, start + _BLOCK)
                            self._copy[:, rows] = self._matrix[rows].T
                            del self._waiting[start]
