"""The model file: a version, a checksum and an Arrow file. docs/model-format.md defines it."""

import hashlib
import io
import json
import math
from collections import Counter
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import fields, replace
from typing import IO, Any, TypeGuard, TypeVar

import numpy as np
import pyarrow as pa

from talweg.columns.column_types import ParseFormat
from talweg.columns.fitted import CategoryColumn, LeftOut, NumberColumn, Reason, UsedColumn
from talweg.columns.levels import TEXT
from talweg.encoding.encoder import Encoder
from talweg.errors import TalwegError, quoted
from talweg.families.registry import FAMILIES
from talweg.losses.registry import LOSSES
from talweg.model.calibration import Calibration
from talweg.model.inference import Inference
from talweg.model.migration import migrated
from talweg.model.model import Model
from talweg.model.reference import Reference
from talweg.model.summary import FitSummary
from talweg.runtime.files import File, replacing
from talweg.runtime.uris import PathLike
from talweg.targets.outcomes import Target
from talweg.terms.base import Term
from talweg.terms.registry import TERM_KINDS

FORMAT_VERSION = 3
_MAGIC = b"talweg\0\0"
_VERSION_BYTES = 8
_DIGEST_BYTES = hashlib.sha256().digest_size
_POOLS = {"floats": pa.float64(), "integers": pa.int64(), "keys": pa.uint64(), "texts": TEXT}
_POOL_OF = {"f": "floats", "i": "integers", "u": "keys"}

Known = TypeVar("Known")


def save_model(model: Model, path: PathLike | IO[bytes]) -> None:
    content = model_bytes(model)
    with replacing(path) if _is_path(path) else nullcontext(_binary(path)) as file:
        file.write(content)


def load_model(path: PathLike | IO[bytes]) -> Model:
    source = File(path) if _is_path(path) else None
    with source.open() if source else nullcontext(_binary(path)) as file:
        start, label = file.read(len(_MAGIC)), source.label if source else "the file object"
        return model_from(start + file.read() if start == _MAGIC else start, label)


def _is_path(given: object) -> TypeGuard[PathLike]:
    return not hasattr(given, "read") and not hasattr(given, "write")


def _binary(file: Any) -> IO[bytes]:
    if isinstance(file, io.TextIOBase):
        raise TalwegError("a model file is binary; open it with 'rb' or 'wb'")
    return file


def model_bytes(model: Model) -> bytes:
    target, encoder, pools = model.target, model.encoder, _Pools()
    notes = [replace(note, examples=()) for note in model.summary.notes]
    description = {
        "target": {
            name: getattr(target, name) for name in ("name", "weight", "exposure", "offset")
        },
        "loss": {"name": target.loss.name, "params": model.loss_params},
        "family": {"name": model.family.name, **pools.stored(model.family)},
        "parameters": pools.plain(model.family.blocks(model.parameters)),
        "columns": [{"is": _COLUMN_NAMES[type(x)], **pools.stored(x)} for x in encoder.columns],
        "terms": list(map(pools.plain, encoder.terms)),
        **{name: pools.plain(getattr(encoder, name)) for name in _OF_THE_ENCODER},
        **{x: pools.stored(own) for x in _OPTIONAL if (own := getattr(model, x))},
        "options": model.options,
        "summary": replace(model.summary, notes=notes).as_json(),
    }
    arrays = {name: pa.concat_arrays(own) for name, own in pools.arrays.items()}
    arrays["labels"] = pa.nulls(0) if target.labels is None else target.labels
    record = pa.table(
        {
            "description": pa.array([json.dumps(description, allow_nan=False)], TEXT),
            **{name: pa.LargeListArray.from_arrays([0, len(a)], a) for name, a in arrays.items()},
        }
    )
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, record.schema) as writer:
        writer.write_table(record)
    body, version = sink.getvalue(), FORMAT_VERSION.to_bytes(_VERSION_BYTES, "little")
    return b"".join([_MAGIC, version, hashlib.sha256(body).digest(), body])


def model_from(content: bytes, label: str) -> Model:
    file = pa.BufferReader(content)
    if file.read(len(_MAGIC)) != _MAGIC:
        raise TalwegError(f"{label} is not a talweg model")
    version = int.from_bytes(file.read(_VERSION_BYTES), "little")
    digest, body = file.read(_DIGEST_BYTES), file.read_buffer()
    if version > FORMAT_VERSION:
        raise TalwegError(
            f"{label} has model format {version}, and this talweg reads up to {FORMAT_VERSION}; "
            "upgrade talweg"
        )
    if hashlib.sha256(body).digest() != digest:
        raise TalwegError(f"{label} is damaged or cut off: its checksum does not match")
    try:
        (record := pa.ipc.open_file(body).read_all()).validate(full=True)
        description = json.loads(record["description"][0].as_py())
        arrays = {name: record[name][0].values for name in record.column_names[1:]}
        return _model(*((description, arrays) if version >= 3 else migrated(description, arrays)))
    except _UnknownError as error:
        raise TalwegError(f"{label} has {error}, which this talweg lacks; upgrade talweg") from None
    except (pa.ArrowException, ValueError, LookupError, TypeError) as error:
        raise TalwegError(f"{label} is not a valid talweg model: {error}") from error


