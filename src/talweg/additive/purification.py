"""From effects to terms that can each be read alone: the functional ANOVA of the fit.

Over the training rows, every term has a mean of zero, and a pair has no part that one of its axes
could give by itself (Lengerich and others, AISTATS 2020). No score changes.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from talweg.additive.axes import Axis
from talweg.additive.effect import Effect
from talweg.additive.newton import Newton
from talweg.additive.tables import Tables
from talweg.arrays import Floats
from talweg.matrix.interpolation import (
    GRADIENT,
    corners_of,
    gram_times,
    marginal_grams,
)
from talweg.runtime.cost_model import sizes
from talweg.solvers.objective import Objective
from talweg.terms.base import Term
from talweg.terms.curve import Curve
from talweg.terms.intercept import Intercept
from talweg.terms.surface import Surface

_RIDGE = 1e-9
_STRAIGHT = 0.02  # A curve's furthest from its chord, over the chord's rise.
_FLAT = 1e-7  # As the deviation of a term's part of the scaled scores.


@dataclass
class FittedTerm:
    axes: Sequence[Axis]
    values: Floats
    """By output, then by the axes."""
    sums: Floats = field(init=False)
    """The moments of the rows' weights, whose total is 1."""
    shares: Floats = field(init=False)
    errors: Floats | None = None
    prior: Floats | None = None
    """Of a main effect, if it was asked for: a factor of its values' covariance over the noise."""
    importance: float = 0.0
    """The deviation of its part of the scores."""

    @property
    def term(self) -> Term:
        terms = [axis.term for axis in self.axes]
        return Surface(*terms) if len(terms) == 2 else terms[0] if terms else Intercept()

    @property
    def corners(self) -> int:
        return corners_of([isinstance(axis.term, Curve) for axis in self.axes])

    def gram_times(self, table: Floats) -> Floats:
        padded = np.append(table, np.zeros(len(self.sums) - table.size))
        return gram_times(self.sums, table.shape[-1], padded)[: table.size].reshape(table.shape)


def tables_of(terms: Sequence[FittedTerm]) -> Tables:
    tables = Tables(outputs := len(terms[0].values))
    for each in terms:
        tables.add(each.axes, each.values, each.corners, range(outputs))
    return tables


def purified(
    newton: Newton, objective: Objective, with_priors: bool
) -> tuple[list[FittedTerm], float]:
    """The intercept, then the terms, and their mean loss. It takes a pass over all rows."""
    terms = _merged(newton)
    tables, params = tables_of(list(terms.values())), (newton.spec.transform.params[0], 0.0)
    spec = replace(objective.spec, transform=objective.spec.transform._replace(params=params))
    totals = tables.totals(objective.total(partial(tables.sums, spec, None)))
    for each, sums in zip(terms.values(), totals.moments, strict=True):
        each.sums, shape = sums / totals.weight, each.values.shape[1:]
        each.shares = each.sums[: math.prod(shape), GRADIENT].reshape(shape)
    intercept, *others = terms.values()
    for each in reversed(others):  # Pairs first.
        if len(each.axes) == 2:
            for axis, main in zip(each.axes, _take_out_mains(each), strict=True):
                own = terms[axis.place,]
                own.values += _on_knots(main, 1, axis, own.axes[0])
        means = np.tensordot(each.values, each.shares, len(each.axes))
        each.values -= means.reshape(-1, *[1] * len(each.axes))
        intercept.values += means
        variances = [np.vdot(table, each.gram_times(table)) for table in each.values]
        each.importance = math.sqrt(max(np.mean(variances), 0.0))
    forced = {x.places for x in newton.outputs[0].pairs if x.is_forced}
    pairs = [
        at for at, x in terms.items() if len(at) == 2 and (x.importance > _FLAT or at in forced)
    ]
    paired = {place for pair in pairs for place in pair}
    mains = [
        at for at, x in terms.items() if len(at) == 1 and (x.importance > _FLAT or at[0] in paired)
    ]
    for at in mains:
        terms[at].errors = np.array(
            [_errors(newton, terms[at], x) for x in range(len(newton.outputs))]
        )
        if with_priors and (
            terms[at].axes[0].is_number or terms[at].values.size <= sizes().most_listed
        ):
            terms[at].prior = _prior(newton, terms[at])
        if spec.loss.link != "log":  # There a line would multiply a prediction without bound.
            _extend_if_straight(terms[at])
    for pair in pairs:
        _add_unseen(terms[pair])
    return [terms[at] for at in [(), *mains, *pairs]], totals.loss / totals.weight


def _merged(newton: Newton) -> dict[tuple[int, ...], FittedTerm]:
    """One table for all effects over the same columns, on the finest knots of any of them."""
    found: dict[tuple[int, ...], list[tuple[int, Effect]]] = defaultdict(list)
    for at, output in enumerate(newton.outputs):
        for effect in output.active:
            found[effect.places].append((at, effect))
    every = {axis for own in found.values() for _, effect in own for axis in effect.axes}
    paired, terms = {(place,) for places in found for place in places}, {}
    for places in sorted(paired | found.keys(), key=lambda places: (len(places), places)):
        used = [axis for _, effect in found[places] for axis in effect.axes]
        if len(places) == 1:  # It takes in parts of its pairs.
            used += [
                newton.outputs[0].mains[places[0]].axes[0],
                *(x for x in every if x.place == places[0]),
            ]
        axes = [max((x for x in used if x.place == at), key=lambda x: x.size) for at in places]
        values = np.zeros((len(newton.outputs), *(axis.size for axis in axes)))
        for at, effect in found[places]:
            is_turned = [axis.place for axis in effect.axes] != list(places)
            table = effect.table.T if is_turned else effect.table
            own = effect.axes[::-1] if is_turned else effect.axes
            for along, (coarse, fine) in enumerate(zip(own, axes, strict=True)):
                table = _on_knots(table, along, coarse, fine)
            values[at] += table
        terms[places] = FittedTerm(axes, values)
    return terms


