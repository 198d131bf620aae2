"""The model file: a version, a checksum and an Arrow file. docs/model-format.md defines it."""

import hashlib
import json
import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from talweg.errors import TalwegError
from talweg.files import replacing
from talweg.models.losses import LOSSES
from talweg.models.model import Model
from talweg.models.target import Target
from talweg.tables.encoder import Encoder
from talweg.tables.levels import TEXT
from talweg.tables.meaning import Habits
from talweg.tables.profile import CategoryColumn, LeftOut, NumberColumn

FORMAT_VERSION = 1
_MAGIC = b"talweg\0\0"
_VERSION_BYTES = 8
_DIGEST_BYTES = hashlib.sha256().digest_size

AnyColumn = NumberColumn | CategoryColumn | LeftOut


def save_model(model: Model, path: Path) -> None:
    columns = model.encoder.columns
    description = {
        "target": model.target.name,
        "loss": model.target.loss.name,
        "columns": [_describe(column) for column in columns],
        "nulls": list(model.encoder.nulls),
        "options": model.options,
        "summary": model.summary,
    }
    levels = [column.levels for column in columns if isinstance(column, CategoryColumn)]
    arrays = {
        "weights": pa.array(model.weights),
        "levels": pa.concat_arrays([pa.array([], TEXT), *levels]),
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


def load_model(path: Path) -> Model:
    with path.open("rb") as file:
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


def _describe(column: AnyColumn) -> dict[str, Any]:
    if isinstance(column, LeftOut):
        return {"name": column.name, "kind": "left out", "reason": column.reason}
    if isinstance(column, CategoryColumn):
        return {"name": column.name, "kind": "category", "levels": len(column.levels)}
    return {
        "name": column.name,
        "kind": column.kind,
        "mean": column.mean,
        "scale": column.scale if math.isfinite(column.scale) else None,
        "has_missing": column.has_missing,
        "habits": asdict(column.habits),
    }


def _model(record: pa.Table) -> Model:
    record.validate(full=True)
    description = json.loads(record["description"][0].as_py())
    weights, levels, labels = (record[name][0].values for name in ("weights", "levels", "labels"))
    columns: list[AnyColumn] = []
    for entry in description["columns"]:
        if entry["kind"] == "left out":
            columns.append(LeftOut(entry["name"], entry["reason"]))
        elif entry["kind"] == "category":
            columns.append(CategoryColumn(entry["name"], levels[: entry["levels"]]))
            levels = levels[entry["levels"] :]
        else:
            entry |= {"scale": entry["scale"] or math.inf, "habits": Habits(**entry["habits"])}
            columns.append(NumberColumn(**entry))
    encoder, loss = Encoder(columns, description["nulls"]), LOSSES[description["loss"]]
    # Kernels do not check their indices.
    if len(weights) != encoder.level_bounds[-1] or len(labels) != 2 * loss.classifies:
        raise ValueError("its weights or labels do not match its columns")
    if len({column.name for column in columns}) < len(columns):
        raise ValueError("it repeats a column")
    target = Target(description["target"], loss, labels if loss.classifies else None)
    weights = np.array(weights, np.float64)
    return Model(target, encoder, weights, description["options"], description["summary"])
