"""Fit a raw table by consensus gradient descent, fast and with no tuning."""

from typing import TYPE_CHECKING, Any

from talweg.errors import TalwegError, TalwegWarning

if TYPE_CHECKING:
    from talweg.estimators import Classifier, Regressor, load

__all__ = ["Classifier", "Regressor", "TalwegError", "TalwegWarning", "load"]


def __getattr__(name: str) -> Any:
    # The estimators load scikit-learn, which the command line must not pay for.
    if name in __all__:
        from talweg import estimators

        return getattr(estimators, name)
    raise AttributeError(f"module 'talweg' has no attribute {name!r}")
