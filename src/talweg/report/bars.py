"""Effects as horizontal bars on a common scale."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from talweg.figures import figure, short
from talweg.model.model import Model
from talweg.report.effects import Effect

_TIMES = "\N{MULTIPLICATION SIGN}"


class Bar(NamedTuple):
    effect: Effect
    label: str
    """A class, if there are several."""
    text: str
    left: float
    width: float
    """In percent."""
    interval: tuple[float, float] | None
    """Likewise."""
    ends: str = ""
    """Of that interval."""


def bars(model: Model, effects: Sequence[Effect], factors: bool) -> list[Bar]:
    ends = [0.0, *(x.value + side * x.margin for x in effects for side in (-1, 1))]
    low, span = min(ends), max(ends) - min(ends) or 1.0

    def placed(start: float, length: float) -> tuple[float, float]:
        return round(100 * (start - low) / span, 1), round(100 * length / span, 1)

    found = []
    for effect in effects:
        value, margin = effect.value, effect.margin
        text, label = figure(value, 3), ""
        if effect.change:  # Otherwise it is a size, with no direction or class.
            text, label = effect_text(value, factors), class_name(model, effect.output)
        interval = placed(value - margin, 2 * margin) if margin else None
        both = (effect_text(value + side * margin, factors) for side in (-1, 1) if margin)
        place = placed(min(value, 0), abs(value))
        found.append(
            Bar(effect, label, text, *place, interval, " to ".join(both).replace(_TIMES, ""))
        )
    return found


def effect_text(value: float, as_factor: bool) -> str:
    if as_factor:
        return _TIMES + figure(math.exp(min(value, 700)), 3)
    return "+" * bool(value > 0) + figure(value, 3)


def class_name(model: Model, output: int) -> str:
    """Empty unless each class has a score of its own."""
    labels = model.target.labels
    return short(labels[output].as_py()) if labels and model.family.outputs > 1 else ""


def score_name(model: Model) -> str:
    names = {"identity": "prediction", "log": "log of the prediction", "logit": "log odds"}
    return names.get(model.target.loss.link, "score of a class")
