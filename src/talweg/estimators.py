"""scikit-learn estimators over paths, data frames and arrays."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from inspect import cleandoc
from typing import IO, Any, Self

import numpy as np
import pyarrow as pa
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from talweg import api
from talweg.arrays import Floats
from talweg.columns.fitted import NumberColumn
from talweg.diagnostics import Note, Topic
from talweg.encoding.coefficients import in_own_units
from talweg.errors import TalwegError, TalwegWarning
from talweg.inputs import (
    has_names,
    in_kind,
    width_of,
)
from talweg.losses.registry import LOSSES
from talweg.model.format import load_model, model_bytes, model_from, save_model
from talweg.model.metrics import likeliest, log_odds
from talweg.model.model import Model
from talweg.model.scoring import Scored
from talweg.model.warm_start import with_earlier_options
from talweg.options import Options
from talweg.pickling import MAY_HOLD_ROWS, Withheld, withheld
from talweg.runtime.uris import PathLike
from talweg.settings import ABOUT, Settings, described
from talweg.terms.intercept import Intercept
from talweg.terms.numeric import Numeric

_UNSET = Topic("{name} is unset, as a pickle keeps it only as a plain path")


class _Estimator(Settings, BaseEstimator):  # type: ignore[misc]
    _headline: str
    model_: Model
    _withheld: Sequence[str] = ()
    """The parameters that the pickle which this came from did not keep."""

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if cls.__module__ == __name__:
            lines = (f"    {name}: {described(name, in_python=True)}" for name in ABOUT)
            cls.__doc__ = "\n".join([cleandoc(cls.__doc__ or ""), "", "Args:", *lines])

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        state |= {name: withheld(state[name]) for name in MAY_HOLD_ROWS}
        if "model_" in state:  # As a file has it, so that later releases can open it.
            state["model_"] = model_bytes(self.model_)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        kept = {name: x.value for name, x in state.items() if isinstance(x, Withheld)}
        model = {"model_": model_from(state["model_"], "the pickle")} if "model_" in state else {}
        super().__setstate__(state | kept | model)
        if lost := [name for name, value in kept.items() if value is None]:
            self._withheld = lost

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = True
        loss = LOSSES.get(str(self.loss).lower())
        tags.target_tags.positive_only = bool(loss and loss.targets != "any")
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from a table.

        Args:
            X: A path or a URI, or a list of them; a pandas, Polars, Arrow or Spark table; a dict
                of columns, or of one row's cells; a list of dicts; an array or a sparse matrix.
                Later tables are matched by column name, and arrays by position.
            y: The name of the target's column, or its values in the order of the rows.
            sample_weight: How much each row counts, likewise.
        """
        if y is None:
            raise TalwegError("fit requires y to be passed, but the target y is None")
        # An integer is a label of pandas' columns.
        sample_weight = str(sample_weight) if isinstance(sample_weight, int) else sample_weight
        options = self._options(sample_weight)
        _warn(_UNSET(name=name) for name in self._withheld if getattr(self, name) is None)
        self.model_ = api.fit(X, y, options, self._caller(), sample_weight)
        _warn(self.model_.summary.notes)
        if not self.converged_:
            warnings.warn(self.model_.summary.shortfall, ConvergenceWarning, stacklevel=2)
        return self

    def _caller(self) -> api.Caller:
        return api.Caller(self.read_options(), self.memory, self.spark, owner=type(self).__name__)

    def _options(self, sample_weight: Any) -> Options:
        given = {name: getattr(self, name) for name in ABOUT}
        if isinstance(sample_weight, str):
            if self.weight not in (None, sample_weight):
                raise TalwegError("give either a weight column or sample_weight, not both")
            given["weight"] = sample_weight
        if self.warm_start is True or isinstance(self.warm_start, _Estimator):
            earlier = self if self.warm_start is True else self.warm_start
            given["warm_start"] = getattr(earlier, "model_", None)
            if given["warm_start"] is None and earlier is not self:
                raise TalwegError(
                    "the estimator to start from is not fitted; a clone of one never is"
                )
        if given["warm_start"] is not None and self.warm_start is not True:
            chosen = {x: own for x, own in given.items() if not _is_default(x, own)}
            given = with_earlier_options(chosen, ["weight"] * (sample_weight is not None))
        classifies = isinstance(self, Classifier)
        options = Options(**given, labelled=classifies)
        if not (options.loss or classifies or options.exposure is not None):
            options.loss = "squared"
        if options.loss and LOSSES[options.loss].classifies != classifies:
            raise TalwegError(f"a {type(self).__name__} cannot use the {options.loss} loss")
        return options

    def evaluate(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, threshold: float | None = None
    ) -> dict[str, Any]:
        """The loss and the usual metrics, as `talweg evaluate --json` prints them.

        Args:
            X: A table, as for `fit`.
            y: Default: the column that was the target.
            sample_weight: Default: the weight column of training, if the table has it.
            threshold: Of two classes, the later is given above this probability.
        """
        model, caller = self._fitted.asked(threshold), self._caller()
        metrics = api.evaluate(model, X, caller, y, sample_weight)
        _warn(caller.notes)
        return metrics

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """R² or accuracy. The arguments are those of `evaluate`."""
        score = self.evaluate(X, y, sample_weight)[self._headline]
        return np.nan if score is None else score

    def explain(self, X: Any, keep: str | Sequence[str] = ()) -> Any:
        """The table of `talweg explain`: a frame if `X` is of pandas or Polars, or else Arrow's."""
        model, caller, parts = self._fitted, self._caller(), list[pa.Table]()
        api.explain(model, X, caller, parts.append, [keep] if isinstance(keep, str) else keep)
        _warn(caller.notes)
        return in_kind(pa.concat_tables(parts), X)

    def save(self, path: PathLike | IO[bytes]) -> None:
        """Write the model file, which `talweg.load` and the command line read."""
        save_model(self._fitted, path)

    def report(self, path: PathLike, X: Any = None, y: Any = None, against: Any = None) -> None:
        """Write the page of `talweg report`, which also tells of the table `X` if that is given.

        `against` is an estimator, a model's file, a column of `X`, or a prediction for each row.
        """
        from talweg.reporting import write_report

        against = against._fitted if isinstance(against, _Estimator) else against
        write_report(self._fitted, path, X, caller := self._caller(), y, against)
        _warn(caller.notes)

    def export(
        self,
        path: PathLike,
        dialect: str = "duckdb",
        table: str = "data",
        keep: Sequence[str] = (),
        threshold: float | None = None,
    ) -> None:
        """Write the whole model in a form that scores without talweg.

        Args:
            path: A .sql or .onnx file, or .xlsx or .csv for rating tables.
            dialect: Of SQL: duckdb, postgres, spark, snowflake or bigquery.
            table: The table or view that the SQL reads.
            keep: Key columns for it to select before the predictions.
            threshold: Of two classes, the later is given above this probability.
        """
        from talweg.export.files import export_model

        _warn(export_model(self._fitted.asked(threshold), path, dialect, table, keep))

    def _html_repr(self) -> str:
        """What scikit-learn gives a notebook to show."""
        if not hasattr(self, "model_"):
            return BaseEstimator._html_repr(self)
        from talweg.report.pages import summary

        return summary(self.model_)

    @property
    def summary_(self) -> dict[str, Any]:
        """What `talweg fit --json` prints."""
        return self.model_.summary.as_json()

    @property
    def converged_(self) -> bool:
        """If not, `fit` has also issued a `ConvergenceWarning`."""
        return self.model_.summary.converged

    @property
    def coefficients_(self) -> dict[str, Any]:
        """From `column` or `column=level` to its coefficient, in the data's own units.

        Under softmax each is a mapping from the labels.
        """
        return self.model_.named_coefficients()[1]

    @property
    def standard_errors_(self) -> dict[str, Any]:
        """With the keys of `coefficients_`, and None where an error would mean nothing."""
        if self.model_.inference is None:
            raise AttributeError("the model has no standard errors; fit with errors or cluster")
        return self.model_.of_coefficients("standard_error")[1]

    def coefficient_table(self) -> pa.Table:
        """Each coefficient with its standard error, statistic, p-value and 95% interval."""
        return self._fitted.coefficient_table()

    def term_tests(self) -> pa.Table:
        """For each term, Wald's test that it has no effect."""
        self.coefficient_table()
        assert self.model_.inference
        return pa.Table.from_pylist(self.model_.inference.term_tests())

    @property
    def fallbacks_(self) -> dict[str, Any]:
        """From each column or cross that has levels to the coefficient of an unseen one."""
        return self.model_.fallbacks()

    @property
    def n_features_in_(self) -> int:
        return width_of(self.model_.encoder)

    @property
    def feature_names_in_(self) -> np.ndarray:
        if not has_names(self.model_.encoder):
            raise AttributeError("the model was fitted on an array, which has no column names")
        return np.array(self.model_.encoder.names, object)

    @property
    def _fitted(self) -> Model:
        check_is_fitted(self, "model_")
        return self.model_

    def _lines(self, take: Callable[[Scored], np.ndarray], X: Any) -> np.ndarray:
        parts: list[np.ndarray] = []
        api.predict(
            self._fitted, X, caller := self._caller(), lambda part, _: take(part), parts.append
        )
        _warn(caller.notes, stacklevel=4)
        if not parts:
            raise TalwegError("the DataFrame has no rows")
        return parts[0] if len(parts) == 1 else np.hstack(parts)

    @property
    def _intercepts(self) -> Floats:
        return in_own_units(self.model_.encoder, self.model_.weights)[Intercept()][:, 0]

    @property
    def _slopes(self) -> Floats:
        """A line for each output, with 0 for a column that was left out."""
        encoder = self.model_.encoder
        if encoder.coded or encoder.derived:
            raise AttributeError(
                "coef_ has one value for each column, but some of these have several; "
                "use coefficients_"
            )
        effects = in_own_units(encoder, self.model_.weights)
        slopes = np.zeros((len(self.model_.weights), width_of(encoder)))
        for at, column in enumerate(encoder.columns):
            if isinstance(column, NumberColumn):
                slopes[:, at] = effects[Numeric(column)][:, 0]
        if matrix := encoder.matrix:
            slopes[:, len(encoder.columns) + matrix.columns] = effects[matrix]
        return slopes


