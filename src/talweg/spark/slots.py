"""How many tasks Spark can run at once."""

from pyspark.sql import SparkSession, functions

from talweg.spark.jobs import START_TIMEOUT, collect
from talweg.spark.sessions import is_connect

_MOST_COUNTED = 1 << 16


def is_local(spark: SparkSession) -> bool:
    """Whether tasks run in the driver's own process, so that their slots never change."""
    master = spark.conf.get("spark.master", None) or ""
    return master == "local" or master.startswith("local[")


def count_slots(spark: SparkSession) -> int:
    """At this moment. If there is no executor yet, it waits for one."""
    if not is_connect(spark) and (slots := _registered_slots(spark)):
        return slots
    partitions = spark.range(_MOST_COUNTED).select(functions.spark_partition_id().alias("id"))
    last = partitions.agg(functions.max("id"))
    [(partition,)] = collect(last, "provide an executor", START_TIMEOUT)
    if not is_connect(spark):
        return max(1, _registered_slots(spark))
    # Connect shows only the default parallelism, which is the cores unless somebody has set it.
    return max(1, (partition + 1) // int(spark.conf.get("spark.task.cpus", None) or 1))


def count_busy_slots(spark: SparkSession) -> int:
    """Those that run a task at this moment. Spark Connect does not tell."""
    if is_connect(spark):
        return 0
    tasks = spark.sparkContext._jsc.sc().taskScheduler().runningTasksByExecutors()
    return sum(map(int, tasks.values().mkString(" ").split()))


def _registered_slots(spark: SparkSession) -> int:
    context = spark.sparkContext._jsc.sc()
    return context.maxNumConcurrentTasks(context.resourceProfileManager().defaultResourceProfile())
