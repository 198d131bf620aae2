"""Fits a large TPC-DS table under `--memory`. Needs Linux."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from pages import WORK, markdown
from timing import with_range

TARGET = "net_profit"
TALWEG = [sys.executable, "-m", "talweg"]


def training_file(work, scale):
    path = work / f"sf{scale}" / "train.parquet"
    if not path.exists():
        subprocess.run([*TALWEG, "tpcds", f"--scale={scale}", f"--out={path.parent}"], check=True)
    return path


def sorted_by_target(path):
    """In a process of its own, as a child's peak memory starts from its parent's."""
    out = path.with_name("sorted.parquet")
    query = f"COPY (FROM '{path}' ORDER BY {TARGET}) TO '{out}'"
    if not out.exists():
        script = "import duckdb, sys; duckdb.sql(sys.argv[1])"
        subprocess.run([sys.executable, "-c", script, query], check=True)
    return out


def fit(path, *flags):
    with tempfile.TemporaryDirectory() as folder:
        command = [*TALWEG, "fit", path, "--target", TARGET, f"--out={folder}/model", "--json"]
        process = subprocess.Popen([*command, *flags], stdout=subprocess.PIPE)
        summary = json.loads(process.stdout.read())
        return summary | {"peak": os.wait4(process.pid, 0)[2].ru_maxrss * 1024}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default=WORK)
    parser.add_argument("--scale", type=int, default=20)
    parser.add_argument("--memory", default="1GB")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    small, large = (training_file(arguments.work, scale) for scale in (1, arguments.scale))
    limit, title = f"--memory={arguments.memory}", f"Scale {arguments.scale}"
    fits = {
        "Scale 1, in memory": [small],
        (exact := f"{title}, in memory, `--tol=1e-9`"): [large, "--memory=1TB", "--tol=1e-9"],
        f"{title}, `{limit}`": [large, limit],
        f"{title}, `{limit}`, sorted by target": [sorted_by_target(large), limit],
    }
    fit(small, "--memory=600MB")  # Fills the kernel cache.
    turns = [{name: fit(*each) for name, each in fits.items()} for _ in range(arguments.repeats)]
    optimum, rows = turns[0][exact]["objective"], []
    for name, (path, *_) in fits.items():
        results = [turn[name] for turn in turns]
        seconds = with_range([x["seconds"]["total"] for x in results])
        peak = f"{max(x['peak'] for x in results) / 1e6:,.0f}"
        excess = "" if path == small else f"{results[0]['objective'] / optimum - 1:+.0e}"
        rows.append([name, f"{results[0]['rows']:,}", seconds, peak, excess])
    print(markdown(["Fit", "Rows", "Seconds", "Peak MB", "Objective's excess"], rows))


if __name__ == "__main__":
    main()
