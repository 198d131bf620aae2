"""Fit a raw table by gradient descent, fast and with no tuning."""

import importlib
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
    # The estimators load scikit-learn, which the command line must not pay for.
    return getattr(importlib.import_module("talweg.estimators"), name)
