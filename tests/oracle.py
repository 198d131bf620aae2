"""The objective, written naively and solved directly, with nothing of talweg in it."""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.linalg import spsolve
from scipy.special import expit, log_softmax, xlogy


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


def _terms(loss, scores, y, rounding):
    """Each row's loss, and its first and second derivatives by the scores, a column a class."""
    if loss == "softmax":
        logs, hot = log_softmax(scores, axis=1), np.eye(scores.shape[1])
        p = np.exp(logs)
        second = p[:, :, None] * (hot - p[:, None, :])
        return -logs[np.arange(len(y)), y.astype(int)], p - hot[y.astype(int)], second
    s, error = scores[:, 0], scores[:, 0] - y
    size, pull, p = np.hypot(error, rounding), error.clip(-1.35, 1.35), expit(s)
    value, first, second = {
        "squared": lambda: (error**2 / 2, error, np.ones_like(s)),
        "logistic": lambda: (np.logaddexp(0, s) - y * s, p - y, p * expit(-s)),
        "poisson": lambda: (np.exp(s) - y - y * s + xlogy(y, y), np.exp(s) - y, np.exp(s)),
        "gamma": lambda: (y / np.exp(s) - 1 + s - np.log(y), 1 - y / np.exp(s), y / np.exp(s)),
        "tweedie": lambda: (
            2 * (np.exp(s / 4) - np.sqrt(y) * np.exp(-s / 4)) ** 2,
            np.exp(s / 2) - y * np.exp(-s / 2),
            (np.exp(s / 2) + y * np.exp(-s / 2)) / 2,
        ),
        # These two take the curvature of reweighted least squares, which never overshoots.
        "huber": lambda: (pull * (error - pull / 2), pull, 1.35 / np.maximum(abs(error), 1.35)),
        "quantile": lambda: (size / 2, error / size / 2, 0.5 / size),
    }[loss]()
    return value, first[:, None], second[:, None, None]


def least_objective(frame, loss, l2, spread=None):
    """Of the target `y`, by damped Newton steps on orthonormal numbers, for any of the losses."""
    y, inputs = frame.y.to_numpy(float) / (spread or 1), frame.drop(columns="y")
    numbers = Design(inputs.select_dtypes("number")).matrix[:, 1:].toarray()
    left, sizes, _ = np.linalg.svd(numbers / len(y) ** 0.5, full_matrices=False)
    levels = Design(inputs.select_dtypes(exclude="number")).matrix
    matrix = sparse.hstack([levels, left * len(y) ** 0.5], format="csr")
    classes = range(len(set(y)) if loss == "softmax" else 1)
    ridge = np.r_[0, np.full(levels.shape[1] - 1, l2), l2 / sizes**2][:, None]
    weights = np.zeros((matrix.shape[1], len(classes)))
    weights[0] = np.log(y.mean()) if loss in ("poisson", "gamma", "tweedie") else 0

    def value(at, rounding):
        with np.errstate(all="ignore"):
            return _terms(loss, matrix @ at, y, rounding)[0].mean() + (ridge * at**2).sum() / 2

    for rounding in (1e-2, 1e-4) if loss == "quantile" else (1e-300,):
        for _ in range(100):
            _, first, second = _terms(loss, matrix @ weights, y, rounding)
            slope = matrix.T @ first / len(y) + ridge * weights
            blocks = [
                [matrix.T @ matrix.multiply(second[:, a, b, None] / len(y)) for b in classes]
                for a in classes
            ]
            hessian = sparse.block_array(blocks).tocsc()
            extra = np.tile(ridge[:, 0], len(classes)) + 1e-14 * hessian.diagonal() + 1e-30
            step = spsolve(hessian + sparse.diags_array(extra), slope.T.ravel(), "MMD_AT_PLUS_A")
            step, before = step.reshape(len(classes), -1).T, value(weights, rounding)
            while not value(weights - step, rounding) <= before and abs(step).max() > 1e-12:
                step /= 2
            weights -= step
            is_near = before - value(weights, rounding) < 1e-7 * before
            if is_near and abs(matrix @ step).max() < 0.1:
                break
    return value(weights, 0.0)
