"""What each column does by itself, in any model, in the form of an additive model's terms."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from talweg.arrays import Floats
from talweg.columns.fitted import NumberColumn
from talweg.encoding.grouping import grouped_terms
from talweg.families.additive import Additive
from talweg.model.model import Model
from talweg.report.effects import at_average_row
from talweg.report.importance import (
    column_importances,
    level_variance,
    number_effects,
    number_variance,
)
from talweg.report.ranking import RankedTerm, ranked_terms
from talweg.terms.base import Term
from talweg.terms.curve import Curve

_TAIL_KNOTS = 12


def relativities(model: Model, most: int) -> tuple[list[RankedTerm], str]:
    """Of at least the `most` important, with the way to read them."""
    if isinstance(model.family, Additive):
        return ranked_terms(model), (
            "Over the training rows, each is centred on no effect. "
            "Bands and whiskers are 95% intervals, given the other terms."
        )
    reading = "A level is set against the average row, and a number against its mean."
    if model.family.is_linear:
        reading += " For intervals, fit with --errors."
    else:
        reading += " All other columns stay at their average."
    return list(islice(_main_effects(model), most)), reading


def _main_effects(model: Model) -> Iterator[RankedTerm]:
    """The oldest models know nothing of their training rows, and have none."""
    encoder, lines, groups = model.encoder, at_average_row(model), grouped_terms(model.encoder)
    for column in column_importances(model):
        terms = groups.get((column,), [])
        others = [term for term in terms if not term.levels_from]
        if others and isinstance(column, NumberColumn) and column.histogram is not None:
            yield _of_number(model, column, others, lines)
        for term in terms if encoder.shares is not None else ():
            if term.levels_from:
                values, rows = lines[:, encoder.features_of[term]], encoder.shares_of(term)
                deviation = math.sqrt(level_variance(encoder, term, lines))
                yield RankedTerm(term, deviation, values, 0 * values, rows * model.summary.rows)


def _of_number(
    model: Model, number: NumberColumn, terms: Sequence[Term], lines: Floats
) -> RankedTerm:
    assert number.histogram is not None
    _, shares, medians = number.histogram
    # A long tail needs knots too, at ever wider steps.
    steps = np.ptp(medians) / len(medians) * 2.0 ** np.arange(_TAIL_KNOTS)
    knots = np.r_[medians, medians[0] - steps, medians[-1] + steps, number.low, number.high]
    curve = Curve(number, np.unique(knots.clip(number.low, number.high)))
    rows = np.zeros(len(curve.knots) + 1)
    rows[np.searchsorted(curve.knots, medians)], rows[-1] = shares, 1 - shares.sum()
    cells = np.r_[curve.knots, [np.nan] * number.has_missing, number.mean]
    effects = number_effects(model.encoder, terms, lines, cells)
    values = effects[:, :-1] - effects[:, -1:]
    deviation = math.sqrt(number_variance(model.encoder, terms, lines))
    return RankedTerm(curve, deviation, values, 0 * values, rows[: curve.size] * model.summary.rows)
