"""The options that a fit had no use for. Each gets a note, and not an error, since a grid search
or a stored model may well carry them along."""

from collections.abc import Iterator, Mapping

from talweg.columns.fitted import Reason
from talweg.diagnostics import Note, Topic
from talweg.families.additive import Additive
from talweg.model.model import Model
from talweg.options import OF_THE_LOSSES, Options
from talweg.solvers.plan import GROWTH_EVERY
from talweg.tables.names import Names

NO_EFFECT = Topic("{option} had no effect on the fit, as {reason}")
_NO_CATEGORY = Topic("categorical had no effect on {column:quoted}, as that is {reason}")
_AFRESH = "an additive fit starts afresh"
OF_THE_ROUNDS = ("optimizer", "learning_rate", "tau", "drift", "batch_size", "batch_growth")


def unused_options(options: Options, model: Model, others: Mapping[str, str]) -> Iterator[Note]:
    """`others` has those that did not suit the table, each with the reason."""
    summary, loss = model.summary, model.target.loss
    unused = {
        name: f"the loss is {loss.name}"
        for name, parameter in OF_THE_LOSSES.items()
        if name != loss.option and getattr(options, name) not in (None, parameter.default)
    }
    if (loss.name, options.tweedie_power) in (("poisson", 1), ("gamma", 2)):
        del unused["tweedie_power"]
    if options.model != "neural":
        unused |= dict.fromkeys(("device", "time_limit"), "it is for the neural model")
    if not summary.consensus_rounds:
        reason = "this fit took no consensus rounds, which --epochs asks for"
        unused |= dict.fromkeys(OF_THE_ROUNDS, reason)
    elif summary.epochs <= GROWTH_EVERY and model.family.name == "linear":
        unused["batch_growth"] = f"batches first grow after {GROWTH_EVERY} epochs"
    if isinstance(model.family, Additive):
        unused["l2"] = "each term of an additive model has a penalty of its own"
        unused["spline"] = "an additive model gives every number a curve"
        if not options.inherited:
            unused["warm_start"] = _AFRESH
        if options.model == "additive":
            reason = "an additive model is fitted by backfitting"
            unused |= dict.fromkeys((*OF_THE_ROUNDS, "method", "epochs"), reason)
            unused["checkpoint"] = _AFRESH
    elif summary.gap is None:
        unused["tol"] = f"the held-out loss stops a {model.family.title}"
    if not (summary.dates or Reason.NO_EFFECT in summary.left_out.values()):
        unused["time_zone"] = "no column holds dates"
    for name, reason in (unused | dict(others)).items():
        is_given = getattr(options, name) not in (None, [], getattr(Options, name))
        if is_given and name not in options.inherited:
            yield NO_EFFECT(option=name, reason=reason)
    if options.has_splits:
        yield NO_EFFECT(option="cv", reason="it takes a number of folds, and no list of rows")
    yield from _unused_categories(options, model)


def _unused_categories(options: Options, model: Model) -> Iterator[Note]:
    if not options.categorical:
        return
    target, names = model.target, Names([model.target.name, *model.encoder.names])
    reasons: dict[str, str] = {
        name: why for name, why in model.encoder.left_out.items() if why != Reason.NO_EFFECT
    }
    if not target.loss.classifies:
        reasons[target.name] = f"the target of the {target.loss.name} loss"
    for name in map(names.find, options.categorical):
        if name in reasons:
            yield _NO_CATEGORY(column=name, reason=reasons[name])
