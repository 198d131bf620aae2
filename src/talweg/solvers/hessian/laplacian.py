"""Approximate Cholesky factors of a graph's Laplacian plus a diagonal (Kyng and Sachdeva, 2016).

Eliminating a vertex joins all its neighbours to each other. Here a random tree among them, with
the same expectation, stands in for that clique, so the graph never grows. Paths and stars, which
have no such cliques, are factored exactly.
"""

from typing import NamedTuple

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.compiling.kernels import kernel

_GOLDEN = 0.6180339887498949  # Its multiples fill the unit interval more evenly than dice do.


class _Graph(NamedTuple):
    """Edge `e` is in the linked lists of its two ends as the halves `2e` and `2e + 1`."""

    first: Integers
    following: Integers
    far_end: Integers
    weights: Floats
    """0 for an edge that is gone."""
    degrees: Integers
    excess: Floats
    """What the diagonal has beyond the edges' weights. Once a vertex is eliminated, its pivot."""


class _Columns(NamedTuple):
    """Some columns of the factor, in the order of their elimination."""

    vertices: Integers
    starts: Integers
    neighbours: Integers
    shares: Floats


class LaplacianFactors:
    def __init__(self, ends: Integers, weights: Floats, excess: Floats) -> None:
        """`ends` has a line for each edge. `excess` is positive, and has an entry a vertex."""
        far_end, size = ends.astype(np.int32).ravel(), len(excess)
        lists = np.full(size, -1, np.int32), np.empty_like(far_end), far_end
        graph = _Graph(*lists, weights.copy(), np.bincount(far_end, None, size), excess.copy())
        _link(graph)
        self._pivots, self._runs = graph.excess, []
        left, places = np.arange(size), np.full(size, -1)
        while len(left):  # Low degrees first, which keeps the cliques small.
            left = left[np.argsort(graph.degrees[left], kind="stable")]
            chosen = left[: len(left) // 3 + 1]
            room = 2 * int(graph.degrees[chosen].sum())
            starts = np.zeros(len(chosen) + 1, np.int64)
            run = _Columns(chosen, starts, np.empty(room, np.int32), np.empty(room))
            done = _eliminate(graph, run, places, np.empty(room, np.int32), np.empty(room + 1))
            neighbours, shares = run.neighbours[: starts[done]], run.shares[: starts[done]]
            self._runs.append(
                _Columns(chosen[:done].copy(), starts, neighbours.copy(), shares.copy())
            )
            left = left[done:]

    def solve(self, values: Floats) -> Floats:
        values = values.copy()
        for run in self._runs:
            _substitute_forwards(run, values)
        values /= self._pivots
        for run in reversed(self._runs):
            _substitute_back(run, values)
        return values


@kernel
def _link(graph: _Graph) -> None:
    for half in range(len(graph.far_end)):
        _attach(graph, half, graph.far_end[half ^ 1])


def _attach(graph: _Graph, half: int, vertex: int) -> None:
    graph.following[half], graph.first[vertex] = graph.first[vertex], half


@kernel
def _eliminate(
    graph: _Graph, run: _Columns, places: Integers, halves: Integers, sums: Floats
) -> int:
    """As many of the run's vertices as it has room for. The last three arguments are scratch."""
    for done in range(len(run.vertices)):
        vertex, start = run.vertices[done], run.starts[done]
        if start + graph.degrees[vertex] > len(run.shares):
            return done
        count = _distinct_edges(graph, vertex, places, halves)
        _sort_by_weight(halves[:count], graph.weights)
        sums[count] = 0.0
        for at in range(count - 1, -1, -1):
            sums[at] = sums[at + 1] + graph.weights[halves[at] >> 1]
        excess, pivot = graph.excess[vertex], graph.excess[vertex] + sums[0]
        graph.excess[vertex], run.starts[done + 1] = pivot, start + count
        for at in range(count):
            half = halves[at]
            neighbour, share = graph.far_end[half], graph.weights[half >> 1] / pivot
            run.neighbours[start + at], run.shares[start + at] = neighbour, share
            graph.excess[neighbour] += share * excess
            # The edge now leads from this neighbour to a later one, drawn by weight.
            graph.weights[half >> 1] = share * sums[at + 1]
            if not graph.weights[half >> 1]:
                graph.degrees[neighbour] -= 1
                continue
            drawn, low, high = (start + at + vertex) * _GOLDEN % 1 * sums[at + 1], at + 1, count
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (middle, high) if sums[middle] > drawn else (low, middle)
            graph.far_end[half ^ 1] = partner = graph.far_end[halves[low]]
            graph.degrees[partner] += 1
            _attach(graph, half, partner)
    return len(run.vertices)


def _distinct_edges(graph: _Graph, vertex: int, places: Integers, halves: Integers) -> int:
    """Fill `halves` with one for each neighbour, merging parallel edges. Returns their count."""
    half, count = graph.first[vertex], 0
    while half >= 0:
        neighbour, weight = graph.far_end[half], graph.weights[half >> 1]
        if weight and places[neighbour] < 0:
            places[neighbour], halves[count], count = count, half, count + 1
        elif weight:
            graph.weights[halves[places[neighbour]] >> 1] += weight
            graph.weights[half >> 1] = 0.0
            graph.degrees[neighbour] -= 1
        half = graph.following[half]
    for at in range(count):
        places[graph.far_end[halves[at]]] = -1
    return count


def _sort_by_weight(halves: Integers, weights: Floats) -> None:
    """Shell sort, which needs no memory. Light edges first keeps the tree's variance low."""
    gap = len(halves)
    while gap > 1:
        gap = gap // 3 + 1
        for at in range(gap, len(halves)):
            half, place = halves[at], at
            while place >= gap and weights[halves[place - gap] >> 1] > weights[half >> 1]:
                halves[place], place = halves[place - gap], place - gap
            halves[place] = half


@kernel
def _substitute_forwards(run: _Columns, values: Floats) -> None:
    for at in range(len(run.vertices)):
        value = values[run.vertices[at]]
        for entry in range(run.starts[at], run.starts[at + 1]):
            values[run.neighbours[entry]] += run.shares[entry] * value


@kernel
def _substitute_back(run: _Columns, values: Floats) -> None:
    for at in range(len(run.vertices) - 1, -1, -1):
        total = 0.0
        for entry in range(run.starts[at], run.starts[at + 1]):
            total += run.shares[entry] * values[run.neighbours[entry]]
        values[run.vertices[at]] += total
