"""Model formats 1 and 2 as format 3. docs/model-format.md says how they differ."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from talweg.losses.registry import LOSSES

_SOURCES = {
    "calendar": ["date"],
    "spline": ["number"],
    "product": ["first", "second"],
    "slopes": ["number", "category"],
    "pairs": ["first", "second"],
}


def migrated(
    old: Mapping[str, Any], arrays: Mapping[str, pa.Array]
) -> tuple[dict[str, Any], dict[str, pa.Array]]:
    used = Counter[str]()

    def next_of(pool: str, *shape: int) -> dict[str, Any]:
        used[pool] += math.prod(shape)
        return {"pool": pool, "start": used[pool] - math.prod(shape), "shape": shape}

    columns, numeric, missing, others, floats = (list[Any]() for _ in range(5))
    for entry in old["columns"]:
        column = {"column": entry["name"]}
        if entry["kind"] == "category":
            entry |= {"levels": next_of("texts", entry["levels"])}
            others.append({"is": "categorical", "category": column})
        elif entry["kind"] != "left out":
            entry |= {
                "is": "number",
                "scale": entry["scale"] or math.inf,
                "parsing": entry["habits"],
            }
            numeric.append({"is": "numeric", "number": column})
            missing += [{"is": "missing", "number": column}] * entry["has_missing"]
        columns.append({"is": entry["kind"]} | entry)
    for entry in old.get("derived", ()):
        sources = zip(_SOURCES[entry["kind"]], entry["of"], strict=True)
        entry |= {"is": entry["kind"], **{key: {"column": name} for key, name in sources}}
        if entry["kind"] == "pairs":
            entry["pairs"] = next_of("keys", entry["pairs"])
        for key, stored in (("knots", "knots"), ("basis", "bends")) if "bends" in entry else ():
            floats.append(values := np.array(entry[stored], float))
            entry[key] = next_of("floats", *values.shape)
        others.append(entry)
    if matrix := old.get("matrix"):
        kept = next_of("integers", len(arrays["used"])) if len(arrays["used"]) else None
        others.append(
            {"is": "sparse", "prefix": matrix["prefix"], "width": matrix["size"], "used": kept}
        )

    summary, rank = old["summary"], old["summary"].get("rank", 0)
    outputs, features = LOSSES[old["loss"]].outputs(len(arrays["labels"])), summary["features"] + 1
    lines = np.array(arrays["weights"], np.float64).reshape(outputs * (1 + rank), features)
    factors = lines[outputs:].reshape(outputs, rank, features).transpose(0, 2, 1)
    blocks = {"weights": lines[:outputs, :, None], "factors": factors}
    family = {"name": "fm" if rank else "linear", "features": features, "outputs": outputs}
    description = {
        "target": {"name": old["target"], **old.get("roles", {})},
        "loss": {"name": old["loss"], "params": old.get("shape", (0.0, 0.0))},
        "family": family | {"rank": rank},
        "parameters": {name: next_of("floats", *block.shape) for name, block in blocks.items()},
        "columns": columns,
        "terms": [{"is": "intercept"}, *numeric, *missing, *others],
        **{key: old[key] for key in ("nulls", "options", "summary")},
        "shares": None,
        "clips_all": False,
        "named": False,
    }
    pools = {"texts": arrays["levels"], "keys": arrays.get("pairs"), "integers": arrays.get("used")}
    pools["floats"] = pa.array(np.concatenate([*floats, *blocks.values()], axis=None))
    return description, pools | {"labels": arrays["labels"]}
