"""The few effects that move a model's score most. No step makes a name for every feature."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from talweg.arrays import Floats
from talweg.encoding.encoder import Encoder
from talweg.figures import short
from talweg.model.model import Model
from talweg.terms.base import Stored, Term
from talweg.terms.expressions import Expression, Piecewise
from talweg.terms.intercept import Intercept
from talweg.terms.numeric import Numeric

_MOST_PAIRED = 60


@dataclass(frozen=True)
class Effect:
    column: str
    change: str
    value: float
    """On the score."""
    output: int = 0
    margin: float = 0.0
    """Half the width of its interval, if it has one."""


def largest_effects(model: Model, count: int) -> list[Effect]:
    """A column with many levels gets only its share of the places, so that others show too."""
    encoder, lines = model.encoder, at_average_row(model)
    terms = {term: at for term, at in encoder.features_of.items() if term != Intercept()}
    curves = {x: x.export(lines[:, terms[x]]) for x in encoder.dense if x.is_curve}
    effects, columns = [], sum(term.stored != Stored.AS_NAN for term in terms)
    for term, curve in curves.items():
        if isinstance(curve, Piecewise):
            straight = Numeric(curve.column)
            effects.append(_curve(curve, straight.export(lines[:, terms.pop(straight)])))
            del terms[term]
    found: list[tuple[float, Term, int, int]] = []
    for term, at in terms.items():
        most = max(3, count // columns) if term.sources else count
        found += [(value, term, j, output) for value, j, output in _largest(lines[:, at], most)]
    effects += [
        Effect(*term.change(index), value, output)
        for value, term, index, output in heapq.nlargest(count, found, key=lambda x: abs(x[0]))
    ]
    return sorted((x for x in effects if x.value), key=lambda x: -abs(x.value))[:count]


def _curve(curve: Piecewise, straight: Expression) -> Effect:
    """From the knot where the curve is lowest to where it is highest, or back if that is later."""
    number, knots = curve.column, curve.starts[1:]
    heights = np.array(
        [curve.evaluate({number: x}) + straight.evaluate({number: x}) for x in knots]
    )
    line = heights[:, (output := int(np.ptp(heights, axis=0).argmax()))]
    first, last = sorted([int(line.argmin()), int(line.argmax())])
    start, stop = (number.text(x) for x in number.standardised(knots[[first, last]]))
    change = f"from {start} to {stop}, on a curve"
    return Effect(short(number.name), change, float(line[last] - line[first]), output)


def at_average_row(model: Model) -> Floats:
    """Each feature's slope. A row has a level of each category, so an FM's factors add to it."""
    encoder, factors = model.encoder, _factors(model)
    spans = [encoder.features_of[term] for term in encoder.coded]
    shares = [level_shares(encoder, term) for term in encoder.coded]
    means = [factors[:, :, at] @ own for at, own in zip(spans, shares, strict=True)]
    everything = sum(means, np.zeros(factors.shape[:2]))
    lines = model.weights + np.einsum("or,orf->of", everything, factors)
    for at, mean, own in zip(spans, means, shares, strict=True):
        lines[:, at] -= np.einsum("or,orf->of", mean, factors[:, :, at])
        lines[:, at] -= (lines[:, at] @ own)[:, None]
    return lines


def level_shares(encoder: Encoder, term: Term) -> Floats:
    """Equal, if the model is too old to know them."""
    return np.full(term.size, 1 / term.size) if encoder.shares is None else encoder.shares_of(term)


def _factors(model: Model) -> Floats:
    """By output, factor and feature. A linear model has no factor."""
    blocks = model.family.blocks(model.parameters)
    return blocks.get("factors", blocks["weights"][:, :, :0]).transpose(0, 2, 1)


def _largest(lines: Floats, count: int) -> Iterator[tuple[float, int, int]]:
    """Values with their feature and line. A feature counts once, for the class it favours most."""
    values = lines.max(axis=0)
    count = min(count, len(values))
    for index in np.argpartition(-np.abs(values), count - 1)[:count].tolist():
        yield float(values[index]), index, int(lines[:, index].argmax())


def factor_moments(model: Model) -> dict[Term, Floats]:
    """Of an FM, by output: the covariance of each term's factors over the training rows.

    Where two terms are independent, their interaction's variance is the dot product of these.
    """
    factors, moments = _factors(model), dict[Term, Floats]()
    for term, at in model.encoder.features_of.items() if factors.size else ():
        own = factors[:, :, at]
        shares = level_shares(model.encoder, term) if term.levels_from else np.ones(term.size)
        if term.stored == Stored.CODED:
            own = own - (own @ shares)[:, :, None]  # What all levels share is no interaction.
        if term.sources and term.stored != Stored.AS_NAN:
            moments[term] = (own * shares) @ own.transpose(0, 2, 1)
    return moments


def strongest_pairs(model: Model, count: int) -> list[Effect]:
    """An FM's pairs of columns, by the deviation of their interaction."""
    moments, outputs = factor_moments(model), model.family.outputs
    strong = heapq.nlargest(_MOST_PAIRED, moments, key=lambda term: np.square(moments[term]).sum())
    pairs = [
        Effect(
            f"{short(first.name)} \N{MULTIPLICATION SIGN} {short(second.name)}",
            "",
            float(np.sqrt(max(0.0, np.vdot(moments[first], moments[second]) / outputs))),
        )
        for first, second in combinations(strong, 2)
    ]
    return heapq.nlargest(count, (x for x in pairs if x.value), key=lambda pair: pair.value)
