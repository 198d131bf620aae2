"""The server's side of a round: who is asked for what, and how long they are waited for."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from threading import Condition, Lock
from time import monotonic

import numpy as np

from talweg.arrays import Floats
from talweg.engines.blocks import changed_rows, deputy_of
from talweg.engines.flight.messages import Duty, News, Order, RefusedError, Report
from talweg.errors import TalwegError, counted, listed

USE_JOBS = "use --exchange jobs, which has no such need"
POLL_SECONDS = 5.0


@dataclass(frozen=True)
class Patience:
    """In seconds, but for `slack`."""

    slack: float = 3.0
    """A worker is late after this many times as long as the quicker half of them took."""
    any_wait: float = 3600.0
    joining: float = 30.0
    """For the other workers once the first has joined, on top of the time that the first took."""
    grace: float = 0.5
    """The lateness that a worker may run up, such as in a pause. It is earned back on time."""
    compiling: float = 30.0
    """More for a new kind of work, whose kernel only some workers may have in their cache."""


@dataclass
class Call:
    """A request for one result from each of some shards."""

    order: Order
    briefs: Mapping[int, bytes]
    """For each shard. A worker keeps its brief for as long as calls share this mapping."""
    length: int | None
    """Of a result. With None, the first result decides."""
    needs_all: bool
    """Otherwise it closes without the shards that are overdue."""
    is_new_work: bool
    is_stateless: bool = True
    """Whether a deputy's result is the same. If not, one is asked only as a last resort."""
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
    life: int | None = None
    rows: Sequence[int] = ()
    briefed: dict[int, Mapping[int, bytes]] = field(default_factory=dict)
    owes: tuple[int, int] | None = None
    """The order and shard that it is working on."""
    began: float = 0.0


