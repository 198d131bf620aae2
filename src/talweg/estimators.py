"""scikit-learn estimators over paths, data frames and arrays."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self, TypeVar

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from talweg.arrays import Floats
from talweg.errors import TalwegError, TalwegWarning, quoted
from talweg.files import PathLike
from talweg.fitting import concluded, fit_prepared
from talweg.inputs import (
    column_of,
    dataset_of,
    has_names,
    index_notes,
    is_array,
    opened,
    validation_pair,
    width_of,
)
from talweg.models.losses import LOSSES
from talweg.models.metrics import likeliest
from talweg.models.model import Model
from talweg.models.pickling import MAY_HOLD_ROWS, Withheld, withheld
from talweg.models.storage import load_model, save_model
from talweg.models.verdict import shortfall
from talweg.preparing import prepare
from talweg.progress import no_progress
from talweg.scoring import Scored, measured, scored_parts
from talweg.tables.encoding.columns import NumberColumn
from talweg.tables.encoding.effects import in_own_units
from talweg.tables.encoding.encoder import Findings
from talweg.tables.sources.location import Location, is_location
from talweg.tables.sources.parts import Dataset
from talweg.tables.table import Column
from talweg.training.options import OF_THE_LOSSES, Options, Settings, is_spark_frame

Result = TypeVar("Result")


class _Estimator(Settings, BaseEstimator):  # type: ignore[misc]
    _headline: str
    model_: Model
    _withheld: Sequence[str] = ()
    """The parameters that the pickle which this came from did not keep."""

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        state |= {name: withheld(state[name]) for name in MAY_HOLD_ROWS}
        if "model_" in state:
            state["model_"] = self.model_.without_cells()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        kept = {name: x.value for name, x in state.items() if isinstance(x, Withheld)}
        super().__setstate__(state | kept)
        if lost := [name for name, value in kept.items() if value is None]:
            self._withheld = lost

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = True
        loss = LOSSES.get(str(self.loss).lower())
        tags.target_tags.positive_only = bool(loss and loss.targets != "any")
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit a path, frame, array or sparse matrix `X`.

        `y` and `sample_weight` are the values, or the names of columns of `X`.
        """
        if y is None:
            raise TalwegError("fit requires y to be passed, but the target y is None")
        options, classify = self._options(sample_weight), isinstance(self, Classifier)
        lost = (name for name in self._withheld if getattr(self, name) is None)
        _warn(f"{name} is unset, as a pickle keeps it only as a plain path" for name in lost)
        if options.runs_on_spark(X):
            from talweg.cluster.fitting import fit_on_spark

            if not (sample_weight is None or isinstance(sample_weight, str)):
                raise TalwegError("on Spark the weights must be the name of a column")
            model = fit_on_spark(X, y, options, classify=classify)
            named = is_location(X) or "x0" in X.columns  # A vector's elements have no names.
        else:
            _warn(index_notes(X, y=y, sample_weight=sample_weight))
            X = opened(X, type(self).__name__)
            model, named = self._fit_here(X, y, sample_weight, options, classify), not is_array(X)
        if classify:
            vars(options).update({name: getattr(self, name) for name in OF_THE_LOSSES})
        self.model_ = concluded(model, options, X, named)
        _warn(self.model_.summary["notes"])
        if not self.converged_:
            warnings.warn(shortfall(self.summary_), ConvergenceWarning, stacklevel=2)
        return self

    def _fit_here(
        self, X: Any, y: Any, sample_weight: Any, options: Options, classify: bool
    ) -> Model:
        dataset, target = self._with_target(X, y, options)
        name = getattr(y, "name", None)
        if isinstance(name, str) and name in dataset.names and name not in options.ignore:
            advice = f"if that gives the answer away, drop it or call fit(X, {quoted(name)})"
            _warn([f"X has a column {quoted(name)}, as y is named; {advice}"], stacklevel=4)
        weights = _weights(sample_weight, dataset)
        validation = None
        if (held_out := options.validation) is not None:
            features, outcomes = validation_pair(held_out, X, y)
            _warn(index_notes(features, y=outcomes), stacklevel=4)
            validation = self._with_target(features, outcomes, options)
        preparing = prepare(
            dataset,
            target,
            options,
            no_progress,
            sample_weight=weights,
            classify=classify,
            validation=validation,
        )
        return fit_prepared(preparing, options)

    def _options(self, sample_weight: Any) -> Options:
        given = {name: getattr(self, name) for name in Settings.__annotations__}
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
        classifies = isinstance(self, Classifier)
        if classifies:  # They would name a loss that does not classify.
            given |= dict.fromkeys(OF_THE_LOSSES)
        options = Options(**given)
        if not (options.loss or classifies or options.exposure is not None):
            options.loss = "squared"
        if options.loss and LOSSES[options.loss].classifies != classifies:
            raise TalwegError(f"a {type(self).__name__} cannot use the {options.loss} loss")
        return options

    def _located(self, X: Any) -> Any:
        return Location.of(X, self.read_options()) if is_location(X) else X

    def _with_target(self, X: Any, y: Any, options: Options) -> tuple[Dataset, str | Column]:
        dataset = dataset_of(self._located(X), y, list(options.null), type(self).__name__)
        return dataset, column_of(y, dataset, "y")

    def evaluate(self, X: Any, y: Any = None, sample_weight: Any = None) -> dict[str, Any]:
        """The loss and the usual metrics. `y` defaults to the column that was the target."""
        self._check_fitted()
        y = self.model_.target.name if y is None else y
        return measured(self.model_, self._gather(lambda part: part.tally, X, y, sample_weight))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """R² or accuracy. The arguments are those of `evaluate`."""
        score = self.evaluate(X, y, sample_weight)[self._headline]
        return np.nan if score is None else score

    def save(self, path: PathLike) -> None:
        """Write the model file, which `talweg.load` and the command line read."""
        self._check_fitted()
        save_model(self.model_, path)

    def report(self, path: PathLike, X: Any = None, y: Any = None) -> None:
        """Write the page of `talweg report`, with the accuracy on `X` if that is given."""
        from talweg.report.writing import write_report

        self._check_fitted()
        findings, y = Findings(), self.model_.target.name if y is None else y
        parts = None if X is None else self._scored(findings, X, y)
        label = Location.of(X).label if is_location(X) else "the table"
        write_report(self.model_, path, label, parts, findings.notes)
        _warn(findings.notes)

    def _html_repr(self) -> str:
        """What scikit-learn gives a notebook to show."""
        if not hasattr(self, "model_"):
            return BaseEstimator._html_repr(self)
        from talweg.report.pages import summary

        return summary(self.model_)

    @property
    def summary_(self) -> dict[str, Any]:
        """What `talweg fit --json` prints."""
        return dict(self.model_.summary)

    @property
    def converged_(self) -> bool:
        return self.model_.summary["converged"]

    @property
    def coefficients_(self) -> dict[str, Any]:
        """From `column` or `column=level` to its coefficient, in the data's own units.

        Under softmax each is a mapping from the labels.
        """
        return self.model_.named_coefficients()[1]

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

    def _check_fitted(self) -> None:
        if not hasattr(self, "model_"):  # Asking scikit-learn takes as long as scoring a row.
            check_is_fitted(self)

    def _gather(
        self, take: Callable[[Scored], Result], X: Any, y: Any = None, sample_weight: Any = None
    ) -> list[Result]:
        """What `take` makes of each part of `X`, once it is scored."""
        self._check_fitted()
        findings = Findings()
        if y is None and is_location(X):
            X = self._located(X).for_predictions()
        if is_spark_frame(X) or (self.spark is not None and is_location(X)):
            from talweg.cluster.scoring import score_on_spark

            where = self._located(X), self.spark
            results = score_on_spark(self.model_, *where, findings, take, y, sample_weight)
        else:
            results = list(map(take, self._scored(findings, X, y, sample_weight)))
        _warn(findings.notes, stacklevel=4)
        return results

    def _scored(
        self, findings: Findings, X: Any, y: Any, sample_weight: Any = None
    ) -> Iterable[Scored]:
        model = self.model_
        findings.notes += index_notes(X, y=y, sample_weight=sample_weight)
        X = self._located(X)
        dataset = dataset_of(X, y, model.encoder.nulls, type(self).__name__, model.encoder)
        target = None if y is None else column_of(y, dataset, "y")
        weights = (
            None if sample_weight is None else column_of(sample_weight, dataset, "sample_weight")
        )
        return scored_parts(model, dataset, findings, target, weights, self.memory)

    def _lines(self, take: Callable[[Scored], np.ndarray], X: Any) -> np.ndarray:
        parts = self._gather(take, X)
        return parts[0] if len(parts) == 1 else np.hstack(parts)

    @property
    def _intercepts(self) -> Floats:
        model = self.model_
        lines = model.weights[: model.form.outputs]
        return np.array([in_own_units(model.encoder, line)[0] for line in lines])

    @property
    def _slopes(self) -> Floats:
        """A line for each output, with 0 for a column that was left out."""
        encoder, lines = self.model_.encoder, self.model_.weights[: self.model_.form.outputs]
        if encoder.coded or encoder.derived:
            raise AttributeError(
                "coef_ has one value for each column, but some of these have several; "
                "use coefficients_"
            )
        slopes = np.zeros((len(lines), width_of(encoder)))
        for at, column in enumerate(encoder.columns):
            if isinstance(column, NumberColumn):
                slopes[:, at] = lines[:, encoder.features_of[column].start] / column.scale
        if matrix := encoder.matrix:
            slopes[:, len(encoder.columns) + matrix.columns] = lines[:, encoder.features_of[matrix]]
        return slopes


