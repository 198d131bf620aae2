"""Times the parameter server with worker processes on loopback. Needs Linux."""

import argparse
import sys
import time
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from statistics import median
from threading import Event, Thread

import numpy as np
import pyarrow as pa
import tasks
from pages import HERE, WORK, markdown
from pyarrow import flight

sys.path.insert(0, str(HERE.parent / "tests"))
from crew import Fault, preparing, served, shards_of

from talweg.engines.parameter_server.coordinator import Timeouts
from talweg.engines.parameter_server.remote_worker import Stream
from talweg.engines.parameter_server.server import SERVER_NAME, location
from talweg.options import Options
from talweg.preparing.local import prepare
from talweg.runtime.progress import no_progress
from talweg.sources.parts import open_dataset
from talweg.training.fitting import fit_prepared


def loopback_bytes():
    lines = Path("/proc/net/dev").read_text().splitlines()
    return next(int(stream.split()[1]) for stream in lines if stream.strip().startswith("lo:"))


def fit(prepared, engine, options):
    return fit_prepared(nullcontext(replace(prepared, engine=engine, notes=[])), options).summary


def round_costs():
    """Sync-SGD with 8 rows a round, so that a round is all exchange."""
    levels = np.arange(1_533) % 511
    table, rows = pa.table({"level": [f"v{n}" for n in levels], "y": np.sin(levels)}), []
    for workers in (1, 2, 4, 8):
        options = Options(
            method="sync-sgd", workers=workers, batch_size=8 // workers, epochs=3, l2=0.01
        )
        with (
            preparing(table, options) as prepared,
            served(shards_of(prepared.engine)) as (engine, _),
        ):
            assert prepared.encoder.width == 512
            run_rounds, runs = engine.run_rounds, []

            def timed(learner, steps, *arrays, engine=engine, run_rounds=run_rounds, runs=runs):
                before = np.array([time.perf_counter(), engine.bytes_exchanged, loopback_bytes()])
                run_rounds(learner, steps, *arrays)
                after = np.array([time.perf_counter(), engine.bytes_exchanged, loopback_bytes()])
                runs.append((after - before) / len(steps.rates))

            engine.run_rounds = timed
            fit(prepared, engine, options)
        seconds, counted, on_the_wire = np.median(runs, axis=0)
        rows.append(
            [str(workers), f"{1e3 * seconds:.2f}", f"{counted:,.0f}", f"{on_the_wire:,.0f}"]
        )
    return markdown(["Workers", "ms a round", "Bytes counted", "Bytes on the interface"], rows)


@contextmanager
def stranger(connection):
    """A client that knows the address and the certificate, but not the secret."""
    done = Event()

    def knock():
        while not done.wait(0.05):
            trust = {"tls_root_certs": connection.server_certificate}
            address = location(connection.host, connection.port)
            client = flight.FlightClient(address, **trust, override_hostname=SERVER_NAME)
            with client, suppress(flight.FlightUnavailableError):
                Stream(client, Timeouts(any_wait=5)).ask(bytes(4096))
                raise SystemExit("the server heard a stranger")

    (thread := Thread(target=knock)).start()
    yield
    done.set()
    thread.join()


def stragglers(task):
    options, slow = Options(workers=4), {1: Fault(slowdown=10)}
    cases = {
        "No fault": ({}, Timeouts()),
        "One slow, and waited for": (slow, Timeouts(slack=1e9)),
        "One slow": (slow, Timeouts()),
        "One slow, and a client without the secret": (slow, Timeouts()),
        "One slow, another killed": (slow | {3: Fault(dies_at=10)}, Timeouts()),
    }
    results = {}
    with prepare(open_dataset(task.train, [], []), task.target, options, no_progress) as prepared:
        shards = shards_of(prepared.engine)

        def once(name):
            with served(shards, *cases[name]) as (engine, crew):
                fit(prepared, engine, options)  # Each process loads its kernels.
                crew.faults_begin.set()
                with stranger(crew.server.connection) if "secret" in name else nullcontext():
                    return fit(prepared, engine, options)

        for name in cases:
            runs = [once(name) for _ in range(3)]
            results[name] = median(run["seconds"]["train"] for run in runs), runs[-1]["loss"]
    waiting, best = results["One slow, and waited for"][0], results["No fault"][1]
    rows = [
        [name, f"{seconds:.2f}", f"{seconds / waiting:.2f}", f"{loss / best - 1:+.0e}"]
        for name, (seconds, loss) in results.items()
    ]
    return markdown(["Case", "Training, s", "Against waiting", "Loss against no fault"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default=WORK)
    work = parser.parse_args().work
    work.mkdir(parents=True, exist_ok=True)
    print(round_costs(), end="\n\n", flush=True)
    print(stragglers(tasks.tpcds(work)[0]))
