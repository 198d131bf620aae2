"""The Spark session behind `--spark`: found or started, and left as it was."""

import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from talweg.errors import TalwegError, quoted
from talweg.runtime.memory import part_bytes
from talweg.spark.failures import explained, is_sparks

CONFIGURED = "auto"
"""In place of a master: the running session's, or that of spark-submit or spark-defaults.conf."""

_OLDEST_JAVA = 17
_CONNECT_MODE = "SPARK_CONNECT_MODE_ENABLED"  # Left set, it forbids any later classic session.
_CONNECTING_SECONDS = 10.0


@contextmanager
def open_session(master: str) -> Iterator[SparkSession]:
    """A session that was running stays so, and one that is started here is stopped."""
    # It is about PySpark's own use of pandas, and talweg exchanges only Arrow with it.
    warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas", FutureWarning)
    if running := _running_session():
        if master != CONFIGURED and not _is_on(running, master):
            raise TalwegError(
                "a Spark session on another master is running in this process; "
                f"stop it, or use it with spark={CONFIGURED!r}"
            )
        yield running
        return
    if master == CONFIGURED:
        master = os.environ.get("SPARK_REMOTE", master)
    was_connecting = _CONNECT_MODE in os.environ
    try:
        spark = _connect(master) if master.startswith("sc://") else _start(master)
        try:
            yield spark
        finally:
            with suppress(ConnectionError):  # The JVM has ended, and the block has said why.
                spark.stop()
    except ConnectionError as error:
        raise TalwegError(
            "Spark's JVM has ended, perhaps for want of memory; spark-submit shows its log"
        ) from error
    except Exception as error:
        if not is_sparks(error):
            raise
        raise explained(error, "serve the session") from error
    finally:
        if not was_connecting:
            os.environ.pop(_CONNECT_MODE, None)


def is_connect(spark: SparkSession) -> bool:
    return not isinstance(spark, SparkSession)


def _running_session() -> SparkSession | None:
    try:
        return SparkSession.active()
    except PySparkException:
        return None


def _is_on(spark: SparkSession, master: str) -> bool:
    if is_connect(spark):
        return master.startswith("sc://") and _endpoint(master) == endpoint_of(spark)
    return master == spark.sparkContext.master


def endpoint_of(connected: SparkSession) -> str:
    return connected.client._builder.endpoint  # type: ignore[attr-defined]


def _endpoint(address: str) -> str:
    from pyspark.sql.connect.client import DefaultChannelBuilder

    try:
        return DefaultChannelBuilder(address).endpoint
    except (PySparkException, ValueError):
        # The address may hold a token, so no message repeats it.
        raise TalwegError("the Spark Connect address must look like sc://host:port") from None


def _connect(address: str) -> SparkSession:
    route_to(_endpoint(address))  # The client would try for ten minutes.
    return SparkSession.Builder().remote(address).create()


def route_to(endpoint: str) -> str:
    """This machine's address on the way to a Spark Connect server."""
    host, port = endpoint.rsplit(":", 1)
    try:
        with socket.create_connection((host.strip("[]"), int(port)), _CONNECTING_SECONDS) as link:
            return link.getsockname()[0]
    except OSError as error:
        raise TalwegError(f"no Spark Connect server answers at {endpoint}: {error}") from error


def _start(master: str) -> SparkSession:
    from py4j.protocol import Py4JError
    from pyspark import SparkConf, SparkContext
    from pyspark.java_gateway import launch_gateway

    conf, is_submitted = SparkConf(), "PYSPARK_GATEWAY_PORT" in os.environ
    if master != CONFIGURED:
        conf.setMaster(master)
    if not is_submitted:
        _check_java()
        conf.setAppName("talweg")
    if master.startswith("local") and not is_submitted:
        conf.set("spark.ui.enabled", "false").set("spark.driver.host", "127.0.0.1")
        # Over TCP, most tasks wait 40 ms for an acknowledgement from their Python process.
        conf.set("spark.python.unix.domain.socket.enabled", str(os.name == "posix"))
        if "SPARK_DRIVER_MEMORY" not in os.environ:  # Spark's 1 GB is too little for many tasks.
            conf.set("spark.driver.memory", f"{max(part_bytes(None) >> 20, 1024)}m")
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    # Spark's log would bury our one line. Under spark-submit it goes where it always does.
    with tempfile.TemporaryFile("a+", errors="replace") as log:
        try:
            gateway = SparkContext._gateway or launch_gateway(conf, {"stderr": log})  # type: ignore[no-untyped-call]
            return SparkSession(SparkContext(conf=conf, gateway=gateway))
        except (Py4JError, PySparkException) as error:
            log.seek(0)
            causes = re.findall(r"(?:Exception|Error): (.+)", f"{error}\n{log.read()}")
            raise TalwegError(
                f"Spark did not start on {quoted(master)}: {causes[0] if causes else error}"
            ) from error


def _check_java() -> None:
    home = os.environ.get("JAVA_HOME")
    java = shutil.which("java", path=Path(home, "bin") if home else None)
    advice = f"install Java {_OLDEST_JAVA} or 21 (OpenJDK), and put it on PATH or in JAVA_HOME"
    if java is None:
        raise TalwegError(f"Spark needs Java, and there is none in {home or 'PATH'}; {advice}")
    said = subprocess.run([java, "-version"], capture_output=True, text=True, timeout=60).stderr
    version = re.search(r'version "(?:1\.)?(\d+)', said)
    if version is None or int(version[1]) < _OLDEST_JAVA:
        raise TalwegError(f"{java} is not a Java that Spark can use; {advice}")
