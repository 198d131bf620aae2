from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from talweg import Classifier, Regressor, TalwegWarning, load
from talweg.families.fm import FactorizationMachine
from talweg.losses.registry import LOSSES
from talweg.options import Options
from talweg.preparing.local import prepare
from talweg.runtime.progress import no_progress
from talweg.solvers.passes import SUMS, PassSpec, TargetTransform
from talweg.sources.frames import as_frame, frame_source
from talweg.sources.parts import Dataset
from talweg.tables.table import Table


@pytest.fixture
def ratings(random):
    """Three planted factors, and noise with a variance of 0.09."""
    users, items = random.integers(200, size=20_000), random.integers(150, size=20_000)
    truth = (random.normal(size=(200, 3))[users] * random.normal(size=(150, 3))[items]).sum(axis=1)
    frame = pd.DataFrame({"user": users, "item": items}).astype("category")
    frame["stars"] = 3 + truth / 3**0.5 + 0.3 * random.normal(size=20_000)
    return frame[:16_000], frame[16_000:]


def test_planted_structure_is_recovered_and_stored(ratings, tmp_path):
    train, test = ratings
    model = Regressor(model="fm").fit(train, "stars")
    assert model.evaluate(test)["loss"] < 0.115 and model.summary_["held_out_loss"] < 0.125
    assert model.summary_["loss"] == pytest.approx(model.evaluate(train)["loss"])
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(load(tmp_path / "model").predict(test), model.predict(test))
    again = Regressor(model="fm").fit(train, "stars")
    np.testing.assert_array_equal(again.predict(test), model.predict(test))


def test_without_interactions_the_model_is_the_linear_one(profits):
    with pytest.warns(TalwegWarning, match="so the model is linear"):
        model = Regressor(model="fm").fit(profits, "profit")
    assert model.coefficients_ == pytest.approx(Regressor().fit(profits, "profit").coefficients_)


def test_a_score_is_the_sum_over_pairs(random):
    X = random.normal(size=(2000, 5)) * (random.random((2000, 5)) < 0.7)
    y = 100 * X[:, 0] * X[:, 1] + random.normal(size=2000)
    model = Regressor(model="fm").fit(sparse.csr_array(X), y)
    linear, factors = (
        model.model_.weights[0],
        model.model_.family.blocks(model.model_.parameters)["factors"][0, 1:],
    )
    pairs = sum(factors[i] @ factors[j] * X[:, i] * X[:, j] for i, j in combinations(range(5), 2))
    np.testing.assert_allclose(model.predict(X), linear[0] + X @ linear[1:] + pairs, atol=1e-9)
    assert model.score(X, y) > 0.99


def test_softmax_learns_classes_that_no_line_separates(random):
    X = random.normal(size=(4000, 2))
    y = np.digitize(X[:, 0] * X[:, 1], [-0.3, 0.3])
    assert Classifier(model="fm", rank=3).fit(X[:3000], y[:3000]).score(X[3000:], y[3000:]) > 0.9


def test_the_gradient_matches_finite_differences(sales, random):
    frame = sales.assign(y=random.integers(3, size=len(sales)))
    dataset = Dataset.of(Table([frame_source(as_frame(frame))]))
    with prepare(dataset, "y", Options(cross=["age:city"], labelled=True), no_progress) as prepared:
        family = FactorizationMachine(prepared.encoder.width, outputs=3, rank=3)
        spec = PassSpec(LOSSES["softmax"], family, TargetTransform((0.0, 0.0)))

        def sums(weights):
            return prepared.engine.total(lambda shard: spec.sums(weights, True, shard))

        weights, step = random.normal(0, 0.2, family.size), random.normal(0, 1e-6, family.size)
        change = (sums(weights + step)[-SUMS] - sums(weights - step)[-SUMS]) / 2
        assert sums(weights)[:-SUMS] @ step == pytest.approx(change, rel=1e-6)


@pytest.mark.filterwarnings("ignore::talweg.TalwegWarning")
def test_it_stops_on_the_users_validation_rows_and_starts_warm(ratings):
    train, test = ratings
    model = Regressor(model="fm", validation=test).fit(train[train.user != 7], "stars")
    assert model.summary_["held_out_loss"] < 0.2
    cold, warm = (
        Regressor(model="fm", epochs=1, warm_start=start).fit(train, "stars").evaluate(test)["loss"]
        for start in (None, model)
    )
    assert warm < 0.15 < cold


def test_a_gain_is_kept_under_heavy_tails():
    for seed in range(4):
        random = np.random.default_rng(seed)
        X = random.lognormal(size=(10_000, 2))
        y = X.prod(axis=1) + random.normal(size=10_000)
        assert Regressor(model="fm").fit(X, y).summary_["loss"] < 1.2


@pytest.mark.parametrize("size", [0.1, 100])
def test_the_scale_of_sparse_columns_hardly_matters(size, ratings, random):
    frame = pd.concat(ratings)
    ids = pd.get_dummies(frame[["user", "item"]]).to_numpy() * size
    X, y = sparse.csr_array(np.c_[ids, random.uniform(18, 80, len(ids))]), frame.stars.to_numpy()
    model = Regressor(model="fm").fit(X[:16_000], y[:16_000])
    assert model.evaluate(X[16_000:], y[16_000:])["loss"] < 0.15


def test_a_constant_target_has_no_factors(profits):
    model = Regressor(model="fm").fit(profits.assign(profit=3.0), "profit")
    assert model.summary_["rank"] == 0 and (model.predict(profits) == 3).all()


def test_a_target_without_noise_does_not_take_every_cycle(random):
    X = random.normal(size=(3000, 18))
    model = Regressor(model="fm").fit(X, X[:, 0] * X[:, 1])
    assert model.converged_ and model.summary_["loss"] < 1e-4 and model.summary_["epochs"] < 200


@pytest.mark.filterwarnings("ignore::talweg.TalwegWarning")
@pytest.mark.parametrize("seed", range(4))
def test_long_tails_under_a_log_link_cost_nothing_against_the_linear_model(seed):
    random = np.random.default_rng(seed)
    X = random.lognormal(0, 1.5, (8000, 4))
    y = random.poisson(5 * np.sqrt((1 + X[:, 0]) / (1 + X[:, 1])))
    new = (X[:2000].max(axis=0) >= X).all(axis=1) & (np.arange(8000) >= 2000)
    models = (Regressor(loss="poisson", model=x).fit(X[:2000], y[:2000]) for x in ("fm", "linear"))
    fm, linear = (model.evaluate(X[new], y[new])["loss"] for model in models)
    assert fm < 1.02 * linear


def test_columns_that_are_nearly_always_blank_add_little_noise(random):
    X = np.hstack([random.normal(size=(12_000, 8)), random.random((12_000, 20)) < 0.001])
    y = X[:, 0] * X[:, 1] + 0.3 * random.normal(size=len(X))
    fitted = Regressor(model="fm").fit(X[:2_000], y[:2_000])
    assert fitted.summary_["model"] == "fm"
    assert np.mean(np.square(fitted.predict(X[2_000:]) - y[2_000:])) < 1.25 * 0.3**2
