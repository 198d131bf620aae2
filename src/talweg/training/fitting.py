"""From prepared rows to a model, with all that it says of its fit."""

from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from talweg.diagnostics import merge_notes
from talweg.errors import TalwegError
from talweg.model.model import Model
from talweg.model.warm_start import earlier_model
from talweg.options import Options
from talweg.preparing.encoding import Prepared
from talweg.runtime.blas import serial_blas
from talweg.runtime.extras import require
from talweg.runtime.progress import Progress, no_progress
from talweg.training.additive import additive_model
from talweg.training.judging import judged
from talweg.training.linear import linear_model, linear_part
from talweg.training.reference import reference_of
from talweg.training.train import Trained

_ONCE = ("holdout", "cv", "split_by", "errors", "cluster", "base", "checkpoint", "warm_start")


def fit_prepared(
    preparing: AbstractContextManager[Prepared], options: Options, progress: Progress = no_progress
) -> Model:
    began, earlier = perf_counter(), earlier_model(options.warm_start)
    if options.model == "neural":
        require("the neural model", "torch")
        from talweg.neural.fitting import chosen_device

        chosen_device(options.device)  # It may refuse, which is best known before reading.
        if options.time_limit and options.holds_out:
            options = replace(options, time_limit=options.time_limit / (1 + (options.cv or 1)))
    with serial_blas(), preparing as prepared:
        read = perf_counter()
        model, trained = _fit(prepared, options, earlier, progress, began)
        model = replace(model, reference=reference_of(model, prepared))
        stages = {**model.summary.seconds}
        stages["finish"] = (fitted := perf_counter()) - read - sum(stages.values())
        if options.holds_out or prepared.validation:
            model = judged(
                model, prepared, options, partial(_refit, model, trained, options), progress
            )
            stages["judge"] = perf_counter() - fitted
    ended, notes = perf_counter(), merge_notes([prepared.notes])
    seconds = {"read": read - began, "train": ended - read, **stages, "total": ended - began}
    return replace(model, summary=replace(model.summary, notes=notes, seconds=seconds))


def _fit(
    prepared: Prepared, options: Options, earlier: Model | None, progress: Progress, began: float
) -> tuple[Model, Trained | None]:
    model, trained = None, None
    if options.model == "additive":
        model = additive_model(prepared, options, progress)
    elif options.model == "neural":
        from talweg.training.neural import neural_model

        model = neural_model(prepared, options, progress, began)
    if model is None:
        model, trained = linear_model(prepared, options, earlier, progress)
    if not np.isfinite(model.parameters).all():
        raise TalwegError("the fit overflowed; the table has numbers too extreme for this loss")
    return model, trained


def _refit(model: Model, trained: Trained | None, options: Options, part: Prepared) -> Model:
    """On a part of the rows. It keeps the link, and a linear model's penalty on the summed loss."""
    changes: dict[str, Any] = dict.fromkeys(_ONCE) | {"loss": model.target.loss.name}
    if options.model == "linear" and options.l2 == "auto":
        changes["l2"] = model.summary.l2 * model.summary.rows / part.target.rows
    if options.model == "neural" and model.family.name != "neural":
        changes |= {"model": model.family.name, "time_limit": None}
    elif options.time_limit and not model.summary.converged:  # It lost some of that to reading.
        changes["time_limit"] = min(options.time_limit, sum(model.summary.seconds.values()))
    options = replace(options, **changes, chooses_link=False)
    if (
        trained
        and (options.model, options.method) == ("linear", "auto")
        and model.summary.converged
    ):
        return linear_part(trained, part, options)
    return _fit(part, options, None, no_progress, perf_counter())[0]
