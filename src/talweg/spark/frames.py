"""Spark DataFrames as tables."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import pyarrow as pa
from pyspark.sql import Column, DataFrame, functions
from pyspark.sql.types import StringType, StructField, StructType

from talweg.sources.parts import Dataset
from talweg.spark.column_packing import (
    bundled_numbers,
    bundled_texts,
    bundled_type,
    parted_numbers,
    parted_texts,
)
from talweg.spark.dataset import ObjectDataset
from talweg.spark.inputs import partition_id
from talweg.spark.settings import is_on
from talweg.spark.transport import FramePartitions
from talweg.spark.vectors import Vectors
from talweg.spark.zones import with_known_zone
from talweg.tables.names import Names
from talweg.tables.table import Cells, Origin, Source, Table, check_names
from talweg.writing.keys import Keys

_PART_BYTES = 1 << 26
_FEWEST_BUNDLED = 4  # An array costs Spark about as much as a few numbers.


def named(name: str) -> Column:
    return functions.col(_in_backticks(name))


def _in_backticks(name: str) -> str:
    return f"`{name.replace('`', '``')}`"


def in_sql(name: str) -> str:
    """Spark's parser would take `${...}` for a variable, even between backticks."""
    quoted = _in_backticks(name)
    return f"identifier(string(x'{quoted.encode().hex()}'))" if "${" in name else quoted


def as_spark_compares(frame: DataFrame) -> Callable[[str], str]:
    """A function that makes names equal if they are the same column to this frame's session."""
    return str if is_on(frame.sparkSession, "spark.sql.caseSensitive") else str.lower


@dataclass(frozen=True)
class Reader:
    """Makes tables of the Arrow data that Spark sends for `column`."""

    names: Sequence[str]
    """Of the columns that travel alone."""
    numbers: Mapping[str, pa.DataType]
    """Further columns, which travel as one bundle, as the `texts` do."""
    texts: Sequence[str]
    label: str
    nulls: Sequence[str]
    vectors: Vectors | None
    untyped: Collection[str]
    """The columns of text that nobody declared to be text."""

    def column(self) -> Column:
        """One struct, written in SQL, as each call that builds a column is a trip to the JVM."""
        fields = [f"{in_sql(name)} as c{at}" for at, name in enumerate(self.names)]
        if self.numbers:
            fields.append(f"{bundled_numbers(list(map(in_sql, self.numbers)))} as numbers")
        if self.texts:
            fields.append(f"{bundled_texts(list(map(in_sql, self.texts)))} as texts")
        struct = functions.expr(f"struct({', '.join(fields) or '0 as nothing'})")
        if self.vectors:
            return struct.withField("vectors", functions.unwrap_udt(named(self.vectors.name)))
        return struct

    def parts(self, structs: Iterable[pa.StructArray]) -> Iterator[Table]:
        label, first_row = f"partition {partition_id()} of {self.label}", 0
        for cells in _gathered(map(pa.RecordBatch.from_struct_array, structs)):
            yield self._table(cells, label, first_row)
            first_row += len(cells)

    def _table(self, cells: pa.Table, label: str, first_row: int) -> Table:
        by_name = {
            name: Cells(column.type, column.iterchunks, name not in self.untyped)
            for name, column in zip(self.names, map(with_known_zone, cells.columns), strict=False)
        }
        kinds = list(self.numbers.values())
        numbers = parted_numbers(cells["numbers"], kinds) if kinds else ()
        for name, chunks in zip(self.numbers, numbers, strict=True):
            by_name[name] = Cells(self.numbers[name], partial(list, chunks))
        texts = parted_texts(cells["texts"], len(self.texts), label) if self.texts else ()
        for name, chunks in zip(self.texts, texts, strict=True):
            by_name[name] = Cells(pa.string(), partial(list, chunks), name not in self.untyped)
        source = Source(label, list(by_name), len(cells), by_name.__getitem__, first_row=first_row)
        if self.vectors:
            source = self.vectors.added_to(source, cells["vectors"].combine_chunks())
        return Table([source], self.nulls, is_last=False)


def _gathered(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    held: list[pa.RecordBatch] = []
    size = 0
    for batch in batches:
        held.append(batch)
        if (size := size + batch.get_total_buffer_size()) >= _PART_BYTES:
            yield pa.Table.from_batches(held)
            held, size = [], 0
    if held:
        yield pa.Table.from_batches(held)


def _types(structs: Iterable[pa.StructArray]) -> Iterator[pa.DataType]:
    return (struct.type[0].type for struct in structs)


@dataclass(frozen=True)
class FrameInput:
    frame: DataFrame
    nulls: Sequence[str]
    vectors: Vectors | None = None
    label: str = "the DataFrame"
    untyped: Collection[str] = ()
    keeps_order = False

    @cached_property
    def names(self) -> Names:
        return Names([*self._plain, *(self.vectors.element_names if self.vectors else ())])

    @cached_property
    def _plain(self) -> list[str]:
        """A vector's elements hide columns of the same name, such as those it was made from."""
        hidden = {self.vectors.name, *self.vectors.element_names} if self.vectors else set()
        return [name for name in dict.fromkeys(self.frame.columns) if name not in hidden]

    def resolve_target(self, wanted: str) -> str:
        return self.names.require(wanted, self.label)

    def keys(self, names: Collection[str]) -> Keys:
        def type_of(name: str) -> pa.DataType:
            kind = StructType([StructField("key", self.frame.schema[name].dataType)])
            one = self.frame.sparkSession.range(1, numPartitions=1)
            sent = one.select(functions.lit(None).cast(kind))
            found = ObjectDataset(FramePartitions(sent, holds_records=False), _types)
            return found.start("describe a column").result()[0]

        columns_only = Origin(self.label, self._plain, None, lambda _: iter(()), type_of)
        return Keys(Dataset([columns_only]), names)

    def plain_among(self, columns: Iterable[str]) -> list[str]:
        """Those that are no elements of a vector. The frame must have each only once."""
        wanted, same = set(columns), as_spark_compares(self.frame)
        names = [name for name in self._plain if name in wanted]
        read = set(map(same, names))
        check_names([name for name in map(same, self.frame.columns) if name in read], self.label)
        return names

    def reader(self, columns: Collection[str]) -> Reader:
        kinds = {field.name: field.dataType for field in self.frame.schema}
        names = self.plain_among(columns)
        texts = [name for name in names if isinstance(kinds[name], StringType)]
        numbers = {name: own for name in names if (own := bundled_type(kinds[name]))}
        numbers = numbers if len(numbers) >= _FEWEST_BUNDLED else {}
        bundled = {*texts, *numbers}
        alone = [name for name in names if name not in bundled]
        return Reader(alone, numbers, texts, self.label, self.nulls, self.vectors, self.untyped)

    def parts(self, columns: Collection[str]) -> ObjectDataset[Table]:
        reader = self.reader(columns)
        sent = self.frame.select(reader.column().alias("row"))
        return ObjectDataset(FramePartitions(sent, holds_records=False), reader.parts)
