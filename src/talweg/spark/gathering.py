"""Bringing one summary of all partitions to the driver, however many they are."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, Generic, TypeVar

from talweg.spark.flows import Flow, Parcel
from talweg.spark.inputs import partition_id

Content = TypeVar("Content")
Merge = Callable[[Sequence[Content]], Content]

MOST_FETCHED = 4
"""Partitions whose results the driver combines itself, which saves a stage."""
_MERGED_AT_ONCE = 8


@dataclass(frozen=True)
class Summary(Generic[Content]):
    """Marks the item of a partition that is for the driver."""

    content: Content


def gather(flow: Flow[Any], merge: Merge[Content], purpose: str) -> Content | None:
    """The merged summaries among the items of `flow`, if it has any."""
    summaries = flow.map(_contents).staged()
    if (summaries.carrier.partitions or MOST_FETCHED + 1) > MOST_FETCHED:
        summaries = summaries.shuffled(MOST_FETCHED, _addressed).map(partial(merged, merge))
    return next(merged(merge, iter(summaries.start(purpose).result())), None)


def without_summaries(items: Iterator[Any]) -> Iterator[Any]:
    return (item for item in items if not isinstance(item, Summary))


def merged(merge: Merge[Content], contents: Iterator[Content]) -> Iterator[Content]:
    """One, or none of none. It takes a few at a time, so that they are never all in memory."""
    held = list(islice(contents, 1))
    while more := list(islice(contents, _MERGED_AT_ONCE)):
        held = [merge([*held, *more])]
    return iter(held)


def _contents(items: Iterator[Any]) -> Iterator[Any]:
    return (item.content for item in items if isinstance(item, Summary))


def _addressed(contents: Iterator[Content]) -> Iterator[Parcel[Content]]:
    source = partition_id()
    return ((source % MOST_FETCHED, (source,), content) for content in contents)
