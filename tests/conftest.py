import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=30, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def sales(random):
    """Numbers of unlike scales, categories, gaps in both, and a target of each kind."""
    rows = 400
    frame = pd.DataFrame(
        {
            "price": np.round(random.lognormal(7, 1, rows), 2),
            "change": np.round(random.normal(0, 3, rows), 1),
            "age": random.integers(18, 90, rows),
            "city": random.choice(["Oslo", "Bern", "Malmö", "Lima"], rows),
            "plan": random.choice(["basic", "plus", None], rows),
        }
    )
    score = frame.price / 2000 - frame.change / 4 + (frame.city == "Oslo") - frame.plan.isna() - 0.5
    frame.loc[random.choice(rows, 30), "change"] = np.nan
    frame["profit"] = np.round(100 * (score + random.normal(size=rows)), 2)
    frame["churned"] = (score + random.logistic(size=rows) > 0).astype(int)
    return frame


@pytest.fixture
def profits(sales):
    return sales.drop(columns="churned")


@pytest.fixture
def churn(sales):
    return sales.drop(columns="profit")


@pytest.fixture
def talweg(tmp_path):
    """Runs the command in a process of its own, in the test's folder."""

    def run(*arguments, fails=False, **options):
        command = [sys.executable, "-m", "talweg", *map(str, arguments)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, **options)
        assert bool(done.returncode) == fails, done.stderr
        if fails:
            [line] = done.stderr.splitlines()
            return line
        return json.loads(done.stdout) if "--json" in arguments else done

    return run


@pytest.fixture(scope="session")
def small_tpcds(tmp_path_factory):
    from talweg.experiments.tpcds import write_tpcds

    return write_tpcds(0.01, tmp_path_factory.mktemp("tpcds"))


@pytest.fixture
def readers_folder(small_tpcds, tmp_path, monkeypatch, request):
    """The current folder, with the files that the docs' examples take for granted."""
    for table, name in zip(small_tpcds, ["sales.parquet", "later.parquet"], strict=True):
        shutil.copy(table, tmp_path / name)
    shutil.copytree(request.config.rootpath / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    return tmp_path
