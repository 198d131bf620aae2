"""An encoder's terms in groups that a person reads as one: those of a column, or of a pair."""

from collections import defaultdict

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.columns.fitted import UsedColumn
from talweg.encoding.encoder import Encoder
from talweg.terms.base import Term


def grouped_terms(encoder: Encoder) -> dict[tuple[UsedColumn, ...], list[Term]]:
    """The columns in their order, and then the pairs. The intercept and a matrix are in none."""
    found: dict[tuple[UsedColumn, ...], list[Term]] = defaultdict(list)
    for term in encoder.terms:
        if sources := tuple(dict.fromkeys(term.sources)):
            found[sources[::-1] if sources[::-1] in found else sources].append(term)
    singles = [(column,) for column in encoder.used if (column,) in found]
    return {key: found[key] for key in singles} | found


def number_terms(encoder: Encoder) -> dict[UsedColumn, list[Term]]:
    """Those of each number alone that have no levels: its line, its curve, its being missing."""
    singles = (
        (sources[0], x) for sources, x in grouped_terms(encoder).items() if len(sources) == 1
    )
    return {number: own for number, x in singles if (own := [t for t in x if not t.levels_from])}


def by_feature(encoder: Encoder, by_term: Integers, spares: bool) -> Integers:
    """Each term's value, in the order of the features, for all of its features."""
    return np.repeat(by_term, [term.size + spares * term.spares for term in encoder.features_of])


def average_row(encoder: Encoder, spares: bool) -> Floats:
    """Its features: each number at its mean, and each level by its share."""
    row, starts = np.zeros(encoder.width), encoder.level_bounds
    row[starts[0] : starts[-1]] = 0.0 if encoder.shares is None else encoder.shares
    ends = [at.stop for x, at in encoder.features_of.items() for _ in range(spares * x.spares)]
    return np.insert(row, ends, 0.0)
