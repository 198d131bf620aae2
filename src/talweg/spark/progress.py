"""Where a fit on Spark is, and where its time went."""

import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from threading import Event, Thread
from time import perf_counter

from pyspark.sql import SparkSession

from talweg.runtime.progress import Progress, no_progress
from talweg.spark.settings import PROGRESS_INTERVAL, seconds_for
from talweg.spark.slots import stages_of_a_lone_job

STARTING, READING, SHUFFLING = "Starting", "Reading", "Shuffling"
_BAR_SECONDS = 1.0


class Phases:
    """A `Progress` that times each phase, and passes it on."""

    def __init__(self, spark: SparkSession, listener: Progress) -> None:
        self._spark, self._listener = spark, listener
        self._step: tuple[str, int, int | None] = STARTING, 0, None
        self._began = self._since = perf_counter()
        self._seconds = defaultdict[str, float](float)
        self.has_printed = False

    def __call__(self, phase: str, done: int, total: int | None) -> None:
        now = perf_counter()
        self._seconds[self._step[0]] += now - self._since
        self._step, self._since = (phase, done, total), now
        self._listener(phase, done, total)

    @property
    def elapsed(self) -> float:
        return perf_counter() - self._began

    def seconds(self, phase: str) -> float:
        """Of one that has ended."""
        return self._seconds[phase]

    def report(self) -> None:
        """To the listener, or else as a line for a log or a notebook."""
        (phase, done, total), unit = self._step, "step"
        if phase in (READING, SHUFFLING) and (stages := stages_of_a_lone_job(self._spark)):
            done, unit = sum(stage.numCompletedTasks for stage in stages), "task"
            total = sum(stage.numTasks for stage in stages)
        if self._listener is no_progress:
            count = f", {unit} {done:,}" + (f" of {total:,}" if total else "")
            self.say(phase + count * bool(done or total))
        elif unit == "task" and phase == self._step[0]:
            self._listener(phase, done, total)

    def say(self, text: str) -> None:
        self.has_printed = True
        print(f"talweg {timedelta(seconds=round(self.elapsed))} {text}", file=sys.stderr)


@contextmanager
def watched(spark: SparkSession, listener: Progress) -> Iterator[Phases]:
    interval = seconds_for(spark, PROGRESS_INTERVAL) if listener is no_progress else _BAR_SECONDS
    phases, ended = Phases(spark, listener), Event()

    def watch() -> None:
        while interval and not ended.wait(interval):
            with suppress(Exception):  # If Spark has failed, the fit says so.
                phases.report()

    Thread(target=watch, name="talweg-progress", daemon=True).start()
    try:
        yield phases
    finally:
        ended.set()
