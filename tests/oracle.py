"""The objective, written naively and solved directly, with nothing of talweg in it."""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.linalg import spsolve
from scipy.special import expit


class Design:
    """The encoded features of a pandas frame: standardised numbers and one indicator a level."""

    def __init__(self, frame):
        blocks, self.names, self.units = [np.ones((len(frame), 1))], [], []
        for name, column in frame.items():
            if column.dtype.kind in "iuf":
                scaled = (column - column.mean()) / column.std(ddof=0)
                blocks.append(scaled.fillna(0).to_numpy()[:, None])
                self._add([name], column.std(ddof=0))
                if column.isna().any():
                    blocks.append(column.isna().to_numpy(float)[:, None])
                    self._add([None], 1)  # Reported together with the mean that it stands on.
            else:
                codes, levels = pd.factorize(column.fillna("(missing)"))
                places = (np.arange(len(frame)), codes)
                blocks.append(sparse.csr_array((np.ones(len(frame)), places)))
                self._add([f"{name}={level}" for level in levels], 1)
        self.matrix = sparse.hstack([sparse.csr_array(block) for block in blocks], format="csr")

    def _add(self, names, unit):
        self.names += names
        self.units += [unit] * len(names)

    def coefficients(self, weights):
        pairs = zip(self.names, weights[1:] / self.units, strict=True)
        return {name: value for name, value in pairs if name}


def objective(matrix, y, weights, loss, l2):
    scores = matrix @ weights
    rows = (scores - y) ** 2 / 2 if loss == "squared" else np.logaddexp(0, scores) - y * scores
    return rows.mean() + l2 / 2 * weights[1:] @ weights[1:]


def gradient(matrix, y, weights, loss, l2):
    scores = matrix @ weights
    slopes = (scores if loss == "squared" else expit(scores)) - y
    return matrix.T @ slopes / len(y) + l2 * np.append(0, weights[1:])


class Optimum:
    """Damped Newton steps with the exact Hessian, until nothing changes."""

    def __init__(self, frame, target, loss, l2=None):
        design, y = Design(frame.drop(columns=target)), frame[target].to_numpy(float)
        matrix, l2 = design.matrix, 1 / len(y) if l2 is None else l2
        weights = np.zeros(matrix.shape[1])
        ridge = sparse.diags_array(np.append(0.0, np.full(len(weights) - 1, l2)))
        for _ in range(2 if loss == "squared" else 60):
            mean = expit(matrix @ weights)
            curvature = np.ones(len(y)) if loss == "squared" else mean * (1 - mean)
            hessian = matrix.T @ sparse.diags_array(curvature / len(y)) @ matrix + ridge
            slope = gradient(matrix, y, weights, loss, l2)
            step = np.atleast_1d(spsolve(hessian.tocsc(), slope, "MMD_AT_PLUS_A"))
            before = objective(matrix, y, weights, loss, l2)
            while objective(matrix, y, weights - step, loss, l2) > before * (1 + 1e-12):
                step /= 2
            weights -= step
            if np.abs(step).max() < 1e-10:
                break
        self.value = objective(matrix, y, weights, loss, l2)
        self.coefficients = design.coefficients(weights)
        self.scores = matrix @ weights
