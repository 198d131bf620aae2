"""`talweg export`, and what every form refuses."""

import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from databases import in_duckdb
from exported import distance

from talweg import Regressor, TalwegError, load

FILES = ["model.sql", "model.onnx", "tariff.csv", "tariff.xlsx"]


def test_from_a_file_to_sql(talweg, tmp_path, profits):
    pq.write_table(rows := pa.table(profits), tmp_path / "sales.parquet")
    Regressor().fit(rows, "profit").save(tmp_path / "m.talweg")
    talweg("predict", "m.talweg", "sales.parquet", "--out", "predicted.parquet")
    done = talweg("export", "m.talweg", "--out", "m.sql", "--table", "sales", "--keep", "city")
    assert done.stdout == "Wrote m.sql\n"
    found = in_duckdb((tmp_path / "m.sql").read_text("utf-8"), rows, "sales")
    assert found["city"].to_pylist() == rows["city"].to_pylist()
    assert (
        distance(found.drop_columns("city"), pq.read_table(tmp_path / "predicted.parquet")) < 1e-11
    )
    assert "'mysql'" in talweg(
        "export", "m.talweg", "--out", "x.sql", "--dialect", "mysql", fails=True
    )


@pytest.mark.parametrize("name", FILES)
def test_what_no_form_can_hold_is_named(tmp_path, profits, stored, assume, name):
    assume(most_levels=4)
    with pytest.warns():
        hashed = Regressor().fit(profits.assign(city=list("abcde") * 80), "profit")
    (path := tmp_path / name).write_text("earlier")
    with pytest.raises(TalwegError, match="cannot hold the hashed buckets of 'city'"):
        hashed.export(path)
    with pytest.raises(TalwegError, match="cannot hold sparse features"):
        load(stored / "format-3-sparse.model").export(path)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "earlier"


@pytest.mark.parametrize(
    ("name", "options", "problem"),
    [
        ("model.pmml", {}, "must end in .sql, .onnx, .xlsx or .csv"),
        ("model.onnx", {"keep": ["age"]}, "only SQL has"),
        ("model.sql", {"keep": ["prediction"]}, "'prediction' cannot be kept"),
        ("model.sql", {"keep": ["AGE"]}, "cannot tell the names 'age', 'AGE' apart"),
        ("model.sql", {"table": "a..b"}, "cannot hold the name ''"),
        ("model.sql", {"table": "${x}", "dialect": "spark"}, "cannot hold the name"),
        ("nowhere/model.sql", {}, "there is no folder"),
    ],
)
def test_bad_options(tmp_path, profits, name, options, problem):
    with pytest.raises(TalwegError, match=problem):
        Regressor().fit(profits, "profit").export(tmp_path / name, **options)
    assert not any(tmp_path.iterdir())


def test_onnx_is_an_extra(tmp_path, profits, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(TalwegError, match='pip install "onnx'):
        Regressor().fit(profits, "profit").export(tmp_path / "model.onnx")
