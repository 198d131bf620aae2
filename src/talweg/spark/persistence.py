"""Saving a fitted stage wherever Spark can write: its parameters, and the bytes of its model."""

import tempfile
import warnings
from pathlib import Path
from typing import Any

from pyspark.ml import Model
from pyspark.ml.util import DefaultParamsReader, DefaultParamsWriter

import talweg
from talweg.errors import TalwegError, TalwegWarning
from talweg.model.format import model_bytes
from talweg.pickling import Withheld, withheld
from talweg.spark import PYSPARK
from talweg.spark.jobs import Job, collect
from talweg.spark.sessions import is_connect

_ROW_BYTES = 1 << 20


class StageWriter(DefaultParamsWriter):
    instance: Any

    def saveImpl(self, path: str) -> None:
        """A DataFrame to validate on, or a model to start from, is no part of what is saved.

        Nor is a URI that holds keys.
        """
        stage = self.instance.copy()
        for name in ("validation", "warm_start"):
            value = stage.getOrDefault(name)
            if isinstance(withheld(value), Withheld) or not isinstance(value, str | bool | None):
                stage.clear(stage.getParam(name))
                if not isinstance(stage, Model):
                    message = (
                        f"{name} was not saved, as it is not a plain path; set it after loading"
                    )
                    warnings.warn(message, TalwegWarning, stacklevel=2)
        spark = self.sparkSession
        self.saveMetadata(stage, path, spark if is_connect(spark) else spark.sparkContext)

    def save(self, path: str) -> None:
        if PYSPARK < (4, 0) and is_connect(self.sparkSession):
            raise TalwegError("Spark Connect 3.5 cannot save a stage; use toLocal().save")
        if self.shouldOverwrite and is_connect(self.sparkSession):  # Spark's own way needs the JVM.
            nothing = self.sparkSession.createDataFrame([], "value string").coalesce(1)
            writer = nothing.write.mode("overwrite")
            Job(self.sparkSession, "clear a folder", lambda: writer.text(path)).result()
            self.saveImpl(path)
        else:
            super().save(path)


class ModelWriter(StageWriter):
    def saveImpl(self, path: str) -> None:
        super().saveImpl(path)
        content = model_bytes(self.instance.toLocal().model_)
        rows = [(at, content[at : at + _ROW_BYTES]) for at in range(0, len(content), _ROW_BYTES)]
        frame = self.sparkSession.createDataFrame(rows, "at long, content binary").coalesce(1)
        Job(self.sparkSession, "save a model", lambda: frame.write.parquet(f"{path}/data")).result()


class ModelReader(DefaultParamsReader[Any]):
    def load(self, path: str) -> Any:
        stage = super().load(path)
        rows = sorted(collect(self.sparkSession.read.parquet(f"{path}/data"), "load a model"))
        with tempfile.TemporaryDirectory() as folder:
            (file := Path(folder, "model")).write_bytes(b"".join(row.content for row in rows))
            return stage._holding(talweg.load(file))
