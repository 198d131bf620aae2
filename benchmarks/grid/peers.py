"""The peers, each minimising talweg's objective by the quickest route that we know."""

from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv as arrow_csv
import pyarrow.parquet as pq
from glum import GeneralizedLinearRegressor
from matplotlib.figure import Figure
from sklearn import metrics
from sklearn.calibration import CalibrationDisplay
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler


def read(path):
    """A pandas frame with the text as categoricals, straight from Arrow's dictionaries."""
    if path.suffix == ".csv":
        options = arrow_csv.ConvertOptions(
            auto_dict_encode=True, auto_dict_max_cardinality=2**30, strings_can_be_null=True
        )
        return arrow_csv.read_csv(path, convert_options=options).to_pandas()
    texts = [field.name for field in pq.read_schema(path) if pa.types.is_string(field.type)]
    return pq.read_table(path, read_dictionary=texts).to_pandas()


class Peer:
    """`kinds` is a table with the features' names, types and missing cells, or a sparse matrix."""

    def __init__(self, kinds, loss, l2, iterations=1000):
        self.loss, self.l2, self.iterations, self.rows = loss, l2, iterations, kinds.shape[0]
        names = getattr(kinds, "column_names", [])
        self.texts = [name for name in names if pa.types.is_string(kinds[name].type)]
        self.numbers = [name for name in names if name not in self.texts]
        self.gappy = [name for name in self.numbers if kinds[name].null_count]

    def fit(self, X, y):
        self._fit(*self._read(X, y))
        return self

    def predict(self, X, target):
        return self._predict(self._read(X, target)[0])

    def evaluate(self, X, y):
        X, y = self._read(X, y)
        return self._metrics(y, self._predict(X))

    def report(self, X, y, out):
        """The metrics, the largest coefficients and two charts of accuracy."""
        X, y = self._read(X, y)
        predicted, figure = self._predict(X), Figure()
        bars, left, right = figure.subplots(1, 3)
        figure.suptitle(str(self._metrics(y, predicted)))
        bars.barh(range(min(15, self.coefficients.size)), np.sort(self.coefficients.ravel())[-15:])
        if self.loss == "logistic":
            CalibrationDisplay.from_predictions(y, predicted, n_bins=20, ax=left)
            metrics.RocCurveDisplay.from_predictions(y, predicted, ax=right)
        else:
            for axes, kind in ((left, "actual_vs_predicted"), (right, "residual_vs_predicted")):
                metrics.PredictionErrorDisplay.from_predictions(y, predicted, kind=kind, ax=axes)
        figure.savefig(out, format="svg")

    def _read(self, X, y):
        if not isinstance(X, Path):
            return X, y
        frame = read(X)
        return frame, frame.pop(y).to_numpy()

    def _metrics(self, y, predicted):
        """Those that talweg gives."""
        if self.loss == "squared":
            usual = metrics.mean_squared_error, metrics.mean_absolute_error, metrics.r2_score
            return [metric(y, predicted) for metric in usual]
        counts = metrics.confusion_matrix(y, predicted > 0.5)
        return metrics.log_loss(y, predicted), metrics.roc_auc_score(y, predicted), counts


class ScikitLearn(Peer):
    """A pipeline of only those stages that the table needs."""

    def _fit(self, X, y):
        stages = [StandardScaler()] if self.numbers else []
        if self.gappy:
            stages.append(SimpleImputer(add_indicator=True))
        if self.texts:
            numbers = make_pipeline(*stages), self.numbers
            texts = OneHotEncoder(handle_unknown="ignore"), self.texts
            stages = [make_column_transformer(numbers, texts)]
        penalty = self.l2 * self.rows
        learner = (
            Ridge(penalty)
            if self.loss == "squared"
            else LogisticRegression(C=1 / penalty, max_iter=self.iterations)
        )
        self.model = (make_pipeline(*stages, learner) if stages else learner).fit(X, y)
        self.coefficients = learner.coef_

    def _predict(self, X):
        return (
            self.model.predict(X) if self.loss == "squared" else self.model.predict_proba(X)[:, 1]
        )


class Glum(Peer):
    solver = "auto"

    def _fit(self, X, y):
        if self.numbers and not isinstance(X, np.ndarray):
            numbers = np.asarray(X[self.numbers])
            self.moments = np.nanmean(numbers, axis=0), np.nanstd(numbers, axis=0)
        elif self.numbers:
            self.moments = X.mean(axis=0), X.std(axis=0)
        self.levels = {}
        self.model = GeneralizedLinearRegressor(
            family="normal" if self.loss == "squared" else "binomial",
            alpha=self.l2,
            l1_ratio=0,
            solver=self.solver,
            max_iter=self.iterations,
            cat_missing_method="zero",
        ).fit(self._encoded(X), y)
        self.coefficients = self.model.coef_

    def _predict(self, X):
        return self.model.predict(self._encoded(X))

    def _encoded(self, X):
        """glum takes categoricals, but no missing numbers. New levels become its missing cells."""
        if not self.numbers:
            return X
        scaled = (
            np.asarray(X[self.numbers] if self.texts else X) - self.moments[0]
        ) / self.moments[1]
        if not self.texts:
            return scaled
        if isinstance(X, pl.DataFrame):
            X = X.with_columns(pl.col(self.texts).cast(pl.Categorical)).to_pandas()
        columns = dict(zip(self.numbers, np.nan_to_num(scaled, copy=False).T, strict=True))
        columns |= {f"{name} missing": X[name].isna().astype(float) for name in self.gappy}
        for name in self.texts:
            cells = X[name].astype("category")
            if cells.hasnans:
                cells = cells.cat.add_categories("missing").fillna("missing")
            levels = self.levels.setdefault(name, cells.cat.categories)
            columns[name] = cells.cat.set_categories(levels)
        return pd.DataFrame(columns, copy=False)


class GlumLbfgs(Glum):
    solver = "lbfgs"


def learners(summary):
    """The likeliest to win comes first. glum's own solver needs a dense Hessian."""
    both = [GlumLbfgs, ScikitLearn] if summary["categories"] else [ScikitLearn, GlumLbfgs]
    return both + [Glum] * (summary["features"] <= 3000)
