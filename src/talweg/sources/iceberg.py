"""The live files of an Iceberg table, as `pyiceberg` reads them from its metadata."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from pyarrow.fs import LocalFileSystem
from pyiceberg.expressions import AlwaysTrue
from pyiceberg.io.pyarrow import PyArrowFile, PyArrowFileIO, schema_to_pyarrow
from pyiceberg.manifest import FileFormat
from pyiceberg.serializers import FromInputFile
from pyiceberg.table import DataScan
from pyiceberg.table.deletion_vector import deletion_vectors_from_puffin_file
from pyiceberg.table.puffin import PuffinFile
from pyiceberg.transforms import IdentityTransform

from talweg.arrays import Integers
from talweg.runtime.uris import Place, Uri
from talweg.sources.live_rows import Field, LiveRows


class _Files(PyArrowFileIO):
    """Opens files with talweg's settings, and finds them in a table that has been moved."""

    def __init__(self, root: Place, written_at: str) -> None:
        super().__init__()
        self._root, self._written_at = root, f"{_bare(written_at).rstrip('/')}/"

    def place(self, location: str) -> Place:
        if (path := _bare(location)).startswith(self._written_at):
            return self._root / path.removeprefix(self._written_at)
        return self._root.at(path) if isinstance(self._root, Uri) else self._root / path

    def new_input(self, location: str) -> PyArrowFile:
        return _input(self.place(location))


def _bare(location: str) -> str:
    return re.sub(r"^\w\w+:(//)?", "", location)


def _input(place: Place) -> PyArrowFile:
    if isinstance(place, Uri):
        return PyArrowFile(str(place), place.path, place.filesystem())
    return PyArrowFile(str(place), str(place), LocalFileSystem())


def live_files(root: Place, versions: Sequence[Place]) -> dict[Place, LiveRows]:
    """By the latest of the `versions`, which are metadata files."""
    metadata = _latest(versions)
    files, schema = _Files(root, metadata.location), metadata.schema()
    earlier_names = {x.field_id: x.names for x in metadata.name_mapping() or ()}
    fields = [
        Field(
            x.name,
            schema_to_pyarrow(x.field_type),
            x.field_id,
            earlier_names.get(x.field_id, [x.name]),
        )
        for x in schema.fields
    ]
    name_of = {x.field_id: x.name for x in schema.fields}
    defaults = {x.name: x.initial_default for x in schema.fields if x.initial_default is not None}

    @cache
    def deletions(location: str, is_vector: bool) -> dict[str, Integers]:
        with files.new_input(location).open() as stream:
            if is_vector:
                vectors = deletion_vectors_from_puffin_file(PuffinFile(stream.read()))
                return {x.referenced_data_file: x.to_vector().to_numpy() for x in vectors}
            rows = pq.ParquetFile(stream).read(["file_path", "pos"])
        grouped = rows.group_by("file_path").aggregate([("pos", "list")])
        return {
            path.as_py(): np.asarray(x.values) for path, x in zip(*grouped.columns, strict=True)
        }

    live = {}
    for task in DataScan(metadata, files, AlwaysTrue()).plan_files():
        data, deleted = task.file, np.empty(0, np.int64)
        if other := {x.file_format for x in (data, *task.delete_files)} & {"AVRO", "ORC"}:
            raise NotImplementedError(f"it has {other.pop().name} files")
        for delete in task.delete_files:
            found = deletions(delete.file_path, delete.file_format == FileFormat.PUFFIN)
            deleted = np.union1d(deleted, found.get(data.file_path, deleted))
        keys = metadata.specs()[data.spec_id].fields
        values = [data.partition[at] for at in range(len(keys))]
        constants = defaults | {
            name_of[key.source_id]: value
            for key, value in zip(keys, values, strict=True)
            if isinstance(key.transform, IdentityTransform) and key.source_id in name_of
        }
        partition = repr((data.spec_id, values)) if values else ""
        live[files.place(data.file_path)] = LiveRows(fields, constants, partition, deleted)
    return live


def _latest(versions: Sequence[Place]) -> Any:
    """A number comes twice after a commit that failed, or in a table that was made anew."""
    numbers = {file: int(re.sub(r"^v?(\d*).*", r"0\1", file.name)) for file in versions}
    counts, last = Counter(numbers.values()), max(versions, key=numbers.__getitem__)
    metadata = FromInputFile.table_metadata(_input(last))
    for file, number in numbers.items():
        if file != last and counts[number] > 1:
            rival = FromInputFile.table_metadata(_input(file))
            if number == numbers[last] or rival.last_updated_ms > metadata.last_updated_ms:
                raise ValueError(
                    f"only its catalog knows whether {last.name} or {file.name} is current; "
                    "name that file in place of the folder"
                )
    return metadata
