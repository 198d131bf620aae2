"""`pyspark.ml` estimators and models over raw columns. They wrap talweg's own estimators."""

import os
import re
from typing import Any, ClassVar, Self

from pyspark.ml import Estimator, Model
from pyspark.ml.util import DefaultParamsReadable, DefaultParamsWritable, MLReadable, MLWritable
from pyspark.sql import DataFrame

import talweg
from talweg.diagnostics import Note, notes_as_json
from talweg.errors import TalwegError, listed, quoted
from talweg.options import as_texts
from talweg.spark.frames import FrameInput, as_spark_compares, named
from talweg.spark.params import (
    CLASS_OUTPUTS,
    CUT,
    FITTED,
    INPUTS,
    OUTPUTS,
    SPARK_NAMES,
    TRAINING,
    Stage,
)
from talweg.spark.parquet_scans import quickest
from talweg.spark.persistence import ModelReader, ModelWriter, StageWriter
from talweg.spark.scoring import evaluate, frame_to_score
from talweg.spark.transforming import with_predictions
from talweg.spark.vectors import the_vector
from talweg.tables.names import Names

_USUAL_VECTOR = "features"
_TUNERS_COLUMN = re.compile(r"(CrossValidator|TrainValidationSplit)_[0-9a-f]{12}_rand")


class _Model(
    Stage, Model, MLReadable[Any], MLWritable, declares=INPUTS | OUTPUTS | TRAINING | FITTED
):
    _local: Any

    def _holding(self, local: Any) -> Self:
        self._local = local
        return self

    def toLocal(self) -> Any:
        """The same model as talweg's scikit-learn estimator, whose `save` writes the model file."""
        return self._local

    @property
    def summary(self) -> dict[str, Any]:
        """What `talweg fit --json` prints."""
        return self._local.summary_

    @property
    def coefficients(self) -> dict[str, Any]:
        """From `column` or `column=level` to its coefficient, in the data's own units."""
        return self._local.coefficients_

    @property
    def standardErrors(self) -> dict[str, Any]:
        """With the keys of `coefficients`, after a fit with `errors` or `cluster`."""
        return self._local.standard_errors_

    @property
    def intercept(self) -> Any:
        return self._local.intercept_

    def evaluate(self, dataset: DataFrame) -> dict[str, Any]:
        """What `talweg evaluate --json` prints, with the count of unseen levels."""
        model, notes = self._asked, list[Note]()
        metrics = evaluate(model, quickest(self._table(dataset)), notes, model.target.name)
        return metrics | notes_as_json(notes)

    def export(self, path: str | os.PathLike[str], **options: Any) -> None:
        """Write SQL, ONNX or rating tables, as the local model's `export` does."""
        self._local.export(path, **{"threshold": self._asked.threshold} | options)

    def _transform(self, dataset: DataFrame) -> DataFrame:
        wanted = [name for name in OUTPUTS | CLASS_OUTPUTS if self.hasParam(name)]
        outputs = {name.removesuffix("Col"): self._value(name) for name in wanted}
        same = as_spark_compares(dataset)
        present = set(map(same, dataset.columns))
        if taken := [name for name in outputs.values() if name and same(name) in present]:
            raise TalwegError(
                f"the DataFrame already has {listed(taken)}; name other output columns"
            )
        return with_predictions(self._asked, self._table(dataset), outputs)

    @property
    def _asked(self) -> Any:
        threshold = self._value("threshold") if self.hasParam("threshold") else None
        return self._local.model_.asked(threshold)

    def _table(self, dataset: DataFrame) -> FrameInput:
        vector = the_vector(dataset, [self._value("featuresCol") or _USUAL_VECTOR])
        return frame_to_score(self._local.model_, dataset, vector, self._value("vectorElements"))

    def write(self) -> ModelWriter:
        return ModelWriter(self)

    @classmethod
    def read(cls) -> ModelReader:
        return ModelReader(cls)  # type: ignore[arg-type]


class RegressorModel(_Model):
    """A fitted `Regressor`."""


class ClassifierModel(_Model, declares=CLASS_OUTPUTS | CUT):
    """A fitted `Classifier`. A label that is a number is predicted as a double, as in MLlib."""

    @property
    def labels(self) -> list[Any]:
        """In the order of the probabilities."""
        return self._local.classes_.tolist()


class _Estimator(
    Stage,
    Estimator[Any],
    DefaultParamsReadable[Any],
    DefaultParamsWritable,
    declares=INPUTS | OUTPUTS | TRAINING,
):
    _local_class: ClassVar[Any]
    _model_class: ClassVar[type[_Model]]

    def _fit(self, dataset: DataFrame) -> Any:
        for name in filter(_TUNERS_COLUMN.fullmatch, dataset.columns):
            dataset = dataset.drop(name)
        names = Names(dataset.columns)
        label = names.require(self._value("labelCol"), "the DataFrame")
        settings = self._settings()
        if features := self._features(dataset, names):
            groups = [settings["split_by"], *as_texts(settings["cluster"])]
            roles, grouping = (
                [names.require(name, "the DataFrame") for name in filter(None, own)]
                for own in (map(self._value, SPARK_NAMES.values()), groups)
            )
            kept = dict.fromkeys([*features, label, *roles])
            if others := [name for name in grouping if name not in kept]:
                settings["ignore"] = [*as_texts(settings["ignore"]), *others]
            dataset = dataset.select([named(name) for name in kept | dict.fromkeys(others)])
        if isinstance(settings["warm_start"], _Model):
            settings["warm_start"] = settings["warm_start"].toLocal()
        local = self._local_class(**settings).fit(dataset, label)
        given = {x.name: self.getOrDefault(x) for x in self.params if self.isSet(x)}
        model = self._model_class(**given)._holding(local)
        vector = the_vector(dataset, set(dataset.columns) - set(local.model_.options["ignore"]))
        elements = {column.name for column in local.model_.encoder.columns} - set(dataset.columns)
        return model.setParams(featuresCol=vector, vectorElements=len(elements))

    def write(self) -> StageWriter:
        return StageWriter(self)

    def _features(self, dataset: DataFrame, names: Names) -> list[str]:
        """Those that were chosen, if any were."""
        vector, raw = self._value("featuresCol"), self._value("featuresCols")
        if vector is None and raw is None:
            vector = the_vector(dataset, [_USUAL_VECTOR])
        elif vector and not the_vector(dataset, [names.require(vector, "the DataFrame")]):
            raise TalwegError(
                f"featuresCol {quoted(vector)} does not hold vectors; "
                "raw columns go in featuresCols"
            )
        chosen = [*([raw] if isinstance(raw, str) else raw or []), *filter(None, [vector])]
        return [names.require(name, "the DataFrame") for name in chosen]


class Regressor(_Estimator):
    """`Regressor(labelCol="profit").fit(frame)` learns from every other column, as it is.

    Its other parameters are those of `talweg.Regressor`.
    """

    _local_class, _model_class = talweg.Regressor, RegressorModel


class Classifier(_Estimator, declares=CLASS_OUTPUTS | CUT):
    """As `Regressor`, for labels of any type, with the parameters of `talweg.Classifier`."""

    _local_class, _model_class = talweg.Classifier, ClassifierModel


def load(path: str | os.PathLike[str]) -> RegressorModel | ClassifierModel:
    """A model file from `talweg fit` or from any talweg estimator, as a Spark stage."""
    local = talweg.load(path)
    kind = ClassifierModel if isinstance(local, talweg.Classifier) else RegressorModel
    return kind(labelCol=local.model_.target.name)._holding(local)
