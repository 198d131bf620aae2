"""Solves with the kept part of the Hessian, which turns a gradient into a Newton step."""

from functools import partial

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from talweg.arrays import Floats
from talweg.training.curvature import choose_shape, shard_hessian
from talweg.training.objective import Objective, Point


class Preconditioner:
    def __init__(self, objective: Objective) -> None:
        self._objective, features = objective, objective.features
        self.shape = choose_shape(features.level_bounds, objective.rows)
        self._flat = None
        if self.shape.border_columns and not self.shape.is_whole and objective.l2:
            from talweg.training.nesting import FlatDirections  # Loads scipy.sparse.

            self._flat = FlatDirections(objective, self.shape.core)

    def is_dated(self, point: Point) -> bool:
        return not self._objective.is_local(point.weights - self._weights)

    def update(self, point: Point) -> None:
        """Take the Hessian at `point`."""
        objective, shape, self._weights = self._objective, self.shape, point.weights
        # A feature's squares times its rarity add up to its equal share of the sample.
        share = min(shape.sample, 1e100) / shape.features
        rarity = share / np.maximum(objective.features.squares, 1.0)
        curvature = max(point.mean_curvature, 1e-300)
        of_shard = partial(shard_hessian, objective.loss, shape, point.weights, rarity, curvature)
        hessian = objective.total(of_shard, floats_sent=2 * shape.features)
        hessian /= objective.rows
        diagonal, block = hessian[: shape.features], hessian[shape.features :]
        block = block.reshape(-1, shape.core)
        core, self._border = block[: shape.core], block[shape.core :]

        # Without a penalty, levels add up to the intercept and the Hessian is singular.
        ridge = np.maximum(objective.l2, 1e-13 * diagonal + 1e-18 * curvature)
        ridge[0] = 1e-13 * curvature
        if len(self._border):
            # Leaving out the products between n categories is safe with n times the diagonal.
            diagonal[shape.core :] *= shape.border_columns
        self._outer = (diagonal + ridge)[shape.core :]
        np.fill_diagonal(core, (diagonal + ridge)[: shape.core])
        if len(self._border):
            self._border /= np.sqrt(self._outer)[:, None]
            core -= self._border.T @ self._border
        self._factor = _cholesky(core, (diagonal + ridge)[: shape.core])

    def solve(self, gradient: Floats) -> Floats:
        step = self._solve_kept(gradient)
        return step if self._flat is None else step + self._flat.solve(gradient)

    def _solve_kept(self, gradient: Floats) -> Floats:
        inner, outer = np.split(gradient, [len(self._factor)])
        if not len(self._border):
            return np.concatenate([self._solve_core(inner), outer / self._outer])
        roots = np.sqrt(self._outer)
        inner = self._solve_core(inner - (outer / roots) @ self._border)
        return np.concatenate([inner, (outer / roots - self._border @ inner) / roots])

    def _solve_core(self, vector: Floats) -> Floats:
        return cho_solve((self._factor, False), vector, check_finite=False)


def _cholesky(lower: Floats, scale: Floats) -> Floats:
    """The upper factor. Where rounding has cost the matrix its rank, add to its diagonal."""
    for jitter in 10.0 ** np.arange(-12, 0):
        try:
            return cho_factor(lower.T, check_finite=False)[0]
        except np.linalg.LinAlgError:
            np.fill_diagonal(lower, lower.diagonal() + jitter * scale)
    return np.diag(np.sqrt(scale))
