"""Python objects in Spark's partitions, which can be mapped, cached, shuffled and fetched."""

import io
import pickle
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, Generic, TypeVar

from talweg.errors import TalwegError
from talweg.runtime.spill import Spill
from talweg.spark.jobs import Job
from talweg.spark.settings import START_TIMEOUT
from talweg.spark.transport import BytePartitions, Record

Item = TypeVar("Item")
Other = TypeVar("Other")

ShuffleRecord = tuple[int, tuple[int, ...], Item]
"""The partition that an item is for, its place in the order there, and the item."""

_CHUNK_BYTES = 1 << 20  # Larger arrays are hard on the JVM's collector.
_SORTED_IN_MEMORY = 1 << 28
_ITEM, _SUMMARY = range(2)


@dataclass(frozen=True)
class Summary(Generic[Item]):
    """Marks what a partition has for the driver, which can then be had without the rest."""

    content: Item


@dataclass(frozen=True)
class ObjectDataset(Generic[Item]):
    stored: BytePartitions
    task: Callable[[Iterator[Any]], Iterator[Item]]
    """From a partition of `stored` to the items. Steps that follow each other share a task."""
    is_cached: bool = False

    def map(self, step: Callable[[Iterator[Item]], Iterator[Other]]) -> "ObjectDataset[Other]":
        return ObjectDataset(self.stored, partial(_chained, self.task, step))

    def summaries(self) -> "ObjectDataset[Any]":
        """Their contents."""
        return ObjectDataset(self._as_bytes().only(_SUMMARY), _unpickled)

    def without_summaries(self) -> "ObjectDataset[Any]":
        return ObjectDataset(self._as_bytes().only(_ITEM), _unpickled, self.is_cached)

    def planned(self, purpose: str) -> "ObjectDataset[Item]":
        """For many jobs, or to learn the count of the partitions."""
        return ObjectDataset(self._as_bytes().planned(purpose), _unpickled)

    @contextmanager
    def cached(self) -> Iterator["ObjectDataset[Item]"]:
        """In memory, or on the executors' disks where that is short. What is lost is made anew.

        So is all of it, for each job, where the service keeps no cache.
        """
        stored = self._as_bytes()
        kept = stored.persisted()
        try:
            yield ObjectDataset(kept or stored, _unpickled, kept is not None)
        finally:
            with suppress(TalwegError):  # If Spark is gone, so is its cache.
                if kept:
                    Job(kept.spark, "free its cache", kept.release).result(START_TIMEOUT)

    def shuffled(
        self,
        partitions: int,
        address: Callable[[Iterator[Item]], Iterator[ShuffleRecord[Other]]],
        others: Iterable["ObjectDataset[Item]"] = (),
    ) -> "ObjectDataset[Other]":
        """Each partition gets its items in the order of their places, which no timing affects."""
        records, *more = (
            dataset.stored.through(dataset.map(address).map(_posted).task)
            for dataset in (self, *others)
        )
        for each in more:  # In a stage of its own, since a union renumbers its partitions.
            records = _united(records, each.moved(partitions))
        return ObjectDataset(records.moved(partitions), _in_order)

    def coalesced(self, others: Iterable["ObjectDataset[Item]"] = ()) -> "ObjectDataset[Item]":
        """All items in one partition. The partitions that they are from come in any order."""
        stored = (dataset._as_bytes() for dataset in (self, *others))
        return ObjectDataset(reduce(_united, stored).coalesced(), _unpickled)

    def start(self, purpose: str) -> Job[list[Item]]:
        """Fetch all items, which must be few. `purpose` completes "Spark was to ..."."""
        stored = self._as_bytes()
        return Job(stored.spark, purpose, lambda: list(_unpickled(stored.records())))

    def each(self, purpose: str, take: Callable[[Item], None]) -> None:
        """Call `take` on the driver for all items in order, holding one partition at a time."""
        stored = self._as_bytes()

        def fetch() -> None:
            for item in _unpickled(stored.records(one_partition_at_a_time=True)):
                take(item)

        Job(stored.spark, purpose, fetch).result()

    def _as_bytes(self) -> BytePartitions:
        if self.task is _unpickled:
            return self.stored
        return self.stored.through(self.map(_pickled).task)


def _united(first: BytePartitions, second: BytePartitions) -> BytePartitions:
    """Planning makes them of one kind."""
    return first.planned("join two tables").union(second.planned("join two tables"))


def _chained(first: Callable[[Any], Any], second: Callable[[Any], Any], items: Any) -> Any:
    return second(first(items))


def _pickled(items: Iterable[object]) -> Iterator[Record]:
    for item in items:
        target, item = (_SUMMARY, item.content) if isinstance(item, Summary) else (_ITEM, item)
        content = pickle.dumps(item, protocol=5)
        del item
        for at in range(0, len(content), _CHUNK_BYTES):
            yield target, content[at : at + _CHUNK_BYTES]


def _unpickled(records: Iterator[Record]) -> Iterator[Any]:
    stream = io.BufferedReader(_Joined(records))
    while stream.peek(1):
        yield pickle.load(stream)


class _Joined(io.RawIOBase):
    def __init__(self, records: Iterator[Record]) -> None:
        self._records, self._rest = records, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, room: Any) -> int:
        self._rest = self._rest or memoryview(next(self._records, (0, b""))[1]).cast("B")
        count = min(len(room), len(self._rest))
        room[:count], self._rest = self._rest[:count], self._rest[count:]
        return count


def _posted(records: Iterator[ShuffleRecord[object]]) -> Iterator[Record]:
    for partition, place, item in records:
        yield partition, pickle.dumps((place, item), protocol=5)


def _in_order(records: Iterator[Record]) -> Iterator[Any]:
    places = []
    with Spill[Any](_SORTED_IN_MEMORY) as items:
        for _, content in records:
            place, item = pickle.loads(content)
            places.append(place)
            items.add(item)
        yield from map(items.__getitem__, sorted(range(len(places)), key=places.__getitem__))
