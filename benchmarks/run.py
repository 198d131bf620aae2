"""Times talweg beside its peers, and writes the tables of docs/benchmarks.md. Needs Linux."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path
from statistics import median

import numpy as np
import picture
import pyarrow.csv as arrow_csv
import pyarrow.parquet as pq
import tasks
from contenders import warm_up_file
from pages import markdown, rewrite

HERE = Path(__file__).parent
PEERS = {"glum": "glum", "scikit_learn": "scikit-learn", "vowpal_wabbit": "Vowpal Wabbit"}
PEER_LIMIT = 60
# Pinning OpenBLAS to an older processor's kernels would slow the peers more than us.
ENVIRONMENT = {name: value for name, value in os.environ.items() if "OPENBLAS" not in name}


def once(name, task, limit=None, **options):
    if not (small := warm_up_file(task.train)).exists():
        table = pq.read_table(task.train)
        pq.write_table(table.take(np.linspace(0, len(table) - 1, 2000, dtype=int)), small)
    arguments = [name, task.train, task.test, task.target, task.loss, json.dumps(options)]
    command = [sys.executable, HERE / "contenders.py", *arguments]
    try:
        return json.loads(subprocess.check_output(command, env=ENVIRONMENT, timeout=limit))
    except subprocess.TimeoutExpired:
        return None


def prepare_text(task):
    if not warm_up_file(task.train).with_suffix(".vw").exists():
        once("vowpal_wabbit_text", task)


def middle(runs, figure=lambda run: run["wall"]):
    return sorted(runs, key=figure)[len(runs) // 2]


def peers(arguments):
    rows, pictured = [], {}
    for task in [*tasks.tpcds(arguments.work), *tasks.narrow(arguments.work)]:
        prepare_text(task)
        once("talweg", task)  # Fills the kernel cache and the page cache.
        # In turns, so that a slow spell of the machine falls on all alike.
        turns = [{n: once(n, task) for n in ["talweg", *PEERS]} for _ in range(arguments.repeats)]
        results = {name: middle([turn[name] for turn in turns]) for name in turns[0]}
        if task.title.startswith("TPC-DS"):
            walls = {PEERS.get(name, name): result["wall"] for name, result in results.items()}
            pictured[f"{task.title} loss, 2.2 million rows"] = walls
        for name, result in results.items():
            rows.append(
                [
                    task.title if name == "talweg" else "",
                    PEERS.get(name, "**talweg**"),
                    f"{result['wall']:.3g}",
                    f"{result['wall'] / results['talweg']['wall']:.1f}",
                    f"{result['loading']:.1f}",
                    f"{result['test_loss']:.6g}",
                    f"{result['test_loss'] / results['glum']['test_loss'] - 1:+.3%}",
                    f"{result['peak_mb']:,.0f}",
                ]
            )
    picture.draw(pictured)
    times = ["Fit, s", "Times ours", "Loading, s"]
    return markdown(["Task", "Library", *times, "Test loss", "Against glum", "Peak MB"], rows)


def losses(arguments):
    lasso, elastic = {"l1": 0.001, "l2": 0}, {"l1": 0.001, "l2": 0.001}
    ridges = ["squared", "logistic", "softmax", "poisson", "gamma", "tweedie", "huber", "quantile"]
    cases = [(loss, "base l2", {}) for loss in ridges]
    cases += [
        ("squared", "lasso", lasso),
        ("logistic", "elastic net", elastic),
        ("poisson", "lasso", lasso),
    ]
    rows = []
    for loss, penalty, options in cases:
        task = tasks.mixed(arguments.work, "Two-million", loss, 2_000_000)
        ours = middle(
            [once("talweg", task, objective=True, **options) for _ in range(arguments.repeats)]
        )
        if "target_spread" in ours:
            options = options | {"spread": ours["target_spread"]}
        names = ["glum"] * (loss not in ("softmax", "huber", "quantile"))
        names += ["scikit_learn"] * ((loss, penalty) != ("poisson", "lasso"))
        results = {name: once(name, task, PEER_LIMIT, objective=True, **options) for name in names}
        finished = list(filter(None, results.values()))
        times = {
            name: f"{r['wall']:.3g}" if r else f"over {PEER_LIMIT}" for name, r in results.items()
        }
        rows.append(
            [
                f"{loss}, {penalty}",
                f"{ours['wall']:.2f}",
                *(times.get(name, "") for name in ("glum", "scikit_learn")),
                f"{min(result['wall'] for result in finished) / ours['wall']:.1f}",
                f"{ours['objective'] / min(result['objective'] for result in finished) - 1:+.0e}",
            ]
        )
    times = ["talweg, s", "glum, s", "scikit-learn, s", "Faster peer over ours"]
    return markdown(["Loss and penalty", *times, "Objective's excess"], rows)


def side_by_side(task, repeats, contenders):
    """`contenders` maps a title to a name and its options. Ours comes first."""
    turns = [
        [once(name, task, **options) for name, options in contenders.values()]
        for _ in range(repeats)
    ]
    results = [middle(runs) for runs in zip(*turns, strict=True)]
    rows = [
        [
            title,
            f"{r['wall']:.3g}",
            f"{r['wall'] / results[0]['wall']:.1f}",
            f"{r['test_loss']:.6g}",
            f"{r['peak_mb']:,.0f}",
        ]
        for title, r in zip(contenders, results, strict=True)
    ]
    return markdown(["Library", "Fit, s", "Times ours", "Test loss", "Peak MB"], rows)


def factorization(arguments):
    contenders = {"**talweg**": ("talweg", {"model": "fm"}), "LightGBM": ("lightgbm", {})}
    return side_by_side(tasks.tpcds(arguments.work)[0], arguments.repeats, contenders)


def clicks(arguments):
    task = tasks.clicks(arguments.work)
    prepare_text(task)
    contenders = {"**talweg**": ("talweg", {}), "Vowpal Wabbit": ("vowpal_wabbit", {"bits": 22})}
    return side_by_side(task, arguments.repeats, contenders)


def workers(arguments):
    def training(run):
        return run["seconds"]["train"]

    rows = []
    for task in tasks.tpcds(arguments.work):
        for options in ({"method": "auto"}, {"method": "casgd", "epochs": 5}):
            turns = [
                [once("talweg", task, workers=count, **options) for count in (1, 2)]
                for _ in range(arguments.repeats + 2)
            ]
            one, two = (middle(runs, training) for runs in zip(*turns, strict=True))
            if options["method"] == "auto":
                optimum = two["objective"]
            rows.append(
                [
                    task.title,
                    options["method"],
                    f"{training(one):.3f}",
                    f"{training(two):.3f}",
                    f"{training(one) / training(two):.2f}",
                    f"{two['consensus_objective'] / optimum - 1:.3%}",
                ]
            )
    header = ["Task", "Method", "1 worker, s", "2 workers, s", "Speed-up", "Rounds alone"]
    return markdown(header, rows)


def startup(arguments):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        table = pq.read_table(tasks.tpcds(arguments.work)[0].test)[:1000]
        arrow_csv.write_csv(table, folder / "sales.csv")
        command = [sys.executable, "-m", "talweg", "fit", "sales.csv", "--target", "net_profit"]
        environment = ENVIRONMENT | {"NUMBA_CACHE_DIR": str(folder / "cache")}
        seconds = []
        for _ in range(6):
            began = time.perf_counter()
            subprocess.check_output([*command, "--out", "model"], cwd=folder, env=environment)
            seconds.append(time.perf_counter() - began)
    first, later = f"{seconds[0]:.1f}", f"{median(seconds[1:]):.2f}"
    return markdown(["Run", "Seconds"], [["The first, which compiles", first], ["Later", later]])


def public(arguments):
    rows = []
    for task in tasks.public(arguments.work, arguments.data):
        ours = once("talweg", task, objective=True)
        exact = once("scikit_learn", task, exact=True, objective=True, l2=ours["l2"])
        gap = ours["objective"] / exact["objective"] - 1
        losses = (f"{result['test_loss']:.6g}" for result in (ours, exact))
        rows.append([task.title, f"{gap:+.0e}", *losses])
    return markdown(["Table", "Objective's excess", "Test loss", "scikit-learn's"], rows)


def machine(_):
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    packages = ["glum", "scikit-learn", "vowpalwabbit", "lightgbm", "numba", "pyarrow"]
    versions = ", ".join(f"{package} {version(package)}" for package in packages)
    cores = len(os.sched_getaffinity(0))
    return (
        f"Measured on {cores} cores of {processor[1] if processor else 'a CPU'}, with {versions}."
    )


def main():
    sections = {
        section.__name__: section
        for section in (machine, peers, losses, factorization, clicks, workers, startup, public)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default=HERE.parent / "build" / "benchmarks")
    parser.add_argument("--data", type=Path, help="a folder that holds adult, bank and flights")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", choices=sections, action="append")
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    for name in arguments.only or sections:
        if name == "public" and arguments.data is None:
            continue
        text = sections[name](arguments)
        print(text, end="\n\n", flush=True)
        rewrite(name, text)


if __name__ == "__main__":
    main()
