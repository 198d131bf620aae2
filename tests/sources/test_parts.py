"""However a table is cut into parts, they hold its rows, in order."""

import pickle

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from talweg import TalwegError
from talweg.sources.data_files import data_files
from talweg.sources.frames import as_frame, frame_source
from talweg.sources.location import Location
from talweg.sources.matrices import matrix_source, sparse_source
from talweg.sources.parts import Dataset, open_dataset
from talweg.sources.paths import origin_of
from talweg.sources.splits import splits
from talweg.tables.chunks import joined
from talweg.tables.table import Table

ROWS = 300
TABLE = pa.table({"n": range(ROWS), "word": [f"w{n % 7}" if n % 5 else None for n in range(ROWS)]})
budgets = st.integers(300, 60_000)


def cells(tables, name):
    chunks = [chunk for table in tables for chunk in table.column(name).chunks()]
    return [None if cell is None else str(cell) for chunk in chunks for cell in chunk.to_pylist()]


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts")
    pq.write_table(TABLE, folder / "groups.parquet", row_group_size=40)
    pq.write_table(TABLE, folder / "one-group.parquet")
    arrow_csv.write_csv(TABLE, folder / "text.csv")
    matrix = np.array([TABLE["n"].to_pylist(), TABLE["word"].to_pylist()], object).T
    return {
        **{file.stem: open_dataset(file, ["n"], []) for file in folder.iterdir()},
        "frame": Dataset.of(Table([frame_source(as_frame(TABLE))])),
        "array": Dataset.of(Table([matrix_source(matrix, ["n", "word"])])),
    }


@pytest.mark.parametrize("kind", ["groups", "one-group", "text", "frame", "array"])
@given(most_bytes=budgets)
def test_any_budget_gives_the_same_rows(kind, datasets, most_bytes):
    dataset = datasets[kind]
    parts = list(dataset.parts(most_bytes))
    assert cells(parts, "n") == [str(n) for n in range(ROWS)]
    assert cells(parts[::-1], "n")[-parts[0].rows :] == cells(parts[:1], "n")
    assert cells(dataset.parts(most_bytes), "word") == TABLE["word"].to_pylist()
    assert [part.is_last for part in parts] == [False] * (len(parts) - 1) + [True]
    assert parts[0].is_whole == (len(parts) == 1)
    for part in parts:
        assert 0 < part.rows * 2 * 8 <= most_bytes
        assert cells([part], "n")[0] == str(part.first_row)
        assert part.place(0) == f"row {part.first_row + 1} of {dataset.label}"
    assert next(dataset.parts(1 << 20)).is_whole


def test_every_part_has_the_columns_of_all_files(tmp_path):
    pq.write_table(TABLE.select(["n"]), tmp_path / "a.parquet")
    pq.write_table(TABLE.rename_columns(["N", "word"]), tmp_path / "b.parquet")
    (tmp_path / "notes.txt").write_text("Exported on Monday")
    parts = list(open_dataset(tmp_path, [], []).parts(5_000))
    assert {tuple(part.names) for part in parts} == {("n", "word")}
    assert len(cells(parts, "n")) == 2 * ROWS
    assert len([note for part in parts for note in part.notes]) == 1


@given(most_bytes=budgets)
def test_sparse_rows_follow_the_parts_and_the_filters(most_bytes):
    entries = sparse.random(ROWS, 20, 0.2, "coo", np.float32, random_state=0)
    twice = sparse.hstack([entries, entries]).tocsr()
    twice.indices %= 20
    repeating = sparse.csr_matrix((twice.data, twice.indices, twice.indptr), (ROWS, 20))
    table = Table([sparse_source(repeating)])
    parts = list(Dataset.of(table).parts(most_bytes))
    assert all(part.sparse.has_canonical_format for part in parts)
    found = sparse.vstack([part.sparse for part in parts]).toarray()
    np.testing.assert_array_equal(found, 2 * entries.toarray())
    filtered = table.where(kept := np.arange(ROWS) % 3 > 0).where(np.arange(200) >= 50)
    np.testing.assert_array_equal(filtered.sparse.toarray(), found[kept][50:])
    assert repeating.nnz == 2 * entries.nnz


@pytest.mark.parametrize("count", [1, 2, 5, 100])
def test_splits_hold_each_row_once(count, tmp_path):
    for day, rows in [("a", TABLE[:100]), ("b", TABLE[:0]), ("c", TABLE[100:])]:
        (tmp_path / f"day={day}").mkdir()
        pq.write_table(rows, tmp_path / f"day={day}" / "0.parquet", row_group_size=20)
    location = Location.of(tmp_path)
    shares = pickle.loads(pickle.dumps(splits(data_files(location)[0], count)))
    datasets = [Dataset([origin_of(x, [], location.options) for x in share]) for share in shares]
    assert max(dataset.rows for dataset in datasets) <= ROWS / count + 20
    parts = [part for dataset in datasets for part in dataset.parts(3_000)]
    assert cells(parts, "n") == [str(n) for n in range(ROWS)]
    assert cells(parts, "day") == ["a"] * 100 + ["c"] * 200
    assert parts[-1].place(parts[-1].rows - 1).startswith("row 200 of")


def test_short_chunks_are_joined_in_order_and_within_one_type():
    long, coded = pa.array(range(100_000)), pa.array(["a", None]).dictionary_encode()
    chunks = [long[:0], pa.array([1]), pa.array([None, 2]), pa.array([0.5]), long, coded, coded]
    found = list(joined(chunks))
    assert list(map(len, found)) == [3, 1, 100_000, 2, 2]
    assert found[0].to_pylist() == [1, None, 2]
    assert found[2] is long


def test_binary_cells_are_text_if_they_read_as_such(tmp_path):
    words = [b"caf\xc3\xa9", None] * 1_000
    table = pa.table({"word": words, "late": [*words[1:], b"\xff"], "hash": [b"\xff"] * 2_000})
    pq.write_table(table, tmp_path / "t.parquet")
    [part] = open_dataset(tmp_path, [], []).parts(1 << 20)
    assert cells([part], "word") == ["café", None] * 1_000
    assert part.column("hash").parts[0].type == pa.binary()
    with pytest.raises(TalwegError, match=r"'late' of .* not UTF-8"):
        cells([part], "late")


@pytest.mark.parametrize(
    ("zone", "by_arrow", "expected"),
    [("UTC", False, "UTC"), ("Asia/Tokyo", True, "Asia/Tokyo"), (None, True, None)],
)
def test_int96_is_an_instant_unless_its_writer_says_otherwise(zone, by_arrow, expected, tmp_path):
    table = pa.table({"at": pa.array([10**15], pa.timestamp("us", zone))})
    pq.write_table(table, tmp_path / "t.parquet", flavor="spark", store_schema=by_arrow)
    [part] = open_dataset(tmp_path, [], []).parts(1 << 20)
    assert list(part.column("at").chunks()) == [pa.array([10**15], pa.timestamp("us", expected))]
