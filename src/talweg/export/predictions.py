"""From raw columns to those of `predict`, as a graph."""

import math

import numpy as np

from talweg.export.cells import check_columns
from talweg.export.families import SCORES
from talweg.export.graph import Node, apply, exp, sigmoid, where
from talweg.export.walk import Walk
from talweg.model.model import Model


def predictions(model: Model, form: str) -> dict[str, Node]:
    """By name. `form` is for the error, if it cannot hold the model."""
    check_columns(model, form)
    _, means, likeliest = outputs_of(Walk(model))
    if likeliest is None:
        return {"prediction": means}
    nothing = np.empty((model.family.outputs, 0))
    label, *names = model.predictions(nothing, nothing).column_names
    own = enumerate(names, means.width - len(names))
    labels = Node("label", (likeliest,), model.target.labels)
    return {label: labels} | {x: means.line(at) for at, x in own}


def outputs_of(walk: Walk) -> tuple[Node, Node, Node | None]:
    """The scores, the means, and a classifier's choice among its labels."""
    model, target = walk.model, walk.model.target
    scores = SCORES[model.family.name](walk)
    if target.offset is not None:
        scores += walk.cells.role(target.offset)
    means = _means(scores, target.loss.link)
    if target.exposure is not None:
        means *= walk.cells.role(target.exposure)
    return scores, means, None if target.labels is None else _likeliest(scores, model.threshold)


def _likeliest(scores: Node, threshold: float | None) -> Node:
    if threshold is None and scores.width > 1:
        return Node("argmax", (scores, Node("largest", (scores,))))
    log_odds = scores if scores.width == 1 else scores.line(1) - scores.line(0)
    cut = 0.0 if threshold is None else math.log(threshold / (1 - threshold))
    return where(apply("less", cut, log_odds), 1, 0)


def _means(scores: Node, link: str) -> Node:
    if link == "softmax":
        odds = exp(scores - Node("largest", (scores,)))
        return odds / (odds @ np.ones((odds.width, 1)))
    if link == "logit":
        return sigmoid(scores)
    return exp(scores) if link == "log" else scores
