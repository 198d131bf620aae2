"""Parsed blocks of text, gathered into long stretches of rows.

Blocks are short, to be parsed in the cache. But each column of a source has a fixed cost, and so
has each of its chunks.
"""

from collections.abc import Iterator

import pyarrow as pa

_LARGEST_SOURCE = 1 << 28  # Far below the 2 GiB of text that one chunk can hold.
_CHUNK_ROWS = 1 << 15


def source_bytes(most_bytes: int) -> int:
    """Blocks of this size in all make a source. A part takes several, and so is nearly full."""
    return min(most_bytes // 8, _LARGEST_SOURCE)


def long_chunks(column: pa.ChunkedArray) -> Iterator[pa.Array]:
    """They are joined as they are read, so the copy is still in the cache when it is used."""
    run, rows = [], 0
    for chunk in filter(len, column.chunks):
        run.append(chunk)
        rows += len(chunk)
        if rows >= _CHUNK_ROWS:
            yield _joined(run)
            run, rows = [], 0
    if run:
        yield _joined(run)


def _joined(chunks: list[pa.Array]) -> pa.Array:
    return chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks)
