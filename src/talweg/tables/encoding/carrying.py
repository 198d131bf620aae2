"""A model's weights, expressed in the features of another encoder, for a warm start."""

import math

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.tables.encoding.calendar import Calendar
from talweg.tables.encoding.columns import CategoryColumn, NumberColumn
from talweg.tables.encoding.crosses import Pairs, Product, Slopes
from talweg.tables.encoding.encoder import Encoder, Term
from talweg.tables.encoding.matrix import Matrix
from talweg.tables.encoding.splines import Spline
from talweg.tables.names import loose


def carry(old: Encoder, new: Encoder, weights: Floats, shift_intercept: bool = True) -> Floats:
    """Weights for `new` that give the scores of `weights` wherever both know the columns.

    The features run along the last axis. What is new gets 0. A spline is kept exactly at its new
    knots, and a cross exactly in the rows that miss none of its numbers.

    A number's new mean shifts all scores, which the intercept makes up for. The factors of a
    factorization machine have no such intercept: for them, pass `shift_intercept=False`.
    """
    carried = np.zeros((*weights.shape[:-1], new.width))
    carried[..., 0] = weights[..., 0]

    def of(term: Term) -> Floats:
        return carried[..., new.features_of[term]]

    def shift(amount: Floats, *where_present: NumberColumn) -> None:
        if shift_intercept:
            carried[..., :1] += amount
            for gap in {new.gap_features.get(number.name) for number in where_present} - {None}:
                carried[..., gap] -= amount[..., 0]

    before = {_identity(term): term for term in old.features_of}
    before |= {_identity(term, exact=True): term for term in old.features_of}
    for term in new.features_of:
        was = before.get(_identity(term, exact=True)) or before.get(_identity(term))
        own = weights[..., old.features_of[was]] if was else weights
        match was, term:
            case NumberColumn() as first, NumberColumn() as number:
                factor, offset = _restandardised(first, number)
                of(number)[:] += own * factor
                shift(own * offset, number)
                if first.has_missing and number.has_missing:
                    gap = weights[..., old.gap_features[first.name]]
                    carried[..., new.gap_features[number.name]] += gap
            case CategoryColumn() as known, CategoryColumn() as category:
                of(category)[:] += _taken(own, _old_levels(known, category))
            case Calendar() as earlier, Calendar() as calendar:
                places = {seen: at for at, seen in enumerate(earlier.seen)}
                of(calendar)[:] = _taken(own, np.array([places.get(x, -1) for x in calendar.seen]))
            case Pairs() as met, Pairs() as pairs:
                of(pairs)[: len(pairs.pairs)] = _taken(own, _old_pairs(met, pairs))
            case Slopes() as fitted, Slopes() as slopes:
                factor, offset = _restandardised(fitted.first, slopes.first)
                own = _taken(own, _old_levels(fitted.second, slopes.second))
                of(slopes)[:] = own * factor
                of(slopes.second)[:] += own * offset * shift_intercept
            case Product() as made, Product() as product:
                a, b = _restandardised(made.first, product.first)
                c, d = _restandardised(made.second, product.second)
                of(product)[:] = own * a * c
                of(product.first)[:] += own * a * d
                of(product.second)[:] += own * b * c
                shift(own * b * d)
            case Spline() as curve, Spline() as spline:
                factor, offset = _restandardised(curve.number, spline.number)
                basis = np.column_stack([np.ones(len(spline.knots)), spline.knots, spline.bends])
                own = own @ np.linalg.solve(basis, curve.at(spline.knots * factor + offset)).T
                of(spline)[:] = own[..., 2:]
                of(spline.number)[:] += own[..., 1:2]
                shift(own[..., :1], spline.number)
            case Matrix() as former, Matrix() as matrix:
                positions, is_known = matrix.features_of(former.columns)
                of(matrix)[..., positions[is_known]] = own[..., is_known]
    return carried


def _identity(term: Term, exact: bool = False) -> tuple[object, ...]:
    name = term.prefix if isinstance(term, Matrix) else term.name
    return type(term), getattr(term, "kind", None), exact, name if exact else loose(name)


def _restandardised(old: NumberColumn, new: NumberColumn) -> tuple[float, float]:
    """The old feature is the new one times the first of these, plus the second."""
    factor = new.scale / old.scale if math.isfinite(new.scale) else 0.0
    return factor, (new.mean - old.mean) / old.scale


def _taken(weights: Floats, places: Integers) -> Floats:
    """Zero for -1, and for one past the end."""
    return np.insert(weights, weights.shape[-1], 0.0, axis=-1)[..., places]


def _old_levels(old: CategoryColumn, new: CategoryColumn) -> Integers:
    buckets = np.arange(len(old.levels), old.size)
    buckets = buckets if old.buckets == new.buckets else np.full(new.buckets, old.size)
    return np.append(old.levels_of(new.levels), buckets)


def _old_pairs(old: Pairs, new: Pairs) -> Integers:
    first, second = new.halves()
    levels = {
        old.first.name: _old_levels(old.first, new.first)[first],
        old.second.name: _old_levels(old.second, new.second)[second],
    }
    codes, level_of = old.codes(levels)
    return level_of[codes]
