"""The weights of encoded features, as effects in the data's own units."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from talweg.arrays import Floats
from talweg.tables.encoding.calendar import Calendar
from talweg.tables.encoding.columns import CONSTANT, MISSING, CategoryColumn, LeftOut, NumberColumn
from talweg.tables.encoding.crosses import Pairs, Product, Slopes
from talweg.tables.encoding.encoder import Encoder, Term
from talweg.tables.encoding.matrix import Matrix
from talweg.tables.encoding.splines import Spline


def coefficients(encoder: Encoder, weights: Floats) -> tuple[float, dict[str, float]]:
    """The intercept and the coefficients, in the data's own units (days, for a date).

    A row's score is the intercept, plus each number times its coefficient, plus the
    coefficient of each `column=level` that it has, `column=(missing)` among them.
    docs/columns.md explains those of derived features.
    """
    intercept, effects = in_own_units(encoder, weights)
    derived_from = defaultdict(list)
    for term in encoder.derived:
        derived_from[term.sources[0].name].append(term)
    pairs: list[tuple[str, float]] = []
    for column in encoder.columns:
        name = column.name
        if isinstance(column, LeftOut):
            pairs += [(name, 0.0)] * (column.reason == CONSTANT)
            continue
        pairs += zip(names_of(column), effects[column].tolist(), strict=True)
        if isinstance(column, NumberColumn) and column.has_missing:
            effect = weights[encoder.gap_features[name]] + effects[column][0] * column.mean
            pairs.append((f"{name}={MISSING}", float(effect)))
        for term in derived_from[name]:
            pairs += zip(names_of(term), effects[term].tolist(), strict=True)
    if encoder.matrix:
        pairs += zip(names_of(encoder.matrix), effects[encoder.matrix].tolist(), strict=True)
    if len(named := dict(pairs)) < len(pairs):
        named = {}
        for key, value in pairs:
            while key in named:  # A column may be called `a=b` beside a level `b` of `a`.
                key += "'"
            named[key] = value
    return intercept, named


def fallbacks(encoder: Encoder, weights: Floats) -> dict[str, float]:
    """For each term with levels, the coefficient of one that training never saw."""
    _, effects = in_own_units(encoder, weights)
    return {x.name: float(effects[x] @ encoder.shares_of(x)) for x in encoder.with_levels}


def in_own_units(encoder: Encoder, weights: Floats) -> tuple[float, dict[Term, Floats]]:
    effects = {term: np.array(weights[at], float) for term, at in encoder.features_of.items()}
    intercept = float(weights[0])
    for number in encoder.numbers:
        effects[number] /= number.scale
        intercept -= float(effects[number][0]) * number.mean
    for term in encoder.derived:
        own = effects[term]
        if isinstance(term, Spline):
            effects[term] = term.bends @ own
        elif isinstance(term, Slopes):
            own /= term.first.scale
            effects[term.second] -= own * term.first.mean
        elif isinstance(term, Product):
            own /= term.first.scale * term.second.scale
            effects[term.first] -= own * term.second.mean
            effects[term.second] -= own * term.first.mean
            intercept += float(own[0]) * term.first.mean * term.second.mean
    return intercept, effects


def names_of(term: Term) -> Iterable[str]:
    match term:
        case NumberColumn() | Product():
            return [term.name]
        case Matrix():
            return (f"{term.prefix}{index}" for index in term.columns.tolist())
        case CategoryColumn() | Calendar() | Pairs():
            labels = term.labels()
        case Slopes():
            labels = term.second.labels()
        case Spline():
            labels = _knots(term)
    return (f"{term.name}={label}" for label in labels)


def _knots(spline: Spline) -> list[str]:
    knots = spline.knots * spline.number.scale + spline.number.mean
    if spline.number.kind == "date":
        times = np.rint(knots * 86_400).astype(np.int64).astype("datetime64[s]")
        return np.datetime_as_string(times, "auto").tolist()
    digits = 6 - int(np.floor(np.log10(np.diff(knots).min())))
    return [f"{round(knot, digits) + 0.0:.15g}" for knot in knots.tolist()]
