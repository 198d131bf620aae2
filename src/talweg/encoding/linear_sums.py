"""A linear model's scores, summed while a table is read, so that its rows are never stored."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.columns.column_types import LARGEST
from talweg.compiling.kernels import kernel, reorders_sums
from talweg.encoding.sinks import FeatureLayout
from talweg.matrix.rows import Sparse
from talweg.runtime.threads import Threads
from talweg.tables.buffers import read_only


class OwnUnitWeights:
    """A model's linear weights, arranged for cells in the data's own units."""

    def __init__(self, layout: FeatureLayout, weights: Floats) -> None:
        """`weights` has a line for each output, with spare levels."""
        self.starts, self.weights, missing = layout.starts, weights, layout.missing_features
        slopes = weights[:, 1 : 1 + len(missing)] * layout.factors
        if_missing = np.where(missing, weights[:, missing], 0.0)
        # The distance to the nearer limit. It is negative if missing cells are no fault.
        radii = np.abs(layout.limits[:2] - layout.means).min(axis=0) * np.where(missing, -1, 1)
        self.numbers = np.vstack([layout.means, radii, slopes, if_missing])


class LinearSums:
    """A `Sink`. Each lane has sums of its own."""

    def __init__(self, weights: OwnUnitWeights, rows: int, threads: Threads) -> None:
        self._own, self._threads = weights, threads
        self._lanes = [np.zeros((len(weights.weights), rows)) for _ in range(threads.count)]
        self._used = {0}

    def put_numbers(self, lane: int, lines: Integers, start: int, values: np.ndarray) -> bool:
        rows, columns = values.shape
        by_row = columns > 1 and (rows == 1 or values.strides[0] > values.strides[1])
        cells = read_only(np.ascontiguousarray(values if by_row else values.T, np.float64))
        self._used.add(lane)
        terms = self._own.numbers.take(lines, axis=1)
        return not _add_numbers(cells, by_row, terms, self._lanes[lane], start)

    def put_codes(self, lane: int, term: int, codes: Integers, level_of: Integers) -> None:
        weights = self._own.weights.take(level_of + self._own.starts[term], axis=1)
        self._used.add(lane)
        _add_codes(codes, weights, self._lanes[lane])

    def put_sparse(self, matrices: Sequence[Any]) -> bool:
        first, faults, count = self._own.starts[-1], 0, len(self._lanes)
        bounds = [self._lanes[0].shape[1] * at // count for at in range(count + 1)]
        for matrix in matrices:
            entries = Sparse(*map(read_only, (matrix.indptr, matrix.indices, matrix.data)))
            add = partial(_add_sparse, entries, self._own.weights, first, self._lanes[0])
            faults += sum(self._threads.map(add, pairwise(bounds)))
            first += matrix.shape[1]
        return not faults

    def scores(self) -> Floats:
        """One line an output."""
        scores = self._lanes[0]
        for lane in sorted(self._used)[1:]:
            with np.errstate(all="ignore"):  # The caller refuses scores that are not finite.
                scores += self._lanes[lane]
        scores += self._own.weights[:, :1]
        return scores


@kernel
@reorders_sums
def _add_numbers(cells: Floats, by_row: bool, terms: Floats, scores: Floats, start: int) -> int:
    """Counts the cells that may be beyond their limits, or are missing where training had none."""
    means, radii, faults = terms[0], terms[1], 0
    for output in range(len(scores)):
        slopes, if_missing = terms[2 + output], terms[2 + len(scores) + output]
        out = scores[output, start:]
        for outer in range(len(cells)):
            values = cells[outer]
            if by_row:
                total = 0.0
                for at in range(len(values)):
                    total += _effect(values[at], means[at], slopes[at], if_missing[at])
                    faults += _is_fault(values[at], means[at], radii[at])
                out[outer] += total
            else:
                mean, slope, when_missing = means[outer], slopes[outer], if_missing[outer]
                radius = radii[outer]
                for at in range(len(values)):
                    out[at] += _effect(values[at], mean, slope, when_missing)
                    faults += _is_fault(values[at], mean, radius)
    return faults


def _effect(value: float, mean: float, slope: float, if_missing: float) -> float:
    return if_missing if np.isnan(value) else (value - mean) * slope


def _is_fault(value: float, mean: float, radius: float) -> bool:
    return (abs(value - mean) > abs(radius)) | (np.isnan(value) & (radius > 0))


@kernel
def _add_codes(codes: Integers, weights: Floats, scores: Floats) -> None:
    for output in range(len(scores)):
        own, out = weights[output], scores[output]
        for row in range(len(codes)):
            out[row] += own[codes[row]]


@kernel
@reorders_sums
def _add_sparse(
    entries: Sparse, weights: Floats, first: int, scores: Floats, rows: tuple[int, int]
) -> int:
    (starts, columns, values), faults = entries, 0
    for output in range(len(scores)):
        own = weights[output, first:]
        for row in range(rows[0], rows[1]):
            total = 0.0
            for at in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
                total += own[np.uint32(columns[at])] * values[at]
                faults += not abs(values[at]) <= LARGEST
            scores[output, row] += total
    return faults