def _on_knots(table: Floats, along: int, old: Axis, new: Axis) -> Floats:
    if not (isinstance(old.term, Curve) and isinstance(new.term, Curve)) or old is new:
        return table
    return new.term.read_from(old.term, table.swapaxes(along, -1)).swapaxes(along, -1)


def _take_out_mains(pair: FittedTerm) -> list[Floats]:
    """The sum of two main effects that is nearest to the pair, by least squares over the rows."""
    grams = marginal_grams(pair.sums, pair.shares.shape)
    products = np.array([pair.gram_times(table) for table in pair.values])
    targets, cross = [products.sum(2).T, products.sum(1).T], pair.shares
    order = slice(None, None, 1 if len(cross) >= len(cross.T) else -1)
    (long, short), (of_long, of_short) = grams[order], targets[order]
    cross, given = cross if order.step == 1 else cross.T, len(pair.values)
    stacked = np.hstack([of_long, cross])  # The longer axis is eliminated: its Schur complement.
    if long[1].any():
        solved = np.linalg.solve(_dense(*long), stacked)
    else:
        solved = stacked / _ridged(long[0])[:, None]
    reduced = cross.T @ solved
    second = np.linalg.solve(_dense(*short) - reduced[:, given:], of_short - reduced[:, :given])
    mains = [(solved[:, :given] - solved[:, given:] @ second).T, second.T][order]
    pair.values -= mains[0][:, :, None] + mains[1][:, None, :]
    return mains


def _ridged(diagonal: Floats) -> Floats:
    return diagonal * (1 + _RIDGE) + _RIDGE**2


def _dense(diagonal: Floats, beside: Floats) -> Floats:
    return np.diag(_ridged(diagonal)) + np.diag(beside[:-1], 1) + np.diag(beside[:-1], -1)


def _errors(newton: Newton, main: FittedTerm, output: int) -> Floats:
    """Those of its own effects, or if more, of one that is tuned to what pairs have added too."""
    [axis], effects = main.axes, newton.outputs[output].mains

    def variances(effect: Effect) -> Floats:
        return np.square(_on_knots(effect.deviations(newton.noise), 0, effect.axes[0], axis))

    own = sum(variances(x) for x in effects if x.is_on and x.places == (axis.place,))
    first = effects[axis.place]
    first.adopt(_on_knots(main.values[output], 0, axis, first.axes[0]), newton.noise)
    return np.sqrt(np.maximum(own, variances(first)))


def _prior(newton: Newton, main: FittedTerm) -> Floats:
    """Once its first effect is tuned to all that it holds."""
    [axis], effects = main.axes, newton.outputs[0].mains
    own = (
        x for x in effects if x.places == (axis.place,) and (x.is_on or x is effects[axis.place])
    )
    return np.hstack([_on_knots(x.prior_factor(), 0, x.axes[0], axis) for x in own])


def _extend_if_straight(main: FittedTerm) -> None:
    """A number's curve that is all but a line goes on for another range's width on either side."""
    [axis], count, curve = main.axes, main.axes[0].ordered, main.axes[0].term
    if not isinstance(curve, Curve) or axis.is_time or count < 3 or main.errors is None:
        return
    values, (first, last), at = main.values[:, :count], curve.knots[[0, -1]], [0, count]
    rises = values[:, -1:] - values[:, :1]
    bends = values - values[:, :1] - rises * (curve.knots - first) / (last - first)
    if np.abs(bends).max() > _STRAIGHT * np.abs(rises).max() or (axis.direction * rises < 0).any():
        return

    def extended(lines: Floats) -> Floats:
        ends = lines[:, [0, count - 1]]
        return np.insert(lines, at, 2 * ends - ends[:, ::-1], 1)

    knots = extended(curve.knots[None])[0]
    main.axes, main.values = [replace(axis, term=Curve(curve.number, knots))], extended(main.values)
    main.errors = np.insert(main.errors, at, 3 * main.errors[:, [0, count - 1]], 1)
    main.prior = None if main.prior is None else extended(main.prior.T).T
    main.shares = np.insert(main.shares, at, 0.0)


def _add_unseen(pair: FittedTerm) -> None:
    """An unseen level gets the mean of the known ones, which also keeps any direction."""
    for along, axis in enumerate(pair.axes):
        if axis.term.spares:
            mean = np.tensordot(pair.values, pair.shares.sum(1 - along), (1 + along, 0))
            pair.values = np.concatenate([pair.values, np.expand_dims(mean, 1 + along)], 1 + along)
            pair.shares = np.insert(pair.shares, axis.size, 0.0, along)
