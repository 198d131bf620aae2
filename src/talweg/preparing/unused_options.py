"""The options that a fit had no use for. Each gets a note, and not an error, since a grid search
or a stored model may well carry them along."""

from collections.abc import Iterator
from dataclasses import asdict

from talweg.errors import quoted
from talweg.models.model import Model
from talweg.tables.encoding.columns import LeftOut
from talweg.tables.names import Names
from talweg.tables.sources.location import is_location
from talweg.training.options import OF_THE_LOSSES, Options, is_spark_frame
from talweg.training.plan import GROWTH_EVERY

_OF_THE_ROUNDS = ("optimizer", "learning_rate", "tau", "drift", "batch_size", "batch_growth")


def unused_options(options: Options, model: Model, data: object) -> Iterator[str]:
    summary, loss = model.summary, model.target.loss
    unused = {
        name: f"the loss is {loss.name}"
        for name, default in OF_THE_LOSSES.items()
        if name != loss.option and getattr(options, name) not in (None, default)
    }
    if (loss.name, options.tweedie_power) in (("poisson", 1), ("gamma", 2)):
        del unused["tweedie_power"]
    if not summary["epochs"]:
        reason = "this fit took no consensus rounds, which --epochs asks for"
        unused |= dict.fromkeys(_OF_THE_ROUNDS, reason)
    elif summary["epochs"] <= GROWTH_EVERY and not summary["rank"]:
        unused["batch_growth"] = f"batches first grow after {GROWTH_EVERY} epochs"
    if summary["rank"]:
        unused["tol"] = "the held-out loss stops a factorization machine"
    if not summary["dates"]:
        unused["time_zone"] = "no column holds dates"
    if options.runs_on_spark(data):
        unused["memory"] = "Spark's own settings bound its memory"
    if is_spark_frame(data) and options.spark != "auto":
        unused["spark"] = "a DataFrame has its own session"
    if not (is_location(data) or is_location(options.validation)):
        unused |= dict.fromkeys(asdict(options.read_options()), "the table is not a file")
    for name, reason in unused.items():
        if getattr(options, name) not in (None, getattr(Options, name)):
            yield f"{name} had no effect on the fit, as {reason}"
    yield from _unused_categories(options, model)


def _unused_categories(options: Options, model: Model) -> Iterator[str]:
    if not options.categorical:
        return
    target, names = model.target, Names([model.target.name, *model.encoder.names])
    reasons = {x.name: x.reason for x in model.encoder.columns if isinstance(x, LeftOut)}
    if not target.loss.classifies:
        reasons[target.name] = f"the target of the {target.loss.name} loss"
    for name in map(names.find, options.categorical):
        if name in reasons:
            yield f"categorical had no effect on {quoted(name)}, as that is {reasons[name]}"
