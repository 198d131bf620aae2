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
from typing import IO
from urllib.parse import urlsplit

from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from talweg.errors import TalwegError, quoted
from talweg.runtime.extras import require
from talweg.runtime.memory import part_bytes
from talweg.spark import PYSPARK
from talweg.spark.failures import explained, is_sparks

CONFIGURED = "auto"
"""In place of a master: the running session's, or that of spark-submit or spark-defaults.conf."""

_OLDEST_JAVA, _USUAL_JAVAS = (17, "17 or 21") if PYSPARK >= (4, 0) else (8, "17")
_CONNECT_PORT = 15002
_CONNECT_MODE = "SPARK_CONNECT_MODE_ENABLED"  # Left set, it forbids any later classic session.
_CONNECTING_SECONDS = 10.0


@contextmanager
def open_session(master: str) -> Iterator[SparkSession]:
    """A session that was running stays so, and one that is started here is stopped."""
    # It is about PySpark's own use of pandas, and talweg exchanges only Arrow with it.
    warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas", FutureWarning)
    running = _running_session()
    if running and not (is_connect(running) and master.startswith("sc://")):
        if master != CONFIGURED and (is_connect(running) or master != running.sparkContext.master):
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


def _connect(address: str) -> SparkSession:
    require("Spark Connect", "pandas", "grpc_status", "zstandard")
    # The address may hold a token, so no message repeats it.
    malformed = TalwegError("the Spark Connect address must look like sc://host:port")
    try:
        parts = urlsplit(address)
        host, port = parts.hostname, parts.port or _CONNECT_PORT
    except ValueError:
        raise malformed from None
    if not host or parts.path.partition(";")[0] not in ("", "/"):
        raise malformed
    try:  # The client would try for ten minutes.
        socket.create_connection((host, port), _CONNECTING_SECONDS).close()
    except OSError as error:
        raise TalwegError(f"no Spark Connect server answers at {host}:{port}: {error}") from error
    try:
        return SparkSession.Builder().remote(address).create()
    except ValueError:
        raise malformed from None


def address_towards(connected: SparkSession) -> str:
    """This machine's, on the way to its Spark Connect server. No packet is sent."""
    host = connected.client.host.strip("[]")
    found = socket.getaddrinfo(host, _CONNECT_PORT, type=socket.SOCK_DGRAM)
    family, kind, _, _, server = min(found)  # IPv4 first.
    with socket.socket(family, kind) as link:
        link.connect(server)
        return link.getsockname()[0]


def _start(master: str) -> SparkSession:
    from py4j.protocol import Py4JError
    from pyspark import SparkConf, SparkContext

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
            with _inherited_as_stderr(log):
                return SparkSession(SparkContext(conf=conf))
        except (Py4JError, PySparkException) as error:
            log.seek(0)
            causes = re.findall(r"(?:Exception|Error): (.+)", f"{error}\n{log.read()}")
            raise TalwegError(
                f"Spark did not start on {quoted(master)}: {causes[0] if causes else error}"
            ) from error


@contextmanager
def _inherited_as_stderr(file: IO[str]) -> Iterator[None]:
    own = os.dup(2)
    os.dup2(file.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(own, 2)
        os.close(own)


def _check_java() -> None:
    home = os.environ.get("JAVA_HOME")
    java = shutil.which("java", path=Path(home, "bin") if home else None)
    advice = f"install Java {_USUAL_JAVAS} (OpenJDK), and put it on PATH or in JAVA_HOME"
    if java is None:
        raise TalwegError(f"Spark needs Java, and there is none in {home or 'PATH'}; {advice}")
    said = subprocess.run([java, "-version"], capture_output=True, text=True, timeout=60).stderr
    version = re.search(r'version "(?:1\.)?(\d+)', said)
    if version is None or int(version[1]) < _OLDEST_JAVA:
        raise TalwegError(f"{java} is not a Java that Spark can use; {advice}")
