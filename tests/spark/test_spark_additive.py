"""An additive fit on Spark ends at the local one's loss, in a few passes."""

import numpy as np
import pyarrow as pa
import pytest
from planted import planted

from talweg import Regressor
from talweg.spark import Regressor as Stage

pytestmark = [pytest.mark.xdist_group("spark"), pytest.mark.filterwarnings("ignore")]


@pytest.mark.parametrize("exchange", ["jobs", "server"])
def test_either_exchange_gives_the_local_model(spark, assume, exchange):
    assume(sample_cells=60_000)
    table, later = planted(20_000), planted(500, seed=1)
    options = {"model": "additive", "workers": 2, "increasing": "step"}
    frame = spark.createDataFrame(pa.table(table.sort_values("y")))
    fitted = Regressor(**options, exchange=exchange).fit(frame, "y")
    local = Regressor(**options).fit(table, "y")
    assert fitted.converged_
    assert fitted.summary_["rounds"] < 12
    assert fitted.summary_["loss"] == pytest.approx(local.summary_["loss"], rel=1e-3)
    assert np.std(fitted.predict(later) - local.predict(later)) < 0.02


def test_a_stage_fits_it_in_one_task_and_scores_as_the_estimator(spark):
    table = planted(3000)
    frame = spark.createDataFrame(pa.table(table))
    scored = Stage(labelCol="y", model="additive", pairs=1).fit(frame).transform(frame).toPandas()
    expected = Regressor(model="additive", pairs=1).fit(table, "y").predict(scored)
    assert np.std(scored.prediction - expected) < 0.01
