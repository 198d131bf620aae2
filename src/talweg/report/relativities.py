"""What each column does by itself, in any model, in the form of an additive model's terms."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from talweg.arrays import Floats
from talweg.columns.fitted import NumberColumn, UsedColumn
from talweg.encoding.coefficients import by_name, in_own_units
from talweg.encoding.encoder import Encoder
from talweg.encoding.grouping import grouped_terms, number_terms
from talweg.families.additive import Additive
from talweg.figures import figure, short
from talweg.model.inference import Inference
from talweg.model.model import Model
from talweg.report.effects import at_average_row
from talweg.report.importance import (
    column_importances,
    level_variance,
    number_features,
    number_variance,
    telling_lines,
    weights_of,
)
from talweg.report.ranking import DEVIATIONS, RankedTerm, ranked_terms
from talweg.terms.base import Term
from talweg.terms.curve import Curve

_TAIL_KNOTS = 12


def relativities(model: Model, most: int) -> tuple[list[RankedTerm], str]:
    """Of at least the `most` important, with the way to read them."""
    how = f": {short(model.inference.title)}" if model.inference else ", given the other terms"
    intervals = f"Bands and whiskers are 95% intervals{how}."
    if isinstance(model.family, Additive):
        centred = "Over the training rows, each is centred on no effect."
        return ranked_terms(model), f"{centred} {intervals}"
    effects = _MainEffects(model)
    base = "its base level" if effects.has_bases else "the average row"
    reading = f"A level is set against {base}, and a number against its mean. "
    if model.inference:
        reading += intervals
    elif model.family.is_linear:
        reading += "For intervals, fit with --errors."
    else:
        reading += "All other columns stay at their average."
    return list(islice(effects, most)), reading


class _MainEffects:
    """Of a linear model or an FM. Earlier releases' models have only those whose rows they know."""

    def __init__(self, model: Model) -> None:
        self._model, self._telling, inference = model, telling_lines(model), model.inference
        self.has_bases = model.family.is_linear and bool(inference or model.options.get("base"))
        self._lines = model.weights if self.has_bases else at_average_row(model)
        self._errors = _level_errors(model.encoder, inference) if inference else {}
        self._covariances = _covariances(model.encoder, inference) if inference else {}
        self._tests = {x["term"]: x["p_value"] for x in inference.term_tests()} if inference else {}
        self._widening = inference.deviations / DEVIATIONS if inference else 0.0

    def __iter__(self) -> Iterator[RankedTerm]:
        encoder = self._model.encoder
        groups, of_numbers = grouped_terms(encoder), number_terms(encoder)
        for column in column_importances(self._model):
            if isinstance(column, NumberColumn) and column in of_numbers:
                yield from self._of_number(column, of_numbers[column])
            if encoder.shares is not None:
                yield from (self._of_levels(x) for x in groups.get((column,), ()) if x.levels_from)

    def _of_levels(self, term: Term) -> RankedTerm:
        encoder = self._model.encoder
        values, variance = (
            weights_of(encoder, [term], self._lines),
            level_variance(encoder, term, self._telling),
        )
        errors = self._errors.get(term, np.full(values.shape, np.nan))
        return self._ranked(term, [term], variance, values, errors, encoder.shares_of(term))

    def _of_number(self, number: NumberColumn, terms: Sequence[Term]) -> Iterator[RankedTerm]:
        if number.histogram is None:
            return
        encoder, (_, shares, medians) = self._model.encoder, number.histogram
        # A long tail needs knots too, at ever wider steps.
        steps = np.ptp(medians) / len(medians) * 2.0 ** np.arange(_TAIL_KNOTS)
        knots = np.r_[medians, medians[0] - steps, medians[-1] + steps, number.low, number.high]
        curve = Curve(number, knots := np.unique(knots.clip(number.low, number.high)))
        rows = np.zeros(len(knots) + 1)
        rows[np.searchsorted(knots, medians)], rows[-1] = shares, 1 - shares.sum()
        features = number_features(terms, np.r_[knots, [np.nan] * number.has_missing, number.mean])
        features = features[:, :-1] - features[:, -1:]
        values = weights_of(encoder, terms, self._lines) @ features
        errors = np.full(values.shape, np.nan)
        if (covariance := self._covariances.get(number)) is not None:
            errors = np.sqrt((covariance @ features * features).sum(axis=1).clip(0))
        variance = number_variance(encoder, terms, self._telling)
        yield self._ranked(curve, terms, variance, values, errors, rows[: curve.size])

    def _ranked(
        self,
        axis: Term,
        terms: Sequence[Term],
        variance: float,
        values: Floats,
        errors: Floats,
        shares: Floats,
    ) -> RankedTerm:
        names = [x for x in dict.fromkeys(term.name for term in terms) if x in self._tests]
        remark = "".join(f" For {short(x)}, p {_p_text(self._tests[x])}." for x in names)
        errors = errors * self._widening  # It is NaN without a degree of freedom.
        if self._model.inference and np.isnan(errors).any():
            remark += (
                " It has no intervals." if np.isnan(errors).all() else " Some have no interval."
            )
        errors, rows = np.nan_to_num(errors), shares * self._model.summary.rows
        return RankedTerm(axis, math.sqrt(variance), values, errors, rows, remark, self.has_bases)


def _level_errors(encoder: Encoder, inference: Inference) -> dict[Term, Floats]:
    """Not where a cross with a number makes the coefficients those of that number's zero."""
    own, start = in_own_units(encoder, np.zeros(encoder.width)), 0
    places = {
        term: np.arange(start, start := start + len(x), dtype=float) for term, x in own.items()
    }
    intercept, named = by_name(encoder, places, start)
    errors = np.empty((len(inference.errors), start + 1))
    errors[:, np.array([intercept, *named.values()], int)] = inference.errors
    crossed = {term.levels_from for term in encoder.sparse}
    return {x: errors[:, places[x].astype(int)] for x in encoder.coded if x not in crossed}


def _covariances(encoder: Encoder, inference: Inference) -> dict[UsedColumn, Floats]:
    found, start, flat = dict[UsedColumn, Floats](), 0, inference.curves
    if flat is not None:
        for number, terms in number_terms(encoder).items():
            size = sum(term.size for term in terms)
            found[number] = flat[:, start : (start := start + size**2)].reshape(-1, size, size)
    return found


def _p_text(value: float) -> str:
    return "< 0.0001" if value < 1e-4 else f"= {figure(value, 2)}"