class Board:
    """The fit's thread posts calls here, and the server's threads answer the workers from it."""

    def __init__(self, workers: int, patience: Patience) -> None:
        self._workers = [_Worker(patience.grace) for _ in range(workers)]
        self._patience, self._created = patience, monotonic()
        lock = Lock()
        self._posted, self._reported = Condition(lock), Condition(lock)
        self._call: Call | None = None
        self._calls = 0
        self._closed = False
        self._failure: BaseException | None = None
        self.bytes_exchanged = 0
        """The bodies of all reports and orders so far."""

    def count_bytes(self, count: int) -> None:
        with self._posted:
            self.bytes_exchanged += count

    def close(self, failure: BaseException | None = None) -> None:
        """Send every worker home. With a `failure`, the fit's thread raises it."""
        with self._posted:
            if not self._closed:
                self._closed, self._failure = True, failure
            self._posted.notify_all()
            self._reported.notify_all()

    def await_workers(self) -> list[Sequence[int]]:
        """Each worker's rows in each table."""
        deadline = self._created + self._patience.any_wait
        with self._reported:
            while absent := sum(worker.life is None for worker in self._workers):
                now, joined = monotonic(), len(self._workers) - absent
                if joined:
                    deadline = min(deadline, 2 * now - self._created + self._patience.joining)
                if now >= deadline:
                    raise TalwegError(
                        f"only {joined} of {counted(len(self._workers), 'worker')} joined the "
                        f"parameter server in {now - self._created:.0f} s, and each needs a task "
                        f"slot of its own throughout; ask for fewer --workers, or {USE_JOBS}"
                    )
                self._wait(deadline - now)
            return [worker.rows for worker in self._workers]

    def gather(self, call: Call) -> dict[int, Floats | None]:
        with self._reported:
            self._calls += 1
            call.order, call.opened = call.order._replace(number=self._calls), monotonic()
            self._call = call
            self._posted.notify_all()
            try:
                self._await_results(call)
            finally:
                self._call = None
        return call.results

    def _await_results(self, call: Call) -> None:
        limit = call.opened + self._patience.any_wait
        while missing := [shard for shard in call.briefs if shard not in call.results]:
            now, wake = monotonic(), limit
            if now >= limit:
                raise TalwegError(
                    f"the parameter server waited {self._patience.any_wait:g} s for a result "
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
            self._wait(wake - now)

    def _deadlines(self, call: Call, shard: int) -> tuple[float, float]:
        """When the shard's own worker is late, and when it has also used up its credit."""
        if call.half_took is None:
            return math.inf, math.inf
        worker, allowed = self._workers[shard], self._patience.slack * call.half_took
        late = (worker.began if worker.owes else call.opened) + allowed
        trusted = call.is_new_work and worker.credit > self._patience.grace / 2
        extra = worker.credit + trusted * self._patience.compiling
        if call.is_stateless:
            extra += allowed  # The time that its deputy needs.
        return late, max(late, call.opened) + extra

    def _wait(self, seconds: float) -> None:
        if not self._closed:
            self._reported.wait(seconds)
        if self._closed:
            raise self._failure or TalwegError("the workers of the parameter server have left")

    def answer(self, report: Report) -> Order:
        """Take a worker's report, and give it the next order once there is one."""
        if not 0 <= report.worker < len(self._workers):
            raise RefusedError(f"malformed report: there is no worker {report.worker}")
        worker, deadline = self._workers[report.worker], monotonic() + POLL_SECONDS
        with self._posted:
            if report.news == News.HELLO:
                self._admit(worker, report)
            elif report.news != News.NONE and report.life == worker.life:
                self._accept(worker, report)
            # A process that a newer one has replaced gives up its slot.
            while not self._closed and report.life == worker.life:
                if order := self._next_order(report.worker):
                    return order
                if not self._posted.wait(deadline - monotonic()):
                    return Order(Duty.ASK_AGAIN)
        return Order(Duty.STOP)

    def _admit(self, worker: _Worker, hello: Report) -> None:
        counts = hello.values
        if not len(counts) or not ((counts >= 0) & (counts < 2**53)).all():
            raise RefusedError("malformed report: it does not count the worker's rows")
        rows = counts.astype(np.int64).tolist()
        if worker.life is not None and rows != worker.rows:
            self._closed, self._failure = True, changed_rows()
            self._posted.notify_all()
        worker.life, worker.rows, worker.owes, worker.briefed = hello.life, rows, None, {}
        self._reported.notify()

    def _accept(self, worker: _Worker, report: Report) -> None:
        if worker.owes != (report.order, report.shard):
            raise RefusedError("malformed report: it answers no order that this worker holds")
        call = self._call
        if call is None or call.order.number != report.order or report.shard in call.results:
            worker.owes = None  # It is late, or another worker was quicker: it is dropped.
            return
        call.results[report.shard] = _checked(report, call)
        worker.owes, now = None, monotonic()
        if call.half_took is None and len(call.results) >= len(call.briefs) / 2:
            call.half_took = now - call.opened
            self._reported.notify()
        elif len(call.results) + len(call.overdue) >= len(call.briefs):
            self._reported.notify()
        if not call.is_new_work:
            allowed = self._patience.slack * (call.half_took or now - call.opened)
            spare = allowed - (now - worker.began)
            worker.credit = min(max(worker.credit + spare, 0.0), self._patience.grace)

    def _next_order(self, index: int) -> Order | None:
        if (call := self._call) is None:
            return None
        worker, workers = self._workers[index], len(self._workers)
        wards = [shard for shard in call.handed_on if deputy_of(shard, workers) == index]
        for shard in (index, *wards):
            if shard in call.briefs and shard not in call.results:
                is_briefed = worker.briefed.get(shard) is call.briefs
                worker.briefed[shard] = call.briefs
                worker.owes, worker.began = (call.order.number, shard), monotonic()
                brief = b"" if is_briefed else call.briefs[shard]
                return call.order._replace(shard=shard, brief=brief)
        return None


def _checked(report: Report, call: Call) -> Floats | None:
    is_update, values = call.order.duty != Duty.TOTAL, report.values
    if report.news == News.DIVERGED and is_update:
        return None
    if report.news != News.RESULT or call.length not in (None, len(values)):
        fault = "oversized" if len(values) > (call.length or 0) else "malformed"
        raise RefusedError(f"{fault} result: it has {len(values):,} values, not {call.length}")
    # A total may overflow in a trial step, and is only ever compared. An update enters the model.
    if is_update and not np.isfinite(values).all():
        raise RefusedError("the update is not finite")
    call.length = None if call.is_ragged else len(values)
    return values
