"""`talweg reproduce consensus`, on a small table with the benchmark's target."""

import json
from itertools import pairwise

import numpy as np
import pytest
from crew import shards_of
from shops import shops
from triples import planted

from talweg.experiments.consensus import compare, run_method, tuned_run
from talweg.experiments.consensus_shards import on_threads
from talweg.options import Options

TABLE = shops(16_000).rename(columns={"profit": "net_profit", "unit.price": "price"})


@pytest.fixture
def data(tmp_path):
    TABLE.to_parquet(tmp_path / "train.parquet")
    TABLE[:1_000].to_parquet(tmp_path / "test.parquet")
    return tmp_path


def test_the_command_writes_the_table_the_figure_and_rates_to_use_again(talweg, data):
    command = "reproduce", "consensus", "--data", data, "--epochs", 10
    lines = talweg(*command, "--out", "out").stdout.splitlines()
    cells = [[cell.strip() for cell in line.split("|")[1:]] for line in lines if "|" in line]
    methods = ["Sync-SGD", "Local-SGD", "CASGD", "talweg's default"]
    rows = [row for row in cells if row[0] in methods]
    assert [row[0] for row in rows] == 2 * methods
    even, skewed = np.array([float(row[4].rstrip("%")) for row in rows]).reshape(2, 4)
    assert even[3] == skewed[3] == 0 and skewed[2] > 10 * even[2]
    assert (data / "out" / "figure-2.png").read_bytes().startswith(b"\x89PNG")
    assert set(json.loads((data / "out" / "rates.json").read_text())) == {"even", "skewed"}
    (data / "out" / "rates.json").write_text("{}")
    assert "not from this command" in talweg(*command, "--rates-from", "out", fails=True)


def test_the_methods_also_train_a_network(tmp_path):
    planted()[0].rename(columns={"y": "net_profit"}).to_parquet(path := tmp_path / "train.parquet")
    with on_threads(path, skewed=False) as prepared:
        rates = {"sync-sgd": 0.3, "local-sgd": 0.3, "casgd": 0.005}
        sync, local, _, ours = compare(prepared, "neural", 10, rates)
    assert sync.curve[-1].bytes > 9 * local.curve[-1].bytes > 0
    assert ours.curve[-1].loss < sync.curve[-1].loss


def options(method, epochs=None):
    return Options(method=method, epochs=epochs, l2=1 / len(TABLE))


def test_skewed_shards_keep_their_rows_and_tuning_finds_a_better_rate(data):
    with on_threads(data / "train.parquet", skewed=False) as prepared:
        even = run_method(prepared, options("auto"))
    with on_threads(data / "train.parquet", skewed=True) as prepared:
        targets = [x.targets[x.start : x.stop] for x in shards_of(prepared.engine)]
        assert all(a.max() <= b.min() for a, b in pairwise(targets))
        skewed = run_method(prepared, options("auto"))
        sync, local = (run_method(prepared, options(x, 5)) for x in ("sync-sgd", "local-sgd"))
        tuned = tuned_run(prepared, options("local-sgd", 5))
    assert skewed.model.weights == pytest.approx(even.model.weights, abs=1e-6)
    assert sync.curve[-1].bytes == 10 * local.curve[-1].bytes
    assert tuned.curve[-1].loss < local.curve[-1].loss
