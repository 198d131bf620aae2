"""The server's side of a round: who is asked for what, and how long they are waited for."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from threading import Condition, Lock
from time import monotonic

import numpy as np

from talweg.arrays import Floats
from talweg.engines.blocks import backup_of, changed_rows
from talweg.engines.parameter_server.messages import (
    Command,
    CommandKind,
    RefusedError,
    Reply,
    ReplyKind,
)
from talweg.errors import TalwegError, counted, listed

USE_JOBS = "use --exchange jobs, which has no such need"
POLL_SECONDS = 5.0


@dataclass(frozen=True)
class Timeouts:
    """In seconds, but for `slack`."""

    slack: float = 3.0
    """A worker is late after this many times as long as the quicker half of them took."""
    any_wait: float = 3600.0
    joining: float = 30.0
    """For the other workers once the first has joined, on top of the time that the first took.
    Also for a lost worker's retry, before another gives up its slot."""
    grace: float = 0.5
    """The lateness that a worker may run up, such as in a pause. It is earned back on time."""
    compiling: float = 30.0
    """More for a new kind of work, whose kernel only some workers may have in their cache."""


@dataclass
class Call:
    """A request for one result from each of some shards."""

    command: Command
    payloads: Mapping[int, bytes]
    """For each shard. A worker keeps its payload for as long as calls share this mapping."""
    length: int | None
    """Of a result. With None, the first result decides."""
    needs_all: bool
    """Otherwise it closes without the shards that are overdue."""
    is_new_work: bool
    is_stateless: bool = True
    """Whether a backup worker's result is the same. If not, one is asked only as a last resort."""
    is_ragged: bool = False
    """Whether each result has a length of its own."""
    results: dict[int, Floats | None] = field(default_factory=dict)
    """None from a shard on which the steps diverged."""
    opened: float = 0.0
    half_took: float | None = None
    handed_on: set[int] = field(default_factory=set)
    overdue: set[int] = field(default_factory=set)


@dataclass
class _Worker:
    credit: float
    incarnation: int | None = None
    rows: Sequence[int] = ()
    sent: dict[int, Mapping[int, bytes]] = field(default_factory=dict)
    owes: tuple[int, int] | None = None
    """The command and shard that it is working on."""
    began: float = 0.0
    answered: int = 0
    """The last command for which it has sent a result."""


