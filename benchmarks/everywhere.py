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
from grid.tables import SHAPES, Table
from pages import rewrite


def measure(table, interfaces, jobs):
    """Runs in a process of its own, which gives back the table's memory."""
    from grid.local import Local

    warnings.simplefilter("ignore")
    local, lines = Local(table, jobs), {}
    for interface in interfaces:
        lines[interface] = local.line(interface)
        shown = ", ".join(
            f"{job} {1000 * ours:.4g} ms to {1000 * theirs:.4g}"
            for job, (ours, theirs) in lines[interface].items()
        )
        print(f"{table.shape.name}, {interface}: {shown}", file=sys.stderr, flush=True)
    return lines


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default=Path(__file__).parents[1] / "build" / "grid")
    parser.add_argument("--seed", type=int, default=0, help="draws other tables of each shape")
    parser.add_argument("--table", help="a pattern for names such as dense-1000x5")
    parser.add_argument("--through", action="append", help="an interface, such as pandas")
    parser.add_argument("--job", choices=JOBS, action="append")
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    # Pinning OpenBLAS to an older processor's kernels would slow the peers more than us.
    for name in [name for name in os.environ if name.startswith("OPENBLAS")]:
        del os.environ[name]
    lines, spawning = {}, multiprocessing.get_context("spawn")
    for shape in SHAPES:
        interfaces = [name for name in shape.interfaces if name in (arguments.through or [name])]
        if interfaces and re.search(arguments.table or "", shape.name):
            table = Table(shape, arguments.seed, arguments.work)
            with ProcessPoolExecutor(1, spawning) as process:
                work = process.submit(measure, table, interfaces, arguments.job or list(JOBS))
                lines[shape.title] = work.result()
    if arguments.table or arguments.through or arguments.job:
        print(grid(lines))
    else:
        rewrite("everywhere", grid(lines))


if __name__ == "__main__":
    main()
