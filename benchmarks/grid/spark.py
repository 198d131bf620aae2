"""The lines of the grid on Spark: from a DataFrame over Parquet files, beside MLlib."""

import sys
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
from spark_peer import SLOTS, MLlib

from grid.tables import TARGETS, Shape, Table
from grid.timing import seconds
from talweg.spark import Classifier, Regressor

# A first run is slow even on a large table, as Spark compiles code for each new query.
_seconds = partial(seconds, too_long=10)


def spark_line(spark, table, jobs):
    """Each job gives talweg's seconds and MLlib's. Scoring is under the squared loss."""
    line, scoring = {}, [job for job in ("predict", "evaluate") if job in jobs]
    for loss in TARGETS:
        if loss in jobs or (loss == "squared" and scoring):
            frame = _frame(spark, table, "train", loss)
            line[loss], models = _fitting(frame, table, loss)
            _compare(models, _frame(spark, table, "held_out", loss), loss)
            for job in scoring if loss == "squared" else ():
                line[job] = [_seconds(partial(_SCORING[job], model, frame)) for model in models]
    return {job: line[job] for job in line if job in jobs}


def warm_up(spark, seed, folder):
    """Has the JVM compile what both use, and each Python worker load its kernels."""
    spark_line(spark, Table(Shape("mixed", 50_000, 12, ()), seed, folder), [*TARGETS, *_SCORING])


def _frame(spark, table, rows, loss):
    """A file for each slot, as Spark itself would have written."""
    folder = table.folder / f"{table.shape.name}-{table.seed}-{loss}-{rows}"
    if not folder.exists():
        (unfinished := folder.with_suffix(".partial")).mkdir(exist_ok=True)
        cells = getattr(table, rows).with_target(loss)
        step = -(-len(cells) // SLOTS)
        for start in range(0, len(cells), step):
            pq.write_table(cells[start : start + step], unfinished / f"{start}.parquet")
        unfinished.rename(folder)
    return spark.read.parquet(str(folder))


def _fitting(frame, table, loss):
    """MLlib is given talweg's penalty, which its linear regression wants in the target's unit."""
    target, features, models = TARGETS[loss], table.train.features, []
    stage = (Regressor if loss == "squared" else Classifier)(labelCol=target)
    ours = _seconds(lambda: models.append(stage.fit(frame)))
    numbers = [field.name for field in features.schema if not pa.types.is_string(field.type)]
    gappy = [name for name in numbers if features[name].null_count]
    unit = table.train.targets[loss].std() if loss == "squared" else 1
    peer = MLlib(target, loss, gappy, models[-1].summary["l2"] * unit)
    return (ours, _seconds(partial(peer.fit, frame))), (models[-1], peer)


def _compare(models, held_out, loss):
    ours, theirs = (model.evaluate(held_out)["loss"] for model in models)
    print(f"  {loss}: MLlib, loss {theirs / ours - 1:+.2%}", file=sys.stderr)


_SCORING = {
    "predict": lambda model, frame: model.transform(frame).write.save(None, "noop", "overwrite"),
    "evaluate": lambda model, frame: model.evaluate(frame),
}
