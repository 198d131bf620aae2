"""A classifier's labels: their order, their loss and their weights."""

import math
import re
from collections.abc import Mapping
from numbers import Real

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from talweg.arrays import Floats
from talweg.columns.levels import TEXT, Levels, as_text
from talweg.columns.spellings import match_levels
from talweg.columns.storage import column_error
from talweg.errors import TalwegError, listed, quoted
from talweg.losses.loss import Loss
from talweg.losses.registry import LOSSES

MAX_CLASSES = 1_000

_NUMBER = re.compile(r"\s*[+-]?\d+(\.\d*)?\s*")


def classifying_loss(name: str, asked: Loss | None, levels: Levels, is_complete: bool) -> Loss:
    """The loss for these labels. They are only some of all, unless `is_complete`."""
    count, examples = len(levels.values), listed(levels.values[:6].to_pylist())
    found = f"there are {'' if is_complete else 'more than '}{count:,} distinct values ({examples})"
    advice = "For a continuous target use the squared loss, which needs numbers"
    if count == 1:
        raise column_error(name, f"there is only one class, {examples}; a classifier needs two")
    if count > MAX_CLASSES:
        raise column_error(name, f"{found}; the limit is {MAX_CLASSES:,} classes. {advice}")
    if count > 2 and asked is None and _are_measurements(levels):
        raise column_error(name, f"{found} with fractions, which are no labels. {advice}")
    loss = asked or LOSSES["logistic" if count == 2 else "softmax"]
    if count > 2 and loss.name == "logistic":
        raise column_error(
            name,
            f"{found}, and the logistic loss is for two. For more classes use softmax. {advice}; "
            "--null names a word that means missing",
        )
    return loss


def _are_measurements(levels: Levels) -> bool:
    try:
        values = levels.text.cast(pa.float64())
    except pa.ArrowInvalid:
        return False
    return bool(pc.any(pc.greater(values, pc.floor(values))).as_py())


def sorted_labels(labels: pa.Array, typed: bool) -> pa.Array:
    """A text file's labels become numbers if that loses nothing of their spelling."""
    text = as_text(labels).to_pylist()
    if typed or not all(map(_NUMBER.fullmatch, text)):
        return labels.take(pc.sort_indices(labels))
    text.sort(key=float)
    if all(re.fullmatch(r"0|-?[1-9]\d{0,17}", label) for label in text):
        return pa.array(list(map(int, text)))
    return pa.array(list(map(float, text)) if all(x == str(float(x)) for x in text) else text)


def weigh_classes(given: object, labels: pa.Array, totals: np.ndarray) -> Floats:
    """From the option `class_weight`. `totals` is the weight of each label's rows."""
    if given == "balanced":
        return totals.mean() / totals
    if not isinstance(given, Mapping):
        raise TalwegError(f"class_weight must be 'balanced' or a mapping, not {quoted(given)}")
    weights = np.ones(len(labels))
    positions = match_levels(pa.array(list(map(str, given)), TEXT), as_text(labels))
    for (label, weight), position in zip(given.items(), positions, strict=True):
        if position < 0:
            known = listed(labels.to_pylist())
            raise TalwegError(f"class_weight names {quoted(label)}, but the labels are {known}")
        if not (isinstance(weight, Real) and 0 <= float(weight) < math.inf):
            raise TalwegError(
                f"the class_weight of {quoted(label)} must be a number from 0, not {quoted(weight)}"
            )
        weights[position] = weight
    return weights
