"""What a finished fit says of itself, in the target's own unit."""

import math
from typing import Any

from talweg.errors import counted
from talweg.training.convex import Fitted
from talweg.training.holdout import Split, Validation
from talweg.training.journal import Journal
from talweg.training.objective import Objective, Traffic
from talweg.training.options import Options
from talweg.training.scaling import Scaling


def facts_of(
    objective: Objective,
    fitted: Fitted,
    scaling: Scaling,
    validation: Validation | None,
    options: Options,
    journal: Journal,
) -> dict[str, Any]:
    """For the summary. With `validation`, this takes one more pass."""
    plan, state, point = fitted.plan, fitted.state, fitted.point
    rate = plan.learning_rate * state.shrink
    if state.rollbacks and (options.learning_rate or not plan.tuned):
        rollbacks = counted(state.rollbacks, "roll-back")
        journal.notes.append(
            f"the steps diverged; after {rollbacks} the learning rate was {rate:.3g}"
        )
    if fitted.is_unsettled:
        journal.notes.append(
            "the loss has converged, but the data hardly determine some coefficients, "
            "and those had not settled; a larger l2 would pin them down"
        )
    held_out = fitted.held_out
    if validation:
        journal.marks[-1].held_out = held_out = (
            Split(validation).judge(objective, point.weights).mean
        )
    traffic = objective.traffic if plan.tuned else Traffic()
    traffic.add(state.rounds, objective.workers, 2 * state.server.size)

    def reported(loss: float | None) -> float | None:
        return scaling.reported_loss(loss) if loss is not None and math.isfinite(loss) else None

    curve = [
        {"passes": mark.passes, "loss": reported(mark.loss), "held_out": reported(mark.held_out)}
        for mark in journal.curve
    ]
    names = ("optimizer", "epochs", "tau", "drift", "batch_size", "batch_growth")
    settings = {name: getattr(plan, name) for name in names} | {"learning_rate": rate}
    if not plan.epochs:  # The finish did all the work.
        settings = dict.fromkeys(settings) | {"optimizer": "l-bfgs", "epochs": 0}
    return {
        "model": "fm" if objective.form.rank else "linear",
        "rank": objective.form.rank,
        "loss": scaling.reported_loss(point.mean_loss),
        "held_out_loss": reported(held_out),
        "objective": scaling.reported_objective(point.value),
        "consensus_objective": scaling.reported_objective(fitted.consensus_value),
        "converged": fitted.converged,
        "gap": None if objective.form.rank else float(fitted.gap),
        "workers": objective.workers,
        **settings,
        "rollbacks": state.rollbacks,
        "consensus_rounds": state.rounds,
        "newton_steps": fitted.newton_steps,
        "rounds": traffic.rounds,
        "bytes_exchanged": traffic.bytes,
        **({"target_spread": scaling.unit} if scaling.loss.robust else {}),
        "curve": curve,
    }
