"""The engines that run an exported model, each from an Arrow table to an Arrow table."""

import os
import pwd
import secrets
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import numpy as np
import psycopg
import pyarrow as pa
import pyarrow.compute as pc
from psycopg import sql

_POSTGRES_TYPES = {
    pa.types.is_boolean: "boolean",
    pa.types.is_integer: "bigint",
    pa.types.is_float32: "real",
    pa.types.is_float64: "float8",
    pa.types.is_decimal: "numeric",
    pa.types.is_date: "date",
    lambda kind: getattr(kind, "tz", None): "timestamptz",
    pa.types.is_timestamp: "timestamp",
    lambda kind: True: "text",
}
SESSION_ZONE = "America/St_Johns"
"""No model's, so that a query that leans on it is wrong."""


def in_duckdb(query, table, name="data"):
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        database.execute(f"SET TimeZone = '{SESSION_ZONE}'")
        database.register(name, table)
        return database.sql(query).to_arrow_table()


def postgres_folder():
    """Of its programs, or None."""
    on_path = [Path(x).resolve() for x in [shutil.which("initdb")] if x]
    found = on_path or sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    return found[-1].parent if found else None


@contextmanager
def postgres_server():
    """A connection to a new one on loopback. It refuses to run as root."""
    programs, password = postgres_folder(), secrets.token_hex()
    user = pwd.getpwnam("nobody").pw_uid if os.geteuid() == 0 else None
    with TemporaryDirectory(prefix="talweg-postgres-") as folder, socket.socket() as free:
        Path(folder, "password").write_text(password)
        for path in (folder, Path(folder, "password")) if user else ():
            os.chown(path, user, -1)
        as_user = {"user": user, "cwd": folder, "stdout": subprocess.DEVNULL}
        options = "--no-sync -E UTF8 --locale=C -U talweg -A password --pwfile=password"
        subprocess.run([programs / "initdb", "data", *options.split()], check=True, **as_user)
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
        free.close()
        options = f"-D data -h 127.0.0.1 -p {port} -k {folder} -F -c log_min_messages=fatal"
        with subprocess.Popen([programs / "postgres", *options.split()], **as_user) as server:
            try:
                address = f"host=127.0.0.1 port={port} user=talweg password={password}"
                with _connected(f"{address} dbname=postgres", server) as connection:
                    connection.execute(f"SET TimeZone = '{SESSION_ZONE}'")
                    yield connection
            finally:
                server.terminate()


def _connected(address, server):
    deadline = time.monotonic() + 300
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(psycopg.OperationalError):
            return psycopg.connect(address, autocommit=True)
        time.sleep(0.05)
    raise TimeoutError("PostgreSQL did not start")


def load_postgres(connection, table):
    kinds = [next(v for k, v in _POSTGRES_TYPES.items() if k(x.type)) for x in table.schema]
    names = (sql.Identifier(name).as_string() for name in table.column_names)
    columns = ", ".join(map(" ".join, zip(names, kinds, strict=True)))
    with connection.transaction():  # Only then are the rows stored in their order.
        connection.execute(f"DROP TABLE IF EXISTS data; CREATE TABLE data ({columns})")
        with connection.cursor().copy("COPY data FROM STDIN") as copy:
            for row in zip(*(column.to_pylist() for column in table.columns), strict=True):
                copy.write_row(row)


def in_postgres(connection, query):
    result = connection.execute(query)
    columns = map(pa.array, zip(*result.fetchall(), strict=True))
    return pa.table(list(columns), [column.name for column in result.description])


def onnx_inputs(session, table, zone="UTC"):
    def cells(column, kind):
        if kind == "tensor(string)":
            return np.array(column.to_pylist(), object).astype(str).astype(object)
        if getattr(column.type, "tz", None):
            column = pc.local_timestamp(column.cast(pa.timestamp("us", zone)))
        if pa.types.is_temporal(column.type):
            return (column.to_numpy() - np.datetime64(0, "D")) / np.timedelta64(1, "D")
        if column.type in (pa.string(), pa.large_string()):
            column = pc.if_else(pc.match_substring_regex(column, r"\d"), column, None)
        return column.cast(pa.float64()).to_numpy()

    return {x.name: cells(table[x.name], x.type)[:, None] for x in session.get_inputs()}


def onnx_session(path):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])


def in_onnx(path, table, zone="UTC"):
    session = onnx_session(path)
    return onnx_outputs(session, onnx_inputs(session, table, zone))


def onnx_outputs(session, inputs):
    outputs = session.run(None, inputs)
    assert len({each.shape for each in (*inputs.values(), *outputs)}) == 1
    return pa.table([each[:, 0] for each in outputs], [x.name for x in session.get_outputs()])
