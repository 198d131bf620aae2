"""A table that lies in Spark's partitions, whether it is a DataFrame or files."""

from collections.abc import Collection
from typing import Protocol

from pyspark import TaskContext

from talweg.arrays import Integers
from talweg.spark.flows import Flow
from talweg.tables.names import Names
from talweg.tables.table import Table
from talweg.tables.writing.keys import Keys

Part = tuple[Table, Integers | None]
"""Some rows, and if their order can change between readings, a hash of each one's content."""


class Input(Protocol):
    @property
    def names(self) -> Names: ...

    @property
    def label(self) -> str: ...

    def resolve_target(self, wanted: str) -> str: ...

    def keys(self, names: Collection[str]) -> Keys:
        """What carries these columns through to the predictions."""

    def parts(self, columns: Collection[str], hashed: bool = False) -> Flow[Part]:
        """They have at least these of the `names`, and any sparse features."""


def partition_id() -> int:
    context = TaskContext.get()
    assert context is not None
    return context.partitionId()
