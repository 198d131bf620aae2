"""Each model family's scores as a graph. A family that is not listed here cannot be exported."""

from collections.abc import Callable

import numpy as np

from talweg.export.graph import Node, total
from talweg.export.walk import Walk, with_weights
from talweg.terms.base import Stored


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


SCORES: dict[str, Callable[[Walk], Node]] = {
    "linear": _linear,
    "additive": _linear,
    "fm": _factorization_machine,
}
"""They have a line for each output, and no offset."""
