"""The solver under penalty blocks that no option makes yet, against SciPy's SLSQP."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit

from talweg import Classifier, Regressor
from talweg.penalties import Penalty, PenaltyBlock

SECOND_DIFFERENCES = np.diff(np.eye(6), 2, axis=0)
ROUGHNESS = 0.3 * SECOND_DIFFERENCES.T @ SECOND_DIFFERENCES
BLOCKS = {
    "unlike ridges": [PenaltyBlock(6, 1e-4), PenaltyBlock(4, np.array([0.0, 0.1, 1, 10]))],
    "roughness": [PenaltyBlock(6, 0.0, roughness=ROUGHNESS), PenaltyBlock(4, 0.01)],
    "bounds": [PenaltyBlock(6, 1e-3, lower=0.0), PenaltyBlock(4, 0.0, lower=-0.05, upper=0.1)],
    "all": [PenaltyBlock(6, 1e-3, 0.0, ROUGHNESS, upper=0.0), PenaltyBlock(4, 0.01, 0.03, lower=0)],
}


@pytest.mark.parametrize("name", BLOCKS)
@pytest.mark.parametrize("estimator", [Regressor, Classifier])
@pytest.mark.parametrize("is_large", [False, True])
def test_the_solver_reaches_the_optimum(name, estimator, is_large, random, monkeypatch, assume):
    X = random.normal(size=(500, 10)) + 0.7 * random.normal(size=(500, 1))
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    y = X @ random.normal(size=10) + 2 * random.normal(size=500)
    y = (y - y.mean()) / y.std() if estimator is Regressor else 1.0 * (y > 0)
    blocks, design = [PenaltyBlock(1), *BLOCKS[name]], np.c_[np.ones(500), X]
    monkeypatch.setattr("talweg.encoding.encoder.Encoder.penalty", lambda *_: Penalty.of(blocks))
    if is_large:
        assume(small_cells=0, spare_cells=0, rows_for_rounds=0)

    def each(field):
        return np.concatenate([np.broadcast_to(getattr(x, field), x.size) for x in blocks])

    quadratic = np.diag(each("ridge").astype(float))
    quadratic[1:7, 1:7] += 0 if blocks[1].roughness is None else ROUGHNESS

    def objective(weights):
        """The lasso is only on weights that cannot be negative, so it is linear."""
        scores = design @ weights
        if estimator is Regressor:
            losses, derivatives = (scores - y) ** 2 / 2, scores - y
        else:
            losses, derivatives = np.logaddexp(0, scores) - y * scores, expit(scores) - y
        value = losses.mean() + weights @ quadratic @ weights / 2 + each("lasso") @ weights
        return value, design.T @ derivatives / 500 + quadratic @ weights + each("lasso")

    bounds = np.c_[each("lower"), each("upper")]
    best = minimize(objective, np.zeros(11), method="SLSQP", jac=True, bounds=bounds, tol=1e-14)
    model = estimator(l2=1).fit(X, y)
    found = np.append(model.intercept_, model.coef_)
    assert model.converged_ and (np.abs(found - found.clip(*bounds.T)) < 1e-12).all()
    assert objective(found)[0] / best.fun - 1 < (1e-3 if is_large else 1e-9)
