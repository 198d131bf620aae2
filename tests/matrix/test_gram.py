"""The exact Gram product, and the information that it gives, against dense algebra."""

from functools import partial

import numpy as np
import pytest
import statsmodels.api as sm

from talweg.losses.registry import LOSSES
from talweg.matrix.gram import gram
from talweg.matrix.rows import Shard
from talweg.options import Options
from talweg.preparing.local import prepare
from talweg.runtime.progress import no_progress
from talweg.solvers.passes import PassSpec, TargetTransform
from talweg.solvers.predictor import Predictor
from talweg.sources.frames import as_frame, frame_source
from talweg.sources.parts import Dataset
from talweg.tables.table import Table


@pytest.fixture
def shard(profits, random):
    """Rows with every layout of a feature, and their design matrix."""
    frame = profits.assign(profit=profits.profit.abs() / 100, user=np.arange(400) % 300)
    options = Options(cross=["age:city", "city:plan"], spline="price", categorical="user")
    dataset = Dataset.of(Table([frame_source(as_frame(frame))]))
    with prepare(dataset, "profit", options, no_progress) as prepared:
        shards: list[Shard] = []
        prepared.engine.total(lambda own: shards.append(own) or np.zeros(1))
    width, shard = prepared.encoder.width, shards[0]._replace(start=0, stop=400)
    columns = np.empty((width, 400))
    Predictor(width, width).score(shard.rows, 0, 400, np.eye(width).ravel(), columns)
    return shard, columns.T


def test_gram(shard, random):
    (shard, X), factors = shard, random.random(350)
    found = gram(X.shape[1], shard._replace(start=50), factors)
    np.testing.assert_allclose(found, X[50:].T * factors @ X[50:], atol=1e-10)


@pytest.mark.parametrize(
    ("loss", "parameter", "family"),
    [
        ("poisson", 0.0, sm.families.Poisson),
        ("gamma", 0.0, partial(sm.families.Gamma, sm.families.links.Log())),
        ("tweedie", 1.4, partial(sm.families.Tweedie, var_power=1.4)),
        ("negative-binomial", 0.7, partial(sm.families.NegativeBinomial, alpha=0.7)),
    ],
)
def test_the_information_is_statsmodels_observed_one(loss, parameter, family, shard, random):
    shard, X = shard
    spec = PassSpec(LOSSES[loss], Predictor(X.shape[1]), TargetTransform((parameter, 0.0)))
    weights = random.normal(0, 0.1, X.shape[1])
    expected = -sm.GLM(shard.targets, X, family()).hessian(weights, scale=1.0, observed=True)
    np.testing.assert_allclose(spec.information(weights, shard), expected.ravel(), atol=1e-8)
