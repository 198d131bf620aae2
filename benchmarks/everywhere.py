"""Times every job through every interface beside the fastest peer, and writes that table."""

import argparse
import multiprocessing
import os
import re
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from grid.page import JOBS, grid
from grid.tables import SHAPES, SPARK, Table
from pages import rewrite


def measure(table, interfaces, jobs):
    from grid.local import Local

    warnings.simplefilter("ignore")
    local, lines = Local(table, jobs), {}
    for interface in interfaces:
        lines[interface] = local.line(interface)
        show(table, interface, lines[interface])
    return lines


def measure_on_spark(shapes, seed, work, jobs):
    """One session serves all tables, as its JVM takes long to start and to warm up."""
    from grid.spark import spark_line, warm_up
    from spark_peer import session

    warnings.simplefilter("ignore")
    lines = {}
    with session() as spark:
        warm_up(spark, seed, work)
        for shape in shapes:
            table = Table(shape, seed, work)
            lines[shape.title] = spark_line(spark, table, jobs)
            show(table, SPARK, lines[shape.title])
    return lines


def apart(function, *arguments):
    """In a process of its own, which gives back the tables' memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def show(table, interface, line):
    shown = ", ".join(
        f"{job} {1000 * ours:.4g} ms to {1000 * theirs:.4g}" for job, (ours, theirs) in line.items()
    )
    print(f"{table.shape.name}, {interface}: {shown}", file=sys.stderr, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default=Path(__file__).parents[1] / "build" / "grid")
    parser.add_argument("--seed", type=int, default=1, help="draws other tables of each shape")
    parser.add_argument("--table", help="a pattern for names such as dense-1000x5")
    parser.add_argument("--through", action="append", help="an interface, such as pandas")
    parser.add_argument("--job", choices=JOBS, action="append")
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    # Pinning OpenBLAS to an older processor's kernels would slow the peers more than us.
    for name in [name for name in os.environ if name.startswith("OPENBLAS")]:
        del os.environ[name]
    lines, on_spark, jobs = {}, [], arguments.job or list(JOBS)
    for shape in SHAPES:
        interfaces = [name for name in shape.interfaces if name in (arguments.through or [name])]
        if interfaces and re.search(arguments.table or "", shape.name):
            table = Table(shape, arguments.seed, arguments.work)
            local = [name for name in interfaces if name != SPARK]
            lines[shape.title] = apart(measure, table, local, jobs) if local else {}
            on_spark += [shape] * (SPARK in interfaces)
    if on_spark:
        found = apart(measure_on_spark, on_spark, arguments.seed, arguments.work, jobs)
        for title, line in found.items():
            lines[title][SPARK] = line
    if arguments.table or arguments.through or arguments.job:
        print(grid(lines))
    else:
        rewrite("everywhere", grid(lines))


if __name__ == "__main__":
    main()
