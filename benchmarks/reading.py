"""Times the reading of large CSV files against Arrow's own `read_csv`."""

import argparse
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv
from pages import markdown

from talweg.columns.inference import interpret
from talweg.runtime.threads import core_count
from talweg.sources.parts import open_dataset

PART_BYTES = 256 << 20
ROWS = 100_000


def numbers(random):
    return {f"x{at}": random.normal(100, 30, ROWS).round(4) for at in range(20)}


def mixed(random):
    def levels(count):
        return np.array([f"level {n}" for n in range(count)])[random.integers(0, count, ROWS)]

    columns = {f"x{at}": random.normal(100, 30, ROWS).round(2) for at in range(6)}
    columns |= {f"n{at}": random.integers(0, 10**at, ROWS) for at in range(1, 5)}
    columns |= {f"c{count}": levels(count) for count in (2, 12, 300, 5_000)}
    return columns | {"day": np.datetime64("2020-01-01") + random.integers(0, 1_500, ROWS)}


def written(work, kind, megabytes):
    path = work / f"{kind.__name__}-{megabytes}.csv"
    if not path.exists():
        work.mkdir(parents=True, exist_ok=True)
        random = np.random.default_rng(0)
        with path.open("wb") as file:
            while file.tell() < megabytes * 10**6:
                options = arrow_csv.WriteOptions(include_header=not file.tell())
                arrow_csv.write_csv(pa.table(kind(random)), file, options)
    return path


def arrow(path):
    """Given each column's type. Like talweg, it keeps categories as codes."""
    codes = pa.dictionary(pa.int32(), pa.string())
    schema = arrow_csv.open_csv(path).schema
    types = {x.name: codes if x.type == pa.string() else x.type for x in schema}
    options = arrow_csv.ConvertOptions(column_types=types)
    return len(arrow_csv.read_csv(path, convert_options=options))


def cells(path):
    return sum(part.rows for part in open_dataset(path, ["x0"], []).parts(PART_BYTES))


def values(path):
    """Also decides what each column is, and gives its numbers, dates or codes."""
    rows = 0
    for part in open_dataset(path, ["x0"], []).parts(PART_BYTES):
        rows += part.rows
        with ThreadPoolExecutor(core_count()) as pool:
            list(pool.map(lambda column: bool(interpret(column, [])), map(part.column, part.names)))
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default=Path(__file__).parents[1] / "build/benchmarks")
    parser.add_argument("--megabytes", type=int, default=500)
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    readers, rows = (arrow, cells, values), []
    for kind in numbers, mixed:
        path = written(arguments.work, kind, arguments.megabytes)
        seconds = {reader: [] for reader in readers}
        for _ in range(arguments.repeats):
            counts = set()
            for reader in readers:
                start = time.perf_counter()
                counts.add(reader(path))
                seconds[reader].append(time.perf_counter() - start)
            assert len(counts) == 1
        peer, *own = (statistics.median(seconds[reader]) for reader in readers)
        ratios = (f"{each / peer:.2f}x" for each in own)
        rows.append(
            [kind.__name__, f"{peer:.2f} s", *ratios, peak(arrow, path), peak(values, path)]
        )
    header = ["Columns", "Arrow", "Cells", "Values", "Arrow's peak memory", "talweg's"]
    print(markdown(header, rows))


def peak(reader, path):
    """Of a process that does nothing else. Needs Linux."""
    script = (
        f"import sys, reading; reading.{reader.__name__}(sys.argv[1]); "
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    command = [sys.executable, "-c", script, path.resolve()]
    return f"{int(subprocess.check_output(command, cwd=Path(__file__).parent)) >> 10} MiB"


if __name__ == "__main__":
    main()
