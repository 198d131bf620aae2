"""Fit a raw table by consensus gradient descent, fast and with no tuning."""

import gc
import importlib
import sys
from typing import TYPE_CHECKING, Any

from talweg.errors import TalwegError, TalwegWarning

if TYPE_CHECKING:
    from talweg.estimators import Classifier, Regressor, load

__all__ = ["Classifier", "Regressor", "TalwegError", "TalwegWarning", "load"]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("talweg")
    if name not in __all__:
        raise AttributeError(f"module 'talweg' has no attribute {name!r}")
    # The estimators load scikit-learn, which the command line must not pay for. They make a
    # million objects and little garbage, so one collection afterwards beats many meanwhile.
    pause = gc.isenabled() and "talweg.estimators" not in sys.modules
    if pause:
        gc.disable()
    try:
        return getattr(importlib.import_module("talweg.estimators"), name)
    finally:
        if pause:
            gc.enable()
            gc.collect()
