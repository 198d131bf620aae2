"""Killing the driver and executors. Each Spark here is a set of processes of its own."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pyspark
import pytest
from shops import assert_same_optimum, shops

import talweg

TABLE = shops().rename(columns={"unit.price": "price"})
FIT = "fit shops.parquet --target profit --l2 0.001 --workers 2 --epochs 4 --out resumed"
CLUSTER = {
    "spark.executor.memory": "512m",
    "spark.executor.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
    "spark.executorEnv.HOME": os.devnull,
    "spark.dynamicAllocation.enabled": "true",
    "spark.dynamicAllocation.initialExecutors": "2",
    "spark.dynamicAllocation.shuffleTracking.enabled": "true",
    "spark.locality.wait": "0",
    "spark.ui.enabled": "false",
    "spark.sql.shuffle.partitions": "2",
}

pytestmark = [pytest.mark.xdist_group("spark"), pytest.mark.filterwarnings("ignore")]


@contextmanager
def running(command, folder, **options):
    """Whatever the command started ends with the block."""
    with (folder / "log").open("w") as log:
        process = psutil.Popen(command, cwd=folder, stdout=log, stderr=subprocess.STDOUT, **options)
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            for each in [process, *process.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    each.kill()
        process.wait()


def test_a_killed_driver_resumes_and_lost_executors_cost_nothing(spark_environment, tmp_path):
    TABLE.to_parquet(tmp_path / "shops.parquet", row_group_size=1_000)
    fit, log = [*FIT.split(), "--checkpoint", "kept", "--spark"], tmp_path / "log"
    scratch = os.environ | {"SPARK_LOCAL_DIRS": str(tmp_path), "TMPDIR": str(tmp_path)}
    one_slot = [sys.executable, "-m", "talweg", *fit, "local[1]"]
    with running(one_slot, tmp_path, env=scratch) as driver:
        deadline = time.monotonic() + 180
        while not list(tmp_path.glob("kept/rounds*")):
            assert driver.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.01)
    assert not (tmp_path / "resumed").exists()

    # The cluster's workers write under SPARK_HOME, so it gets one of its own.
    (home := tmp_path / "spark").mkdir()
    for name in ("bin", "jars", "python"):
        (home / name).symlink_to(Path(pyspark.__file__).parent / name)
    settings = [word for pair in CLUSTER.items() for word in ("--conf", "=".join(pair))]
    submit = [home / "bin" / "spark-submit", "--master", "local-cluster[2,1,512]", *settings]
    submit += [Path(__file__).with_name("submitted.py"), *fit, "auto"]
    with running(submit, tmp_path, env=scratch | {"SPARK_HOME": str(home)}) as submitted:
        assert submitted.wait(400) == 0, log.read_text()[-5_000:]

    local = talweg.Regressor(l2=0.001).fit(TABLE, "profit")
    assert talweg.load(tmp_path / "resumed").summary_["resumed"]
    for name in ("resumed", "jobs", "server"):
        assert_same_optimum(talweg.load(tmp_path / name), local)
    facts = json.loads((tmp_path / "facts.json").read_text())
    assert len(set(facts["lost"])) == 2 and not facts["cached"]