class Coordinator:
    """The fit's thread posts calls here, and the server's threads answer the workers from it."""

    def __init__(self, workers: int, timeouts: Timeouts) -> None:
        self._workers = [_Worker(timeouts.grace) for _ in range(workers)]
        self._timeouts, self._created = timeouts, monotonic()
        lock = Lock()
        self._posted, self._replied = Condition(lock), Condition(lock)
        self._call: Call | None = None
        self._calls = 0
        self._closed = False
        self._failure: BaseException | None = None
        self.bytes_exchanged = 0
        """The bodies of all replies and commands so far."""

    def count_bytes(self, count: int) -> None:
        with self._posted:
            self.bytes_exchanged += count

    def close(self, failure: BaseException | None = None) -> None:
        """Send every worker home. With a `failure`, the fit's thread raises it."""
        with self._posted:
            if not self._closed:
                self._closed, self._failure = True, failure
            self._posted.notify_all()
            self._replied.notify_all()

    def await_workers(self) -> list[Sequence[int]]:
        """Each worker's rows in each table."""
        deadline = self._created + self._timeouts.any_wait
        with self._replied:
            while absent := sum(worker.incarnation is None for worker in self._workers):
                now, joined = monotonic(), len(self._workers) - absent
                if joined:
                    deadline = min(deadline, 2 * now - self._created + self._timeouts.joining)
                if now >= deadline:
                    raise TalwegError(
                        f"only {joined} of {counted(len(self._workers), 'worker')} joined the "
                        f"parameter server in {now - self._created:.0f} s, and each needs a task "
                        f"slot of its own throughout; ask for fewer --workers, or {USE_JOBS}"
                    )
                self._wait(deadline - now)
            return [worker.rows for worker in self._workers]

    def gather(self, call: Call) -> dict[int, Floats | None]:
        with self._replied:
            self._calls += 1
            call.command, call.opened = call.command._replace(number=self._calls), monotonic()
            self._call = call
            self._posted.notify_all()
            try:
                self._await_results(call)
            finally:
                self._call = None
        return call.results

    def _await_results(self, call: Call) -> None:
        limit, patience = call.opened + self._timeouts.any_wait, math.inf
        while missing := [shard for shard in call.payloads if shard not in call.results]:
            now, wake = monotonic(), limit
            if now >= limit:
                raise TalwegError(
                    f"the parameter server waited {self._timeouts.any_wait:g} s for a result "
                    f"from the rows of worker {listed(missing)}"
                )
            for shard in missing:
                late, overdue = self._deadlines(call, shard)
                if overdue <= now:
                    call.overdue.add(shard)
                    self._workers[shard].credit = 0.0
                is_due = late <= now if call.is_stateless else overdue <= now and call.needs_all
                if is_due and shard not in call.handed_on:
                    call.handed_on.add(shard)
                    self._posted.notify_all()
                wake = min([wake, *(moment for moment in (late, overdue) if moment > now)])
            if not call.needs_all and call.overdue.issuperset(missing):
                return
            if call.overdue.isdisjoint(missing):
                patience = math.inf
            elif patience <= now or patience == math.inf:
                if patience <= now:
                    self._free_a_slot(call)
                patience = now + self._timeouts.joining
            self._wait(min(wake, patience) - now)

    def _free_a_slot(self, call: Call) -> None:
        """Both holders of some rows are lost, and their retries may have nowhere to run.

        So a worker is sent home if its neighbours hold all that it does.
        """
        count = len(self._workers)
        is_alive = [worker.answered == call.command.number for worker in self._workers]
        for before in range(count):
            own = backup_of(before, count)
            if is_alive[before] and is_alive[own] and is_alive[backup_of(own, count)]:
                worker = self._workers[own]
                worker.incarnation, worker.answered, worker.owes, worker.began = -1, 0, (0, own), 0
                self._posted.notify_all()
                return

    def _deadlines(self, call: Call, shard: int) -> tuple[float, float]:
        """When the shard's own worker is late, and when it has also used up its credit."""
        if call.half_took is None:
            return math.inf, math.inf
        worker, allowed = self._workers[shard], self._timeouts.slack * call.half_took
        late = (worker.began if worker.owes else call.opened) + allowed
        trusted = call.is_new_work and worker.credit > self._timeouts.grace / 2
        extra = worker.credit + trusted * self._timeouts.compiling
        if call.is_stateless:
            extra += allowed  # The time that its backup worker needs.
        return late, max(late, call.opened) + extra

    def _wait(self, seconds: float) -> None:
        if not self._closed:
            self._replied.wait(seconds)
        if self._closed:
            raise self._failure or TalwegError("the workers of the parameter server have left")

    def answer(self, reply: Reply) -> Command:
        """Take a worker's reply, and give it the next command once there is one."""
        if not 0 <= reply.worker < len(self._workers):
            raise RefusedError(f"malformed reply: there is no worker {reply.worker}")
        worker, deadline = self._workers[reply.worker], monotonic() + POLL_SECONDS
        with self._posted:
            if reply.kind == ReplyKind.HELLO:
                self._admit(worker, reply)
            elif reply.kind != ReplyKind.NONE and reply.incarnation == worker.incarnation:
                self._accept(worker, reply)
            # A process that a newer one has replaced gives up its slot.
            while not self._closed and reply.incarnation == worker.incarnation:
                if command := self._next_command(reply.worker):
                    return command
                if not self._posted.wait(deadline - monotonic()):
                    return Command(CommandKind.ASK_AGAIN)
        return Command(CommandKind.STOP)

    def _admit(self, worker: _Worker, hello: Reply) -> None:
        counts = hello.values
        if not len(counts) or not ((counts >= 0) & (counts < 2**53)).all():
            raise RefusedError("malformed reply: it does not count the worker's rows")
        rows = counts.astype(np.int64).tolist()
        if worker.incarnation is not None and rows != worker.rows:
            self._closed, self._failure = True, changed_rows()
            self._posted.notify_all()
        worker.incarnation, worker.rows = hello.incarnation, rows
        worker.owes, worker.sent = None, {}
        self._replied.notify()

    def _accept(self, worker: _Worker, reply: Reply) -> None:
        if worker.owes != (reply.command, reply.shard):
            raise RefusedError("malformed reply: it answers no command that this worker holds")
        call, worker.answered = self._call, reply.command
        if call is None or call.command.number != reply.command or reply.shard in call.results:
            worker.owes = None  # It is late, or another worker was quicker: it is dropped.
            return
        call.results[reply.shard] = _checked(reply, call)
        worker.owes, now = None, monotonic()
        if call.half_took is None and len(call.results) >= len(call.payloads) / 2:
            call.half_took = now - call.opened
            self._replied.notify()
        elif len(call.results) + len(call.overdue) >= len(call.payloads):
            self._replied.notify()
        if not call.is_new_work:
            allowed = self._timeouts.slack * (call.half_took or now - call.opened)
            spare = allowed - (now - worker.began)
            worker.credit = min(max(worker.credit + spare, 0.0), self._timeouts.grace)

    def _next_command(self, index: int) -> Command | None:
        if (call := self._call) is None:
            return None
        worker, workers = self._workers[index], len(self._workers)
        backed_up = [shard for shard in call.handed_on if backup_of(shard, workers) == index]
        for shard in (index, *backed_up):
            if shard in call.payloads and shard not in call.results:
                has_payload = worker.sent.get(shard) is call.payloads
                worker.sent[shard] = call.payloads
                worker.owes, worker.began = (call.command.number, shard), monotonic()
                payload = b"" if has_payload else call.payloads[shard]
                return call.command._replace(shard=shard, payload=payload)
        return None


def _checked(reply: Reply, call: Call) -> Floats | None:
    is_update, values = call.command.kind != CommandKind.TOTAL, reply.values
    if reply.kind == ReplyKind.DIVERGED and is_update:
        return None
    if reply.kind != ReplyKind.RESULT or call.length not in (None, len(values)):
        fault = "oversized" if len(values) > (call.length or 0) else "malformed"
        raise RefusedError(f"{fault} result: it has {len(values):,} values, not {call.length}")
    # A total may overflow in a trial step, and is only ever compared. An update enters the model.
    if is_update and not np.isfinite(values).all():
        raise RefusedError("the update is not finite")
    call.length = None if call.is_ragged else len(values)
    return values
