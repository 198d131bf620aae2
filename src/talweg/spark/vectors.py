"""A column of `pyspark.ml` vectors, as number columns or as sparse features."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame, functions

from talweg.errors import TalwegError, listed, quoted
from talweg.sources.frames import cells_of
from talweg.sources.matrices import sparse_source
from talweg.spark.jobs import collect
from talweg.tables.names import element_names
from talweg.tables.table import Cells, Source, SparseCells

_SAMPLED = 1_000
FIELDS = pa.schema(
    {
        "type": pa.int8(),
        "size": pa.int32(),
        "indices": pa.list_(pa.int32()),
        "values": pa.list_(pa.float64()),
    }
)
"""Of Spark's encoding of a vector."""
_DENSE = 1  # Its `type`.


def the_vector(frame: DataFrame, names: Collection[str]) -> str | None:
    """Which of these columns holds vectors, if any does."""
    found = [
        field.name
        for field in frame.schema
        if field.name in names and type(field.dataType).__name__ == "VectorUDT"
    ]
    if len(found) > 1:
        raise TalwegError(f"{listed(found)} are all vectors; choose one as featuresCol")
    return next(iter(found), None)


def dense_width(frame: DataFrame, vector: Column) -> int | None:
    """The vectors' size if most of the first are dense, and otherwise None."""
    sample = frame.select(functions.unwrap_udt(vector).alias("v")).dropna().limit(_SAMPLED)
    is_dense = functions.col("v.type") == _DENSE
    size = functions.when(is_dense, functions.size("v.values"))
    facts = sample.agg(functions.avg(is_dense.cast("int")), functions.max(size))
    [(share, width)] = collect(facts, "look at the vectors")
    return width if share and share >= 0.5 else None


@dataclass(frozen=True)
class Vectors:
    name: str
    width: int | None
    """With a width, the elements are number columns like an array's. Without, a sparse matrix."""
    size: int | None = None
    """That of a sparse matrix's vectors, if a model has fixed it."""
    as_libsvm: bool = False
    """Whether to number the features as a LIBSVM file does. Spark's reader takes 1 from each."""

    @property
    def element_names(self) -> tuple[str, ...]:
        return element_names(self.width or 0)

    def added_to(self, source: Source, vectors: pa.StructArray) -> Source:
        from scipy import sparse

        if vectors.null_count:
            raise TalwegError(f"column {quoted(self.name)}: a vector is null in {source.label}")
        kind, size, indices, values = vectors.flatten()
        is_dense, counts = np.asarray(kind) == _DENSE, np.asarray(pc.list_value_length(values))
        sizes = np.where(is_dense, counts, np.asarray(size.fill_null(0)))
        expected = self.width or self.size or sizes.max(initial=0)
        if len(others := sizes[sizes != expected]):
            raise TalwegError(
                f"column {quoted(self.name)} has a vector of size {others[0]}, not {expected}"
            )
        starts = np.append(0, np.cumsum(counts, dtype=np.int64))
        places = np.arange(starts[-1]) - np.repeat(starts[:-1], counts)
        places[~np.repeat(is_dense, counts)] = np.asarray(indices.flatten())
        entries = np.array(values.flatten()), places, starts
        matrix = sparse.csr_array(entries, (len(vectors), sizes.max(initial=0)))
        if self.width is None:
            matrix.eliminate_zeros()
            if self.as_libsvm:
                shifted = matrix.data, matrix.indices + 1, matrix.indptr
                matrix = sparse.csr_array(shifted, (matrix.shape[0], matrix.shape[1] + 1))
                return replace(source, sparse=SparseCells(matrix, ""))
            return replace(source, sparse=sparse_source(matrix).sparse)
        elements = dict(zip(self.element_names, matrix.T.toarray(order="C"), strict=True))

        def read(name: str) -> Cells:
            return cells_of(elements[name]) if name in elements else source.read(name)

        return replace(source, names=[*source.names, *elements], read=read)
