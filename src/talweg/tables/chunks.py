"""The chunks of a column, sliced and joined."""

from collections.abc import Iterable, Iterator

import pyarrow as pa

_SHORT_BYTES = 1 << 18
_JOINED_BYTES = 1 << 20


def sliced(chunks: Iterable[pa.Array], start: int, stop: int) -> Iterator[pa.Array]:
    for chunk in chunks:
        if start < len(chunk) and stop > 0:
            yield chunk[max(start, 0) : stop]
        start, stop = start - len(chunk), stop - len(chunk)


def joined(chunks: Iterable[pa.Array]) -> Iterator[pa.Array]:
    """With short neighbours as one, as reading a chunk has a fixed cost. None is empty.

    They are joined as they are read, so the copy is still in the cache when it is used.
    """
    run: list[pa.Array] = []
    taken = 0
    for chunk in filter(len, chunks):
        size = chunk.get_total_buffer_size()
        # Two dictionaries may hold more values than their type of index can tell apart.
        stands_alone = size > _SHORT_BYTES or isinstance(chunk, pa.DictionaryArray)
        if run and (stands_alone or taken > _JOINED_BYTES or chunk.type != run[0].type):
            yield _as_one(run)
            run, taken = [], 0
        if stands_alone:
            yield chunk
        else:
            run.append(chunk)
            taken += size
    if run:
        yield _as_one(run)


def _as_one(chunks: list[pa.Array]) -> pa.Array:
    return chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks)
