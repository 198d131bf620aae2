"""What the data leave open when there is no penalty.

Along the null space of `XᵀX` no score changes, so those weights are set to their least norm. Along
that of the rows which are not yet fitted perfectly, the loss falls for ever: they are separated.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.losses.kernel import CURVATURE, WEIGHT
from talweg.matrix.products import feature_totals
from talweg.solvers.hessian.rank import UNEXPLAINED, pivoted
from talweg.solvers.hessian.sampling import hessian_sums
from talweg.solvers.hessian.schwarz import crossings, tied_pairs
from talweg.solvers.hessian.sparsity import Sparsities
from talweg.solvers.objective import Objective, Point
from talweg.solvers.predictor import Predictor

SATURATED = 1e-8
"""A row's curvature."""
_ENDLESS_SCORE = 5.0


class Identified(NamedTuple):
    weights: Floats
    unfixed: Integers
    """A feature of each term whose weights can be traded against another's."""
    separating: Integers
    """The features whose weights would grow without end."""


def identified(objective: Objective, point: Point) -> Identified:
    """`point` is as near to the optimum as rounding allows."""
    family, bounds = objective.family, objective.features.level_bounds
    shared = [_category_sums(objective), *_components(objective)]
    one = replace(objective.spec, family=Predictor(family.features))
    first = replace(objective, spec=one, intercepts=objective.intercepts[:1])
    [own] = _null_spaces(first, point._replace(weights=first.start), _all_rows)
    basis, lines = _beside([own, *shared]), family.linear(point.weights)
    least: Floats = lines - [_projection(basis, line) for line in lines]
    value = cache(lambda: objective.at(point.weights, with_gradient=False).value)

    def is_no_worse(other: Floats) -> bool:
        """Columns that differ by little more than rounding may yet have told something apart."""
        found = objective.at(other.ravel(), with_gradient=False).value
        return found <= value() * (1 + 1e-6) + objective.negligible

    if len(unfixed := _unfixed(objective, basis)) and not is_no_worse(least):
        least, unfixed = lines, unfixed[:0]
    endless = np.zeros_like(lines)
    if objective.loss.link != "identity":
        spaces = _null_spaces(objective, point, _open_rows)
        for own, line, found in zip(spaces, least, endless, strict=True):
            found[:] = _projection(_beside([own, *shared]), line) - _projection(basis, line)
    moves = endless.copy()
    for start, stop in pairwise(bounds):
        moves[:, start:stop] -= np.median(moves[:, start:stop], axis=1, keepdims=True)
    scores = np.append(0.0, (np.abs(moves).max(axis=0) * objective.features.reach)[1:])
    separating = np.flatnonzero(scores > max(_ENDLESS_SCORE, scores.max() / 3))
    if len(separating) and not is_no_worse(least + endless):
        separating = separating[:0]
    return Identified(_centred(least, objective), unfixed, separating)


def _all_rows(cells: Floats) -> Floats:
    return cells[WEIGHT : WEIGHT + 1]


def _open_rows(cells: Floats) -> Floats:
    return cells[WEIGHT] * (cells[CURVATURE:] > SATURATED * cells[WEIGHT])


def _null_spaces(objective: Objective, point: Point, rows: Callable[[Floats], Floats]) -> list[Any]:
    """For each output, as a sparse matrix's columns, among the features that a Hessian holds."""
    sparsities, bounds = Sparsities(objective), objective.features.level_bounds
    sampled = sparsities.largest()
    usual = (
        sum(stop <= sampled.height for stop in bounds[1:])
        + (objective.features.occurrences == 0).sum()
    )
    # A sample has all null directions of the table, so if it has no others it will do.
    for sparsity in dict.fromkeys([sampled, sparsities.unsampled(sampled)]):
        sums = hessian_sums(objective, sparsity, point._replace(mean_curvature=1.0), rows)
        found = list(map(_null_space, *sparsity.parts(sums)[:2]))
        if all(each.shape[1] <= usual for each in found):
            break
    return found


