"""Explanations and reports on Spark are those of this machine."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from planted import planted
from report_pages import Page

from talweg import Regressor

pytestmark = [pytest.mark.xdist_group("spark"), pytest.mark.filterwarnings("ignore")]


def test_a_fit_on_spark_explains_and_reports_as_here(spark, tmp_path):
    table = planted(3000).assign(id=range(3000))
    frame = spark.createDataFrame(pa.table(table)).repartition(3)
    first, second = table.select_dtypes("number").columns[:2]
    model = Regressor(ignore="id", cross=f"{first}:{second}", workers=2).fit(frame, "y")
    found = model.explain(frame, keep="id").sort_by("id").to_pandas()
    pd.testing.assert_frame_equal(found, model.explain(table, keep="id"))
    np.testing.assert_allclose(found.iloc[:, 2:].mean(), 0, atol=1e-6)
    table.to_parquet(tmp_path / "t.parquet")
    other, texts = Regressor(ignore=["id", first]).fit(table, "y"), []
    for rows, master in ((table, None), (frame, None), (tmp_path / "t.parquet", "auto")):
        model.set_params(spark=master).report(tmp_path / "r.html", rows, against=other)
        text = Page((tmp_path / "r.html").read_text("utf-8")).text
        texts.append(re.findall(r"This model's mean .*? Double lift|Prediction stable.*?%", text))
    assert len(texts[0]) == 2 and texts[0] == texts[1] == texts[2]
    model.report(tmp_path / "r.html", frame.drop("y"))
    assert "There are no targets" in (tmp_path / "r.html").read_text("utf-8")
