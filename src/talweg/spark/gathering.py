"""Bringing one summary of all partitions to the driver, however many they are."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from talweg.spark.dataset import ObjectDataset, ShuffleRecord
from talweg.spark.inputs import partition_id

Content = TypeVar("Content")
Merge = Callable[[Sequence[Content]], Content]

MOST_FETCHED = 4
"""Partitions whose results the driver combines itself, which saves a stage."""
_MERGED_AT_ONCE = 8


def gather(dataset: ObjectDataset[Any], merge: Merge[Content], purpose: str) -> Content | None:
    """The merged summaries among the items of `dataset`, if it has any."""
    summaries = dataset.summaries().planned(purpose)
    if (summaries.stored.partitions or MOST_FETCHED + 1) > MOST_FETCHED:
        summaries = summaries.shuffled(MOST_FETCHED, _addressed).map(partial(merged, merge))
    return next(merged(merge, iter(summaries.start(purpose).result())), None)


def merged(merge: Merge[Content], contents: Iterator[Content]) -> Iterator[Content]:
    """One, or none of none. It takes a few at a time, so that they are never all in memory."""
    held = list(islice(contents, 1))
    while more := list(islice(contents, _MERGED_AT_ONCE)):
        held = [merge([*held, *more])]
    return iter(held)


def _addressed(contents: Iterator[Content]) -> Iterator[ShuffleRecord[Content]]:
    source = partition_id()
    return ((source % MOST_FETCHED, (source,), content) for content in contents)
