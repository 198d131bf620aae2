"""The model file: a version, a checksum and an Arrow file. docs/model-format.md defines it."""

import hashlib
import json

import numpy as np
import pyarrow as pa

from talweg.errors import TalwegError
from talweg.files import File, PathLike, replacing
from talweg.models.losses import LOSSES
from talweg.models.model import Model
from talweg.models.target import Target
from talweg.tables.encoding.stored import restore_encoder, store_encoder
from talweg.tables.levels import TEXT

FORMAT_VERSION = 3
_FIRST_SUMMARY = {
    "model": "linear",
    "rank": 0,
    "l1": 0.0,
    "held_out_loss": None,
    "curve": [],
    "derived": [],
    "sparse_features": 0,
}
"""What a summary of format 1 lacks."""
_MAGIC = b"talweg\0\0"
_VERSION_BYTES = 8
_DIGEST_BYTES = hashlib.sha256().digest_size


def save_model(model: Model, path: PathLike) -> None:
    columns, levels = store_encoder(model.encoder)
    description = {
        "target": model.target.name,
        "loss": model.target.loss.name,
        "roles": {role: getattr(model.target, role) for role in ("weight", "exposure", "offset")},
        "shape": model.shape,
        **columns,
        "options": model.options,
        "summary": model.without_cells().summary,
    }
    arrays = {
        "weights": pa.array(model.weights.ravel()),
        **levels,
        "labels": pa.nulls(0) if model.target.labels is None else model.target.labels,
    }
    record = pa.table(
        {
            "description": pa.array([json.dumps(description, allow_nan=False)], TEXT),
            **{name: pa.LargeListArray.from_arrays([0, len(a)], a) for name, a in arrays.items()},
        }
    )
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, record.schema) as writer:
        writer.write_table(record)
    body = sink.getvalue()
    version = FORMAT_VERSION.to_bytes(_VERSION_BYTES, "little")
    with replacing(path) as file:
        file.writelines([_MAGIC, version, hashlib.sha256(body).digest(), body])


def load_model(path: PathLike) -> Model:
    source = File(path)
    path = source.label
    with source.open() as file:
        if file.read(len(_MAGIC)) != _MAGIC:
            raise TalwegError(f"{path} is not a talweg model")
        version = int.from_bytes(file.read(_VERSION_BYTES), "little")
        digest, body = file.read(_DIGEST_BYTES), file.read()
    if version > FORMAT_VERSION:
        raise TalwegError(
            f"{path} has model format {version}, and this talweg reads up to {FORMAT_VERSION}; "
            "upgrade talweg"
        )
    if hashlib.sha256(body).digest() != digest:
        raise TalwegError(f"{path} is damaged or cut off: its checksum does not match")
    try:
        return _model(pa.ipc.open_file(body).read_all())
    except (pa.ArrowException, ValueError, LookupError, TypeError) as error:
        raise TalwegError(f"{path} is not a valid talweg model: {error}") from error


def _model(record: pa.Table) -> Model:
    record.validate(full=True)
    description = json.loads(record["description"][0].as_py())
    arrays = {name: record[name][0].values for name in record.column_names[1:]}
    weights, labels = arrays["weights"], arrays["labels"]
    encoder, loss = restore_encoder(description, arrays), LOSSES[description["loss"]]
    roles = description.get("roles", {})
    target = Target(description["target"], loss, labels if loss.classifies else None, **roles)
    lines = np.resize(np.array(weights, np.float64), (len(weights) // encoder.width, encoder.width))
    option, rounding = description.get("shape", (0.0, 0.0))
    shape = float(option), float(rounding)
    summary = _FIRST_SUMMARY | description["summary"]
    model = Model(target, encoder, lines, shape, description["options"], summary)
    # Kernels do not check their indices.
    classes = max(2, len(labels)) if loss.link == "softmax" else 2 * loss.classifies
    if len(labels) != classes or not 0 < model.form.size == len(weights):
        raise ValueError("its weights or labels do not match its columns")
    return model
