"""One training run, on any engine: the objective, the choice of its l2, and the family's fit."""

import math
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from time import perf_counter

import numpy as np

from talweg.arrays import Floats
from talweg.diagnostics import Note, Topic
from talweg.errors import TalwegError
from talweg.families.base import Family, FitContext
from talweg.families.linear import Linear
from talweg.families.registry import FAMILIES
from talweg.losses.loss import Loss
from talweg.model.model import Model
from talweg.model.warm_start import starting_lines
from talweg.options import Options
from talweg.penalties import Penalty
from talweg.preparing.encoding import Prepared
from talweg.runtime.cost_model import sizes
from talweg.runtime.progress import Progress, no_progress
from talweg.selection.holdout import Split, Validation
from talweg.selection.ridge import has_rows_to_spare, is_in_doubt, is_too_noisy, l2_factor
from talweg.selection.sample import sampled
from talweg.solvers.checkpoint import Checkpoint
from talweg.solvers.convex import Fitted, solved
from talweg.solvers.hessian.preconditioner import Preconditioner
from talweg.solvers.loss_parameter import NEGLIGIBLE_GAIN, estimate_parameter
from talweg.solvers.monitor import FitMonitor
from talweg.solvers.objective import Objective
from talweg.solvers.passes import PassSpec
from talweg.solvers.quasi_newton import FIRST_ROUNDING, descend
from talweg.solvers.scaling import Scaling, learn_scaling
from talweg.solvers.stopping import StoppingRule

MAX_WEIGHTS = 1 << 28
_MOST_REFITS = 10
RESUMED = Topic("resumed from the checkpoint in {folder}")
_USELESS_START = Topic(
    "the model to start from is worse on this table than a constant, so it was not used"
)


@dataclass(frozen=True)
class Trained:
    fitted: Fitted
    scaling: Scaling
    context: FitContext
    l2: float
    resumed: bool

    @property
    def family(self) -> Family:
        family = self.fitted.objective.family
        assert isinstance(family, Family)
        return family


def train(
    prepared: Prepared, options: Options, earlier: Model | None, progress: Progress
) -> Trained:
    encoder, target, notes = prepared.encoder, prepared.target.target, prepared.notes
    if prepared.terms.directions and options.method != "auto":
        raise TalwegError(
            f"increasing and decreasing need the method auto, as {options.method} keeps no bounds"
        )
    linear = Linear(encoder.width, target.outputs)
    family = _family(linear, options, earlier)
    warm = None if earlier is None else starting_lines(earlier, encoder, target)
    objective, scaling, l2 = linear_objective(prepared, options, target.loss)
    family = family if scaling.unit else linear  # A constant has no interactions.
    validation = (
        Validation(prepared.validation, encoder.with_spares) if prepared.validation else None
    )
    checkpoint = _checkpoint(options, objective, scaling, validation, warm)
    if resumed := checkpoint.open():
        notes.append(RESUMED(folder=options.checkpoint))
    monitor = FitMonitor(progress, notes, checkpoint, encoder)
    context = FitContext(options, monitor, validation, prepared.small)
    start = None if warm is None else _start(warm, family, objective, scaling, notes)
    fitted, factor = _Run(family, objective, scaling, context).fit(start)
    scaling = replace(scaling, parameter=fitted.objective.spec.transform.params[0])
    return Trained(fitted, scaling, context, l2 * factor, resumed)


def trained_again(trained: Trained, part: Prepared, options: Options) -> Trained:
    """A linear fit of some rows, from that of all. Being convex, it forgets its start.

    Without a penalty it would keep what only the other rows tell, so then it starts afresh.
    """
    earlier, before = trained.fitted, trained.scaling
    objective, scaling, l2 = linear_objective(part, options, before.loss)
    if before.loss.estimates:
        objective = objective.on(params=(before.parameter, 0.0))
    weights = earlier.point.weights * before.score_unit
    objective.family.linear(weights)[:, 0] += before.score_centre - scaling.score_centre
    weights /= scaling.score_unit or math.inf
    point = objective.at(objective.start if objective.penalty.is_zero else weights)
    is_alike = part.tags.split_by is None and not before.loss.kinked
    lent = earlier.end.preconditioner.lent() if earlier.end and is_alike else None
    context = replace(
        trained.context, monitor=FitMonitor(no_progress, [], Checkpoint(), part.encoder)
    )
    fitted = replace(earlier, objective=objective, point=point)
    fitted = solved(fitted, options.tol, False, context.monitor, lent)
    return Trained(fitted, replace(scaling, parameter=before.parameter), context, l2, False)


def linear_objective(
    prepared: Prepared, options: Options, loss: Loss
) -> tuple[Objective, Scaling, float]:
    """On scaled targets, with that scaling and the base l2."""
    encoder, target, parameter = prepared.encoder, prepared.target.target, loss.parameter
    if options.offset is not None and loss.link == "softmax":
        raise TalwegError(
            "softmax takes no offset: the same offset for every class changes nothing"
        )
    value = (
        getattr(options, loss.option) if loss.option else parameter.default if parameter else 0.0
    )
    scaling = learn_scaling(prepared.engine, loss, value, len(target.labels or ()))
    l2 = 1 / scaling.total_weight if options.l2 == "auto" else float(options.l2 or 0)
    transform = scaling.transform._replace(params=(value, FIRST_ROUNDING * loss.kinked))
    strengths = scaling.penalty(l2, 2), scaling.penalty(options.l1, 1)
    penalty = encoder.penalty(*strengths, prepared.terms.directions)
    spec = PassSpec(loss, Linear(encoder.width, target.outputs), transform)
    penalty = Penalty.joined([penalty] * target.outputs)
    objective = Objective(prepared.engine, prepared.features, spec, scaling.intercepts, penalty)
    return objective, scaling, l2


