"""Predictions are written whole or not at all, with their keys as they came."""

import csv
import uuid
from datetime import date, datetime
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from talweg import TalwegError
from talweg.sources.location import Location
from talweg.sources.parts import open_dataset
from talweg.writing.keys import Keys
from talweg.writing.output import check_room, writer_for


def kept(data, names, out):
    dataset = open_dataset(data, names, [])
    keys = Keys(dataset, names)
    with writer_for(out) as write:
        for part in dataset.parts(100):
            write(keys.beside(part, pa.table({"prediction": pa.repeat(0.5, part.rows)})))
    if out.suffix == ".parquet":
        return pq.read_table(out)
    if out.suffix == ".xlsx":
        return list(openpyxl.load_workbook(out).active.rows)
    with out.open(newline="") as file:
        return list(csv.reader(file))


def test_a_text_files_keys_keep_their_spelling(tmp_path):
    (tmp_path / "in.csv").write_text("id,x\n007,1\n1.50,2\nNA,3\n,4\n")
    table = kept(tmp_path / "in.csv", ["ID"], tmp_path / "out.parquet")
    assert table.to_pydict() == {"id": ["007", "1.50", "NA", None], "prediction": [0.5] * 4}


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (pa.array([1], pa.int8()), pa.array([2**60]), pa.array([1, 2**60])),
        (pa.nulls(1), pa.array([True]), pa.array([None, True])),
        (pa.array(["a"]).dictionary_encode(), pa.array(["b"]), pa.array(["a", "b"])),
        (pa.array([2**60 + 1]), pa.array([0.5]), pa.array([str(2**60 + 1), "0.5"])),
        (pa.array([7]), pa.array(["007"]), pa.array(["7", "007"])),
        (pa.array([[1]]), pa.array([[2]]), pa.array([[1], [2]])),
        (pa.array([1], "timestamp[ms]"), pa.array([1], "timestamp[us]"),
         pa.array([1000, 1], "timestamp[us]")),
    ],
)  # fmt: skip
def test_a_key_has_one_type_in_all_files(first, second, expected, tmp_path):
    for name, column in [("a", first), ("b", second)]:
        pq.write_table(pa.table({"key": column}), tmp_path / f"in-{name}.parquet")
    table = kept(tmp_path / "in-*", ["key"], tmp_path / "out.parquet")
    assert table["key"].combine_chunks() == expected


def test_no_cell_or_heading_of_a_csv_file_is_a_formula(tmp_path):
    cells = ["=1+1", " @SUM(A1)", '-2+3,"x"\n', "-1", "-1e5", "<=50K", "+", None]
    ids = pa.array([uuid.UUID(int=7).bytes] * len(cells), pa.uuid())
    pq.write_table(pa.table({'=a,"b"\r': cells, "id": ids}), tmp_path / "in.parquet")
    header, *rows = kept(tmp_path / "in.parquet", ['=a,"b"\r', "id"], tmp_path / "out.csv")
    assert header == ['\'=a,"b"\r', "id", "prediction"]
    assert [row[0] for row in rows] == [*(f"'{cell}" for cell in cells[:3]), *cells[3:-1], ""]
    assert rows[0][1] == str(uuid.UUID(int=7))


@pytest.mark.parametrize(
    ("key", "message"), [("prediction", "has one of that name"), ("tags", "write Parquet")]
)
def test_a_key_that_cannot_be_written(key, message, tmp_path):
    pq.write_table(pa.table({"prediction": [1], "tags": [[1]]}), tmp_path / "in.parquet")
    with pytest.raises(TalwegError, match=message):
        kept(tmp_path / "in.parquet", [key], tmp_path / "out.csv")


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_a_failure_in_a_later_part_leaves_the_old_file(name, tmp_path):
    (tmp_path / name).write_text("old")
    with pytest.raises(KeyboardInterrupt), writer_for(tmp_path / name) as write:
        write(pa.table({"prediction": [1.0]}))
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_long_csv_file_keeps_its_order(tmp_path):
    with writer_for(tmp_path / "out.csv") as write:
        write(pa.table({"n": range(70_000)}))
    assert (tmp_path / "out.csv").read_text().split() == ["n", *map(str, range(70_000))]


def test_a_sheet_keeps_text_as_text(tmp_path):
    texts = ["=1+1", "007", "<r><t>a</t></r>", "#N/A", "https://shop.test", " a\n", None]
    keys = {
        "=text": texts,
        "id": [2**60 + 1, *range(6)],
        "day": [date(1850, 1, 1), *[date(2024, 2, 29)] * 6],
        "at": pa.array(range(7), pa.timestamp("s", "UTC")),
        "price": [Decimal("1.50")] * 7,
    }
    pq.write_table(pa.table(keys), tmp_path / "in.parquet")
    header, *rows = kept(tmp_path / "in.parquet", keys, tmp_path / "out.xlsx")
    assert [cell.value for cell in header] == [*keys, "prediction"]
    assert [row[0].value for row in rows] == texts
    assert {row[0].data_type for row in [header, *rows[:-1]]} == {"s"}
    first, second = ([cell.value for cell in row[1:]] for row in rows[:2])
    assert first == [str(2**60 + 1), "1850-01-01", "1970-01-01 00:00:00.000Z", 1.5, 0.5]
    assert second[:2] == [0, datetime(2024, 2, 29)]


def test_a_table_too_long_for_a_sheet(tmp_path):
    table, out = pa.table({"n": pa.repeat(1, 1 << 20)}), tmp_path / "out.xlsx"
    pq.write_table(table, tmp_path / "in.parquet")
    with pytest.raises(TalwegError, match="at most 1,048,575 rows"):
        check_room(out, Location.of(tmp_path))
    with pytest.raises(TalwegError, match="at most 1,048,575 rows"), writer_for(out) as write:
        write(table)
    assert not out.exists()
