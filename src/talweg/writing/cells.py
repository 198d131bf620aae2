"""Cells for a format that has few types, or only text."""

import pyarrow as pa

from talweg.errors import TalwegError, quoted
from talweg.tables.arrow_types import family


def check_flat(schema: pa.Schema, output: str) -> None:
    for field in schema:
        if family(field.type) == "unsupported":
            raise TalwegError(
                f"column {quoted(field.name)} ({field.type}) cannot go in {output}; write Parquet"
            )


def spelled(cells: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    if cells.type == pa.uuid():
        return pa.array([cell and str(cell) for cell in cells.to_pylist()], pa.string())
    return cells.cast(pa.string())
