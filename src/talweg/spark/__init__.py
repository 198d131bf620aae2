"""talweg on Apache Spark: `pyspark.ml` stages over raw columns, and the work of its executors."""

import importlib
from typing import TYPE_CHECKING, Any

from talweg.runtime.extras import missing

try:
    from pyspark.version import __version__ as _found
except ImportError:
    _found = "0.0"
PYSPARK = tuple(map(int, _found.split(".")[:2]))
if PYSPARK < (3, 5):
    raise missing("Spark", "pyspark")

if TYPE_CHECKING:
    from talweg.spark.estimators import Classifier, ClassifierModel, Regressor, RegressorModel, load

__all__ = ["Classifier", "ClassifierModel", "Regressor", "RegressorModel", "load"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'talweg.spark' has no attribute {name!r}")
    # The stages load scikit-learn, which no executor needs.
    return getattr(importlib.import_module("talweg.spark.estimators"), name)
