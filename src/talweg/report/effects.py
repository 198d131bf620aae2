"""The few effects that move a model's score most. No step makes a name for every feature."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from talweg.arrays import Floats
from talweg.models.model import Model
from talweg.report.figures import figure, short
from talweg.tables.encoding.calendar import Calendar
from talweg.tables.encoding.columns import MISSING, CategoryColumn, NumberColumn
from talweg.tables.encoding.crosses import Pairs, Product, Slopes
from talweg.tables.encoding.encoder import Term
from talweg.tables.encoding.matrix import Matrix
from talweg.tables.encoding.splines import Spline

_MOST_PAIRED = 60


@dataclass(frozen=True)
class Effect:
    column: str
    change: str
    value: float
    """On the score."""
    output: int = 0


def largest_effects(model: Model, count: int) -> list[Effect]:
    """A column with many levels gets only its share of the places, so that others show too."""
    encoder, lines = model.encoder, _at_average_row(model)
    terms = encoder.features_of
    curved = {term.number for term in terms if isinstance(term, Spline)}
    found: list[tuple[float, Term, int | None, int]] = []
    curves = []
    for term, at in terms.items():
        if isinstance(term, Spline):
            slopes = lines[:, terms[term.number]]
            curves.append(_curve(term, slopes * term.knots + lines[:, at] @ term.bends.T))
        elif term not in curved:
            most = count if isinstance(term, Matrix) else max(3, count // len(terms))
            found += [(value, term, j, out) for value, j, out in _largest(lines[:, at], most)]
    for number in encoder.numbers:
        if (gap := encoder.gap_features.get(number.name)) is not None:
            found += [(value, number, None, out) for value, _, out in _largest(lines[:, [gap]], 1)]
    effects = [
        Effect(*_named(term, index), value, output)
        for value, term, index, output in heapq.nlargest(count, found, key=lambda x: abs(x[0]))
    ]
    return sorted((x for x in effects + curves if x.value), key=lambda x: -abs(x.value))[:count]


def _at_average_row(model: Model) -> Floats:
    """Each feature's slope. A row has a level of each category, so an FM's factors add to it."""
    encoder, factors = model.encoder, _factors(model)
    spans = [encoder.features_of[term] for term in encoder.coded]
    shares = [
        np.full(term.size, 1 / term.size) if encoder.shares is None else encoder.shares_of(term)
        for term in encoder.coded
    ]
    means = [factors[:, :, at] @ own for at, own in zip(spans, shares, strict=True)]
    everything = sum(means, np.zeros(factors.shape[:2]))
    lines = model.weights[: model.form.outputs] + np.einsum("or,orf->of", everything, factors)
    for at, mean, own in zip(spans, means, shares, strict=True):
        lines[:, at] -= np.einsum("or,orf->of", mean, factors[:, :, at])
        lines[:, at] -= (lines[:, at] @ own)[:, None]
    return lines


def _factors(model: Model) -> Floats:
    form = model.form
    return model.weights[form.outputs :].reshape(form.outputs, form.rank, form.features)


def _largest(lines: Floats, count: int) -> Iterator[tuple[float, int, int]]:
    """Values with their feature and line. A feature counts once, for the class it favours most."""
    values = lines.max(axis=0)
    count = min(count, len(values))
    for index in np.argpartition(-np.abs(values), count - 1)[:count].tolist():
        yield float(values[index]), index, int(lines[:, index].argmax())


def _curve(spline: Spline, heights: Floats) -> Effect:
    """From the knot where the curve is lowest to where it is highest, or back if that is later."""
    output = int(np.ptp(heights, axis=1).argmax())
    line = heights[output]
    first, last = sorted([int(line.argmin()), int(line.argmax())])
    start, stop = (number_text(spline.number, spline.knots[at]) for at in (first, last))
    change = f"from {start} to {stop}, on a curve"
    return Effect(short(spline.number.name), change, float(line[last] - line[first]), output)


def number_text(number: NumberColumn, standardised: float) -> str:
    value = number.mean + (standardised and standardised * number.scale)
    return str(np.datetime64(round(value), "D")) if number.kind == "date" else figure(value)


def step_text(number: NumberColumn) -> str:
    """One standard deviation."""
    return figure(number.scale, 3) + " days" * (number.kind == "date")


def _named(term: Term, index: int | None) -> tuple[str, str]:
    """With no `index`, a number's being missing."""
    if isinstance(term, Matrix):
        return f"feature {term.prefix}{term.columns[index or 0]}", "up by 1"
    name = short(term.name)
    match term:
        case _ if index is None:
            return name, "is missing"
        case NumberColumn():
            return name, f"up by {step_text(term)}"
        case Product():
            return name, f"up by {step_text(term.first)} and {step_text(term.second)}"
        case Slopes():
            return name, f"up by {step_text(term.first)} at {level_text(term.second, index)}"
        case Pairs() if index < len(term.pairs):
            first, second = (int(half[index]) for half in term.halves())
            return name, f"= {level_text(term.first, first)}:{level_text(term.second, second)}"
        case CategoryColumn():
            return name, f"= {level_text(term, index)}"
        case Calendar():
            return name, f"= {term.labels()[index]}"
    return name, "= (other)"


def level_text(column: CategoryColumn, level: int) -> str:
    if level >= len(column.levels):
        return "(some rare levels)"
    text = column.levels[level].as_py()
    return MISSING if text is None else short(text) or "(empty)"


def strongest_pairs(model: Model, count: int) -> list[Effect]:
    """An FM's pairs of columns, by the root mean square of their features' pairwise weights."""
    form, factors, moments = model.form, _factors(model), {}
    for term, at in model.encoder.features_of.items():
        own = factors[:, :, at]
        if isinstance(term, CategoryColumn | Calendar | Pairs):
            own = own - own.mean(axis=2, keepdims=True)  # What all levels share is no interaction.
        if form.rank and not isinstance(term, Matrix):
            moments[term] = own @ own.transpose(0, 2, 1) / term.size
    strong = heapq.nlargest(_MOST_PAIRED, moments, key=lambda term: np.square(moments[term]).sum())
    pairs = [
        Effect(
            f"{short(first.name)} \N{MULTIPLICATION SIGN} {short(second.name)}",
            "",
            float(np.sqrt(max(0.0, np.vdot(moments[first], moments[second]) / form.outputs))),
        )
        for first, second in combinations(strong, 2)
    ]
    return heapq.nlargest(count, (x for x in pairs if x.value), key=lambda pair: pair.value)
