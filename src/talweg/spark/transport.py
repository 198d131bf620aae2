"""Partitions of bytes in Spark, as an RDD or a DataFrame. Spark Connect has only the latter.

A job over an RDD starts sooner, as nothing is planned. A DataFrame is the quicker to fill a cache.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol, Self

import pyarrow as pa
from pyspark import StorageLevel
from pyspark.sql import DataFrame, SparkSession, functions

from talweg.spark.jobs import Job
from talweg.spark.sessions import is_connect
from talweg.spark.version_check import shipped

Record = tuple[int, bytes]
"""Its target, such as the partition that it is to be moved to, and its content."""
Task = Callable[[Iterator[Any]], Iterator[Record]]

_BROADCAST_BYTES = 1 << 19
_KEYS_A_PARTITION = 24  # A test shows that they reach each of up to 4,096 partitions.
_AS_THEY_ARE = StorageLevel(useDisk=True, useMemory=True, useOffHeap=False, deserialized=True)


class BytePartitions(Protocol):
    """A task gets the records of partitions that `through` made, and else whatever it holds."""

    @property
    def spark(self) -> SparkSession: ...

    @property
    def partitions(self) -> int | None:
        """Their number, where it is known without a job."""

    def planned(self, purpose: str) -> "BytePartitions":
        """As an RDD, if the session has those. That runs the earlier stages of a query."""

    def through(self, task: Task) -> Self: ...

    def only(self, target: int) -> Self: ...

    def moved(self, partitions: int) -> Self: ...

    def coalesced(self) -> Self:
        """As one partition, without a shuffle."""

    def union(self, other: Self) -> Self: ...

    def persisted(self) -> Self | None:
        """None if the service refuses."""

    def release(self) -> object: ...

    def records(self, one_partition_at_a_time: bool = False) -> Iterator[Record]: ...


def numbered(spark: SparkSession, partitions: int) -> BytePartitions:
    """Partitions whose one item is a sequence of their own number."""
    if is_connect(spark):
        frame = spark.range(partitions, numPartitions=partitions)
        return FramePartitions(frame, holds_records=False, partitions=partitions)
    numbers = [[number] for number in range(partitions)]
    return RddPartitions(spark, spark.sparkContext.parallelize(numbers, partitions))


def dealt(frame: DataFrame, partitions: int, column: str) -> DataFrame:
    """Each row in the partition that its `column` names, by a key that Spark hashes to that one."""
    keys = f"sequence(0, {_KEYS_A_PARTITION * partitions})"
    key = f"array_position(transform({keys}, k -> pmod(hash(k), {partitions})), {column}) - 1"
    return frame.repartition(partitions, functions.expr(f"int({key})"))


@dataclass(frozen=True)
class RddPartitions:
    spark: SparkSession
    rdd: Any
    broadcasts: tuple[Any, ...] = ()
    """Of the tasks since the last cache. Spark would keep its own until the JVM collects them."""

    @property
    def partitions(self) -> int:
        return self.rdd.getNumPartitions()

    def planned(self, purpose: str) -> Self:
        return self

    def through(self, task: Task) -> Self:
        broadcasts = list(self.broadcasts)

        def post(payload: bytes) -> Any:
            if len(payload) < _BROADCAST_BYTES:
                return payload
            broadcasts.append(self.spark.sparkContext.broadcast(payload))
            return broadcasts[-1]

        rdd = self.rdd.mapPartitions(shipped(task, post))
        return replace(self, rdd=rdd, broadcasts=tuple(broadcasts))

    def only(self, target: int) -> Self:
        return replace(self, rdd=self.rdd.filter(lambda record: record[0] == target))

    def moved(self, partitions: int) -> Self:
        return replace(self, rdd=self.rdd.partitionBy(partitions, int))

    def coalesced(self) -> Self:
        return replace(self, rdd=self.rdd.coalesce(1))

    def union(self, other: Self) -> Self:
        both = self.broadcasts + other.broadcasts
        return replace(self, rdd=self.rdd.union(other.rdd), broadcasts=both)

    def persisted(self) -> Self:
        self.rdd.persist(_AS_THEY_ARE)
        return replace(self, broadcasts=())  # A lost partition needs them again.

    def release(self) -> object:
        return self.rdd.unpersist(blocking=True)

    def records(self, one_partition_at_a_time: bool = False) -> Iterator[Record]:
        try:
            yield from self.rdd.toLocalIterator() if one_partition_at_a_time else self.rdd.collect()
        finally:
            for broadcast in self.broadcasts:
                broadcast.destroy()


@dataclass(frozen=True)
class FramePartitions:
    frame: DataFrame
    holds_records: bool
    """If not, a task gets the frame's one column as Arrow arrays."""
    partitions: int | None = None

    @property
    def spark(self) -> SparkSession:
        return self.frame.sparkSession

    def planned(self, purpose: str) -> BytePartitions:
        if is_connect(self.spark):
            return self
        return RddPartitions(self.spark, Job(self.spark, purpose, lambda: self.frame.rdd).result())

    def through(self, task: Task) -> Self:
        on_batches = shipped(partial(_on_batches, task, self.holds_records))
        frame = self.frame.mapInArrow(on_batches, "target int, content binary")
        return type(self)(frame, True, self.partitions)

    def only(self, target: int) -> Self:
        return replace(self, frame=self.frame.where(f"target = {target}"))

    def moved(self, partitions: int) -> Self:
        return type(self)(dealt(self.frame, partitions, "target"), True, partitions)

    def coalesced(self) -> Self:
        return type(self)(self.frame.coalesce(1), True, 1)

    def union(self, other: Self) -> Self:
        return type(self)(self.frame.union(other.frame), True)

    def persisted(self) -> Self | None:
        with suppress(Exception):  # Each service has its own error. Any other fails the next job.
            self.frame.persist()
            return self
        return None

    def release(self) -> object:
        return self.frame.unpersist(blocking=True)

    def records(self, one_partition_at_a_time: bool = False) -> Iterator[Record]:
        rows = self.frame.toLocalIterator() if one_partition_at_a_time else self.frame.collect()
        return ((row.target, row.content) for row in rows)


def _on_batches(
    task: Task, holds_records: bool, batches: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    records = ((0, cell.as_buffer()) for batch in batches for cell in batch["content"])
    for target, content in task(records if holds_records else (batch[0] for batch in batches)):
        yield pa.record_batch({"target": pa.array([target], pa.int32()), "content": [content]})
