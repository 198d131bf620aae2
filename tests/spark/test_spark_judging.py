"""Held-out figures and standard errors on Spark equal the local ones."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from talweg import Regressor
from talweg.spark import Classifier as ClassifierStage
from talweg.spark import Regressor as Stage

pytestmark = [pytest.mark.xdist_group("spark"), pytest.mark.filterwarnings("ignore")]


@pytest.fixture
def panel(random):
    shop, x = random.integers(60, size=6_000), random.normal(size=6_000)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(9, size=6_000), "D")
    table = pd.DataFrame({"shop": shop.astype(str), "day": days, "x": x + shop / 30})
    return table.assign(town=shop // 3, y=x + np.sin(shop) + random.normal(size=6_000))


@pytest.mark.parametrize("exchange", ["jobs", "server"])
def test_folds_in_time_and_clustered_errors(spark, panel, exchange):
    options = {"cv": 2, "split_by": "day", "cluster": "town", "ignore": "town", "workers": 2}
    fitted = Regressor(**options, exchange=exchange).fit(
        spark.createDataFrame(pa.table(panel)), "y"
    )
    local = Regressor(**options).fit(panel, "y")
    for key in ("rows", "loss", "constant_loss", "mae"):
        found, expected = (model.summary_["held_out"][key] for model in (fitted, local))
        assert found == pytest.approx(expected, rel=1e-3)
    errors = (pd.Series(model.standard_errors_, dtype=float) for model in (fitted, local))
    pd.testing.assert_series_equal(*errors, rtol=1e-5)
    assert fitted.standard_errors_["x"] > 0
    bounds = (model.predict(panel[:9], interval=0.9) for model in (fitted, local))
    np.testing.assert_allclose(*bounds, atol=0.02)


def test_a_stage_groups_by_columns_that_are_no_features(spark, panel):
    frame = spark.createDataFrame(pa.table(panel))
    model = Stage(labelCol="y", featuresCols=["x"], cluster="shop", split_by="town").fit(frame)
    local = Regressor(ignore=["shop", "day", "town"], cluster="shop", split_by="town").fit(
        panel, "y"
    )
    assert model.standardErrors == pytest.approx(local.standard_errors_)
    assert model.summary["held_out"] == pytest.approx(local.summary_["held_out"])


def test_a_stage_takes_a_threshold(spark, panel):
    frame = spark.createDataFrame(pa.table(panel.assign(y=1 * (panel.y > 0))))
    scored = ClassifierStage(labelCol="y", threshold=0.8).fit(frame).transform(frame).toPandas()
    assert (scored.prediction == [each[1] > 0.8 for each in scored.probability]).all()
