"""The Flight server with real worker processes, and with clients that misbehave."""

import multiprocessing.connection
import pickle
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace

import numpy as np
import psutil
import pyarrow as pa
import pytest
from crew import Fault, fit_locally, fit_through_server
from pyarrow import flight

from talweg import TalwegError
from talweg.engines.parameter_server import messages, remote_worker
from talweg.engines.parameter_server.coordinator import Call, Timeouts
from talweg.engines.parameter_server.messages import Command, CommandKind, Reply, ReplyKind
from talweg.engines.parameter_server.server import (
    SERVER_NAME,
    WORKER_NAME,
    location,
    new_identity,
    serving,
)
from talweg.options import Options

NEVER_LATE = Timeouts(any_wait=120, grace=120)
IMPATIENT = Timeouts(any_wait=60, grace=0.05, compiling=0)


@pytest.fixture(scope="module")
def table():
    random, rows = np.random.default_rng(0), 12_000
    x, shop = random.normal(size=rows), random.integers(30, size=rows)
    y = 2 * x + np.sin(shop) + random.normal(size=rows)
    return pa.table({"x": x, "shop": [f"s{n}" for n in shop], "y": y})


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"method": "casgd", "epochs": 3},
        {"method": "local-sgd", "epochs": 2, "learning_rate": 9},
    ],
    ids=["auto", "casgd", "diverging"],
)
def test_the_server_gives_the_local_engines_model(table, settings):
    options = Options(workers=3, seed=5, **settings)
    local = fit_locally(table, options)
    served, engine = fit_through_server(table, options, timeouts=NEVER_LATE)
    assert served.weights == pytest.approx(local.weights, rel=1e-9, abs=1e-12)
    assert served.summary.rollbacks == local.summary.rollbacks
    assert bool(local.summary.rollbacks) == ("learning_rate" in settings)
    assert engine.missed_updates == 0


@pytest.mark.parametrize("fault", [Fault(pause=0.25), Fault(dies_at=9)], ids=["slow", "killed"])
def test_a_deputy_stands_in_and_the_model_is_the_same(table, fault):
    options = Options(workers=4, tau=1, l2=0.001)
    served, engine = fit_through_server(table, options, {2: fault}, NEVER_LATE)
    assert engine.missed_updates == 0
    assert served.weights == pytest.approx(fit_locally(table, options).weights, rel=1e-9)


def test_rounds_close_without_a_slow_worker_and_its_rows_still_count(table):
    def shift_one_shard(shards):
        shards[2].targets[shards[2].start : shards[2].stop] += 8

    # CASGD has no finish, and state that a deputy lacks.
    settings = {"tau": 1, "batch_size": 8, "epochs": 1, "learning_rate": 0.1, "drift": 0}
    options = Options(workers=4, method="casgd", l2=0.001, **settings)
    healthy, _ = fit_through_server(table, options, None, NEVER_LATE, edit=shift_one_shard)
    slowed, engine = fit_through_server(
        table, options, {2: Fault(pause=0.25)}, IMPATIENT, edit=shift_one_shard
    )
    assert engine.missed_updates > 100
    assert slowed.summary.loss == pytest.approx(healthy.summary.loss, rel=0.03)


def test_a_spare_worker_gives_its_slot_to_the_retry_of_lost_rows(table):
    def retry_in_the_first_free_slot(crew):
        def wait():
            multiprocessing.connection.wait([x.sentinel for x in crew.processes[2:]], 60)
            crew.start(1)

        threading.Thread(target=wait, daemon=True).start()

    options, lost = Options(workers=6, l2=0.001), dict.fromkeys((0, 1), Fault(dies_at=1))
    timeouts = Timeouts(any_wait=30, joining=2, compiling=0)
    served, _ = fit_through_server(
        table, options, lost, timeouts, meanwhile=retry_in_the_first_free_slot
    )
    assert served.weights == pytest.approx(fit_locally(table, options).weights, abs=1e-6)


def test_a_retried_worker_rejoins(table):
    crews = []

    def retry_after_death(crew):
        crews.append(crew)
        threading.Thread(target=lambda: (crew.processes[0].join(60), crew.start(0))).start()

    # With one worker there is no deputy, so the fit ends only if the retry is heard.
    options, faults = Options(workers=1, l2=0.001, epochs=1), {0: Fault(dies_at=5)}
    served, _ = fit_through_server(table, options, faults, meanwhile=retry_after_death)
    assert len(crews[0].processes) == 2
    assert served.weights == pytest.approx(fit_locally(table, options).weights, rel=1e-9)


@contextmanager
def open_round(workers=1, timeouts=NEVER_LATE, needs_all=True):
    """A server that awaits four values from each worker, and a way to report to it."""
    with (
        ThreadPoolExecutor() as pool,
        serving("127.0.0.1", "127.0.0.1", timeouts) as server,
        remote_worker.connect(server.connection) as client,
    ):
        coordinator = server.expect(workers)

        def send(reply):
            body = reply.encode() if isinstance(reply, Reply) else reply
            with closing(remote_worker.Stream(client, timeouts)) as stream:
                return stream.ask(body)

        def post():
            payloads = dict.fromkeys(range(workers), b"brief")
            return pool.submit(
                coordinator.gather,
                Call(Command(CommandKind.ROUND), payloads, 4, needs_all, False, False),
            )

        gathering = post()
        for worker in range(workers):
            send(Reply(ReplyKind.HELLO, worker, incarnation=7, values=np.ones(1)))
        yield server, lambda reply: pool.submit(send, reply), gathering, post


