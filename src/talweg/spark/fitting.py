"""From a table to a model on Spark."""

from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from pyspark.sql import SparkSession

from talweg.errors import TalwegError, listed, quoted
from talweg.model.model import Model
from talweg.model.warm_start import earlier_model
from talweg.options import Options
from talweg.preparing.request import Request
from talweg.runtime.progress import Progress, no_progress
from talweg.sources.location import Location, is_location
from talweg.spark.files import open_input
from talweg.spark.frames import FrameInput, named
from talweg.spark.inputs import Input
from talweg.spark.one_task import fit_in_one_task, suits_one_task
from talweg.spark.parquet_scans import quickest
from talweg.spark.preparing import prepare, server_for
from talweg.spark.progress import READING, STARTING, Phases, watched
from talweg.spark.reading import scanned
from talweg.spark.sessions import CONFIGURED, open_session
from talweg.spark.slots import count_slots
from talweg.spark.vectors import Vectors, dense_width, the_vector
from talweg.training.fitting import fit_prepared


def fit_on_spark(
    data: Any, target: str, options: Options, progress: Progress = no_progress
) -> Model:
    """`data` is a Spark DataFrame, which has its own session, or else a path or a URI."""
    if (options.model, options.device) == ("neural", "cuda"):
        raise TalwegError("on Spark a network trains on the executors' processors, not on cuda")
    options = replace(options, warm_start=earlier_model(options.warm_start), device="cpu")
    with ExitStack() as stack:
        spark = getattr(data, "sparkSession", None)
        spark = spark or stack.enter_context(open_session(options.spark or CONFIGURED))
        phases = stack.enter_context(watched(spark, progress))
        count_slots(spark)  # Waits for a first executor, under that wait's own limit.
        table = _input(spark, data, target, options)
        target = table.resolve_target(target)
        request = Request.of(table.names, table.label, target, options)
        held_out = options.validation
        validation = None if held_out is None else _input(spark, held_out, target, options, table)
        server = stack.enter_context(server_for(spark, options))
        phases(READING, 0, None)
        scan = stack.enter_context(scanned(table, request, validation))
        if suits_one_task(scan, options):
            model = fit_in_one_task(scan, options, phases)
        else:
            model = fit_prepared(prepare(scan, server, options, phases), options, phases)
        model = _having_taken(model, phases)
        if phases.has_printed:
            phases.say(f"Done: {model.summary.time_spent}")
        return model


def _having_taken(model: Model, phases: Phases) -> Model:
    """The fit's own clock starts after the scan."""
    seconds, total = model.summary.seconds, phases.elapsed
    before = {"start": phases.seconds(STARTING), "scan": phases.seconds(READING)}
    before["shuffle"] = (read := total - seconds["train"]) - sum(before.values())
    seconds = {**before, **seconds, "read": read, "total": total}
    return replace(model, summary=replace(model.summary, seconds=seconds))


def _input(
    spark: SparkSession, data: Any, target: str, options: Options, like: Input | None = None
) -> Input:
    nulls = list(options.null)
    if is_location(data):
        return open_input(spark, Location.of(data, options.read_options()), [target], nulls)
    if not hasattr(data, "sparkSession"):
        raise TalwegError(
            f"on Spark a table is a path, a URI or a Spark DataFrame, not a {type(data).__name__}"
        )
    if data.isStreaming:
        raise TalwegError("a streaming DataFrame has no end, so it cannot be fitted")
    if like:
        vectors = getattr(like, "vectors", None)
        return quickest(FrameInput(data, nulls, vectors, "the validation DataFrame"))
    vector = the_vector(data, set(data.columns) - set(options.ignore))
    vectors = Vectors(vector, dense_width(data, named(vector))) if vector else None
    if vectors and (clashing := set(vectors.element_names) & set(data.columns)):
        raise TalwegError(
            f"the elements of {quoted(vector)} would have the names of the columns "
            f"{listed(sorted(clashing))}; choose either as featuresCol or featuresCols"
        )
    return quickest(FrameInput(data, nulls, vectors))
