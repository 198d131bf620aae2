"""How far each column moves a model's score over the training rows, from the model alone."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from talweg.arrays import Floats
from talweg.columns.fitted import NumberColumn, UsedColumn
from talweg.encoding.encoder import Encoder
from talweg.encoding.grouping import grouped_terms
from talweg.families.additive import Additive
from talweg.model.model import Model
from talweg.report.effects import at_average_row, factor_moments, level_shares
from talweg.terms.base import Stored, Term


def column_importances(model: Model) -> dict[UsedColumn, float]:
    """The largest first. A pair's variance counts half for each of its columns.

    That gives the roots of the Shapley effects, if the columns are independent (Owen, 2014).
    """
    variances: dict[UsedColumn, float] = defaultdict(float)
    for sources, variance in _variances(model):
        for column in sources:
            variances[column] += max(variance, 0.0) / len(sources)
    used = sorted(model.encoder.used, key=lambda column: -variances[column])
    return {column: math.sqrt(variances[column]) for column in used}


def _variances(model: Model) -> Iterator[tuple[Sequence[UsedColumn], float]]:
    """Under softmax, the means over the classes."""
    encoder, family = model.encoder, model.family
    if isinstance(family, Additive):
        for term, deviation in zip(encoder.features_of, family.importances, strict=True):
            yield term.sources, deviation**2
        return
    lines = telling_lines(model)
    for sources, terms in grouped_terms(encoder).items():
        with_levels = [x for x in terms if x.levels_from]
        variances = [level_variance(encoder, x, lines) for x in with_levels]
        if others := [x for x in terms if not x.levels_from]:
            variances.append(number_variance(encoder, others, lines))
        yield sources, sum(variances)
    everything = sum((moments := factor_moments(model)).values())
    for term, own in moments.items():
        yield term.sources, float(np.vdot(own, everything - own)) / family.outputs / 2


def telling_lines(model: Model) -> Floats:
    """Those `at_average_row`, less what all classes share, which changes no probability."""
    lines = at_average_row(model)
    return lines - lines.mean(axis=0) if len(lines) > 1 else lines


def level_variance(encoder: Encoder, term: Term, lines: Floats) -> float:
    """These are `telling_lines`, so they are centred."""
    return float(
        (np.square(lines[:, encoder.features_of[term]]) @ level_shares(encoder, term)).mean()
    )


def number_variance(encoder: Encoder, terms: Sequence[Term], lines: Floats) -> float:
    """Of the terms that have no levels, of one number or one pair."""
    number, *others = dict.fromkeys(terms[0].sources)
    assert isinstance(number, NumberColumn)
    bins = None if others else number.histogram
    missing = 0.0 if bins is None else max(1 - bins[1].sum(), 0.0)
    if bins is not None and any(term.is_derived for term in terms):
        effects = weights_of(encoder, terms, lines) @ number_features(terms, np.r_[bins[2], np.nan])
        shares = np.append(bins[1], missing)
        return float((np.square(effects - (effects @ shares)[:, None]) @ shares).mean())
    variance = 0.0
    for term in terms:  # Their features are standardised.
        share = (missing if term.stored == Stored.AS_NAN else 1.0) * (1 - missing)
        variance += share * np.square(lines[:, encoder.features_of[term]]).sum() / len(lines)
    return variance


def number_features(terms: Sequence[Term], cells: Floats) -> Floats:
    """Of one number's terms that have no levels: a line for each feature."""
    return np.array([x for term in terms for x in term.transform({terms[0].sources[0]: cells})])


def weights_of(encoder: Encoder, terms: Sequence[Term], lines: Floats) -> Floats:
    return np.hstack([lines[:, encoder.features_of[term]] for term in terms])
