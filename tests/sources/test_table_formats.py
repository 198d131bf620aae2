"""Delta and Iceberg tables are read by their live rows, or refused."""

import json
import shutil
import struct
import sys
import uuid
import zlib

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import DataFile, DataFileContent, ManifestContent, ManifestWriterV2
from pyiceberg.typedef import Record
from pyiceberg.types import DoubleType
from pyroaring import BitMap
from test_storage import read

from talweg import Regressor, TalwegError

pytestmark = [pytest.mark.xdist_group("s3"), pytest.mark.filterwarnings("ignore:.* alone gives")]
ZIPS = ["010", "a b/c%", None]
ROWS = pa.table({"n": range(90), "y": [2.0 * n for n in range(90)], "zip": ZIPS * 30})


def rows_of(data, most_bytes=1 << 28):
    return pa.table(read(data, most_bytes)).sort_by("n").to_pylist()


def where(test):
    return [row for row in ROWS.to_pylist() if test(row)]


def commit(table, *actions):
    log = table / "_delta_log"
    file = log / f"{len(list(log.glob('*.json'))):020}.json"
    file.write_text("\n".join(map(json.dumps, actions)))


def first_commit(table, kind):
    lines = (table / "_delta_log" / f"{0:020}.json").read_text().splitlines()
    return [action[kind] for action in map(json.loads, lines) if kind in action]


@pytest.fixture
def delta(tmp_path):
    write_deltalake(tmp_path / "t", ROWS, partition_by=["zip"])
    DeltaTable(tmp_path / "t").delete("n < 30")
    return tmp_path / "t"


@pytest.fixture
def catalogued(tmp_path):
    catalog = SqlCatalog("c", uri="sqlite:///:memory:", warehouse=tmp_path.as_uri())
    catalog.create_namespace("db")
    table = catalog.create_table("db.t", ROWS.schema, location=(tmp_path / "t").as_uri())
    with table.update_spec() as spec:
        spec.add_identity("zip")
    table.append(ROWS)
    table.delete("n < 30")
    return table


@pytest.fixture
def iceberg(catalogued, tmp_path):
    return tmp_path / "t"


@pytest.mark.parametrize(("kind", "data"), [("delta", ""), ("iceberg", "/data")])
def test_only_live_rows_are_read(kind, data, request, uploaded, tmp_path):
    table = request.getfixturevalue(kind).rename(tmp_path / "moved")
    live = where(lambda row: row["n"] >= 30)
    for root in (table, uploaded(table)):
        assert rows_of(root) == live
        assert rows_of(f"{root}/**/*.parquet") == live
        assert rows_of(f"{root}{data}/zip=010") == [row for row in live if row["zip"] == "010"]
    assert rows_of(tmp_path) == rows_of(list(table.rglob("*.parquet"))) == live
    assert Regressor(l2=0).fit(table, "y").coefficients_["n"] == pytest.approx(2)
    (table / "export.csv").write_text("n\n1\n")
    assert read(table / "export.csv") == {"n": ["1"]}
    old = next(x for x in table.rglob("*.parquet") if pq.read_metadata(x).num_rows == 30)
    with pytest.raises(TalwegError, match="no live rows"):
        read(old)


@pytest.mark.parametrize(("kind", "module"), [("delta", "deltalake"), ("iceberg", "pyiceberg")])
def test_a_missing_package_is_named(kind, module, request, monkeypatch):
    table = request.getfixturevalue(kind)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(TalwegError, match=f'pip install "{module}'):
        read(table)


def test_a_deletion_vector(tmp_path):
    write_deltalake(
        table := tmp_path / "t é", ROWS, configuration={"delta.enableDeletionVectors": "true"}
    )
    [add], deleted = first_commit(table, "add"), [0, 7, 8, 50]
    bitmap = struct.pack("<IQI", 1681511377, 1, 0) + BitMap(deleted).serialize()
    vector = table / f"deletion_vector_{uuid.UUID(int=0)}.bin"
    vector.write_bytes(
        struct.pack(f">BI{len(bitmap)}sI", 1, len(bitmap), bitmap, zlib.crc32(bitmap))
    )
    described = {"storageType": "u", "pathOrInlineDv": "0" * 20, "offset": 1}
    described |= {"sizeInBytes": len(bitmap), "cardinality": len(deleted)}
    remove = {"path": add["path"], "dataChange": True}
    commit(table, {"remove": remove}, {"add": add | {"deletionVector": described}})
    for most_bytes in (1_000, 1 << 20):
        assert rows_of(table, most_bytes) == where(lambda row: row["n"] not in deleted)


def test_renamed_columns_of_a_delta_table(tmp_path):
    mapping = {"delta.columnMapping.mode": "name"}
    write_deltalake(table := tmp_path / "t", ROWS, partition_by=["zip"], configuration=mapping)
    [metadata] = first_commit(table, "metaData")
    renamed = metadata["schemaString"].replace('"name":"y"', '"name":"z"')
    commit(table, {"metaData": metadata | {"schemaString": renamed}})
    assert rows_of(table) == ROWS.rename_columns(["n", "z", "zip"]).to_pylist()


def test_an_unknown_feature_or_format_is_refused(delta):
    features = {"readerFeatures": ["later"], "writerFeatures": ["later"]}
    commit(delta, {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}})
    with pytest.raises(TalwegError, match=r"cannot tell the live rows.*later"):
        read(delta)
    (delta / "_delta_log").rename(delta / ".hoodie")
    with pytest.raises(TalwegError, match="Hudi"):
        read(delta)


def test_an_iceberg_column_is_known_by_its_id(catalogued, iceberg):
    earlier = catalogued.metadata_location
    with catalogued.update_schema() as schema:
        schema.rename_column("y", "z")
    with catalogued.update_schema() as schema:
        schema.add_column("y", DoubleType())
    assert rows_of(iceberg) == catalogued.scan().to_arrow().sort_by("n").to_pylist()
    assert rows_of(iceberg)[0] == {"n": 30, "z": 60.0, "zip": "010", "y": None}
    assert rows_of(earlier) == where(lambda row: row["n"] >= 30)
    latest = max(iceberg.glob("metadata/*.json"))
    shutil.copy(latest, latest.with_name(f"{latest.name[:5]}-failed.metadata.json"))
    with pytest.raises(TalwegError, match="only its catalog knows"):
        read(iceberg)


@pytest.mark.parametrize("content", ["POSITION_DELETES", "EQUALITY_DELETES"])
def test_delete_files(content, catalogued, iceberg, monkeypatch):
    tasks = catalogued.scan("zip = '010'").plan_files()
    [target], file = [task.file.file_path for task in tasks], iceberg / "data" / "deletes.parquet"
    pq.write_table(pa.table({"file_path": [target] * 2, "pos": [0, 2]}), file)
    deletes = DataFile.from_args(
        content=DataFileContent[content],
        file_path=file.as_uri(),
        file_format="PARQUET",
        partition=Record("010"),
        record_count=2,
        file_size_in_bytes=file.stat().st_size,
    )
    deletes.spec_id = catalogued.spec().spec_id
    with monkeypatch.context() as patch:  # pyiceberg writes no delete files of its own accord.
        patch.setattr(ManifestWriterV2, "content", lambda _: ManifestContent.DELETES)
        with catalogued.transaction() as change, change.update_snapshot().fast_append() as append:
            append.append_data_file(deletes)
    if content == "POSITION_DELETES":
        assert rows_of(iceberg) == where(lambda row: row["n"] >= 30 and row["n"] not in (30, 36))
    else:
        with pytest.raises(TalwegError, match="equality deletes"):
            read(iceberg)
