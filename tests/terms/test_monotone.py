"""Directions in the linear model, against scipy's bounded solvers and isotonic regression."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import lsq_linear, minimize
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import ElasticNet

from talweg import Classifier, Regressor, TalwegError, TalwegWarning, load
from talweg.solvers.checkpoint import Checkpoint

pytestmark = pytest.mark.filterwarnings("ignore::talweg.TalwegWarning")

EDGES = [-9, -1, -0.5, 0, 0.5, 1, 5, 6]  # No row is in the first band, nor in the last two.
TERMS = {
    "spline": ["curved", "day"],
    "bands": {"cut": EDGES},
    "cross": ["straight:shop", "shop:curved", "day:shop", "free:free"],
}
DIRECTED = ["straight", "curved", "cut", "day"]
LOSSES = ["squared", "logistic", "poisson", "negative-binomial", "gamma", "tweedie", "huber"]


def waves(random, loss="squared", rows=600):
    """Each effect goes up and down, and differs by shop."""
    cells = random.normal(size=(rows, 5)) + 0.5 * random.normal(size=(rows, 1))
    cells, shops = cells.clip(-4, 4), random.integers(4, size=rows)
    score = np.sin(2 * cells + random.normal(size=5)).sum(axis=1) / 3
    score += (cells * random.normal(size=(4, 5))[shops]).sum(axis=1) / 4
    cells[random.random(cells.shape) < 0.05] = np.nan
    frame = pd.DataFrame(cells, columns=[*DIRECTED, "free"])
    frame = frame.assign(day=as_days(frame.day), shop=np.array(list("abcd"))[shops])
    if loss == "logistic":
        return frame, 1 * (random.random(rows) < expit(2 * score))
    if loss in ("poisson", "negative-binomial", "tweedie"):
        return frame, random.poisson(np.exp(score))
    noisy = score + random.normal(size=rows) / 3
    return frame, np.exp(noisy) if loss == "gamma" else noisy


def as_days(values):
    return pd.Timestamp("2024-01-01") + pd.to_timedelta(np.round(100 * values), "D")


def assert_monotone(model, frame, directions):
    """With no tolerance, far beyond the range, and beside unseen levels and extreme cells."""
    grid = np.unique([-300, *EDGES, *np.linspace(-5, 5, 201), 300])
    others = frame.head(12).assign(shop=[*"abcd", "new", None] * 2, free=np.linspace(-99, 99, 12))
    rows = others.loc[others.index.repeat(len(grid))]
    score = model.decision_function if isinstance(model, Classifier) else model.predict
    for name, direction in directions.items():
        cells = np.tile(as_days(grid) if name == "day" else grid, len(others))
        scores = score(rows.assign(**{name: cells})).reshape(len(others), -1)
        assert (direction * np.diff(scores)).min() >= 0, name


def flags(directions):
    ways = {"increasing": 1, "decreasing": -1}
    return {flag: [x for x in directions if directions[x] == way] for flag, way in ways.items()}


@pytest.mark.parametrize("loss", [*LOSSES, "quantile"])
@pytest.mark.parametrize("penalty", [{}, {"l2": 0}, {"l1": 0.003, "l2": 1e-4}], ids=str)
def test_no_row_goes_against_a_direction(loss, penalty):
    random = np.random.default_rng([*loss.encode(), len(penalty)])
    frame, y = waves(random, loss)
    directions = dict(zip(DIRECTED, random.choice([1, -1], 4), strict=True))
    estimator = Classifier if loss == "logistic" else Regressor
    model = estimator(loss=loss, **TERMS, **flags(directions), **penalty).fit(frame, y)
    assert model.converged_
    assert_monotone(model, frame, directions)


def standardised(random, rows=500):
    X = random.normal(size=(rows, 6)) + random.normal(size=(rows, 1))
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    return X, X @ [1, -1, 0.5, -0.5, 0.3, -0.3]


@pytest.mark.parametrize("is_large", [False, True])
def test_straight_lines_reach_the_bounded_optimum(random, assume, is_large):
    X, score = standardised(random)
    y, design = 1 * (random.random(500) < expit(score)), np.c_[np.ones(500), X]

    def objective(weights):
        scores, pull = design @ weights, 0.01 * np.append(0, weights[1:])
        value = np.mean(np.logaddexp(0, scores) - y * scores) + pull @ weights / 2
        return value, design.T @ (expit(scores) - y) / 500 + pull

    bounds = [(None, None), *[(0, None)] * 2, *[(None, 0)] * 2, *[(None, None)] * 2]
    best = minimize(objective, np.zeros(7), method="SLSQP", jac=True, bounds=bounds, tol=1e-15).x
    if is_large:
        assume(small_cells=0, spare_cells=0, rows_for_rounds=0)
    model = Classifier(increasing=["x0", "x1"], decreasing=["x2", "x3"], l2=0.01).fit(X, y)
    assert model.converged_ and not model.coef_[0, 1:3].any()
    np.testing.assert_allclose(model.coef_[0], best[1:], atol=1e-3 if is_large else 1e-6)


def test_with_l1_it_is_the_positive_elastic_net(random):
    X, score = standardised(random)
    y = score + random.normal(size=500)
    model = Regressor(increasing=[f"x{at}" for at in range(6)], l1=0.02, l2=0.02).fit(X, y)
    expected = ElasticNet(0.04, positive=True, tol=1e-12).fit(X, y)
    np.testing.assert_allclose(model.coef_, expected.coef_, atol=1e-7)


@pytest.mark.parametrize("term", [{"spline": "x"}, {"bands": {"x": list(range(1, 10))}}], ids=str)
@pytest.mark.parametrize("direction", [1, -1])
def test_a_knot_or_band_for_each_value_is_isotonic_regression(random, term, direction):
    x, weights = random.integers(10, size=400), random.uniform(1, 3, 400)
    y = direction * x / 4 + np.sin(1.5 * x) + random.normal(size=400)
    frame = pd.DataFrame({"x": x})
    model = Regressor(l2=0, **term, **flags({"x": direction})).fit(frame, y, sample_weight=weights)
    expected = IsotonicRegression(increasing=direction > 0).fit(x, y, weights).predict(x)
    assert model.converged_ and 3 < len(set(expected)) < 10
    np.testing.assert_allclose(model.predict(frame), expected, atol=1e-6)


def test_each_level_may_have_any_slope_of_that_sign(random):
    x, shops = random.normal(size=400), np.eye(4)[random.integers(4, size=400)]
    y = x * (shops @ [2, 0.5, -1, 0.1]) + random.normal(size=400)
    design = np.c_[shops, shops * x[:, None]]
    best = lsq_linear(design, y, ([-np.inf] * 4 + [0] * 4, np.inf), "bvls").x
    frame = pd.DataFrame({"x": x, "shop": np.array(list("abcd"))[shops.argmax(axis=1)]})
    model = Regressor(increasing="x", cross="x:shop", l2=0).fit(frame, y)
    np.testing.assert_allclose(model.predict(frame), design @ best, atol=1e-6)


@pytest.fixture(scope="module")
def fit():
    frame, y = waves(np.random.default_rng(3), "poisson")
    options = {"loss": "poisson", "l2": 0.01, **TERMS, "increasing": DIRECTED}
    return frame, y, options, Regressor(**options).fit(frame, y)


@pytest.mark.parametrize("way", [{"memory": "20KB"}, {"workers": 2, "epochs": 2}], ids=str)
def test_every_way_ends_at_one_optimum(fit, way):
    frame, y, options, expected = fit
    model = Regressor(**options, **way).fit(frame, y)
    np.testing.assert_allclose(model.predict(frame), expected.predict(frame), rtol=1e-4)
    assert_monotone(model, frame, dict.fromkeys(DIRECTED, 1))


@pytest.mark.parametrize(
    "before", [{}, {"increasing": ()}, {"increasing": (), "decreasing": "cut"}]
)
def test_a_warm_start_ends_there_too(fit, before):
    frame, y, options, expected = fit
    earlier = Regressor(**options | before).fit(frame[:400], y[:400])
    model = Regressor(**options, warm_start=earlier.model_).fit(frame, y)
    np.testing.assert_allclose(model.predict(frame), expected.predict(frame), rtol=1e-5)


def test_an_interrupted_fit_resumes(fit, tmp_path, monkeypatch):
    (frame, y, options, expected), keep = fit, Checkpoint.keep

    def interrupted(self, stage, **arrays):
        keep(self, stage, **arrays)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoint, "keep", interrupted)
        Regressor(**options, checkpoint=tmp_path).fit(frame, y)
    model = Regressor(**options, checkpoint=tmp_path).fit(frame, y)
    assert model.model_.summary.resumed
    np.testing.assert_allclose(model.predict(frame), expected.predict(frame), rtol=1e-5)


def test_the_model_is_stored_shown_and_scores_a_row_alone(fit, talweg, tmp_path):
    frame, y, _, model = fit
    model.save(tmp_path / "m")
    again = load(tmp_path / "m")
    alone = [again.predict(row)[0] for row in frame[:40].to_dict("records")]
    np.testing.assert_allclose(alone, model.predict(frame[:40]), rtol=1e-12)
    effects = [value for name, value in again.coefficients_.items() if name.startswith("cut=[")]
    assert len(effects) == 6 and effects == sorted(effects) and effects[0] < effects[-1]
    assert "cut=[0, 0.5)" in talweg("show", "m").stdout
    frame.assign(**{model.model_.target.name: y}).to_parquet(tmp_path / "t.parquet")
    talweg("report", "m", "t.parquet", "--out", "r.html")
    assert "cut into 9 bands" in (tmp_path / "r.html").read_text()


def test_an_empty_band_scores_as_a_neighbour_and_a_first_gap_as_the_average_row():
    frame = pd.DataFrame({"x": [1.0, 3.0, 3.0, 3.0] * 5})
    with pytest.warns(TalwegWarning, match="will score as a neighbouring band"):
        model = Regressor(increasing="x", bands="x=1,2,3,4", l2=0).fit(frame, frame.x)
    predicted = model.predict(pd.DataFrame({"x": [0, 1, 2, 3, 4, None]}))
    assert predicted == pytest.approx([1, 1, 1, 3, 3, 2.5])


def test_rows_in_a_single_band_give_a_constant():
    frame = pd.DataFrame({"x": np.arange(20.0)})
    model = Regressor(increasing="x", bands="x=50").fit(frame, frame.x)
    assert model.predict(pd.DataFrame({"x": [0, 60]})) == pytest.approx([9.5, 9.5])


def test_a_bound_that_holds_a_weight_back_starts_no_search(random, monkeypatch):
    monkeypatch.setattr("talweg.training.train.l2_factor", lambda *_: pytest.fail("it searched"))
    frame = pd.DataFrame({"x": random.normal(size=20_000)})
    y = np.sin(2 * frame.x) + frame.x / 2 + random.normal(size=20_000)
    assert Regressor(increasing="x", spline="x").fit(frame, y).converged_


def test_separated_classes_have_an_optimum_only_if_the_direction_stops_them():
    frame = pd.DataFrame({"x": np.arange(40.0), "shop": list("ab") * 20})
    assert Classifier(decreasing="x", l2=0).fit(frame, frame.x > 19).converged_
    with pytest.warns(ConvergenceWarning), pytest.warns(TalwegWarning, match="no optimum"):
        assert not Classifier(increasing="x", l2=0).fit(frame, frame.x > 19).converged_


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"increasing": "city"}, "only numbers can have a direction, and 'city' is a category"),
        ({"increasing": "age", "categorical": "age"}, "'age' is a category"),
        ({"decreasing": "age", "cross": "price:age"}, "'age' in the cross 'price:age'.*additive"),
        ({"increasing": "age", "cross": "age:age"}, "'age' in the cross 'age:age'.*additive"),
        ({"increasing": "age", "method": "sync-sgd"}, "need the method auto"),
    ],
)
def test_what_cannot_hold_is_refused(profits, options, message):
    with pytest.raises(TalwegError, match=message):
        Regressor(**options).fit(profits, "profit")


def test_softmax_is_refused(profits):
    with pytest.raises(TalwegError, match="softmax has one for each class"):
        Classifier(increasing="age").fit(profits, "city")


def test_a_column_that_was_left_out_gets_a_note(profits):
    with pytest.warns(TalwegWarning, match="'one' does not get a direction, as it was left out"):
        Regressor(increasing="one").fit(profits.assign(one=1), "profit")
