"""A table that lies in Spark's partitions, whether it is a DataFrame or files."""

from collections.abc import Collection
from typing import Protocol

from pyspark import TaskContext

from talweg.spark.dataset import ObjectDataset
from talweg.tables.names import Names
from talweg.tables.table import Table
from talweg.writing.keys import Keys


class Input(Protocol):
    @property
    def names(self) -> Names: ...

    @property
    def label(self) -> str: ...

    @property
    def keeps_order(self) -> bool:
        """Whether a partition that is read again has its rows in the same order."""

    def resolve_target(self, wanted: str) -> str: ...

    def keys(self, names: Collection[str]) -> Keys:
        """What carries these columns through to the predictions."""

    def parts(self, columns: Collection[str]) -> ObjectDataset[Table]:
        """They have at least these of the `names`, and any sparse features."""


def partition_id() -> int:
    context = TaskContext.get()
    assert context is not None
    return context.partitionId()
