"""Yesterday's model as the start of today's fit."""

import os
from collections.abc import Collection
from typing import Any

import numpy as np

from talweg.arrays import Floats
from talweg.columns.levels import as_text
from talweg.columns.spellings import match_levels
from talweg.encoding.coefficients import transferred
from talweg.encoding.encoder import Encoder
from talweg.errors import TalwegError, quoted
from talweg.model.format import load_model
from talweg.model.model import Model
from talweg.options import as_texts
from talweg.targets.outcomes import Target

_RARITY_OF_A_NEW_CLASS = 2.0
_INHERITED = (
    *("loss", "quantile", "huber_delta", "tweedie_power", "model", "rank", "pairs", "l2", "l1"),
    *("weight", "class_weight", "exposure", "offset", "ignore", "categorical", "numeric", "null"),
    *("spline", "cross", "bands", "increasing", "decreasing", "time_zone"),
    *("errors", "cluster", "base"),
)
_OVERRULED = {
    "increasing": ("decreasing", "ignore"),
    "decreasing": ("increasing", "ignore"),
    "categorical": ("numeric", "spline"),
    "numeric": ("categorical",),
    "spline": ("ignore",),
    "ignore": ("categorical", "numeric", "spline", "increasing", "decreasing"),
}
"""A column loses an earlier option if it is now given one of these."""
_DEPENDENT = {
    "model": ("rank", "pairs", "l1", "increasing", "decreasing", "errors", "cluster", "base"),
    "loss": ("quantile", "huber_delta", "tweedie_power"),
    "errors": ("cluster",),
}


def earlier_model(given: Any) -> Model | None:
    if isinstance(given, str | os.PathLike):
        return load_model(given)
    if given and not isinstance(given, Model):
        raise TalwegError(f"warm_start must be a model file or a fitted model, not {quoted(given)}")
    return given or None


def with_earlier_options(given: dict[str, Any], others: Collection[str] = ()) -> dict[str, Any]:
    """Settings that are not `given`, or are None, as the model to start from had them.

    Those that only make sense with another one stay behind if that is given anew, and so do
    the `others`.
    """
    if (earlier := earlier_model(given.get("warm_start"))) is None:
        return given
    given, stored = {k: v for k, v in given.items() if v is not None}, earlier.options
    changed = (name for name in _DEPENDENT if given.get(name, stored.get(name)) != stored.get(name))
    stale = {x for name in changed for x in _DEPENDENT[name]}.union(others)
    if "errors" in stale and stored.get("errors"):  # They brought its l2 of 0.
        stale.add("l2")
    wanted = (name for name in _INHERITED if name not in given and name not in stale)
    brought = {x: stored[x] for x in wanted if stored.get(x) not in (None, [])}
    for name, rivals in _OVERRULED.items():
        named = {x for rival in rivals for x in as_texts(given.get(rival))}
        if name in brought:
            brought[name] = [column for column in brought[name] if column not in named]
    return given | brought | {"warm_start": earlier, "inherited": list(brought)}


def starting_lines(earlier: Model, encoder: Encoder, new: Target) -> Floats:
    """The earlier model's lines for the new table's features and classes."""
    old, outputs = earlier.target, earlier.family.outputs
    if old.loss.link != new.loss.link and not (old.loss.classifies and new.loss.classifies):
        raise TalwegError(
            f"the model to start from has the {old.loss.name} loss, but this fit has the "
            f"{new.loss.name} loss; leave the loss to it"
        )
    lines = earlier.family.lines(earlier.parameters)
    linear = transferred(earlier.encoder, encoder, lines[:outputs])
    factors = transferred(earlier.encoder, encoder, lines[outputs:], are_linear=False)
    if old.labels is None or new.labels is None or "softmax" not in (old.loss.link, new.loss.link):
        return np.vstack([linear, factors])
    # A class that is new has no line yet. Two classes share one, which is the later's.
    if outputs == 1:
        linear, factors = (np.vstack([0 * x, x]) for x in (linear, factors))
    known = match_levels(as_text(new.labels), as_text(old.labels))
    by_class = (
        x.reshape(len(old.labels), len(x) // len(old.labels), encoder.width)[known]
        for x in (linear, factors)
    )
    linear, factors = (x * (known >= 0)[:, None, None] for x in by_class)
    linear[known < 0, :, 0] = linear[:, :, 0].min() - _RARITY_OF_A_NEW_CLASS
    if new.loss.link != "softmax":
        return linear[1] - linear[0]
    return np.concatenate([linear - linear.mean(axis=0), factors], axis=None).reshape(
        -1, linear.shape[2]
    )
