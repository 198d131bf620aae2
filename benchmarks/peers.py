"""The linear model's peers, each minimising talweg's objective by the quickest route we know."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv
import pyarrow.parquet as pq
from glum import GeneralizedLinearRegressor
from scipy import sparse
from scipy.special import huber
from sklearn import linear_model, metrics
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVR
from tasks import with_doubles

CLASSIFYING = ("logistic", "softmax")
_POWERS = {"squared": 0, "poisson": 1, "tweedie": 1.5, "gamma": 2}
_HUBER_DELTA = 1.35
_ITERATIONS = 1_000


def decoded(path):
    """Arrow's quickest read, which leaves text in dictionaries."""
    if path.suffix == ".csv":
        options = arrow_csv.ConvertOptions(
            auto_dict_encode=True, auto_dict_max_cardinality=2**30, strings_can_be_null=True
        )
        return arrow_csv.read_csv(path, convert_options=options)
    texts = [field.name for field in pq.read_schema(path) if pa.types.is_string(field.type)]
    return pq.read_table(path, read_dictionary=texts)


def as_pandas(data):
    """A file or a polars frame, with its text as categoricals. Anything else stays as it is."""
    if isinstance(data, pl.DataFrame):
        return data.with_columns(pl.col(pl.String).cast(pl.Categorical)).to_pandas()
    return with_doubles(decoded(data)).to_pandas() if isinstance(data, Path) else data


def mean_loss(loss, y, predicted, spread=1.0):
    if loss in CLASSIFYING:
        return metrics.log_loss(y, predicted)
    if loss in _POWERS:
        return metrics.mean_tweedie_deviance(y, predicted, power=_POWERS[loss])
    errors = (predicted - y) / spread
    return np.mean(huber(_HUBER_DELTA, errors) if loss == "huber" else np.abs(errors))


@dataclass
class Peer:
    """`X` and `y` are values, or a path and a column's name."""

    loss: str
    l2: float
    l1: float = 0.0
    spread: float = 1.0
    """The robust losses see the target over this, as talweg's do."""

    read = staticmethod(as_pandas)

    def fit(self, X, y):
        X = self.read(X)
        self._fit(X, (X.pop(y).to_numpy() if isinstance(y, str) else y))
        return self

    def predict(self, X, target=None):
        X = self.read(X)
        return self._predict(X if target is None else X.drop(columns=target))


def _texts(X):
    is_frame = isinstance(X, pd.DataFrame)
    return [name for name, kind in X.dtypes.items() if kind.kind == "O"] if is_frame else []


class ScikitLearn(Peer):
    """A pipeline of only those stages that the table needs."""

    name, scales = "scikit-learn", True

    def _fit(self, X, y):
        stages = [StandardScaler()] if self.scales and not sparse.issparse(X) else []
        if texts := _texts(X):
            numbers = [name for name in X if name not in texts]
            stages += [SimpleImputer(add_indicator=True)] * any(X[x].hasnans for x in numbers)
            parts = (
                (make_pipeline(*stages), numbers),
                (OneHotEncoder(handle_unknown="ignore"), texts),
            )
            stages = [make_column_transformer(*parts, sparse_threshold=1)]
        y = y if self.loss in CLASSIFYING else y / self.spread
        self.model = make_pipeline(*stages, self._learner(len(y))).fit(X, y)

    def _learner(self, rows):
        alpha = self.l1 + self.l2
        if self.loss in CLASSIFYING:
            options = {"l1_ratio": self.l1 / alpha, "solver": "saga" if self.l1 else "lbfgs"}
            return linear_model.LogisticRegression(
                C=1 / alpha / rows, max_iter=_ITERATIONS, **options
            )
        if self.loss == "squared" and self.l1:
            return linear_model.ElasticNet(alpha, l1_ratio=self.l1 / alpha)
        if self.loss == "squared":
            return linear_model.Ridge(alpha * rows)
        # `HuberRegressor` also fits a scale, and `QuantileRegressor` is a linear program.
        if self.loss == "huber":
            return linear_model.SGDRegressor(
                "huber", alpha=alpha, epsilon=_HUBER_DELTA, average=True
            )
        if self.loss == "quantile":  # The absolute error is twice the median's loss.
            options = {"alpha": 2 * alpha, "epsilon": 0, "average": True}
            return linear_model.SGDRegressor("epsilon_insensitive", **options)
        power = _POWERS[self.loss]
        return linear_model.TweedieRegressor(power=power, alpha=alpha, max_iter=_ITERATIONS)

    def _predict(self, X):
        if self.loss in CLASSIFYING:
            return self.model.predict_proba(X)
        return self.model.predict(X) * self.spread


