"""Prepares a table in parts and at once, and compares the two."""

import pickle
from dataclasses import fields, is_dataclass
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest

from talweg.options import Options
from talweg.preparing.packing import assemble, merge_profiles, read_part, settle
from talweg.preparing.request import Request, until_settled
from talweg.preparing.whole import encode_whole
from talweg.runtime.progress import no_progress
from talweg.runtime.threads import Threads
from talweg.tables.table import Cells, Source, Table
from talweg.targets.profile import Outside


def source(table, typed=True, first_row=0):
    def read(name):
        return Cells(table[name].type, lambda: table[name].chunks, typed)

    return Source("t", table.column_names, len(table), read, first_row=first_row)


def cut(table, cuts, typed=True):
    bounds = pairwise([0, *sorted(cuts), len(table)])
    return [source(table[start:stop], typed, start) for start, stop in bounds]


def in_parts(sources, target="y", **options):
    """The encoding, the shard, and how many readings it took."""
    whole = Table(sources)
    request, readings = Request.of(whole.names, "t", target, Options(**options)), 0
    while isinstance(request, Request):
        read = [read_part(Table([each], is_last=False), request) for each in sources]
        packs, profiles = map(list, zip(*pickle.loads(pickle.dumps(read)), strict=True))
        middle = len(profiles) // 2
        halves = [merge_profiles(half) for half in (profiles[:middle], profiles[middle:]) if half]
        request, readings = settle(merge_profiles(halves), request), readings + 1
    return request, assemble(packs, pickle.loads(pickle.dumps(request)), seed=0), readings


def at_once(sources, target="y", **options):
    whole = Table(sources)
    request = Request.of(whole.names, "t", target, Options(**options))
    return until_settled(
        partial(encode_whole, whole, Outside(), 0, Threads(0), no_progress), request
    )


def flat(value):
    if is_dataclass(value):
        value = [getattr(value, field.name) for field in fields(value)]
    if isinstance(value, np.ndarray | pa.Array):
        return np.ravel(value).tolist()
    return [x for each in value for x in flat(each)] if isinstance(value, list) else [value]


def assert_same(sources, **options):
    encoding, shard, readings = in_parts(sources, **options)
    expected, expected_shard = at_once(sources, **options)
    wanted = flat(expected.encoder)
    close = [pytest.approx(x, 1e-9, 1e-5) if isinstance(x, float) else x for x in wanted]
    assert flat(encoding.encoder) == close
    assert encoding.target.target == expected.target.target
    assert [sorted(str(x)) for x in encoding.notes] == [sorted(str(x)) for x in expected.notes]
    for name in ("squares", "reach"):
        np.testing.assert_allclose(*(getattr(x.features, name) for x in (encoding, expected)), 1e-5)
    pairs = [*zip(shard[1:4], expected_shard[1:4], strict=True)]
    pairs += zip(shard.rows.sparse, expected_shard.rows.sparse, strict=True)
    pairs += [[x.rows.numbers() for x in (shard, expected_shard)]]
    pairs += [
        [x.rows.codes(at) for x in (shard, expected_shard)]
        for at in range(len(expected.encoder.coded))
    ]
    for found, right in pairs:
        np.testing.assert_allclose(found, right, atol=1e-5)
    return encoding, readings
