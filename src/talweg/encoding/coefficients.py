"""Weights in other terms: in the data's own units, or in the features of another encoder."""

from collections import defaultdict
from collections.abc import Callable, Mapping

import numpy as np

from talweg.arrays import Floats
from talweg.columns.fitted import Reason
from talweg.encoding.encoder import Encoder
from talweg.tables.names import loose
from talweg.terms.base import Term
from talweg.terms.intercept import Intercept


def in_own_units(encoder: Encoder, weights: Floats) -> dict[Term, Floats]:
    """Each term's coefficients. The features run along the last axis of `weights`."""
    return own_units({term: weights[..., at] for term, at in encoder.features_of.items()})


def own_units(weights: Mapping[Term, Floats]) -> dict[Term, Floats]:
    found: dict[Term, Floats] = {}
    for term, own in weights.items():
        for owner, part in term.in_own_units(own):
            found[owner] = found.get(owner, 0.0) + part
    return found


def coefficients(encoder: Encoder, weights: Floats) -> tuple[float, dict[str, float]]:
    """The intercept and the coefficients of one line, in the order of their columns.

    A row's score is the intercept, plus each number times its coefficient, plus the
    coefficient of each `column=level` that it has, `column=(missing)` among them.
    """
    return by_name(encoder, in_own_units(encoder, weights))


def by_name(
    encoder: Encoder, effects: Mapping[Term, Floats], if_constant: float = 0.0
) -> tuple[float, dict[str, float]]:
    """A figure for each of those coefficients."""
    terms = defaultdict(list)
    for term in encoder.terms[1:]:
        terms[term.sources[0].name if term.sources else None].append(term)
    pairs: list[tuple[str, float]] = []
    for name in (*encoder.names, None):
        if name is not None and encoder.left_out.get(name) == Reason.CONSTANT:
            pairs.append((name, if_constant))
        for term in terms[name]:
            pairs += zip(term.coefficient_names(), effects[term].tolist(), strict=True)
    if len(named := dict(pairs)) < len(pairs):
        named = {}
        for key, value in pairs:
            while key in named:  # A column may be called `a=b` beside a level `b` of `a`.
                key += "'"
            named[key] = value
    return effects[Intercept()].item(), named


def fallbacks(encoder: Encoder, weights: Floats) -> dict[str, float]:
    """For each term with levels, the coefficient of one that training never saw."""
    effects, terms = in_own_units(encoder, weights), encoder.coded + encoder.sparse
    return {x.name: float(effects[x] @ encoder.shares_of(x)) for x in terms if x.spares}


def transferred(old: Encoder, new: Encoder, weights: Floats, are_linear: bool = True) -> Floats:
    """Weights for `new` that give the scores of `weights` wherever both know the columns.

    The features run along the last axis, and what is new gets 0. One term can make up for
    another's new mean only if the weights `are_linear`.
    """
    found = np.zeros((*weights.shape[:-1], new.width))
    before = {_identity(term, spelling): term for term in old.terms for spelling in (loose, str)}
    for term in new.terms:
        if was := before.get(_identity(term, str)) or before.get(_identity(term, loose)):
            for owner, part in term.transfer(was, weights[..., old.features_of[was]]):
                if owner in new.features_of and (are_linear or owner is term):
                    found[..., new.features_of[owner]] += part
    return found


def _identity(term: Term, spelling: Callable[[str], str]) -> tuple[object, ...]:
    return term.kind, spelling, spelling(term.name), *(source.kind for source in term.sources)
