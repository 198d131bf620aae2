"""The covariance of each number's own weights, from which a band around its curve follows."""

from collections.abc import Mapping, Sequence

import numpy as np

from talweg.arrays import Floats
from talweg.encoding.encoder import Encoder
from talweg.encoding.grouping import number_terms
from talweg.inference.contrasts import Bases, rebased, split
from talweg.terms.base import Term
from talweg.terms.slopes import Slopes


def number_covariances(
    matrix: Floats,
    encoder: Encoder,
    kept: Sequence[Term],
    bases: Bases,
    errors: Mapping[Term, Floats],
) -> Floats:
    """For each output, a flat block for each of the `number_terms`. It is NaN if their errors are.

    `matrix` is the covariance of the `kept` terms' weights, before any contrast.
    """
    outputs, slopes = len(errors[kept[0]]), [x for x in kept if isinstance(x, Slopes)]
    places, found = (
        split(np.arange(len(matrix), dtype=float).reshape(outputs, -1), kept),
        [np.empty((outputs, 0))],
    )
    for number, terms in number_terms(encoder).items():
        involved = [*terms, *(x for x in slopes if x.number is number)]
        at = np.hstack([places[term] for term in involved]).ravel().astype(int)
        blocks = matrix[np.ix_(at, at)]
        for _ in range(2):  # The contrasts are taken on both sides.
            moved = rebased(split(blocks.reshape(len(blocks), outputs, -1), involved), bases)
            blocks = np.concatenate([moved[x] for x in terms], axis=-1).reshape(len(blocks), -1).T
        size = len(blocks) // outputs
        blocks = np.einsum("oiok->oik", blocks.reshape(outputs, size, outputs, size)).copy()
        blocks[np.isnan(np.hstack([errors[term] for term in terms])).any(axis=1)] = np.nan
        found.append(blocks.reshape(outputs, -1))
    return np.hstack(found)
