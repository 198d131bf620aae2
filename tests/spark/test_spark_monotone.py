"""Directions hold on Spark as they do on one machine."""

import numpy as np
import pyarrow as pa
import pytest
from shops import assert_same_optimum, shops

from talweg import Regressor

pytestmark = [pytest.mark.xdist_group("spark"), pytest.mark.filterwarnings("ignore")]


def test_ramps_steps_and_slopes_reach_the_local_optimum(spark, tmp_path):
    """A checkpoint keeps so small a table from being fitted in one task."""
    table = shops()
    table["profit"] += 300 * np.sin(table.change.fillna(0))
    table["unit.price"] = table["unit.price"].round(-2)
    options = {"spline": "unit.price", "cross": "unit.price:city", "bands": "change=-4,-2,0,2,4"}
    options |= {"increasing": "unit.price", "decreasing": "change", "l2": 0.001, "workers": 2}
    frame = spark.createDataFrame(pa.table(table)).repartition(3)
    fitted = Regressor(**options, checkpoint=tmp_path).fit(frame, "profit")
    assert_same_optimum(fitted, Regressor(**options).fit(table, "profit"))
    rows = table.iloc[[0] * 100].assign(change=np.linspace(-9, 9, 100))
    assert np.diff(fitted.predict(rows)).max() == 0
