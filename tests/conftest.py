import gc
import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import settings

from talweg.runtime.cost_model import assuming

settings.register_profile("quick", max_examples=30, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
# Two test processes share the cores, where idle threads of torch and BLAS would only spin.
os.environ.update(OMP_WAIT_POLICY="PASSIVE", OPENBLAS_THREAD_TIMEOUT="4")
gc.set_threshold(100_000)


def pytest_collection_finish():
    """Every full collection would go through all that torch and the rest have imported."""
    gc.freeze()


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def assume():
    """Sets `cost_model.Sizes` for one test, so that a small table takes the way of a large one."""
    with ExitStack() as stack:
        yield lambda **sizes: stack.enter_context(assuming(**sizes))


@pytest.fixture
def stored():
    """The folder of models and checkpoints that earlier releases wrote."""
    return Path(__file__).with_name("stored")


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
def s3_endpoint():
    command = [sys.executable, Path(__file__).with_name("s3_server.py")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, text=True, **pipes) as server:
        yield f"http://127.0.0.1:{int(server.stdout.readline())}"


@pytest.fixture
def bucket(s3_endpoint, monkeypatch):
    """A new one on a server of our own, which the environment names, with made-up keys."""
    from pyarrow.fs import S3FileSystem, SubTreeFileSystem

    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    settings = {
        "AWS_ENDPOINT_URL": s3_endpoint,
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ACCESS_KEY_ID": "made-up-id",
        "AWS_SECRET_ACCESS_KEY": "made-up-secret",
        "NO_PROXY": "127.0.0.1",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    s3 = S3FileSystem(endpoint_override=s3_endpoint, region="us-east-1", allow_bucket_creation=True)
    s3.create_dir(name := f"b{os.urandom(6).hex()}")
    return SubTreeFileSystem(name, s3)


@pytest.fixture
def uploaded(bucket):
    """Copies a folder into the bucket, and gives its URI."""

    def upload(folder):
        for file in filter(Path.is_file, folder.rglob("*")):
            key = file.relative_to(folder.parent).as_posix()
            with bucket.open_output_stream(key, compression=None) as stream:
                stream.write(file.read_bytes())
        return f"s3://{bucket.base_path}{folder.name}"

    return upload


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
