"""One Spark for all tests: `local[2,3]`, which retries tasks and also serves Spark Connect."""

import os
import shutil
import socket
import sys
from importlib.util import find_spec

import pytest

# These JVMs live for seconds, so the optimising compiler would only take their core.
QUICK_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"


@pytest.fixture(scope="session")
def spark_environment():
    """For this process's Spark and for those that tests start."""
    if not (find_spec("pyspark") and (shutil.which("java") or os.environ.get("JAVA_HOME"))):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Spark needs pyspark and Java")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("SPARK_SUBMIT_OPTS", QUICK_JVM)
        patch.setenv("SPARK_LAUNCHER_OPTS", QUICK_JVM)
        yield


@pytest.fixture(scope="session")
def shared_spark(spark_environment, tmp_path_factory):
    from pyspark import SparkContext, __version__
    from pyspark.sql import SparkSession

    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    settings = {
        "spark.ui.enabled": False,
        "spark.ui.showConsoleProgress": False,
        "spark.log.level": "OFF",
        "spark.python.unix.domain.socket.enabled": True,
        "spark.sql.shuffle.partitions": 2,
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
        # A scheme that only Hadoop knows, over this machine's disk.
        "spark.hadoop.fs.viewfs.mounttable.far.link./disk": tmp_path_factory.getbasetemp().as_uri(),
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": port,
    }
    if not __version__.startswith("3."):  # Its Connect server is a package of its own.
        settings["spark.plugins"] = "org.apache.spark.sql.connect.SparkConnectPlugin"
    session = SparkSession.builder.master("local[2,3]").config(map=settings).getOrCreate()
    yield session
    session.stop()
    jvm = SparkContext._gateway.proc
    jvm.stdin.close()
    jvm.wait(60)


@pytest.fixture
def spark(shared_spark):
    """Whatever a test does, nothing may stay cached, running or listening, nor a setting change."""
    import psutil

    def listening():
        return {s.laddr for s in psutil.Process().net_connections() if s.status == "LISTEN"}

    def settings():
        return shared_spark._jsparkSession.conf().getAll().toString()

    before, ports = settings(), listening()
    yield shared_spark
    assert not shared_spark.sparkContext._jsc.getPersistentRDDs()
    assert shared_spark._jsparkSession.sharedState().cacheManager().isEmpty()
    assert not shared_spark.sparkContext.getJobTags()
    assert settings() == before
    assert listening() == ports


@pytest.fixture
def connect_address(spark):
    return f"sc://127.0.0.1:{spark.conf.get('spark.connect.grpc.binding.port')}"
