"""Every convex loss and penalty, against scikit-learn or a direct minimiser of the objective."""

import numpy as np
import pandas as pd
import pytest
from oracle import Design
from scipy.optimize import minimize
from scipy.special import huber, log_softmax
from sklearn import linear_model, metrics

from talweg import Classifier, Regressor, TalwegError, load

TIGHT = {"tol": 1e-10, "max_iter": 100_000}
DEVIANCE_POWERS = {"squared": 0, "poisson": 1, "tweedie": 1.5, "gamma": 2}
LOSSES = [*DEVIANCE_POWERS, "huber", "quantile", "logistic", "softmax"]


def estimator(loss, **options):
    return (Classifier if loss in ("logistic", "softmax") else Regressor)(loss=loss, **options)


def table(loss, rows=600):
    random = np.random.default_rng(1)
    X = pd.DataFrame(
        {
            "size": random.normal(1e4, 300, rows),
            "age": random.integers(18, 90, rows).astype(float),
            "noise": random.normal(size=rows),
            "town": random.choice(list("abcdefgh"), rows),
        }
    )
    score = (X["size"] - 1e4) / 600 - X.age / 100 + 0.5 * (X.town == "a")
    X.loc[::17, "age"] = np.nan
    mean, claims = np.exp(score), random.poisson(np.exp(score))
    targets = {
        "poisson": 3.0 * claims,
        "gamma": random.gamma(2, 400 * mean),
        "tweedie": claims * random.gamma(2, 50, rows),
        "logistic": 1 * (3 * score + random.logistic(size=rows) > 0),
        "softmax": np.argmax(np.outer(score, [3, 0, -3]) + random.gumbel(size=(rows, 3)), axis=1),
    }
    return X, np.asarray(targets.get(loss, 500 * score + 100 * random.standard_t(3, rows)))


def features(X):
    return Design(X).matrix[:, 1:].toarray()


@pytest.mark.parametrize("loss", DEVIANCE_POWERS)
def test_a_deviance_has_scikit_learns_optimum(loss):
    (X, y), power = table(loss), DEVIANCE_POWERS[loss]
    ours = Regressor(loss=loss, l2=0.05).fit(X, y)
    theirs = linear_model.TweedieRegressor(
        power=power, alpha=0.05, solver="newton-cholesky", **TIGHT
    )
    predicted = theirs.fit(features(X), y).predict(features(X))
    np.testing.assert_allclose(ours.predict(X), predicted, rtol=1e-6)
    deviance = metrics.mean_tweedie_deviance(y, predicted, power=power)
    assert [ours.summary_["loss"], ours.evaluate(X, y)["loss"]] == pytest.approx([deviance] * 2)
    penalty = 0.025 * theirs.coef_ @ theirs.coef_
    assert ours.converged_ and ours.summary_["objective"] == pytest.approx(deviance / 2 + penalty)


def test_softmax_has_scikit_learns_optimum(tmp_path):
    X, y = table("softmax")
    labels = np.array(["low", "mid", "=top"])[y]
    Classifier(l2=1 / len(y)).fit(X, labels).save(tmp_path / "model")
    ours = load(tmp_path / "model")
    theirs = linear_model.LogisticRegression(solver="newton-cg", **TIGHT).fit(features(X), labels)
    chances = theirs.predict_proba(features(X))
    np.testing.assert_allclose(ours.predict_proba(X), chances, atol=1e-7)
    assert ours.predict(X).tolist() == theirs.predict(features(X)).tolist()
    found = ours.evaluate(X, labels)
    assert found["loss"] == pytest.approx(metrics.log_loss(labels, chances))
    assert found["f1"] == pytest.approx(metrics.f1_score(labels, ours.predict(X), average="macro"))
    assert list(ours.coefficients_["size"]) == ours.classes_.tolist()


