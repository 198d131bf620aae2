"""Each model family's scores as a graph."""

from collections.abc import Callable, Iterator

import numpy as np

from talweg.encoding.encoder import Encoder
from talweg.export.graph import Node, clipped, sigmoid, total
from talweg.export.walk import Walk, with_weights
from talweg.families.neural import Neural
from talweg.neural.network import Network
from talweg.terms.base import Stored
from talweg.terms.expressions import Expression, Interpolated, Knots
from talweg.terms.numeric import Numeric


def _linear(walk: Walk) -> Node:
    return walk.summed(walk.model.weights)


def _factorization_machine(walk: Walk) -> Node:
    """Half of `|Σ v_i x_i|² - Σ |v_i|² x_i²`, beside the linear part."""
    model, outputs, squares = walk.model, walk.model.family.outputs, []
    factors = model.family.lines(model.parameters)[outputs:]
    by_output = np.repeat(np.eye(outputs), len(factors) // outputs, axis=0)
    for term, own in with_weights(model, factors):
        # A row has one feature of a term at most, unless the term is dense.
        apart = np.eye(term.size) if term.stored == Stored.DENSE else np.ones((1, own.shape[1]))
        norms = by_output.T @ np.square(own)
        for x in apart if own.any() else ():
            squares.append(walk.node(term.export(norms * x)) * walk.node(term.export(x[None])))
    sums = walk.summed(factors)
    return _linear(walk) + (sums * sums @ by_output - total(squares or [0.0])) * 0.5


def _neural(walk: Walk) -> Node:
    family = walk.model.family
    assert isinstance(family, Neural)
    network, encoder = family.network, family.input_encoder(walk.model.encoder)
    sums = total(map(walk.node, _embeddings(network, encoder)))
    for layer in network.layers:
        sums = (sums * sigmoid(sums)) @ layer[:-1] + layer[-1]
    below, (within, own, shift) = _linear(walk), network.blend
    return below + clipped(below, *network.usual) * within + sums * own + shift


def _embeddings(network: Network, encoder: Encoder) -> Iterator[Expression]:
    embedding = network.embedding
    for line, (term, vectors) in enumerate(
        zip(encoder.dense, embedding.curves(network.table), strict=True)
    ):
        assert isinstance(term, Numeric)
        number, knots = term.number, embedding.by_number[line]
        in_own_units = number.mean + knots * number.scale if len(knots) > 1 else knots
        if_missing = embedding.if_missing(line, encoder.missing_features[line] > 0)
        yield Interpolated([Knots(number, in_own_units.tolist(), if_missing)], vectors)
    for term, places in zip(encoder.coded, embedding.by_category, strict=True):
        yield term.export(network.table[places].T)


SCORES: dict[str, Callable[[Walk], Node]] = {
    "linear": _linear,
    "additive": _linear,
    "neural": _neural,
    "fm": _factorization_machine,
}
"""They have a line for each output, and no offset."""
