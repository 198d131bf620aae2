"""`--spark` on the command line: over Spark Connect, and without what Spark needs."""

import os
import socket
import subprocess
import sys

import pandas as pd
import pytest
from shops import assert_same_optimum, shops

import talweg as package

pytestmark = [pytest.mark.xdist_group("spark"), pytest.mark.filterwarnings("ignore")]
TABLE = shops()
FIT = ("fit", "shops", "--target", "profit", "--out", "model", "--l2", "0.001")


@pytest.fixture
def folder(tmp_path):
    """The larger file is the later, and Spark's reader would take it first."""
    (tmp_path / "shops").mkdir()
    TABLE[:500].to_parquet(tmp_path / "shops" / "a.parquet", index=False)
    TABLE[500:].to_parquet(tmp_path / "shops" / "b.parquet", index=False, row_group_size=700)
    return tmp_path / "shops"


def without_pyspark(folder, *arguments):
    hiding = "import sys; sys.modules['pyspark'] = None; from talweg.__main__ import main; main()"
    command = [sys.executable, "-c", hiding, *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize("place", ["", "--workers 2", "--workers 2 --exchange server"])
def test_a_fit_over_connect_scores_without_spark(talweg, connect_address, folder, place):
    address = f"{connect_address}/;user_id=private-name"
    assert not talweg(*FIT, "--spark", address, *place.split()).stderr
    model = folder.parent / "model"
    assert_same_optimum(package.load(model), package.Regressor(l2=0.001).fit(TABLE, "profit"))
    assert b"private-name" not in model.read_bytes()
    if not place:
        assert "3,000" in without_pyspark(folder.parent, "evaluate", "model", "shops").stdout


def test_predict_and_evaluate_keep_the_rows_and_their_order(talweg, connect_address, folder):
    local = package.Regressor(l2=0.001).fit(TABLE[TABLE.city != "Lima"], "profit")
    local.save(folder.parent / "model")
    for data in (folder, folder.as_uri()):
        output = ("--out", "out.parquet", "--keep", "profit")
        done = talweg("predict", "model", data, *output, "--spark", connect_address)
        written = pd.read_parquet(folder.parent / "out.parquet")
        assert written.profit.tolist() == TABLE.profit.tolist()
        assert written.prediction.tolist() == pytest.approx(local.predict(TABLE))
        assert f"{(TABLE.city == 'Lima').sum()} cells with a level unseen" in done.stderr
    metrics = talweg("evaluate", "model", folder, "--spark", connect_address, "--json")
    assert metrics["unseen"] == {"city": (TABLE.city == "Lima").sum()}
    for name, value in local.evaluate(TABLE).items():
        assert metrics[name] == pytest.approx(value)


def test_an_error_on_an_executor_is_one_line(talweg, connect_address, folder):
    TABLE.assign(profit=float("inf")).to_parquet(folder / "c.parquet", index=False)
    line = talweg(*FIT, "--spark", connect_address, fails=True)
    assert line.startswith("talweg: error: column 'profit', row 1 of ") and "c.parquet" in line
    assert not (folder.parent / "model").exists()


def test_what_is_missing_is_named_in_one_line(talweg, folder):
    [line] = without_pyspark(folder.parent, *FIT, "--spark", "local").stderr.splitlines()
    assert 'pip install "pyspark>=3.5' in line
    no_java = os.environ | {"JAVA_HOME": str(folder)}
    assert "install Java 17" in talweg(*FIT, "--spark", "local", fails=True, env=no_java)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"sc://127.0.0.1:{deaf.getsockname()[1]}/;token=hidden"
        line = talweg(*FIT, "--spark", address, fails=True)
    assert "no Spark Connect server answers" in line and "hidden" not in line


def test_workers_in_another_python_are_explained():
    from py4j.protocol import Py4JError

    from talweg.spark.failures import explained

    failure = Py4JError("Traceback:\nModuleNotFoundError: No module named 'pyarrow'")
    assert "set PYSPARK_PYTHON" in str(explained(failure, "read the table"))