def test_huber_minimises_its_objective():
    X, y = table("huber")
    ours = Regressor(loss="huber", huber_delta=0.3, l2=0.01).fit(X, y)
    spread, matrix = ours.summary_["target_spread"], Design(X).matrix
    assert spread == pytest.approx(np.ptp(np.quantile(y, [0.25, 0.75])) / 1.349, rel=0.01)
    best = minimize(
        lambda w: huber(0.3, y / spread - matrix @ w).mean() + 0.005 * w[1:] @ w[1:],
        np.zeros(matrix.shape[1]),
    )
    assert ours.summary_["objective"] == pytest.approx(best.fun, rel=1e-6)
    expected = huber(0.3 * spread, y - ours.predict(X)).mean()
    assert [ours.summary_["loss"], ours.evaluate(X, y)["loss"]] == pytest.approx([expected] * 2)


@pytest.mark.parametrize(("quantile", "l1", "whole"), [(0.5, 0, 0), (0.9, 0.01, 0), (0.25, 0, 1)])
def test_quantile_reaches_the_linear_programs_optimum(quantile, l1, whole):
    X, y = table("quantile")
    y = np.round(y / 300) if whole else y
    ours = Regressor(loss="quantile", quantile=quantile, l1=l1, l2=0).fit(X, y)
    theirs = linear_model.QuantileRegressor(quantile=quantile, alpha=l1).fit(features(X), y)
    best = metrics.mean_pinball_loss(y, theirs.predict(features(X)), alpha=quantile)
    best += l1 * np.abs(theirs.coef_).sum()
    summary, found = ours.summary_, ours.evaluate(X, y)
    assert ours.converged_
    assert summary["objective"] * summary["target_spread"] == pytest.approx(best, rel=1e-4)
    pinball = metrics.mean_pinball_loss(y, ours.predict(X), alpha=quantile)
    assert [summary["loss"], found["loss"]] == pytest.approx([pinball] * 2)
    assert whole or found["coverage"] == pytest.approx(quantile, abs=0.02)


@pytest.mark.filterwarnings("ignore:the target 'y' is 1000000000")
@pytest.mark.parametrize("loss", ["huber", "quantile"])
def test_gross_outliers_do_not_move_a_robust_fit(loss, random):
    x = random.normal(size=(3000, 1))
    y = 5 + 2 * x[:, 0] + 0.3 * random.normal(size=3000)
    y[:30] = 1e9
    model = Regressor(loss=loss).fit(x, y)
    assert (model.intercept_, *model.coef_) == pytest.approx((5, 2), abs=0.06)


@pytest.mark.parametrize(("l1", "l2"), [(20, 0), (5, 0.1)])
def test_the_lasso_has_scikit_learns_zeros(l1, l2):
    X, y = table("squared")
    ours = Regressor(l1=l1, l2=l2).fit(X, y)
    theirs = linear_model.ElasticNet(l1 + l2, l1_ratio=l1 / (l1 + l2), **TIGHT).fit(features(X), y)
    np.testing.assert_allclose(ours.predict(X), theirs.predict(features(X)), atol=1e-5)
    zeros = {
        name
        for name, value in Design(X).coefficients(np.append(0, theirs.coef_)).items()
        if not value
    }
    assert zeros and zeros == {k for k, v in ours.coefficients_.items() if not v and "(" not in k}


@pytest.mark.parametrize("loss", ["logistic", "softmax", "poisson"])
def test_an_elastic_net_meets_the_conditions_of_its_optimum(loss):
    X, y = table(loss)
    model = estimator(loss, l1=0.02, l2=0.01).fit(X, y).model_
    order = ["size", "age", "noise", "age?", *"abcdefgh"]
    matrix = pd.DataFrame(features(X), columns=["size", "age", "age?", "noise", *X.town.unique()])[
        order
    ]
    scores = matrix.to_numpy() @ model.weights[:, 1:].T + model.weights[:, 0]
    if loss == "softmax":
        slopes = np.exp(log_softmax(scores, axis=1)) - np.eye(3)[y]
    else:
        slopes = (np.exp(scores) if loss == "poisson" else 1 / (1 + np.exp(-scores))) - y[:, None]
    weights = model.weights[:, 1:]
    gradient, zero = slopes.T @ matrix.to_numpy() / len(y) + 0.01 * weights, weights == 0
    assert zero.any() and (np.abs(gradient[zero]) <= 0.02).all()
    np.testing.assert_allclose(gradient[~zero], -0.02 * np.sign(weights[~zero]), atol=1e-7)