def update(values, worker=0, command=1, incarnation=7):
    return Reply(ReplyKind.RESULT, worker, incarnation, worker, command, np.array(values, float))


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_bad_updates_are_refused_and_change_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(messages, "MOST_VALUES", 1000)
    good = update([1, 2, 3, 4])
    refused = [
        (b"?", "malformed"),
        (good.encode()[:-3], "malformed"),
        (b"\x09" + good.encode()[1:], "malformed"),
        (pickle.dumps(Touch(tmp_path / "unpickled")), "malformed|oversized"),
        (good._replace(worker=5), "no worker 5"),
        (good._replace(command=2), "answers no command"),
        (Reply(ReplyKind.HELLO, 0, 8, values=np.array([np.nan])), "malformed"),
        (update([1, 2, 3]), "malformed"),
        (update(range(5)), "oversized"),
        (update(range(1001)), "oversized"),
        (update([1, 2, np.nan, 4]), "not finite"),
        (update([1, 2, np.inf, 4]), "not finite"),
    ]
    with open_round() as (_, send, gathering, _):
        for reply, reason in refused:
            with pytest.raises(flight.FlightServerError, match=reason):
                send(reply).result()
        assert not gathering.done()
        send(good)
        assert gathering.result(30)[0].tolist() == [1, 2, 3, 4]
    assert not list(tmp_path.iterdir())


def test_a_late_or_repeated_update_is_never_counted():
    with open_round(2, IMPATIENT, needs_all=False) as (_, send, first, post):
        asked_again = send(update([1] * 4))
        assert list(first.result(30)) == [0]
        second = post()
        assert asked_again.result().number == 2
        assert send(update([9] * 4, worker=1)).result().number == 2
        with pytest.raises(flight.FlightServerError, match="answers no command"):
            send(update([9] * 4, worker=1)).result()
        send(update([2] * 4, worker=1, command=2))
        assert second.result(30)[1].tolist() == [2] * 4


def test_a_stream_is_replaced_before_its_deadline(monkeypatch):
    with (
        open_round() as (server, _, gathering, _),
        remote_worker.connect(server.connection) as client,
    ):
        stream = remote_worker.Stream(client, NEVER_LATE)
        first, later = stream._writer, time.monotonic() + 200
        monkeypatch.setattr(remote_worker, "monotonic", lambda: later)
        assert stream.ask(update([1] * 4, incarnation=8).encode()).kind == CommandKind.STOP
        assert stream._writer is not first and not gathering.done()
        stream.close()


def test_a_process_that_was_replaced_is_sent_home():
    with open_round() as (_, send, gathering, _):
        assert (
            send(Reply(ReplyKind.HELLO, 0, incarnation=8, values=np.ones(1))).result().payload
            == b"brief"
        )
        assert send(update([9] * 4, incarnation=7)).result().kind == CommandKind.STOP
        send(update([1] * 4, incarnation=8))
        assert gathering.result(30)[0].tolist() == [1] * 4


def test_a_retry_with_other_rows_fails_the_fit():
    with open_round() as (_, send, gathering, _):
        send(Reply(ReplyKind.HELLO, 0, incarnation=8, values=np.array([2.0])))
        with pytest.raises(TalwegError, match="other rows"):
            gathering.result(30)


def test_a_client_without_this_fits_secret_is_not_heard():
    with open_round() as (server, send, gathering, _):
        connection, other = server.connection, new_identity(WORKER_NAME)
        address = location(connection.host, connection.port)
        trusting = {"tls_root_certs": connection.server_certificate}
        trusting["override_hostname"] = SERVER_NAME
        for stranger in (
            flight.FlightClient(address.replace("+tls", "")),
            flight.FlightClient(address, **trusting),
            flight.FlightClient(
                address, **trusting, cert_chain=other.certificate, private_key=other.secret
            ),
        ):
            with stranger, pytest.raises(flight.FlightUnavailableError):
                remote_worker.Stream(stranger, NEVER_LATE).ask(update([9] * 4).encode())
        send(update([1] * 4))
        assert gathering.result(30)[0].tolist() == [1] * 4
    assert "PRIVATE" not in repr(connection)


def listening_on(port):
    sockets = psutil.Process().net_connections()
    return [s.laddr.ip for s in sockets if s.status == "LISTEN" and s.laddr.port == port]


def test_the_server_listens_on_one_address_and_stops_after_a_failure():
    with pytest.raises(KeyError), serving("127.0.0.1", "127.0.0.1", NEVER_LATE) as server:
        port = server.port
        assert [ip.removeprefix("::ffff:") for ip in listening_on(port)] == ["127.0.0.1"]
        raise KeyError
    assert not listening_on(port)


def test_workers_ignore_a_proxy_and_name_a_missing_route(monkeypatch):
    with socket.socket() as deaf, serving("127.0.0.1", "127.0.0.1", NEVER_LATE) as server:
        deaf.bind(("127.0.0.1", 0))
        port = deaf.getsockname()[1]
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("grpc_proxy", f"http://127.0.0.1:{port}")
        remote_worker.connect(server.connection).close()
        with pytest.raises(TalwegError, match=r"no route .* --exchange jobs"):
            remote_worker.connect(replace(server.connection, port=port))


def test_every_wait_ends_and_names_what_it_waited_for():
    with serving("127.0.0.1", "127.0.0.1", Timeouts(any_wait=0.1)) as server:
        coordinator = server.expect(2)
        with pytest.raises(TalwegError, match=r"only 0 of 2 workers joined .* --exchange jobs"):
            coordinator.await_workers()
        with pytest.raises(TalwegError, match=r"waited 0.1 s .* worker 0, 1"):
            coordinator.gather(
                Call(Command(CommandKind.TOTAL), {0: b"", 1: b""}, None, True, False)
            )
