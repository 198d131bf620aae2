"""The joint errors of an additive model's main effects, under the priors that the fit chose.

Pairs and the largest categories count as given. A pair holds nothing that its columns could give.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from talweg.additive.axes import Source
from talweg.additive.fit import AdditiveFit
from talweg.additive.purification import tables_of
from talweg.arrays import Floats
from talweg.inference.covariance import (
    MAX_WEIGHTS,
    Covariance,
    Sandwich,
    at_the_fit,
    gram,
    inverted,
)
from talweg.inference.design import Design
from talweg.matrix.rows import Rows, Shard, Sparse
from talweg.options import Options


def too_much(fit: AdditiveFit) -> str | None:
    if len(fit.terms[0].values) > 1:
        return "an additive model has them for two classes at most"
    if (knots := sum(len(x.prior) for x in fit.terms if x.prior is not None)) >= MAX_WEIGHTS:
        return f"there are {knots:,} knots and levels, and the limit is {MAX_WEIGHTS:,}"
    return None


def set_joint_errors(fit: AdditiveFit, options: Options) -> Covariance:
    """Of the intercept and the terms that have a prior.

    Sweeps may leave overlapping effects further from the posterior's mean than its deviation. The
    model stays as it is, so that distance counts in the errors.
    """
    from scipy.linalg import block_diag

    objective = fit.link.objective.on(params=(fit.parameter, 0.0))
    mains = [each for each in fit.terms if each.prior is not None]
    starts = np.cumsum([1, *(each.values.size for each in mains)])
    kept = partial(_as_sparse, [each.axes[0].source for each in mains], starts)
    design = Design(objective.spec, tables_of(fit.terms).scores, kept, int(starts[-1]))
    design = at_the_fit(design, objective, fit.mean_loss, options.errors)
    centred = [x.prior - x.shares @ x.prior for x in mains if x.prior is not None]
    basis = block_diag(np.ones((1, 1)), *centred)

    def in_basis(matrix: Floats) -> Floats:
        return basis.T @ matrix @ basis

    ridge = np.append(0.0, np.ones(basis.shape[1] - 1))
    hessian = gram(design, objective, "information")
    information, own = inverted(in_basis(hessian), ridge), [fit.terms[0], *mains]
    means = values = np.hstack([x.values.ravel() for x in own])
    if not objective.loss.kinked:  # By one Newton step.
        target = hessian @ values - objective.total(design.gradient)
        means = basis @ (information.inverse @ (basis.T @ target))
    scaling = replace(fit.link.scaling, parameter=fit.parameter)
    sandwich = Sandwich(design, objective, scaling, information, in_basis=in_basis)
    covariance = sandwich.covariance(options.errors, len(options.cluster))
    variances = np.einsum("ij,ij->i", basis @ covariance.matrix, basis)
    squares = np.where(variances >= 0, variances + np.square(means - values), np.nan)
    errors = np.split(np.sqrt(squares), starts[:-1])
    for each, line in zip(own, errors, strict=True):
        each.errors = line[None]
    return covariance


def _as_sparse(sources: Sequence[Source], starts: np.ndarray, shard: Shard) -> Shard:
    """Rows whose features are the knots and levels."""
    features, values = [np.empty((0, shard.size), np.uint32)], [np.empty((0, shard.size))]
    for source, start, stop in zip(sources, starts, starts[1:], strict=False):
        knots, fractions = source.places(shard)
        near = knots + np.uint32(start)
        own = [near, np.minimum(near + 1, stop - 1)] if len(fractions) else [near]
        features.append(np.array(own, np.uint32))
        values.append(
            np.array([1 - fractions, fractions]) if len(fractions) else np.ones((1, shard.size))
        )
    entries = np.vstack(features).T.ravel(), np.vstack(values).T.ravel()
    rows = Rows.empty(0, np.empty(0, np.int64), starts[:1])
    sparse = Sparse(np.arange(shard.size + 1) * sum(map(len, features)), *entries)
    return shard._replace(rows=rows._replace(sparse=sparse), start=0, stop=shard.size)
