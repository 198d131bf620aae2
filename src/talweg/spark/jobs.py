"""Spark actions that have a deadline, can be cancelled, and fail in one line."""

import secrets
from collections.abc import Callable
from concurrent.futures import Future, wait
from threading import Thread
from time import monotonic
from typing import Generic, TypeVar

from pyspark import InheritableThread
from pyspark.sql import DataFrame, Row, SparkSession

from talweg.errors import TalwegError
from talweg.spark import PYSPARK
from talweg.spark.failures import explained
from talweg.spark.sessions import is_connect
from talweg.spark.settings import JOB_TIMEOUT, seconds_for

Result = TypeVar("Result")

_CANCELLING_SECONDS = 30.0


class Job(Generic[Result]):
    """Runs `action` on a thread of its own, with the caller's job group, pool and tags."""

    def __init__(self, spark: SparkSession, purpose: str, action: Callable[[], Result]) -> None:
        self._spark, self._purpose, self._tag = spark, purpose, f"talweg-{secrets.token_hex(8)}"
        self.outcome: Future[Result] = Future()
        tags = spark.getTags() if is_connect(spark) or PYSPARK >= (4, 0) else ()

        def run() -> None:
            try:
                for tag in tags:
                    spark.addTag(tag)
                self._mark()
                self.outcome.set_result(action())
            except BaseException as error:
                self.outcome.set_exception(explained(error, purpose))

        kind = Thread if is_connect(spark) else InheritableThread
        kind(target=run, name=self._tag, daemon=True).start()

    def _mark(self) -> None:
        # In a classic session, `interruptTag` knows only the tags of the thread that calls it.
        if is_connect(self._spark):
            self._spark.addTag(self._tag)
            return
        context = self._spark.sparkContext
        context.addJobTag(self._tag)
        context.setInterruptOnCancel(True)
        callers = context.getLocalProperty("spark.job.description")
        context.setJobDescription(f"{callers or 'talweg'}: {self._purpose}")

    def _interrupt(self) -> None:
        if is_connect(self._spark):
            self._spark.interruptTag(self._tag)
        else:
            self._spark.sparkContext.cancelJobsWithTag(self._tag)

    def result(self, timeout_setting: str = JOB_TIMEOUT) -> Result:
        try:
            seconds = seconds_for(self._spark, timeout_setting)
            if not wait([self.outcome], seconds).done:
                raise TalwegError(
                    f"waited {seconds:g} s for Spark to {self._purpose}; "
                    f"the limit is {timeout_setting}"
                )
            return self.outcome.result()
        finally:
            self.cancel()

    def cancel(self) -> None:
        """Repeats itself, since the action may not have reached Spark yet."""
        deadline = monotonic() + _CANCELLING_SECONDS

        def interrupt() -> None:
            while not self.outcome.done() and monotonic() < deadline:
                self._interrupt()
                wait([self.outcome], 0.2)

        if not self.outcome.done():  # A Spark that hangs would hold up this call too.
            Thread(target=interrupt, daemon=True).start()
            wait([self.outcome], _CANCELLING_SECONDS)


def collect(frame: DataFrame, purpose: str, timeout_setting: str = JOB_TIMEOUT) -> list[Row]:
    """For results only: a frame of a few rows. `purpose` completes "Spark was to ..."."""
    return Job(frame.sparkSession, purpose, frame.collect).result(timeout_setting)
