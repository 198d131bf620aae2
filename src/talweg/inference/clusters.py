"""The sandwich's filling for clustered errors: the outer products of the clusters' gradients."""

from functools import partial

import numpy as np

from talweg.arrays import Flags, Floats, Integers
from talweg.columns.hashing import KeyIndex, mixed
from talweg.inference.design import Design
from talweg.matrix.grouped import add_at, add_lines, add_rows
from talweg.matrix.products import add_transposed
from talweg.matrix.rows import Shard
from talweg.matrix.subsets import Arrays
from talweg.runtime.cost_model import sizes
from talweg.solvers.objective import Objective

Ways = tuple[int, ...]
"""Lines of the rows' tags. With two, a cluster is the rows that share both keys."""


def clustered(
    design: Design, objective: Objective, ways: Ways, projections: Floats
) -> tuple[Floats, int]:
    """Also the number of clusters. If they are many, each pass takes a share of them."""
    size = design.spec.family.outputs * design.width
    sent = objective.total(partial(_distinct, ways))[0] * (size + 2)
    meat, count, passes = np.zeros((size, size)), 0, int(sent // sizes().sent_sums) + 1
    for turn in range(passes):
        parts = objective.collect(partial(_sums, design, ways, projections, turn, passes))
        index = KeyIndex()
        places = [index.add(keys) for keys, _ in parts]
        sums = np.zeros((index.size, size + 1))
        for own, (_, part) in zip(places, parts, strict=True):
            add_lines(
                np.require(part, requirements=["C", "W"]),
                np.arange(len(own), dtype=np.uint32),
                own,
                np.ones(len(own)),
                sums,
            )
        meat += (sums.T @ sums)[:-1, :-1]
        count += int(np.count_nonzero(sums[:, -1]))
    return meat, count


def levels_in_one_cluster(objective: Objective, way: int) -> Flags:
    """By feature. A level's keys then have no variance."""
    rows, keys, squares = objective.total(
        partial(_key_moments, objective.family.features, way)
    ).reshape(3, -1)
    return rows * squares - keys * keys <= 1e-11 * rows * rows


def _keys(ways: Ways, shard: Shard) -> Integers:
    keys = np.zeros(shard.size, np.uint64)
    for way in ways:
        keys = mixed(keys + shard.own(shard.tags[way]).view(np.uint64))
    return keys


def _distinct(ways: Ways, shard: Shard) -> Floats:
    """Estimated from a sixteenth of the keys."""
    keys = _keys(ways, shard)
    return np.array([16.0 * KeyIndex(keys[keys < 1 << 60]).size])


def _sums(
    design: Design, ways: Ways, projections: Floats, turn: int, turns: int, shard: Shard
) -> Arrays:
    """The clusters' keys, and their gradients with the weight of their rows after them."""
    keys, index = _keys(ways, shard), KeyIndex()
    is_wanted, groups = keys % np.uint64(turns) == turn, np.zeros(shard.size, np.uint32)
    groups[is_wanted] = index.add(keys[is_wanted])
    sums = np.zeros((index.size, design.spec.family.outputs * design.width + 1))
    weights, projections = np.zeros(index.size), np.require(projections, requirements=["C", "W"])
    for chunk in design.chunks(shard):
        rows = slice(chunk.rows.start - shard.start, chunk.rows.stop - shard.start)
        picked = np.flatnonzero(is_wanted[rows])
        entries, own = design.entries(chunk.rows, picked), groups[rows][picked]
        for output, line in enumerate(chunk.gradients):
            add_rows(entries, own, line[picked], sums, output * design.width)
        for levels in chunk.levels:
            add_lines(projections, levels[picked], own, -chunk.gradients[0, picked], sums)
        add_at(weights, own, chunk.weights[picked])
    sums[:, -1] = weights
    return [index.keys, sums]


def _key_moments(features: int, way: int, shard: Shard) -> Floats:
    sums, keys = np.zeros((3, features)), shard.own(shard.tags[way])
    levels = shard.rows._replace(number_columns=shard.rows.number_columns[:0])
    for line, factors in zip(sums, (np.ones(shard.size), keys, keys * keys), strict=True):
        add_transposed(levels, shard.start, factors, line, 1.0)
    return sums.ravel()
