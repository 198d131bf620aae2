"""How many tasks Spark can run at once, and how many it is running."""

import re
from time import sleep
from typing import Any

from pyspark.sql import SparkSession, functions

from talweg.spark.jobs import collect
from talweg.spark.sessions import is_connect
from talweg.spark.settings import START_TIMEOUT, count_in, is_on, setting

IS_ELASTIC = "spark.dynamicAllocation.enabled"
_MOST_COUNTED = 1 << 16
_STALE_SECONDS = 0.3  # Spark's status lags behind its scheduler.


def local_slots(spark: SparkSession) -> int | None:
    """If tasks run in the driver's own process, so that their slots never change."""
    master = setting(spark, "spark.master") or ""
    if not (found := re.fullmatch(r"local(?:\[(\d+|\*)(?:\s*,\s*\d+)?\])?", master)):
        return None
    return _slots_of(spark, _cores(spark) if found[1] == "*" else int(found[1] or 1))


def count_slots(spark: SparkSession) -> int:
    """At this moment. If there is no executor yet, it waits for one."""
    if slots := local_slots(spark):
        return slots
    if not is_connect(spark):
        collect(spark.range(1, numPartitions=1), "provide an executor", START_TIMEOUT)
    limits = [_cores(spark), count_in(spark, "spark.cores.max")]
    each, executors = (count_in(spark, f"spark.executor.{x}") for x in ("cores", "instances"))
    if each and executors and not is_on(spark, IS_ELASTIC):
        limits.append(each * executors)
    return _slots_of(spark, min(filter(None, limits)))


def _cores(spark: SparkSession) -> int:
    """The default parallelism, which is the executors' cores unless somebody has set it."""
    if not is_connect(spark):
        return spark.sparkContext.defaultParallelism
    partitions = spark.range(_MOST_COUNTED).select(functions.spark_partition_id().alias("id"))
    [(last,)] = collect(partitions.agg(functions.max("id")), "provide an executor", START_TIMEOUT)
    return last + 1


def _slots_of(spark: SparkSession, cores: int) -> int:
    return max(1, cores // (count_in(spark, "spark.task.cpus") or 1))


def active_stages(spark: SparkSession) -> list[Any]:
    """Of all the application's jobs. Spark Connect does not tell."""
    if is_connect(spark):
        return []
    tracker = spark.sparkContext.statusTracker()
    return list(filter(None, map(tracker.getStageInfo, tracker.getActiveStageIds())))


def stages_of_a_lone_job(spark: SparkSession) -> list[Any]:
    """Empty if several jobs are running, as pyspark does not tell whose each is."""
    if is_connect(spark) or len(spark.sparkContext.statusTracker().getActiveJobsIds()) > 1:
        return []
    return active_stages(spark)


def count_busy_slots(spark: SparkSession) -> int:
    """Those that run a task at this moment."""
    if active_stages(spark):
        sleep(_STALE_SECONDS)
    return sum(stage.numActiveTasks for stage in active_stages(spark))