@pytest.mark.parametrize("loss", LOSSES)
def test_a_large_table_stops_within_the_tolerance(loss, assume):
    X, y = table(loss, rows=60_000)
    best = estimator(loss).fit(X, y).summary_["objective"]
    assume(small_cells=0)
    order = np.argsort(y)
    model = estimator(loss, workers=3).fit(X.iloc[order], y[order])
    assert model.converged_ and model.summary_["objective"] == pytest.approx(best, rel=1e-4)
    assert model.summary_["loss"] == pytest.approx(model.evaluate(X, y)["loss"], rel=1e-5)


@pytest.mark.parametrize("loss", LOSSES)
def test_a_weight_of_two_is_a_repeated_row(loss, random):
    X, y = table(loss, rows=200)
    counts = random.integers(4, size=200)
    weighted = estimator(loss).fit(X, y, sample_weight=counts)
    repeated = estimator(loss).fit(X.loc[X.index.repeat(counts)], y.repeat(counts))
    assert weighted.summary_["objective"] == pytest.approx(repeated.summary_["objective"], rel=1e-5)
    found = weighted.evaluate(X, y, counts) | {"rows": 0}
    expected = weighted.evaluate(X.loc[X.index.repeat(counts)], y.repeat(counts)) | {"rows": 0}
    assert found == pytest.approx(expected)


@pytest.mark.parametrize("loss", ["squared", "huber", "quantile"])
@pytest.mark.parametrize(("factor", "shift"), [(1e-6, 0), (1e9, 0), (1, 1e9)])
def test_the_targets_unit_does_not_matter(loss, factor, shift):
    X, y = table(loss)
    expected = Regressor(loss=loss).fit(X, y).predict(X)
    found = (Regressor(loss=loss).fit(X, y * factor + shift).predict(X) - shift) / factor
    np.testing.assert_allclose(found, expected, atol=0.1 if loss == "quantile" else 1e-4)


@pytest.mark.parametrize("loss", LOSSES[:6])
def test_a_constant_target_gives_the_intercept_alone(loss):
    X, _ = table(loss)
    model = Regressor(loss=loss).fit(X, np.full(len(X), 7.0))
    assert model.converged_ and model.predict(X) == pytest.approx(7.0)


def test_an_exposure_is_an_offset_of_its_logarithm(random):
    X, y = table("poisson")
    years = random.uniform(0.1, 3, len(y))
    exposed = Regressor(loss="poisson", exposure="years", l2=0).fit(X.assign(years=years), y)
    offset = Regressor(loss="poisson", offset="log", l2=0).fit(X.assign(log=np.log(years)), y)
    predicted = exposed.predict(X.assign(years=years))
    np.testing.assert_allclose(predicted, offset.predict(X.assign(log=np.log(years))), rtol=1e-7)
    np.testing.assert_allclose(exposed.predict(X.assign(years=2 * years)), 2 * predicted)
    assert predicted.sum() == pytest.approx(y.sum())


def test_an_offset_is_added_to_the_score(random):
    X, y = table("squared")
    known = random.normal(1e5, 1e4, len(y))
    model = Regressor(offset="known").fit(X.assign(known=known), y + known)
    expected = Regressor().fit(X, y).predict(X) + known
    np.testing.assert_allclose(model.predict(X.assign(known=known)), expected)


@pytest.mark.parametrize(
    ("options", "value", "message"),
    [
        ({"loss": "poisson"}, -2, "row 3 .*zero or more, not -2; the squared loss"),
        ({"loss": "gamma"}, 0, "row 3 .*above zero, not 0; the tweedie"),
        ({"loss": "tweedie", "tweedie_power": 2}, 0, "gamma loss needs"),
        ({"loss": "poisson", "offset": "x0"}, 1, "row 4 .*365 is absurd as one"),
        ({"tweedie_power": 3}, 1, "from 1 to 2, not 3"),
        ({"l2": "big"}, 1, "auto or a number, not 'big'"),
        ({"l1": 0.1, "model": "fm"}, 1, "l1 needs the linear model"),
        ({"rank": 4}, 1, "for the model fm"),
    ],
)
def test_what_a_loss_cannot_take_is_named(options, value, message):
    with pytest.raises(TalwegError, match=message):
        Regressor(**options).fit([[1], [2], [3], [365]], [1, 2, value, 4])
