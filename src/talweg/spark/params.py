"""The parameters of the `pyspark.ml` stages: talweg's own settings, and the usual columns."""

import os
from collections.abc import Callable
from dataclasses import fields
from difflib import get_close_matches
from typing import Any, Self

import numpy as np
from pyspark.ml.param import Param, Params

from talweg.errors import TalwegError, quoted
from talweg.pickling import MAY_HOLD_ROWS, Withheld, withheld
from talweg.settings import Settings, described

SPARK_NAMES = {"weight": "weightCol", "exposure": "exposureCol", "offset": "offsetCol"}
"""The settings that Spark users know by another name. Either name sets them."""

_SETTINGS = {field.name: field.default for field in fields(Settings) if field.name != "spark"}

_NO_OWNER = Params()
_NO_OWNER.uid = "undefined"  # Each stage then makes its own copy of a class's parameter.

Declared = dict[str, tuple[Any, str]]
"""From a parameter's name to its default and its description."""

INPUTS: Declared = {
    "labelCol": ("label", "the target"),
    "featuresCol": (None, "one column of vectors; default: `features`, if that holds vectors"),
}
OUTPUTS: Declared = {"predictionCol": ("prediction", "the predicted value or label")}
FITTED: Declared = {"vectorElements": (None, "how many of the model's columns a vector supplies")}
CLASS_OUTPUTS: Declared = {
    "probabilityCol": ("probability", "a vector of each class's probability, in sorted order"),
    "rawPredictionCol": ("rawPrediction", "a vector of each class's score"),
}
CUT: Declared = {
    "threshold": (None, "of two classes, the probability above which the later is given")
}
TRAINING: Declared = {
    "featuresCols": (None, "the raw columns to learn from; default: all that have no other role"),
    **{
        SPARK_NAMES.get(name, name): (default, described(name, in_python=True))
        for name, default in _SETTINGS.items()
    },
}


class Stage(Params):
    """A subclass declares its parameters, and gets their `set...` and `get...` methods."""

    _defaults: dict[str, Any]

    def __init_subclass__(cls, declares: Declared | None = None) -> None:
        cls._defaults = dict(getattr(cls, "_defaults", {}))
        for name, (default, description) in (declares or {}).items():
            cls._defaults[name] = default
            setattr(cls, name, Param(_NO_OWNER, name, description, _plain))
            title = "".join(word[0].upper() + word[1:] for word in name.split("_"))
            setattr(cls, f"get{title}", _getter(name))
            setattr(cls, f"set{title}", _setter(name))

    def __init__(self, **values: Any) -> None:
        super().__init__()
        self._setDefault(**self._defaults)
        self.setParams(**values)

    def __getstate__(self) -> dict[str, Any]:
        given = self._paramMap.items()
        kept = {x: withheld(value) if x.name in MAY_HOLD_ROWS else value for x, value in given}
        return vars(self) | {"_paramMap": kept}

    def __setstate__(self, state: dict[str, Any]) -> None:
        given = state["_paramMap"].items()
        kept = {x: value.value if isinstance(value, Withheld) else value for x, value in given}
        vars(self).update(state, _paramMap=kept)

    def setParams(self, **values: Any) -> Self:
        for given, value in values.items():
            if (name := SPARK_NAMES.get(given, given)) not in self._defaults:
                near = get_close_matches(name, self._defaults, 1)
                hint = f"; did you mean {quoted(near[0])}?" if near else ""
                raise TalwegError(f"{type(self).__name__} has no parameter {quoted(given)}{hint}")
            self.set(self.getParam(name), value)
        return self

    def _value(self, name: str) -> Any:
        return self.getOrDefault(name)

    def _settings(self) -> dict[str, Any]:
        return {name: self._value(SPARK_NAMES.get(name, name)) for name in _SETTINGS}


def _plain(value: Any) -> Any:
    """As JSON can hold it, so that a stage can be saved."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, dict):
        return {_plain(key): _plain(each) for key, each in value.items()}
    return sorted(value) if isinstance(value, set | frozenset) else value


def _getter(name: str) -> Callable[[Stage], Any]:
    return lambda stage: stage.getOrDefault(name)


def _setter(name: str) -> Callable[[Stage, Any], Stage]:
    return lambda stage, value: stage.setParams(**{name: value})