class Regressor(_Estimator, RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """A GLM or factorization machine of a raw table. The parameters are `talweg fit`'s flags.

    >>> import pyarrow as pa
    >>> flats = pa.table({"area": [30, 50, 70, 90], "price": [100, 160, 220, 280]})
    >>> round(Regressor(l2=0).fit(flats, "price").coefficients_["area"], 6)
    3.0
    """

    _headline = "r2"

    def predict(self, X: Any) -> Floats:
        return self._lines(lambda part: part.means, X)[0]

    @property
    def coef_(self) -> Floats:
        """One for each input column. It is absent unless all that are used are plain numbers."""
        return self._slopes[0]

    @property
    def intercept_(self) -> float:
        return float(self._intercepts[0])


class Classifier(_Estimator, ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Logistic or softmax regression on a raw table, with the parameters of `Regressor`."""

    _headline = "accuracy"

    def decision_function(self, X: Any) -> Floats:
        """The log odds of `classes_[1]`, or with more classes a score for each."""
        scores = self._lines(lambda part: part.scores, X)
        if len(self.classes_) > 2:
            return scores.T
        return scores[0] if len(scores) == 1 else scores[1] - scores[0]

    def predict(self, X: Any) -> np.ndarray:
        positions = self._lines(lambda part: likeliest(part.scores), X)
        return self.classes_[positions]

    def predict_proba(self, X: Any) -> Floats:
        scores = self._lines(lambda part: part.scores, X)
        return self.model_.target.loss.mean(
            np.vstack([-scores, scores]) if len(scores) == 1 else scores
        ).T

    def predict_log_proba(self, X: Any) -> Floats:
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    @property
    def classes_(self) -> np.ndarray:
        assert self.model_.target.labels is not None
        return self.model_.target.labels.to_numpy(zero_copy_only=False)

    @property
    def coef_(self) -> Floats:
        """As a `Regressor`'s, in one row, or under softmax in one for each class."""
        return self._slopes

    @property
    def intercept_(self) -> Floats:
        return self._intercepts


def load(path: PathLike) -> Regressor | Classifier:
    """Open a model file from `save` or from `talweg fit`."""
    model: Model = load_model(path)
    estimator = Classifier() if model.target.loss.classifies else Regressor()
    estimator.set_params(**model.options)
    estimator.model_ = model
    return estimator


def _weights(given: Any, dataset: Dataset) -> Column | None:
    column = None if given is None else column_of(given, dataset, "sample_weight")
    return column if isinstance(column, Column) else None


def _warn(notes: Iterable[str], stacklevel: int = 3) -> None:
    for note in notes:
        warnings.warn(note, TalwegWarning, stacklevel=stacklevel)
