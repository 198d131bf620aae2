"""A finished model's scores for the rows of a fit, which are encoded for the linear model."""

from collections.abc import Callable, Hashable
from functools import partial

import numpy as np

from talweg.additive.axes import Source
from talweg.additive.tables import Along, Tables
from talweg.arrays import Floats
from talweg.encoding.encoder import Encoder
from talweg.families.additive import Additive
from talweg.families.neural import Neural
from talweg.matrix.interpolation import corners_of
from talweg.matrix.rows import Shard
from talweg.model.model import Model
from talweg.neural.network import Network
from talweg.terms.base import Term
from talweg.terms.curve import Curve

Scores = Callable[[Shard], Floats]
"""It pickles, and gives a line for each output, without any offset."""

_ROWS_AT_ONCE = 2_048


def encoded_scores(model: Model, encoder: Encoder, has_spares: bool = False) -> Scores:
    """`encoder` is that of the rows. A level with no share of them scores as an unseen one."""
    if isinstance(model.family, Additive):
        below = tables_of_model(model, encoder).scores
        if isinstance(model.family, Neural):
            return partial(_of_network, model.family.network, below)
        return below
    lines = model.family.lines(model.parameters)
    for term in encoder.coded + encoder.sparse:
        if term.spares and not (shares := encoder.shares_of(term)).all():
            own = lines[:, encoder.features_of[term]]
            own[:, shares == 0] = (own @ shares)[:, None]
    lines = encoder.with_spares(lines) if has_spares else lines
    family, parameters = model.family.with_lines(lines)
    return partial(family.scores, parameters)


def source_of(axis: Term, encoder: Encoder) -> Source:
    if not isinstance(axis, Curve):
        return Source(encoder.coded.index(axis))
    number, slot = axis.number, encoder.line_of(axis.number)
    assert slot is not None
    return Source(slot, (axis.knots - number.mean) / number.scale, axis.if_missing)


def tables_of_model(model: Model, encoder: Encoder) -> Tables:
    tables, places = Tables(outputs := model.family.outputs), dict[Hashable, int]()
    for term, at in model.encoder.features_of.items():
        axes, values = term.axes if term.sources else (), model.weights[:, at]
        if term.spares:
            values = term.with_spares(values, model.encoder.shares_of(term))
        shape = [axis.size + axis.spares for axis in axes]
        values, along = values.reshape(outputs, *shape), []
        for position, (axis, size) in enumerate(zip(axes, shape, strict=True)):
            if axis.spares:
                known = np.append(encoder.shares_of(axis) > 0, True)
                values = values.take(np.where(known, np.arange(size), -1), 1 + position)
            key = (axis.number, axis.knots.tobytes()) if isinstance(axis, Curve) else axis
            along.append(Along(places.setdefault(key, len(places)), size, source_of(axis, encoder)))
        tables.add(along, values, corners_of([isinstance(x, Curve) for x in axes]), range(outputs))
    return tables


def _of_network(network: Network, below: Scores, shard: Shard) -> Floats:
    scores = below(shard)
    for start in range(shard.start, shard.stop, _ROWS_AT_ONCE):
        positions = network.embedding.positions(
            shard.rows, start, min(start + _ROWS_AT_ONCE, shard.stop)
        )
        own = scores[:, start - shard.start :][:, :_ROWS_AT_ONCE]
        own[:] = network.scores(positions, own)
    return scores
