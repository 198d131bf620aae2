"""The Spark session of the benchmarks, and MLlib at its best."""

import os
import sys

from pyspark.ml import Pipeline, classification, evaluation, feature, regression
from pyspark.sql import SparkSession

SLOTS = 2
_MOST_FOR_NORMAL_EQUATIONS = 500  # Numbers. With more, L-BFGS is quicker.


def session():
    os.environ["PYSPARK_PYTHON"] = sys.executable
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # As Spark's guide advises: tasks fill the cores.
    settings = {
        "spark.driver.memory": "6g",
        "spark.driver.host": "127.0.0.1",
        "spark.sql.shuffle.partitions": SLOTS,
        "spark.ui.enabled": False,
        "spark.ui.showConsoleProgress": False,
        "spark.log.level": "ERROR",
    }
    return SparkSession.builder.master(f"local[{SLOTS}]").config(map=settings).getOrCreate()


class MLlib:
    """talweg's features, by only those stages that the table needs.

    A missing number, which only the `gappy` columns have, is the mean and a flag. Null is a level.
    """

    def __init__(self, target, loss, gappy, penalty, trees=False):
        self.target, self.loss, self.gappy, self.penalty = target, loss, gappy, penalty
        self.trees = trees

    def fit(self, frame):
        texts = [name for name, kind in frame.dtypes if kind == "string"]
        plain = [name for name in frame.columns if name not in (*texts, *self.gappy, self.target)]
        codes, hot = ([f"{name}_{kind}" for name in texts] for kind in ("code", "hot"))
        filled, flags = ([f"{name}_{kind}" for name in self.gappy] for kind in ("filled", "gap"))
        stages = []
        if self.gappy:
            cells = [f"double({x}) {x}_raw, double(isnull({x})) {x}_gap" for x in self.gappy]
            stages += [
                feature.SQLTransformer(statement=f"select *, {', '.join(cells)} from __THIS__"),
                feature.Imputer(inputCols=[f"{x}_raw" for x in self.gappy], outputCols=filled),
            ]
        if texts:
            stages += [
                feature.StringIndexer(inputCols=texts, outputCols=codes, handleInvalid="keep")
            ]
        if texts and not self.trees:
            stages += [feature.OneHotEncoder(inputCols=codes, outputCols=hot, dropLast=False)]
        inputs = [*plain, *filled, *flags, *(codes if self.trees else hot)]
        stages.append(feature.VectorAssembler(inputCols=inputs, outputCol="features"))
        self.encoder = Pipeline(stages=stages).fit(frame)
        encoded = self.encoder.transform(frame).select("features", self.target)
        # talweg penalises standardised numbers and plain levels. MLlib scales all or nothing.
        shared = {"labelCol": self.target, "regParam": self.penalty, "standardization": not texts}
        if self.trees:  # Its defaults, with a bin for each level. It reads its input three times.
            kind = (
                regression.GBTRegressor if self.loss == "squared" else classification.GBTClassifier
            )
            self.model = kind(labelCol=self.target, maxBins=128, seed=0).fit(encoded.cache())
            encoded.unpersist()
        elif self.loss == "squared":
            solver = "auto" if len(plain) <= _MOST_FOR_NORMAL_EQUATIONS else "l-bfgs"
            # It reads its input twice. Logistic regression caches it by itself.
            learner = regression.LinearRegression(**shared, solver=solver, tol=1e-4)
            self.model = learner.fit(encoded.cache())
            encoded.unpersist()
        else:
            # It stops far sooner than by default, and still within 0.1% of the best loss.
            self.model = classification.LogisticRegression(**shared, tol=1e-4).fit(encoded)
        return self

    def transform(self, frame):
        """Without the columns in between, which Spark then does not have to write."""
        scored = self._scored(frame)
        return scored.drop(*set(scored.columns) - {*frame.columns, "prediction"})

    def evaluate(self, frame):
        if self.loss == "squared":
            judge = evaluation.RegressionEvaluator(metricName="mse")
        else:
            judge = evaluation.MulticlassClassificationEvaluator(metricName="logLoss")
        return {"loss": judge.setLabelCol(self.target).evaluate(self._scored(frame))}

    def _scored(self, frame):
        return self.model.transform(self.encoder.transform(frame))
