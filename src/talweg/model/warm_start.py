"""Yesterday's model as the start of today's fit."""

import os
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
from talweg.targets.outcomes import Target

_RARITY_OF_A_NEW_CLASS = 2.0


def earlier_model(given: Any) -> Model | None:
    if isinstance(given, str | os.PathLike):
        return load_model(given)
    if given and not isinstance(given, Model):
        raise TalwegError(f"warm_start must be a model file or a fitted model, not {quoted(given)}")
    return given or None


def starting_lines(earlier: Model, encoder: Encoder, new: Target) -> Floats:
    """The earlier model's lines for the new table's features and classes."""
    old, outputs = earlier.target, earlier.family.outputs
    if old.loss.link != new.loss.link and not (old.loss.classifies and new.loss.classifies):
        raise TalwegError(
            f"the model to start from has the {old.loss.name} loss, but this fit has the "
            f"{new.loss.name} loss; give the options that it was fitted with"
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
