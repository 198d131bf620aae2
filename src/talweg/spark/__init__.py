"""`pyspark.ml` stages over raw columns."""

import talweg.cluster  # noqa: F401  Names the extra, if pyspark is missing.
from talweg.spark.estimators import Classifier, ClassifierModel, Regressor, RegressorModel, load

__all__ = ["Classifier", "ClassifierModel", "Regressor", "RegressorModel", "load"]
