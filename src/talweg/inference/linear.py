"""A linear fit's standard errors and tests, for its coefficients in the data's own units."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate

import numpy as np

from talweg.arrays import Flags, Floats, Integers
from talweg.diagnostics import Note, Topic
from talweg.encoding.coefficients import own_units
from talweg.encoding.encoder import Encoder
from talweg.inference.absorbing import Absorbed, pruned
from talweg.inference.clusters import levels_in_one_cluster
from talweg.inference.contrasts import Bases, Effects, rebased, split
from talweg.inference.covariance import (
    MAX_WEIGHTS,
    Covariance,
    Information,
    Sandwich,
    at_the_fit,
    gram,
    inverted,
)
from talweg.inference.curves import number_covariances
from talweg.inference.design import Design
from talweg.matrix.subsets import without_categories
from talweg.model.inference import Inference
from talweg.options import Options
from talweg.runtime.cost_model import sizes
from talweg.solvers.hessian.rank import pivoted
from talweg.solvers.objective import Objective, Point
from talweg.solvers.scaling import Scaling
from talweg.terms.base import Term
from talweg.terms.intercept import Intercept

_MOST_PROJECTED = 1 << 27  # Absorbed levels times features.
_WORTH_A_STEP = 1e-4  # Its squared length, in standard errors.
_MOST_TESTED = 3_000
NO_ERRORS = Topic("there are no standard errors, as {reason}")
_PENALISED = Topic(
    "with l2 above 0 the standard errors are Bayesian, under that ridge as the prior"
)
_UNDETERMINED = Topic(
    "some coefficients of {names:listed} have no standard errors: the data do not fix them, as "
    "columns are collinear, a level has no rows, or some rows are fitted perfectly"
)


def refusal(scaling: Scaling, options: Options) -> str | None:
    """Why errors would mean nothing."""
    if options.l1:
        return "the lasso chooses its features on the same rows"
    if options.increasing or options.decreasing:
        return "a direction holds some coefficients at a bound"
    if options.method != "auto":
        return f"{options.method} need not reach the optimum"
    return None if scaling.unit else "the target is constant"


def inferred(
    objective: Objective,
    scaling: Scaling,
    point: Point,
    encoder: Encoder,
    bases: Bases,
    options: Options,
    notes: list[Note],
) -> tuple[Point, Inference | None, bool]:
    """Also returns the point after any exact Newton step that would show beside the errors, and
    whether nothing is left to identify."""
    ways, outputs = len(options.cluster), objective.family.outputs
    nested = _nested(objective, encoder, ways)
    absorbed = _to_absorb(encoder, nested) if outputs == 1 else []
    design = _design(objective, point.weights, encoder, absorbed)
    reason = refusal(scaling, options)
    if outputs * design.width > MAX_WEIGHTS or design.width * design.levels > _MOST_PROJECTED:
        reason = f"there are {outputs * design.width:,} weights beside any absorbed levels"
        reason += f", and the limit is {min(MAX_WEIGHTS, _MOST_PROJECTED // (design.levels + 1)):,}"
    if reason:
        notes.append(NO_ERRORS(reason=reason))
        return point, None, False
    design = at_the_fit(design, objective, point.mean_loss, options.errors)
    is_separated = False
    if absorbed and objective.penalty.is_zero:
        design, is_separated = pruned(design, objective)
    kept = [term for term in encoder.features_of if term not in absorbed]
    sandwich, point = _polished(design, objective, scaling, point, encoder, kept, absorbed)
    levels = _absorbed_freedom(sandwich, absorbed, nested)
    covariance = sandwich.covariance(options.errors, ways, levels)
    errors, tests = _of_coefficients(covariance, sandwich.information, kept, bases, outputs)
    if absorbed:
        errors[Intercept()][:] = np.nan
    if unknown := [x.name for x in kept[bool(absorbed) :] if np.isnan(errors[x]).any()]:
        notes.append(_UNDETERMINED(names=list(dict.fromkeys(unknown))))
    if not objective.penalty.is_zero:
        notes.append(_PENALISED())
    own = rebased(split(point.weights.reshape(outputs, -1), list(encoder.features_of)), bases)
    inference = Inference.of(
        encoder,
        {term: line * scaling.score_unit for term, line in errors.items()},
        options,
        covariance[1:],
        {term: _wald(own[term], *test, covariance) for term, test in tests.items()},
        [term.name for term in absorbed],
    )
    curves = number_covariances(covariance.matrix, encoder, kept, bases, errors)
    inference = replace(inference, curves=curves * scaling.score_unit**2)
    if absorbed or not unknown:
        return point, inference, not (is_separated or unknown)
    null = sandwich.information.null / np.abs(sandwich.information.null).max(axis=0)
    if design.saturates and _separates(objective, point, null):
        return point, inference, False
    free = np.arange(outputs * design.width) % design.width > 0
    shares = np.linalg.lstsq(null[free], point.weights[free])[0]  # The least norm.
    return point._replace(weights=point.weights - null @ shares), inference, True


def _separates(objective: Objective, point: Point, null: Floats) -> bool:
    """Whether going far where there is no information spoils rows that were fitted perfectly."""
    far = null @ np.random.default_rng(0).normal(0, 1e3, null.shape[1])
    values = (objective.at(point.weights + x, with_gradient=False).value for x in (far, -far))
    return not all(value <= point.value * (1 + 1e-6) for value in values)


def _nested(objective: Objective, encoder: Encoder, ways: int) -> set[Term]:
    """The categories whose levels each lie in one cluster, where their gradients sum to zero."""
    found = [levels_in_one_cluster(objective, way) for way in range(-ways, 0)]
    return {x for x in encoder.coded if any(own[encoder.features_of[x]].all() for own in found)}


def _to_absorb(encoder: Encoder, nested: set[Term]) -> list[Term]:
    return [x for x in encoder.coded if x in nested or x.size > sizes().most_listed]


def _design(
    objective: Objective, weights: Floats, encoder: Encoder, absorbed: Sequence[Term]
) -> Design:
    places = [(encoder.coded.index(term), term.size) for term in absorbed]
    kept = partial(without_categories, [at for at, _ in places], np.diff(encoder.level_bounds))
    width = encoder.width - sum(term.size for term in absorbed)
    saturates = objective.penalty.is_zero and objective.loss.link != "identity"
    scores = partial(objective.family.scores, weights)
    return Design(objective.spec, scores, kept, width, places, saturates=saturates)


def _features(encoder: Encoder, terms: Sequence[Term]) -> Integers:
    return np.r_[(slice(0), *(encoder.features_of[term] for term in terms))]


def _polished(
    design: Design,
    objective: Objective,
    scaling: Scaling,
    point: Point,
    encoder: Encoder,
    kept: Sequence[Term],
    absorbed: Sequence[Term],
) -> tuple[Sandwich, Point]:
    """The exact information, and the point after a step with it."""
    outputs, ridge = objective.family.outputs, objective.penalty.ridge * objective.rows
    own = (_features(encoder, kept) + encoder.width * np.arange(outputs)[:, None]).ravel()
    others, hessian = _features(encoder, absorbed), gram(design, objective, "information")
    gradient, step = ridge * point.weights, np.zeros(len(ridge))
    gradient[np.append(own, others)] += objective.total(design.gradient)
    noise = point.mean_square_gradient / max(point.mean_curvature, 1e-300)
    if absorbed:
        levels, before = (
            Absorbed(design, objective, others, ridge[others]),
            hessian.diagonal().copy(),
        )
        by_level = levels.by_level("information")
        solved = levels.solved(
            np.c_[by_level, gradient[others]], np.append(before, 1e6 * noise), point.weights
        )
        projections = solved[:, :-1].copy()
        information = inverted(hessian - by_level.T @ projections, ridge[own], before)
        step[own] = information.inverse @ (projections.T @ gradient[others] - gradient[own])
        step[others] = -solved[:, -1] - projections @ step[own]
        sandwich = Sandwich(design, objective, scaling, information, levels, projections)
    else:
        sandwich = Sandwich(design, objective, scaling, inverted(hessian, ridge[own]))
        step[own] = -sandwich.information.inverse @ gradient[own]
    if objective.loss.kinked or -step @ gradient <= _WORTH_A_STEP * noise:
        return sandwich, point
    ends = (objective.at(x, with_gradient=False) for x in (point.weights, point.weights + step))
    point = min(ends, key=lambda end: end.value)
    design = replace(design, scores=partial(objective.family.scores, point.weights))
    levels_there = sandwich.absorbed and replace(sandwich.absorbed, design=design)
    return replace(sandwich, design=design, absorbed=levels_there), point


def _absorbed_freedom(
    sandwich: Sandwich, absorbed: Sequence[Term], nested: set[Term]
) -> tuple[float, float]:
    """Of all, and of those that are not nested. They stand in for the intercept."""
    if sandwich.absorbed is None:
        return 0.0, 0.0
    information = sandwich.absorbed.diagonal
    shares = np.divide(information - sandwich.absorbed.ridge, information.clip(1e-300))
    spent = {term: max(own.sum() - 1, 0.0) for term, own in split(shares, absorbed).items()}
    return 1 + sum(spent.values()), 1 + sum(spent[term] for term in spent if term not in nested)


def _of_coefficients(
    covariance: Covariance,
    information: Information,
    kept: Sequence[Term],
    bases: Bases,
    outputs: int,
) -> tuple[Effects, dict[Term, tuple[Floats, Flags]]]:
    """The errors, and for a test of each term: its weights' covariance, and which are known."""

    def contrasts(flat: Floats) -> Effects:
        return rebased(split(flat.reshape(len(flat), outputs, -1), kept), bases)

    # A coefficient is fixed by the data if no direction that they leave open would move it.
    random, null = np.random.default_rng(0), information.null
    open_ways = contrasts((null @ random.normal(size=(null.shape[1], 4))).T)
    any_ways = contrasts(random.normal(size=(4, len(null))) * information.units)

    def known(changed: Callable[[Effects], Effects]) -> dict[Term, Flags]:
        moves, usual = changed(open_ways), changed(any_ways)
        return {x: np.abs(moves[x]).max(0) <= 1e-5 * np.abs(usual[x]).max(0) for x in kept}

    def on_both_sides(changed: Callable[[Floats], Effects]) -> dict[Term, Floats]:
        """Each term's own block of the covariance."""
        halfway = changed(covariance.matrix)
        sizes = [own[0].size for own in halfway.values()]
        whole = changed(np.hstack([own.reshape(len(own), -1) for own in halfway.values()]).T)
        starts = accumulate(sizes, initial=0)
        return {
            x: whole[x][at : at + size].reshape(size, -1)
            for x, at, size in zip(halfway, starts, sizes, strict=False)
        }

    errors, blocks = {}, on_both_sides(lambda flat: own_units(contrasts(flat)))
    for term, is_known in known(own_units).items():
        variances = blocks[term].diagonal().reshape(is_known.shape)
        errors[term] = np.sqrt(np.where(is_known & (variances >= 0), variances, np.nan))
    del blocks
    blocks, are_known = on_both_sides(contrasts), known(dict)
    tested = (x for x in kept if x.sources and outputs * x.size <= _MOST_TESTED)
    return errors, {term: (blocks[term], are_known[term].ravel()) for term in tested}


def _wald(
    weights: Floats, matrix: Floats, is_known: Flags, covariance: Covariance
) -> tuple[int, float]:
    """The degrees of freedom, and the statistic that all of a term's known contrasts are zero."""
    [free] = np.nonzero(is_known & (matrix.diagonal() > 0))
    if not len(free) or len(free) >= min(covariance.clusters, default=np.inf):
        return 0, np.nan
    errors = np.sqrt(matrix.diagonal()[free])
    kept, root, _ = pivoted(matrix[np.ix_(free, free)] / errors / errors[:, None], 1e-9)
    return len(kept), float(np.square(root @ (weights.ravel()[free] / errors)[kept]).sum())