@dataclass
class _Run:
    family: Family
    objective: Objective
    """Of the linear model."""
    scaling: Scaling
    context: FitContext

    def fit(self, start: Floats | None) -> tuple[Fitted, float]:
        """Also returns what the base l2 was multiplied by."""
        if self.objective.loss.estimates:
            self._take_parameter(estimate_parameter(self.objective, self.objective.start)[0])
        self._strengthen(factor := self._first_factor())
        self._notes_before = len(self.context.monitor.notes)
        fitted = self._with_parameter(self.family.fit(self.objective, self.context, start))
        if factor is None and fitted.end and is_in_doubt(fitted.end.lbfgs):
            self._strengthen(factor := self._searched())
            fitted = fitted if factor == 1 else self._with_parameter(self._refit(fitted))
        return fitted, factor or 1.0

    def _refit(self, earlier: Fitted) -> Fitted:
        del self.context.monitor.notes[self._notes_before :]
        return self.family.refit(self.objective, self.context, earlier)

    def _take_parameter(self, value: float) -> None:
        self.objective = self.objective.on(params=(value, self.objective.spec.transform.params[1]))

    def _with_parameter(self, fitted: Fitted) -> Fitted:
        """Estimate it and the weights in turn, while that gains, and ever less."""
        gained, monitor = math.inf, self.context.monitor
        for _ in range(_MOST_REFITS if self.objective.loss.estimates else 0):
            value, gain = estimate_parameter(fitted.objective, fitted.point.weights)
            if not NEGLIGIBLE_GAIN < gain < gained:
                break
            self._take_parameter(value)
            monitor.points.clear()  # Losses at another value do not compare.
            monitor.begin(self.objective.baseline)
            fitted, gained = self._refit(fitted), gain
        return fitted

    def _strengthen(self, factor: float | None) -> None:
        if factor not in (None, 1):
            self.objective = self.objective.under(self.objective.penalty.scaled(factor or 1))

    def _first_factor(self) -> float | None:
        """None if that is best left until the base is fitted, which is nearly always enough."""
        objective, options = self.objective, self.context.options
        if options.l2 != "auto" or not self.scaling.unit or not has_rows_to_spare(objective):
            return 1.0
        if kept := self.context.monitor.checkpoint.recall("l2"):
            return float(kept["factor"])
        if not is_too_noisy(objective):
            if self.family.is_linear and options.method == "auto":
                return None
            some = objective.on(min(1.0, sizes().sample_cells / objective.work.cells))
            start, rule = some.at(some.start), StoppingRule(1e-3, 1e-3, 10)
            if not is_in_doubt(descend(some, Preconditioner(some), start, rule).lbfgs):
                return 1.0
        return self._searched()

    def _searched(self) -> float:
        began, monitor, validation = perf_counter(), self.context.monitor, self.context.validation
        with sampled(self.objective, monitor.encoder.shares) as sample:
            factor = l2_factor(sample, self.scaling.informative, validation, monitor.progress)
        monitor.checkpoint.keep("l2", factor=factor)
        monitor.search_seconds += perf_counter() - began
        return factor


def _family(linear: Linear, options: Options, earlier: Model | None) -> Family:
    kind, before = FAMILIES[options.model], earlier.family if earlier else None
    family = kind.of(linear.features, linear.outputs, options, before)
    if family.size > MAX_WEIGHTS:
        raise TalwegError(
            f"the model would have {family.size:,} weights (features times classes times "
            f"1 + rank); the limit is {MAX_WEIGHTS:,}"
        )
    return family


def _start(
    lines: Floats, family: Family, linear: Objective, scaling: Scaling, notes: list[Note]
) -> Floats | None:
    """The earlier model's parameters, if it has what this one needs and is of any use."""
    if lines.size < family.size:
        return None
    flat = family.flat(lines[: family.outputs * family.depth])
    family.linear(flat)[:, 0] -= scaling.score_centre
    flat = family.rescaled(flat, 1 / (scaling.score_unit or math.inf))
    flat = linear.penalty.projected(flat)
    spec = replace(linear.spec, family=family)
    sums = linear.total(partial(spec.sums, flat, False), len(flat))
    if sums[0] / sums[-1] <= linear.baseline * 1.01 + 1e-9:
        return flat
    notes.append(_USELESS_START())
    return None


def _checkpoint(
    options: Options,
    objective: Objective,
    scaling: Scaling,
    validation: Validation | None,
    warm: Floats | None,
) -> Checkpoint:
    if options.checkpoint is None:
        return Checkpoint()
    # A gradient depends on every feature and target, and not on the order of the rows.
    magnitudes = np.tile(objective.magnitudes, objective.family.outputs)
    point = objective.at(objective.start + 0.01 * np.cos(np.arange(len(magnitudes))) / magnitudes)
    figures = [
        objective.rows,
        len(point.weights),
        scaling.total_weight,
        scaling.unit,
        abs(scaling.centre) + scaling.unit,
        point.mean_loss,
        np.abs(point.gradient).sum(),
        Split(validation).judge(objective, point.weights).mean if validation else 0.0,
        0.0 if warm is None else np.abs(warm).sum(),
    ]
    return Checkpoint(Path(options.checkpoint), options.stored(), np.array(figures))