class Unscaled(ScikitLearn):
    """For numbers alone. Its penalty differs, which may not show in the loss."""

    scales = False


class ByPolars(Unscaled):
    name = "polars, scikit-learn"

    @staticmethod
    def read(path):
        return as_pandas(pl.read_csv(path) if path.suffix == ".csv" else path)


class Liblinear(ScikitLearn):
    """Coordinate descent on the median's dual."""

    name = "LIBLINEAR"

    def _learner(self, rows):
        return LinearSVR(C=1 / (2 * self.l2 * rows), tol=1e-2, random_state=0)


class Glum(Peer):
    name, solver = "glum", "auto"

    def _fit(self, X, y):
        self.texts, self.levels, self.gappy = _texts(X), {}, []
        if not sparse.issparse(X):
            numbers = self._numbers(X)
            means = numbers.mean(axis=0)
            self.gappy = np.flatnonzero(np.isnan(means))
            average, deviate = (np.nanmean, np.nanstd) if len(self.gappy) else (np.mean, np.std)
            self.moments = average(numbers, axis=0), deviate(numbers, axis=0)
        family = {"squared": "normal", "logistic": "binomial", "tweedie": "tweedie (1.5)"}
        self.model = GeneralizedLinearRegressor(
            family=family.get(self.loss, self.loss),
            alpha=(alpha := self.l1 + self.l2),
            l1_ratio=self.l1 / alpha if alpha else 0,
            solver=self.solver,
            max_iter=_ITERATIONS,
            drop_first=not alpha,
            cat_missing_method="zero",
        )
        # Its tolerance is absolute, so a large target would have it go on for needless digits.
        self.unit = y.std() if self.loss == "squared" and not self.l1 else 1
        self.fitted_on = self._encoded(X), y / self.unit
        self.model.fit(*self.fitted_on)

    def _predict(self, X):
        return self.model.predict(self._encoded(X)) * self.unit

    def _numbers(self, X):
        return np.asarray(X.drop(columns=self.texts) if self.texts else X, float)

    def _encoded(self, X):
        """glum takes categoricals, but no missing numbers. New levels become its missing cells."""
        if sparse.issparse(X):
            return X
        scaled = (self._numbers(X) - self.moments[0]) / self.moments[1]
        if not self.texts:
            return scaled
        columns = {f"{at} missing": 1.0 * np.isnan(scaled[:, at]) for at in self.gappy}
        for at, cells in enumerate(scaled.T):
            columns[str(at)] = np.where(np.isnan(cells), 0, cells) if at in self.gappy else cells
        for name in self.texts:
            cells = X[name].astype("category")
            if cells.hasnans:
                cells = cells.cat.add_categories("missing").fillna("missing")
            columns[name] = cells.cat.set_categories(
                self.levels.setdefault(name, cells.cat.categories)
            )
        return pd.DataFrame(columns, copy=False)


class GlumLbfgs(Glum):
    solver = "lbfgs"


class VowpalWabbit(Peer):
    """One logistic pass over categories. Its own text is written once, by a run that is untimed."""

    name = "Vowpal Wabbit"

    def fit(self, X, y):
        self.file = X.with_suffix(".vwmodel")
        options = "--loss_function", "logistic", "--link", "logistic", "-b", 22
        self._run("-d", self._text(X, y), "-f", self.file, *options)
        return self

    def predict(self, X, target=None):
        self._run("-d", self._text(X, target), "-i", self.file, "-t", "-p", X.with_suffix(".out"))
        return np.loadtxt(X.with_suffix(".out"))

    def _run(self, *arguments):
        from vowpalwabbit import Workspace

        Workspace(arg_list=["--quiet", *map(str, arguments)]).finish()

    def _text(self, path, target):
        if not (text := path.with_suffix(".vw")).exists():
            table = pq.read_table(path)
            words = [pc.if_else(pc.equal(table[target], 1), "1", "-1"), "|"]
            for at, column in enumerate(table.drop_columns(target).columns):
                words.append(pc.binary_join_element_wise(f"c{at}", column, "="))
            text.write_text("\n".join(pc.binary_join_element_wise(*words, " ").to_pylist()) + "\n")
        return text
