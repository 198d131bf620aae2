"""The ways in which a table reaches a library. Each gives the same jobs to talweg and a peer."""

import contextlib
import io
import pickle

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from typer.main import get_command

import talweg
from grid.tables import TARGETS
from talweg.cli.commands import app

IN_MEMORY = {
    "pandas": lambda features: features.to_pandas(),
    "polars": lambda features: pl.from_arrow(features),
    "NumPy": lambda features: np.column_stack(features.columns),
    "SciPy": lambda features: features,
}


class Estimator:
    """talweg's jobs in Python. `X` and `y` are the values, or a path and a column's name."""

    def __init__(self, loss):
        self.loss = loss

    def fit(self, X, y):
        kind = talweg.Regressor if self.loss == "squared" else talweg.Classifier
        self.model = kind().fit(X, y)
        return self

    def predict(self, X, _target):
        return (
            self.model.predict(X) if self.loss == "squared" else self.model.predict_proba(X)[:, 1]
        )

    def evaluate(self, X, y):
        return self.model.evaluate(X, y)


class Commands:
    """The `talweg` commands, called in this process so that its start is left out."""

    _main = staticmethod(get_command(app))  # A process builds its commands once, as it starts.

    def __init__(self, folder):
        self.model, self.out = folder / "model.talweg", folder / "predictions.parquet"

    def fit(self, X, y):
        self._run("fit", X, "--target", y, "--out", self.model)

    def predict(self, X, _target):
        self._run("predict", self.model, X, "--out", self.out)

    def evaluate(self, X, _y):
        self._run("evaluate", self.model, X)

    def report(self, X, _y, out):
        self._run("report", self.model, X, "--out", out)

    def _run(self, *arguments):
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            self._main(list(map(str, arguments)), standalone_mode=False)


class PeerScripts:
    """What a user would write around a peer in place of those commands."""

    def __init__(self, peer, folder):
        self.peer, self.model, self.out = peer, folder / "model.pickle", folder / "theirs.parquet"

    def fit(self, X, y):
        self.peer.fit(X, y)
        self.save()

    def save(self):
        self.model.write_bytes(pickle.dumps(self.peer))

    def predict(self, X, target):
        pq.write_table(pa.table({"prediction": self._loaded().predict(X, target)}), self.out)

    def evaluate(self, X, y):
        self._loaded().evaluate(X, y)

    def report(self, X, y, out):
        self._loaded().report(X, y, out)

    def _loaded(self):
        return pickle.loads(self.model.read_bytes())


def arguments(table, interface, loss):
    """`X` and `y`."""
    if interface in IN_MEMORY:
        return IN_MEMORY[interface](table.train.features), table.train.targets[loss]
    return table.file(loss, ".csv" if interface == "CSV" else ".parquet"), TARGETS[loss]
