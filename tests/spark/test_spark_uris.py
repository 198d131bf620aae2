"""On Spark, a URI reads as its path does: `viewfs://` through Hadoop, and `s3://` without it."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from sklearn.datasets import dump_svmlight_file

from talweg import Regressor, TalwegError, api
from talweg.sources.location import Location
from talweg.sources.parts import open_dataset
from talweg.sources.read_options import ReadOptions
from talweg.spark import hadoop, load
from talweg.spark.files import open_input

pytestmark = [pytest.mark.xdist_group("spark"), pytest.mark.filterwarnings("ignore")]
ROWS = pd.DataFrame({"n": range(60), "y": np.arange(60) * 2.5, "word": ['a "b"', "c,d"] * 30})


@pytest.fixture
def far(tmp_path_factory):
    return lambda path: f"viewfs://far/disk/{path.relative_to(tmp_path_factory.getbasetemp())}"


def read(spark, data):
    """Each part's columns, and whether they are typed."""

    def described(parts):
        for part in parts:
            for name in names:
                column = part.column(name)
                cells = [cell for chunk in column.chunks() for cell in chunk.to_pylist()]
                yield name, [(cell, column.typed) for cell in cells]

    if spark:
        table = open_input(spark, Location.of(data), [], [], in_order=True)
        names = list(table.names)
        pieces = table.parts(names).map(described).start("read").result()
    else:
        names = list((dataset := open_dataset(data, [], [])).names)
        pieces = list(described(dataset.parts(1 << 20)))
    return {name: [x for own, cells in pieces if own == name for x in cells] for name in names}


@pytest.fixture
def folder(tmp_path):
    """The larger file is the later, and Spark's reader would take it first."""
    for code, rows in [("010", ROWS[:10]), ("2 0", ROWS[10:].iloc[:, ::-1])]:
        (leaf := tmp_path / "t" / f"zip={code}").mkdir(parents=True)
        rows.to_csv(leaf / "0.csv", index=False, doublequote=False, escapechar="\\", quoting=2)
        rows.to_parquet(leaf / "0.parquet", index=False)
    return tmp_path / "t"


def test_files_reach_talwegs_readers(spark, folder, far, uploaded, s3_endpoint):
    expected = read(None, f"{folder}/*/*.csv")
    assert [cell for cell, _ in expected["word"]] == ROWS.word.tolist()
    assert read(spark, f"{far(folder)}/*/*.csv") == expected
    keyed = uploaded(folder).replace("//", "//made-up:secret@")
    assert (
        read(spark, f"{keyed}/*/*.csv?endpoint_override={s3_endpoint}&region=us-east-1") == expected
    )
    assert hadoop.list_files(spark, Location.of(uploaded(folder))) is None  # It has no connector.


def test_large_files_go_through_sparks_readers(spark, folder, far, monkeypatch):
    monkeypatch.setattr(hadoop, "MOST_CARRIED_BYTES", 10)
    assert read(spark, f"{far(folder)}/*/*.parquet") == read(None, f"{folder}/*/*.parquet")
    model, written = Regressor().fit(ROWS, "y").model_, []
    data = Location.of(f"{far(folder)}/*/*.parquet")
    api.write_predictions(
        model, data, api.Caller(ReadOptions(), spark="auto"), written.append, ["n"]
    )
    assert pa.concat_tables(written)["n"].to_pylist() == ROWS.n.tolist()
    ROWS.assign(later=1).to_parquet(folder / "zip=2 0" / "1.parquet")
    assert "later" in open_input(spark, data, [], []).names
    with pytest.raises(TalwegError, match="header does not conform"):
        read(spark, f"{far(folder)}/*/*.csv")


def test_a_delta_table_gives_its_live_rows_or_a_refusal(spark, tmp_path, far):
    write_deltalake(
        table := tmp_path / "t", pa.table(ROWS.assign(odd=ROWS.n % 2)), partition_by="odd"
    )
    DeltaTable(table).delete("n < 30")
    assert sorted(read(spark, table.as_uri())["n"]) == [(n, True) for n in range(30, 60)]
    for uri in (far(table), far(table / "odd=1"), far(tmp_path)):
        with pytest.raises(TalwegError, match="deleted rows"):
            read(spark, uri)


def test_an_estimators_scores_come_from_the_executors(spark, folder, far):
    model, frame = Regressor(l2=0.1).fit(ROWS, "y"), spark.createDataFrame(pa.table(ROWS))
    expected, metrics = model.predict(ROWS), model.evaluate(ROWS, "y", "n")
    assert model.evaluate(frame, "Y", "n") == pytest.approx(metrics)
    for file in folder.rglob("*.csv"):
        file.write_text(file.read_text().replace('"word"', '"wörd"'), "utf-16-le")
    renamed = Regressor(l2=0.1).fit(ROWS.rename(columns={"word": "wörd"}), "y")
    renamed.set_params(spark="auto", encoding="utf-16-le")
    assert renamed.predict(f"{far(folder)}/*/*.csv") == pytest.approx(expected)


def test_sparks_libsvm_reader_scores_as_the_file(spark, random, tmp_path):
    x, file = random.normal(size=(200, 4)), str(tmp_path / "t.libsvm")
    dump_svmlight_file(x, x @ [3, -2, 1, -4], file, zero_based=False)
    (local := Regressor().fit(file, "label")).save(tmp_path / "model")
    scored = load(tmp_path / "model").transform(spark.read.format("libsvm").load(file))
    assert [row.prediction for row in scored.collect()] == pytest.approx(local.predict(file))