_COLUMN_NAMES = {NumberColumn: "number", CategoryColumn: "category", LeftOut: "left out"}
_COLUMN_KINDS = {name: kind for kind, name in _COLUMN_NAMES.items()}
_CHECKED = (NumberColumn, CategoryColumn, Term, int)
_OPTIONAL = {"calibration": Calibration, "inference": Inference, "reference": Reference}
_OF_THE_ENCODER = ("nulls", "shares", "clips_all", "named")


class _UnknownError(Exception):
    """A later release may add kinds without a new format."""


def _known(registry: Mapping[str, Known], name: str, what: str) -> Known:
    if name not in registry:
        raise _UnknownError(f"the {what} {quoted(name)}")
    return registry[name]


class _Pools:
    """Turns fields into JSON. An array goes to the pool of its type, and leaves its place there."""

    def __init__(self) -> None:
        self.arrays = {name: [pa.array([], kind)] for name, kind in _POOLS.items()}
        self._lengths = Counter[str]()

    def stored(self, instance: Any) -> dict[str, Any]:
        return {x.name: self.plain(getattr(instance, x.name)) for x in fields(instance)}

    def plain(self, value: Any) -> Any:
        if isinstance(value, np.ndarray | pa.Array):
            is_text = isinstance(value, pa.Array)
            pool = "texts" if is_text else _POOL_OF[value.dtype.kind]
            self.arrays[pool].append(value if is_text else pa.array(value.ravel(), _POOLS[pool]))
            start, shape = self._lengths[pool], (len(value),) if is_text else value.shape
            self._lengths[pool] += math.prod(shape)
            return {"pool": pool, "start": start, "shape": shape}
        if isinstance(value, UsedColumn):
            return {"column": value.name}
        if isinstance(value, Term):
            return {"is": value.kind, **self.stored(value)}
        if isinstance(value, float) and math.isinf(value):
            return {"float": str(value)}
        if isinstance(value, list):
            return list(map(self.plain, value))
        if isinstance(value, dict):
            return {name: self.plain(each) for name, each in value.items()}
        return vars(value) if isinstance(value, ParseFormat) else value


def _model(description: Mapping[str, Any], arrays: Mapping[str, pa.Array]) -> Model:
    columns: dict[str, Any] = {}

    def restored(value: Any) -> Any:
        match value:
            case {"pool": pool, "start": int(start), "shape": [*shape]} if min(start, *shape) >= 0:
                array = arrays[pool][start : start + math.prod(shape)].cast(_POOLS[pool])
                return array if pool == "texts" else np.array(array).reshape(shape)
            case {"column": name}:
                return columns[name]
            case {"is": kind}:
                return built(_known(TERM_KINDS, kind, "term"), value)
            case [{"is": _}, *_]:
                return list(map(restored, value))
            case {"float": text}:
                return float(text)
        return value

    def built(kind: Any, entry: Mapping[str, Any]) -> Any:
        """Keys that it does not know are left out."""
        own = {x: restored(entry[x.name]) for x in fields(kind) if x.name in entry}
        for x, value in own.items():
            if x.type in (ParseFormat, Reason):
                own[x] = Reason(value) if x.type is Reason else built(ParseFormat, value)
            elif x.type in _CHECKED and not isinstance(value, x.type):
                raise TypeError(f"{quoted(value)} is no {x.name}")
            elif x.type is int and value < 0:
                raise ValueError(f"{value} is not a count")
        return kind(**{x.name: value for x, value in own.items()})

    for entry in description["columns"]:
        columns[entry["name"]] = built(_known(_COLUMN_KINDS, entry["is"], "column"), entry)
    terms = [built(_known(TERM_KINDS, x["is"], "term"), x) for x in description["terms"]]
    settings = {name: restored(description[name]) for name in _OF_THE_ENCODER}
    encoder = Encoder(list(columns.values()), terms, **settings)
    loss, labels = _known(LOSSES, description["loss"]["name"], "loss"), arrays["labels"]
    target = Target(loss=loss, labels=labels if loss.classifies else None, **description["target"])
    entry = description["family"]
    family = built(_known(FAMILIES, entry["name"], "model family"), entry)
    blocks = [restored(description["parameters"][name]) for name in family.widths]
    parameters = np.concatenate(blocks, axis=None, dtype=np.float64)
    # Kernels do not check their indices.
    classes = max(2, len(labels)) if loss.link == "softmax" else 2 * loss.classifies
    found = len(columns), len(labels), family.features, family.outputs, len(parameters)
    if found != (len(description["columns"]), classes, encoder.width, target.outputs, family.size):
        raise ValueError("its parameters or labels do not match its columns")
    if encoder.shares is not None and len(encoder.shares) != sum(x.size for x in encoder.coded):
        raise ValueError("its shares do not match its levels")
    family.check(encoder)
    first, second = map(float, description["loss"]["params"])
    summary = FitSummary.from_json(description["summary"])
    more = {x: built(kind, description[x]) for x, kind in _OPTIONAL.items() if x in description}
    facts = (first, second), description["options"], summary
    return Model(target, encoder, family, parameters, *facts, **more)
