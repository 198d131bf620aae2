"""However a table is cut into parts, they give the encoding and the rows of the whole."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from in_parts import assert_same, at_once, cut, in_parts, source

from talweg import TalwegError
from talweg.columns import level_counts
from talweg.columns.column_types import ColumnType, Numbers
from talweg.columns.levels import keys_of
from talweg.columns.packs import joined_numbers, pack_cells
from talweg.engines.threads import ThreadEngine
from talweg.options import Options
from talweg.preparing.packing import assemble, read_part
from talweg.preparing.request import Request
from talweg.runtime.threads import Threads
from talweg.tables.table import Table

ROWS = 240


def untidy_table():
    """Sorted by its label, and with something odd in a few rows of most columns."""
    random, rows = np.random.default_rng(0), np.arange(ROWS)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(rows // 4, "D")

    def but(cells, at, odd):
        return [odd if row in at else str(cell) for row, cell in enumerate(cells)]

    return pa.table(
        {
            "far": (1e9 + random.normal(size=ROWS)).astype(str),
            "stray": but(random.integers(0, 90, ROWS), [200, 239], "pending"),
            "rating": but(random.integers(1, 6, ROWS), [3], "none"),
            "code": but(rows % 7 + 10, [150], "020"),
            "grouped": but(rows * 3, [100], "1,234.5"),
            "city": but(random.choice(["Oslo", "Bern", "NA"], ROWS), range(9), "OSLO "),
            "late": [None] * 200 + ["a", "b"] * 20,
            "late_number": ["NA"] * 100 + [None] * 100 + ["1.5", "2"] * 20,
            "step": ["0"] * 120 + ["1"] * 120,
            "day": days.strftime("%d/%m/%Y"),
            "key": [f"k{row}" for row in rows],
            "user": [f"u{row % 120}" for row in rows],
            "order_id": rows.astype(str),
            "shop_id": (rows % 120).astype(str),
            "w": random.integers(0, 4, ROWS).astype(str),
            "amount": but(np.sort(random.poisson(0.5, ROWS)), [17], "NA"),
            "label": but(["cat"] * 200 + ["dog"] * 38 + ["emu"] * 2, [5], "NA"),
            "region": ["EU"] * 150 + ["NA"] * 90,
        }
    )


@pytest.mark.parametrize(
    "options",
    [
        {"target": "amount", "weight": "w", "offset": "step", "spline": ["far", "day"]},
        {"target": "label", "class_weight": "balanced", "cross": ["city:late", "far:city"]},
        {"target": "step", "cross": ["far:stray"], "categorical": ["key"]},
        {"target": "region"},
    ],
    ids=lambda options: options["target"],
)
@given(st.lists(st.integers(0, ROWS), min_size=1, max_size=3))
@settings(max_examples=6)
def test_any_cut_of_untidy_text_gives_the_whole(options, cuts):
    assert_same(cut(untidy_table(), cuts, typed=False), **options)


def test_a_typed_table_is_read_once_and_kept_compactly(churn):
    table = pa.table(churn.sort_values("churned").reset_index(drop=True))
    _, readings = assert_same(cut(table, [0, 90, 91, 300]), target="churned")
    whole = Table([source(table)])
    pack, _ = read_part(whole, Request.of(whole.names, "t", "churned", Options()))
    assert readings == 1
    assert [cells[0].itemsize for cells in pack.columns.values()] == [4, 2, 1, 1, 1]


@given(
    st.lists(
        st.none() | st.integers(-3, 3) | st.sampled_from([254, 255, 65_535, 2**24]), min_size=1
    ),
    st.sampled_from([1, 100, 3, 1e-30, 1e30]),
    st.sampled_from([0, 0.1, -1e9, 2.0**53]),
)
def test_packed_numbers_lose_nothing(wholes, unit, shift):
    values = np.array([0, *wholes], float) / unit + shift
    packed = pack_cells(Numbers(values, ColumnType("number"), np.nanmin(values), np.nanmax(values)))
    np.testing.assert_array_equal(joined_numbers([packed], [len(values)]), values)


def test_parts_of_different_types_give_the_whole():
    times = pd.date_range("2024-03-01", periods=600, freq="3h", tz="UTC")
    first = {
        "code": [20, 7, 8] * 100,
        "x": np.arange(300) % 50,
        "at": times[:300].tz_convert("CET"),
    }
    second = {"code": ["020", "7", "A"] * 100, "x": np.arange(300) / 7, "at": times[300:]}
    sources = [source(pa.table(part | {"y": np.arange(300.0)})) for part in (first, second)]
    encoding, _ = assert_same(sources)
    assert [term.size for term in encoding.encoder.coded if not term.is_derived] == [4]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([*map(str, range(99)), "12 or so"], "row 100 of t: '12 or so' is not a number"),
        (["01/02/2024", "03/04/2024"] * 50, "may put the day or the month first"),
        (["13/02/2024"] * 50 + [f"02/{day}/2024" for day in range(13, 23)] * 5, "two ways"),
    ],
)
def test_a_fault_that_only_all_parts_show_is_an_error(cells, message):
    with pytest.raises(TalwegError, match=message):
        in_parts(cut(pa.table({"x": cells, "y": np.arange(100).astype(str)}), [50, 99], False))


def test_the_profile_of_ever_more_levels_stays_bounded():
    def counts(first, stop):
        values = pa.array(np.arange(first, stop))
        keys = keys_of(values)
        return level_counts.LevelCounts(values, keys, np.where(values.to_numpy() == 0, 9, 1))

    merged = counts(0, 30_000)
    for start in range(30_000, 120_000, 30_000):
        merged = level_counts.merge_counts([merged, counts(start, start + 30_000)], commonest=100)
    assert len(merged.keys) <= level_counts.SAMPLED + 100
    assert merged.cells == 120_008 and merged.counts.max() == 9 and merged.are_ids()
    assert not level_counts.merge_counts([merged, merged], commonest=100).are_ids()


def test_levels_that_the_profile_forgot_are_still_counted_exactly(assume):
    assume(most_levels=40)
    table = pa.table(
        {"x": np.append(np.arange(20_000), np.arange(400) % 40), "y": np.arange(20_400.0)}
    )
    encoding, shard, _ = in_parts(cut(table, [9_000, 18_000]), categorical="x")
    expected, expected_shard = at_once(cut(table, []), categorical="x")
    with Threads(0) as threads:
        squares = encoding.prepared(ThreadEngine(shard, 1, threads)).features.squares
    assert encoding.forgot_levels and np.array_equal(squares, expected.features.squares)
    assert np.array_equal(shard.rows.codes(0), expected_shard.rows.codes(0))


def test_no_packs_make_an_empty_shard(profits):
    encoding, shard, _ = in_parts([source(pa.table(profits))], "profit", cross="age:city")
    empty = assemble([], encoding, seed=0)
    assert empty.stop == len(empty.targets) == 0
    assert np.array_equal(empty.rows.columns8[:, 1], shard.rows.columns8[:, 1])