def _null_space(diagonal: Floats, kept: Floats) -> Any:
    """From that of the core's Schur complement."""
    from scipy import sparse

    core = kept.shape[1]
    sizes = np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
    scaled = kept / sizes[: len(kept), None] / sizes[:core]
    inner, border = np.tril(scaled[:core], -1) + np.diag(1.0 * (diagonal[:core] > 0)), scaled[core:]
    null = _dependencies(inner - border.T @ border)
    null = np.vstack([null, -border @ null])
    null[np.abs(null) < 1e-11 * np.abs(null).max(axis=0)] = 0.0
    null /= sizes[: len(kept), None]
    found = sparse.csc_array(null / np.abs(null).max(axis=0))
    found.resize(len(diagonal), null.shape[1])
    absent = core + np.flatnonzero(diagonal[core:] == 0)
    return _beside([found, _directions(absent, np.arange(len(absent)), 1.0, len(diagonal))])


def _dependencies(gram: Floats) -> Floats:
    """A column for each feature that others add up to."""
    kept, inverse, null = pivoted(gram, UNEXPLAINED)
    if not (len(kept) and len(dependent := np.setdiff1d(np.arange(len(gram)), kept))):
        return null
    # Rounding gives nearly collinear features large shares that explain nothing, so start again
    # without them. A feature's own part of the variance is 1 over the inverse's diagonal.
    explained = np.square(null[kept]).max(axis=1) / np.square(inverse).sum(axis=0)
    if len(needed := np.union1d(kept[explained > UNEXPLAINED], dependent)) < len(gram):
        found = _dependencies(gram[np.ix_(needed, needed)])
        null = np.zeros((len(gram), found.shape[1]))
        null[needed] = found
    return null


def _category_sums(objective: Objective) -> Any:
    """All of a category's levels can rise while the intercept falls."""
    bounds = objective.features.level_bounds
    count, levels = len(bounds) - 1, np.arange(bounds[0], bounds[-1])
    owners = np.append(np.repeat(np.arange(count), np.diff(bounds)), np.arange(count))
    signs = np.append(np.ones(len(levels)), -np.ones(count))
    return _directions(np.pad(levels, (0, count)), owners, signs, objective.family.features)


def _components(objective: Objective) -> list[Any]:
    """Of categories too large for the Hessian: each connected part of a pair's graph can tilt."""
    from scipy.sparse.csgraph import connected_components

    sparsity = Sparsities(objective).largest()
    pairs = [] if sparsity.is_whole else tied_pairs(objective, sparsity.core)
    return [
        _directions(x.features, connected_components(x.adjacency)[1], x.signs, sparsity.features)
        for x in (crossings(objective, pairs, objective.start) if pairs else ())
    ]


def _directions(features: Integers, owners: Integers, values: Floats | float, size: int) -> Any:
    from scipy import sparse

    entries = np.broadcast_to(values, len(features))
    return sparse.csc_array((entries, (features, owners)), (size, owners.max(initial=-1) + 1))


def _beside(bases: list[Any]) -> Any:
    from scipy import sparse

    return sparse.hstack(bases, format="csr")


def _projection(basis: Any, line: Floats) -> Floats:
    """The mix of the directions that leaves the least norm of all but the intercept."""
    from scipy.sparse.linalg import lsqr

    if not basis.nnz:
        return np.zeros_like(line)
    return basis @ lsqr(basis[1:], line[1:], atol=1e-14, btol=1e-14, conlim=0, iter_lim=2_000)[0]


def _unfixed(objective: Objective, basis: Any) -> Integers:
    """Leaves out what moves all of a category's levels alike, and features that no row has."""
    bounds = objective.features.level_bounds
    is_used = (objective.features.occurrences > 0) & (objective.features.reach > 0)
    moves = basis @ np.cos(np.square(np.arange(basis.shape[1])))
    moves[0] = 0.0
    for start, stop in pairwise(bounds):
        own = moves[start:stop][is_used[start:stop]]
        moves[start:stop] = 0.0
        moves[start + np.argmax(is_used[start:stop])] = np.ptp(own)
    return np.flatnonzero((np.abs(moves) > 1e-5) & is_used)


def _centred(lines: Floats, objective: Objective) -> Floats:
    """Move each category's mean effect into the intercept. No training row's score changes."""
    lines, bounds = lines.copy(), objective.features.level_bounds
    if len(bounds) > 1:
        totals = objective.total(partial(feature_totals, objective.family.features))
        for start, stop in pairwise(bounds):
            means = np.average(lines[:, start:stop], axis=1, weights=totals[start:stop])
            lines[:, start:stop] -= means[:, None]
            lines[:, 0] += means
    return lines.ravel()
