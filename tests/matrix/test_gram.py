"""The exact Gram product against dense algebra."""

import numpy as np
import pytest

from talweg.matrix.gram import add_gram
from talweg.matrix.rows import Shard
from talweg.options import Options
from talweg.preparing.local import prepare
from talweg.runtime.progress import no_progress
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


@pytest.mark.parametrize("first", [0, 5, 200])
def test_gram(first, shard, random):
    (shard, X), factors, numbers = shard, random.random(350), shard[0].rows.number_columns
    diagonal, block = np.zeros((1, 100)), np.zeros((1, 100, first + 100))
    dense = 1 + len(numbers) + np.count_nonzero(numbers[:, 1])
    add_gram(shard.rows, np.arange(50, 400), factors[None], dense, float, diagonal, block, first)
    expected = (X[50:].T * factors @ X[50:])[first : first + 100, : first + 100]
    np.testing.assert_allclose(*(np.tril(x, first - 1) for x in (block[0], expected)), atol=1e-10)
    np.testing.assert_allclose(diagonal[0], expected.diagonal(first))
