"""Predictions through each interface, beside the quickest peer of each model: `scoring.py`."""

import argparse
import contextlib
import io
from functools import partial
from pathlib import Path

import numpy as np
import peers
import pyarrow as pa
import pyarrow.csv as arrow_csv
import pyarrow.parquet as pq
import tasks
from lightgbm import LGBMRegressor
from pages import WORK, markdown, rewrite
from shapes import IN_MEMORY
from timing import apart, figure, in_turns, speed_up
from typer.main import get_command

import talweg
from talweg.cli.commands import app

MODELS = ["linear", "additive", "fm"]  # A network gains nothing on this table, and is left off.
_TRAINING_ROWS = 200_000


class Trees(peers.Peer):
    def _fit(self, X, y):
        self.model = LGBMRegressor(verbose=-1).fit(X, y)

    def _predict(self, X):
        texts = [name for name, kind in X.dtypes.items() if kind.kind == "O"]
        return self.model.predict(X.astype(dict.fromkeys(texts, "category")))


def command(*arguments):
    """In this process, so that its start is left out."""
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        get_command(app)(list(map(str, arguments)), standalone_mode=False)


def measure(work):
    task = tasks.catalog_sales(work)
    pq.write_table(pq.read_table(task.train)[:_TRAINING_ROWS], train := work / "some.parquet")
    models = [talweg.Regressor(model=name).fit(train, "y") for name in MODELS]
    for name, model in zip(MODELS, models, strict=True):
        assert model.summary_["model"] == name
        model.save(work / f"{name}.talweg")
    kinds = peers.GlumLbfgs, peers.ScikitLearn, Trees
    others = [kind("squared", 1e-3).fit(train, "y") for kind in kinds]
    features = pq.read_table(task.test).drop_columns("y")
    pq.write_table(features, parquet := work / "rows.parquet")
    arrow_csv.write_csv(features, csv := work / "rows.csv")
    frames = {name: IN_MEMORY[name](tasks.with_doubles(features)) for name in ("pandas", "polars")}
    jobs = {
        name: [partial(each.predict, X) for each in models + others]
        for name, X in {"Parquet": parquet, "CSV": csv, **frames}.items()
    }

    def written(peer):
        pq.write_table(pa.table({"prediction": peer.predict(parquet)}), work / "theirs.parquet")

    out = "--out", work / "ours.parquet"
    jobs["`talweg predict`"] = [
        *(partial(command, "predict", work / f"{x}.talweg", parquet, *out) for x in MODELS),
        *(partial(written, peer) for peer in others),
    ]
    rows = []
    for name, each in jobs.items():
        linear, *ours, glum, pipeline, trees = in_turns(*each)
        cells = [speed_up(linear, min(glum, pipeline, key=np.median))]
        rows.append([name, *cells, *(speed_up(own, trees) for own in ours)])
    one_row = (partial(model.predict, frames["pandas"][:1]) for model in models)
    for name, each in {
        "Parquet, ms": jobs["Parquet"][: len(MODELS)],
        "`evaluate`, ms": [partial(model.evaluate, task.test) for model in models],
        "`report`, ms": [partial(x.report, work / "report.html", task.test) for x in models],
        "One row, ms": one_row,
    }.items():
        rows.append([name, *(figure(1e3 * np.median(own)) for own in in_turns(*each))])
    return markdown(["Through", "Linear", "Additive", "FM"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default=WORK)
    print(text := apart(measure, parser.parse_args().work))
    rewrite("scoring", text)
