"""A model as a tariff: a base score, and a table over one or two columns for each factor."""

from collections import defaultdict
from functools import partial
from typing import NamedTuple

import numpy as np

from talweg.arrays import Floats
from talweg.columns.fitted import NumberColumn
from talweg.errors import TalwegError, quoted
from talweg.export.cells import check_columns
from talweg.export.rating_axes import Axes, Axis, base_of, ends_of, points_for
from talweg.export.walk import with_weights
from talweg.model.model import Model
from talweg.terms import expressions as form
from talweg.writing.workbook import MAX_ROWS

_FORM = "rating tables"


class Factor(NamedTuple):
    axes: list[Axis]
    effects: Floats
    """By each axis in turn, then by output."""

    @property
    def name(self) -> str:
        return ":".join(axis.name for axis in self.axes)

    @property
    def at_base(self) -> Floats:
        return self.effects[tuple(axis.base for axis in self.axes)]


def tariff(model: Model) -> tuple[Floats, list[Factor]]:
    """The scores of the base row, and the factors, whose effects are zero in that row."""
    check_columns(model, _FORM)
    if not (model.family.is_linear and model.family.sums_parts):
        raise TalwegError(
            f"{_FORM} cannot hold a {model.family.title}, whose score is no sum of a few tables; "
            "fit --model additive"
        )
    axes, factors = Axes(model), []
    curves: dict[NumberColumn, list[form.Expression]] = defaultdict(list)
    for term, weights in with_weights(model, model.weights):
        expression = term.export(weights)
        if isinstance(expression, form.Lookup) and expression.key.size > MAX_ROWS:
            raise TalwegError(f"{_FORM} cannot hold {quoted(term.name)}: it has too many levels")
        if column := _only_number(expression):
            curves[column].append(expression)
        else:
            factors.append(_tabulated(expression, axes))
    factors += [_curve(column, parts, axes) for column, parts in curves.items()]
    base = np.sum([factor.at_base for factor in factors], axis=0)
    factors = [x._replace(effects=x.effects - x.at_base) for x in factors if x.axes]
    places = {name: at for at, name in enumerate(model.encoder.names)}
    return base, sorted(factors, key=lambda x: (len(x.axes), places.get(x.name, len(places))))


def _only_number(expression: form.Expression) -> NumberColumn | None:
    """If it is a line or a polynomial in one."""
    if isinstance(expression, form.Times):
        first, second = map(_only_number, expression)
        return first if first is second else None
    return expression.column if isinstance(expression, form.Affine | form.Piecewise) else None


def _heights(column: NumberColumn, parts: list[form.Expression], points: Floats) -> Floats:
    return np.array([sum(part.evaluate({column: x}) for part in parts) for x in points.tolist()])


def _curve(column: NumberColumn, parts: list[form.Expression], axes: Axes) -> Factor:
    """A number's line, its bends and the effect of a missing cell, together."""
    heights = partial(_heights, column, parts)
    knots = [x for part in parts if isinstance(part, form.Piecewise) for x in part.starts]
    points = points_for(column, heights, np.array(knots))
    return Factor([axes.along(column, points, False)], heights(np.append(points, np.nan)))


def _tabulated(expression: form.Expression, axes: Axes) -> Factor:
    match expression:
        case form.Constant(values):
            return Factor([], values)
        case form.Affine(column):
            points = ends_of(column)
            heights = _heights(column, [expression], np.append(points, np.nan))
            return Factor([axes.along(column, points, False)], heights)
        case form.Lookup(key):
            keys = [key.first, key.second] if isinstance(key, form.Pair) else [key]
            effects = expression.for_every_key().reshape(*(x.size for x in keys), -1)
            return Factor(list(map(axes.of_key, keys)), effects)
        case form.Times():
            first, second = (_tabulated(each, axes) for each in expression)
            return Factor(first.axes + second.axes, first.effects[:, None] * second.effects)
        case form.Interpolated(along, effects):
            own, places = zip(*(_placed(axis, axes) for axis in along), strict=True)
            for number, (ways, at) in enumerate(map(np.modf, places)):
                near, far = (effects.take(at.astype(int) + x, number, mode="clip") for x in (0, 1))
                effects = near + ways.reshape(-1, *[1] * (len(along) - number)) * (far - near)
            return Factor(list(own), effects)
    raise TalwegError(f"{_FORM} cannot hold {quoted(type(expression).__name__)}")


def _placed(axis: form.Axis, axes: Axes) -> tuple[Axis, Floats]:
    """With each row's position on the model's own axis."""
    if isinstance(axis, form.Lookup):
        return axes.of_key(axis.key), axis.for_every_key()[:, 0]
    points = np.union1d(axis.knots, [base_of(axis.column)])
    places = np.interp(points, axis.knots, np.arange(len(axis.knots)))
    return axes.along(axis.column, points, True), np.append(places, axis.if_missing)
