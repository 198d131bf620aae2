"""Reads Parquet from an S3 server on loopback, beside Arrow's own read."""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from statistics import median
from time import perf_counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pages import markdown
from pyarrow.fs import S3FileSystem

from talweg.runtime.threads import Threads
from talweg.sources.parts import open_dataset

SERVER = Path(__file__).parents[1] / "tests" / "s3_server.py"
WORDS = [f"word{at}" for at in range(4)]


def table_of(rows):
    random, levels = np.random.default_rng(0), pa.array([f"level {at}" for at in range(50)])
    numbers = {f"x{at}": random.normal(size=rows) for at in range(8)}
    return pa.table(numbers | {name: levels.take(random.integers(0, 50, rows)) for name in WORDS})


def ours(uri):
    """Every cell is decoded, a column to a thread, as in a fit."""
    rows = 0
    for part in open_dataset(uri, [], []).parts(1 << 32):
        with Threads(part.rows) as threads:
            columns = map(part.column, part.names)
            rows += min(threads.map(lambda column: sum(map(len, column.chunks())), columns))
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--repeats", type=int, default=9)
    arguments = parser.parse_args()
    table, lines = table_of(arguments.rows), []
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, SERVER], text=True, **pipes) as server:
        endpoint = f"http://127.0.0.1:{int(server.stdout.readline())}"
        os.environ |= {"AWS_ENDPOINT_URL_S3": endpoint, "AWS_REGION": "us-east-1"}
        os.environ |= {"AWS_ACCESS_KEY_ID": "made-up", "AWS_SECRET_ACCESS_KEY": "made-up"}
        os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
        s3 = S3FileSystem(endpoint_override=endpoint, allow_bucket_creation=True)
        s3.create_dir("bucket")
        for files in (1, 8, 64):
            step = -(-len(table) // files)
            for at in range(files):
                path = f"bucket/{files}/{at:02}.parquet"
                pq.write_table(table.slice(at * step, step), path, filesystem=s3)
            path = path if files == 1 else f"bucket/{files}"
            readers = (
                lambda path=path: ours(f"s3://{path}"),
                lambda path=path: len(pq.read_table(path, filesystem=s3, read_dictionary=WORDS)),
            )
            seconds = [[], []]
            for _ in range(arguments.repeats):
                for read, taken in zip(readers, seconds, strict=True):
                    began = perf_counter()
                    assert read() == len(table)
                    taken.append(perf_counter() - began)
            talweg, arrow = map(median, seconds)
            lines.append([str(files), f"{talweg:.2f}", f"{arrow:.2f}", f"{talweg / arrow:.2f}"])
    print(markdown(["Files", "talweg, s", "Arrow, s", "Ratio"], lines))


if __name__ == "__main__":
    main()
