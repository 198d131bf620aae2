"""A Gram matrix's independent features and its null space, by a pivoted Cholesky factor."""

from typing import NamedTuple

import numpy as np

from talweg.arrays import Floats, Integers

UNEXPLAINED = 1e-11
"""The share of a variance that rounding may leave of a dependent feature."""


class Pivoted(NamedTuple):
    kept: Integers
    inverse: Floats
    """Of their lower factor."""
    null: Floats
    """A column for each of the other features."""


def pivoted(gram: Floats, tolerance: float) -> Pivoted:
    """Of the lower triangle."""
    from scipy.linalg.lapack import dpstrf, dtrtri

    factor, pivots, rank, _ = dpstrf(gram, tolerance, lower=True)
    rank *= bool(gram.diagonal().max() > tolerance)  # LAPACK takes the first pivot untested.
    kept, dependent = np.split(pivots - 1, [rank])
    null, inverse = np.zeros((len(gram), len(dependent))), np.tril(factor[:rank, :rank])
    null[dependent] = np.eye(len(dependent))
    if rank:
        inverse = dtrtri(inverse, lower=True, overwrite_c=True)[0]
        null[kept] = -(factor[rank:, :rank] @ inverse).T
    return Pivoted(kept, inverse, null)
