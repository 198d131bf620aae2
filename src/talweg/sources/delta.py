"""The live files of a Delta table, as `deltalake` reads them from its log."""

import json
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from deltalake import DeltaTable

from talweg.errors import listed
from talweg.runtime import uris
from talweg.runtime.uris import S3, Place, Uri, place_of
from talweg.sources.live_rows import Field, LiveRows

_UNDERSTOOD = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "typeWidening-preview",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",
    "variantType-preview",
}
_NONE = np.empty(0, np.int64)


def live_files(root: Place) -> dict[Place, LiveRows]:
    if isinstance(root, Uri):
        scheme = "s3" if root.scheme in S3 else "gs"
        table = DeltaTable(f"{scheme}://{root.path}", storage_options=_storage_options(root))
    else:
        table = DeltaTable(root)
    if unknown := set(table.protocol().reader_features or ()) - _UNDERSTOOD:
        raise NotImplementedError(f"it has the reader features {listed(sorted(unknown))}")
    mapping = table.metadata().configuration.get("delta.columnMapping.mode", "none")
    described = json.loads(table.schema().to_json())["fields"]
    fields = []
    for field, description in zip(pa.schema(table.schema().to_arrow()), described, strict=True):
        mapped = {} if mapping == "none" else description["metadata"]
        name = mapped.get("delta.columnMapping.physicalName", field.name)
        number = mapped.get("delta.columnMapping.id") if mapping == "id" else None
        fields.append(Field(field.name, field.type, number, [name]))

    def located(path: str) -> Place:
        path = unquote(path.removeprefix(table.table_uri))
        return root / path if "://" not in path else _beside(root, path)

    actions = pa.table(table.get_add_actions())
    wanted = {"path", "partition", "deletion_vector"}.intersection(actions.column_names)
    actions = actions.select(list(wanted)).to_pylist()
    deleted = {}
    if any(action.get("deletion_vector") for action in actions):
        for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors()):
            for path, kept in zip(batch["filepath"], batch["selection_vector"], strict=True):
                deleted[located(path.as_py())] = np.flatnonzero(~np.asarray(kept.values))
    files = {}
    for action in actions:
        file, values = located(action["path"]), action.get("partition") or {}
        gone = deleted[file] if action.get("deletion_vector") else _NONE
        files[file] = LiveRows(fields, values, repr(values) if values else "", gone)
    return files


def _beside(root: Place, uri: str) -> Place:
    """A shallow clone names the files of another table."""
    place = place_of(uri)
    return root.at(place.path) if isinstance(root, Uri) and isinstance(place, Uri) else place


def _storage_options(root: Uri) -> dict[str, str]:
    """What Arrow is told, in the words of Rust's object_store."""
    settings = root.settings()
    options = {"timeout": f"{uris.TIMEOUT_SECONDS:.0f}s", "max_retries": "2"}
    if settings["anonymous"]:
        options["skip_signature"] = "true"
    if "access_key" in settings:
        options["aws_access_key_id"], options["aws_secret_access_key"] = root.password
    if root.scheme in S3:
        options["aws_region"] = root.filesystem().region
    if endpoint := settings.get("endpoint_override"):
        name = "aws_endpoint_url" if root.scheme in S3 else "google_base_url"
        options |= {name: f"{settings['scheme']}://{endpoint}", "allow_http": "true"}
    return options