class Regressor(_Estimator, RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """A model of a number from a raw table, as a scikit-learn estimator.

    Its parameters are the flags of `talweg fit`. A pickle holds the model and no rows: it keeps
    `validation` and `warm_start` only if they are plain paths, so a joblib backend that pickles
    for itself, such as Dask's, needs those.

    Examples:
        >>> import pyarrow as pa
        >>> flats = pa.table({"area": [30, 50, 70, 90], "price": [100, 160, 220, 280]})
        >>> round(Regressor(l2=0).fit(flats, "price").coefficients_["area"], 6)
        3.0
    """

    _headline = "r2"

    def predict(self, X: Any, *, interval: float | None = None) -> Any:
        """A prediction for each row.

        With an `interval` such as 0.9, also the lower and the upper bounds that hold that share
        of new targets. That needs a fit with `holdout`, `cv`, `split_by` or `validation`.
        """
        self._fitted.asked(interval=interval)
        means = self._lines(lambda part: part.means, X)[0]
        return means if interval is None else (means, *self.model_.bounds(means, interval))

    @property
    def coef_(self) -> Floats:
        """One for each input column. It is absent unless all that are used are plain numbers."""
        return self._slopes[0]

    @property
    def intercept_(self) -> float:
        """The score of a row to which no coefficient adds."""
        return float(self._intercepts[0])


class Classifier(_Estimator, ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A model of labels from a raw table, with the parameters and the methods of `Regressor`."""

    _headline = "accuracy"

    def decision_function(self, X: Any) -> Floats:
        """The log odds of `classes_[1]`, or with more classes a score for each."""
        scores = self._lines(lambda part: part.scores, X)
        return scores.T if len(self.classes_) > 2 else log_odds(scores)

    def predict(self, X: Any, *, threshold: float | None = None) -> np.ndarray:
        """Of two classes, the later is given where its probability is above the `threshold`."""
        self._fitted.asked(threshold)
        positions = self._lines(lambda part: likeliest(part.scores, threshold), X)
        return self.classes_[positions]

    def predict_proba(self, X: Any) -> Floats:
        """A column for each of `classes_`."""
        scores = self._lines(lambda part: part.scores, X)
        return self.model_.target.loss.mean(
            np.vstack([-scores, scores]) if len(scores) == 1 else scores
        ).T

    def predict_log_proba(self, X: Any) -> Floats:
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    @property
    def classes_(self) -> np.ndarray:
        """The labels, sorted."""
        assert self.model_.target.labels is not None
        return self.model_.target.labels.to_numpy(zero_copy_only=False)

    @property
    def coef_(self) -> Floats:
        """As a `Regressor`'s, in one row, or under softmax in one for each class."""
        return self._slopes

    @property
    def intercept_(self) -> Floats:
        """One, or under softmax one for each class."""
        return self._intercepts


def load(path: PathLike | IO[bytes]) -> Regressor | Classifier:
    """Open a model file from `save` or from `talweg fit`."""
    model = load_model(path)
    estimator = Classifier() if model.target.loss.classifies else Regressor()
    estimator.set_params(**{k: v for k, v in model.options.items() if k in vars(estimator)})
    estimator.model_ = model
    return estimator


def _is_default(name: str, value: Any) -> bool:
    default = getattr(Settings, name)
    return value is default or (isinstance(value, type(default)) and value == default)


def _warn(notes: Iterable[Note], stacklevel: int = 3) -> None:
    for note in notes:
        warnings.warn(str(note), TalwegWarning, stacklevel=stacklevel)
