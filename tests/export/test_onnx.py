"""Exported ONNX against `predict`, in onnxruntime."""

import numpy as np
import onnx
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from databases import in_onnx, onnx_session
from exported import CASES, ZONE, distance, fitted, later_rows, predicted, with_network
from pyarrow import csv

from talweg import Regressor, TalwegError, load

pytestmark = pytest.mark.xdist_group("export")


@pytest.mark.parametrize("case", CASES)
def test_it_equals_predict(tmp_path, case):
    model, rows = fitted(case), later_rows()
    # ONNX knows the usual spellings of a level, and this is not one.
    rows = rows.filter(pc.not_equal(rows["a.grade"], "0020").fill_null(True))
    model.export(path := tmp_path / "model.onnx")
    onnx.checker.check_model(path, full_check=True)
    found = in_onnx(path, rows, model.time_zone or ZONE)
    assert distance(found, predicted(model, rows)) < 1e-9


@pytest.mark.parametrize("name", ["2-fm", "2-poisson", "3-fm"])
def test_stored_models(tmp_path, stored, name):
    model, rows = (
        load(stored / f"format-{name}.model"),
        csv.read_csv(stored / f"format-{name[0]}.csv"),
    )
    model.export(path := tmp_path / "model.onnx")
    zones = {number.parsing.time_zone for number in model.model_.encoder.numbers} - {None}
    assert (
        distance(in_onnx(path, rows, zones.pop() if zones else "UTC"), predicted(model, rows))
        < 1e-9
    )


def test_missing_text_and_no_rows(tmp_path):
    rows = pa.table({"plan": ["a", "b", None] * 9, "y": [1.0, 2.0, 7.0] * 9})
    (model := Regressor(l2=1e-6).fit(rows, "y")).export(path := tmp_path / "model.onnx")
    session = onnx_session(path)
    for cells in ([None, np.nan, "", "(missing)", "NA"], [""], ["  "], []):
        [found] = session.run(None, {"plan": np.array(cells, object).reshape(-1, 1)})
        assert found.tolist() == [[pytest.approx(model.predict(rows)[2])]] * len(cells)


def test_an_input_cannot_have_an_outputs_name(tmp_path):
    model = Regressor().fit(pa.table({"prediction": [1.0, 2.0, 4.0], "y": [1.0, 3.0, 4.0]}), "y")
    with pytest.raises(TalwegError, match="an input named 'prediction'"):
        model.export(tmp_path / "model.onnx")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("case", ["additive", "additive classes"])
def test_a_network_equals_predict_and_other_forms_refuse_it(tmp_path, case):
    model, rows = with_network(case), later_rows()
    rows = rows.filter(pc.not_equal(rows["a.grade"], "0020").fill_null(True))
    model.export(path := tmp_path / "model.onnx")
    onnx.checker.check_model(path, full_check=True)
    assert distance(in_onnx(path, rows, ZONE), predicted(model, rows)) < 1e-9
    assert model.model_.family.last[:-1].any()
    for name in ("model.sql", "model.csv"):
        with pytest.raises(TalwegError, match=r"cannot hold a (network|neural)"):
            model.export(tmp_path / name)
