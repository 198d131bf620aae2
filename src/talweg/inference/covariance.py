"""The covariance of the weights: the inverse of the information, or the sandwich around a meat."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations_with_replacement
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from talweg.arrays import Floats
from talweg.inference.absorbing import LEFT_OVER, Absorbed
from talweg.inference.clusters import clustered
from talweg.inference.design import Design, Factors
from talweg.runtime.cost_model import sizes
from talweg.solvers.hessian.rank import UNEXPLAINED, pivoted
from talweg.solvers.objective import Objective
from talweg.solvers.scaling import Scaling

MAX_WEIGHTS = 12_000
_KERNEL_WIDTH = 0.5  # Of that bandwidth, as the rounded kink has long tails.
_WITH_DISPERSION = ("squared", "gamma", "tweedie")


class Information(NamedTuple):
    """On the summed loss, with any absorbed levels projected out."""

    inverse: Floats
    """A generalised one."""
    null: Floats
    units: Floats
    """A change of each weight that the rows would notice about as much."""
    ridge: Floats
    spent: float
    """The degrees of freedom."""


class Covariance(NamedTuple):
    matrix: Floats
    freedom: float
    """Of the t distribution. Infinite for the normal one."""
    rows: int
    clusters: Sequence[int] = ()


def gram(design: Design, objective: Objective, kind: Factors) -> Floats:
    """`XᵀDX` of all outputs. A wide one comes in stripes."""
    width, outputs = design.width, design.spec.family.outputs
    found, height = np.zeros((outputs, width, outputs, width)), max(1, sizes().sent_sums // width)
    for pair in combinations_with_replacement(range(outputs), 2):
        block = found[pair[0], :, pair[1]]
        for first in range(0, width, height):
            lines = range(first, stop := min(first + height, width))
            stripe = objective.total(partial(design.gram, kind, pair, lines)).reshape(-1, stop)
            block[first:stop, :stop] = stripe
            block[:stop, first:stop] += np.tril(stripe, first - 1).T
        if pair[0] != pair[1]:
            found[pair[1], :, pair[0]] = block
    return found.reshape(outputs * width, -1)


def inverted(hessian: Floats, ridge: Floats, before: Floats | None = None) -> Information:
    """It overwrites `hessian`. `before` is its diagonal before any levels were projected out."""
    diagonal = (hessian.diagonal() if before is None else before) + ridge
    units = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
    hessian[np.diag_indices_from(hessian)] += ridge
    hessian *= units
    hessian *= units[:, None]
    kept, root, null = pivoted(hessian, UNEXPLAINED if before is None else LEFT_OVER)
    root *= units[kept]
    hessian[:] = 0.0
    hessian[np.ix_(kept, kept)] = root.T @ root
    spent = len(kept) - float(hessian.diagonal() @ ridge)
    return Information(hessian, null * units[:, None], units, ridge, spent)


def projected(own: Floats, by_level: Floats, projections: Floats, product: Floats) -> Floats:
    """`(X - ZΓ)ᵀD(X - ZΓ)`, from `XᵀDX`, `ZᵀDX`, `Γ` and `ZᵀDZΓ`."""
    half = projections.T @ (by_level - product / 2)
    return own - half - half.T


@dataclass(frozen=True)
class Sandwich:
    """Small-sample corrections are those of statsmodels, or with absorbed levels, of fixest."""

    design: Design
    objective: Objective
    scaling: Scaling
    information: Information
    absorbed: Absorbed | None = None
    projections: Floats | None = None
    in_basis: Callable[[Floats], Floats] = np.asarray
    """From a Gram matrix of the features to one of the weights that the information is of."""

    def covariance(
        self, kind: str | None, ways: int, levels: tuple[float, float] = (0, 0)
    ) -> Covariance:
        """`levels` are the absorbed ones' degrees of freedom, and those not nested in clusters."""
        loss, information = self.scaling.loss, self.information
        rows, curvature, squares, pearson = self.objective.total(self.design.totals).tolist()
        if (left := rows - information.spent - levels[0]) < 0.5:
            return Covariance(np.full_like(information.inverse, np.nan), math.inf, round(rows))
        if loss.robust:  # As Huber has it.
            noise = squares / max(curvature, 1e-300) * rows / left
        elif loss.name in _WITH_DISPERSION:
            noise = pearson / left
        else:
            noise = self.scaling.unit_noise * ((rows - 1) / left if self.absorbed else 1.0)
        freedom = left if loss.quadratic else math.inf
        if kind == "classical":
            return Covariance(information.inverse * noise, freedom, round(rows))
        counts: list[int] = []
        if ways:
            meat, counts = self._clustered(ways)
            meat *= (rows - 1) / (rows - information.spent - levels[1])
            freedom = min(counts) - 1
        else:
            meat = self._robust() * (rows / left if loss.quadratic or self.absorbed else 1.0)
        meat = self.in_basis(meat)
        meat[np.diag_indices_from(meat)] += noise * information.ridge  # What the prior leaves open.
        matrix = information.inverse @ meat @ information.inverse
        return Covariance(matrix, freedom, round(rows), counts)

    def _robust(self) -> Floats:
        kind: Factors = "squared gradients"
        meat = gram(self.design, self.objective, kind)
        if self.absorbed is None or self.projections is None:
            return meat
        product = self.absorbed.times(kind, self.projections)
        return projected(meat, self.absorbed.by_level(kind), self.projections, product)

    def _clustered(self, ways: int) -> tuple[Floats, list[int]]:
        """Two ways by inclusion and exclusion (Cameron, Gelbach and Miller, 2011)."""
        projections = np.empty((0, 0)) if self.projections is None else self.projections
        parts = [((-1,), 1)] if ways == 1 else [((-2,), 1), ((-1,), 1), ((-2, -1), -1)]
        found = [clustered(self.design, self.objective, own, projections) for own, _ in parts]
        counts, meat = [count for _, count in found], np.zeros_like(found[0][0])
        for (own, count), (_, sign) in zip(found, parts, strict=True):
            count = min(counts) if self.absorbed else count
            meat += own * (sign * count / (count - 1) if count > 1 else np.nan)
        return meat, counts[:ways]


def at_the_fit(design: Design, objective: Objective, mean_loss: float, kind: str | None) -> Design:
    """A kink gets the bandwidth of Hall and Sheather (1988), as for normal residuals."""
    spec, bandwidth = objective.unrounded().spec, 0.0
    if spec.loss.kinked:
        z = NormalDist().inv_cdf(spec.transform.params[0])
        density = NormalDist().pdf(z)
        share = (1.96**2 * 1.5 * density**2 / (2 * z * z + 1) / objective.rows) ** (1 / 3)
        bandwidth = _KERNEL_WIDTH * share / density * mean_loss / density
    return replace(design, spec=spec, is_expected=kind == "classical", bandwidth=bandwidth)
