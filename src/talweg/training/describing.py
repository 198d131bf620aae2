"""What any fit says of itself."""

import math
from typing import Any

from talweg.columns.fitted import CategoryColumn
from talweg.diagnostics import Topic
from talweg.encoding.encoder import Encoder
from talweg.model.summary import FitSummary
from talweg.preparing.encoding import Prepared
from talweg.selection.leakage import copies_of_target
from talweg.solvers.monitor import FitMonitor
from talweg.solvers.objective import Objective, Traffic
from talweg.solvers.scaling import Scaling

DIVERGED = Topic("the steps diverged; after {count} the learning rate was {rate:.3g}", "roll-back")
_COPY = Topic(
    "{terms:listed} alone gives the target exactly; "
    "if that is not known when predicting, leave it out with --ignore"
)
_WITHOUT_ROUNDS: dict[str, Any] = {
    **dict.fromkeys(("tau", "drift", "batch_size", "batch_growth", "learning_rate")),
    **dict.fromkeys(("epochs", "rollbacks", "consensus_rounds"), 0),
}


def note_copies(
    prepared: Prepared, objective: Objective, mean_loss: float, baseline: float
) -> None:
    if copies := copies_of_target(objective, mean_loss, baseline):
        prepared.notes.append(_COPY(terms=prepared.encoder.term_names(copies)))


def summary_of(
    prepared: Prepared,
    encoder: Encoder,
    constant: Objective,
    scaling: Scaling,
    monitor: FitMonitor,
    figures: tuple[float, float, float | None],
    traffic: Traffic,
    **own: Any,
) -> FitSummary:
    """`figures` are the mean loss, the objective and any held-out loss, in the scaled unit."""
    loss, (mean_loss, objective, held_out) = scaling.loss, figures
    scores = constant.intercepts * scaling.score_unit + scaling.score_centre
    others = {"target_spread": scaling.unit} if loss.robust else {}
    if loss.estimates:
        others[loss.estimates] = scaling.parameter

    def reported(loss: float | None) -> float | None:
        return scaling.reported_loss(loss) if loss is not None and math.isfinite(loss) else None

    return FitSummary(
        rows=prepared.target.rows,
        rows_without_target=prepared.target.without_target,
        target=prepared.target.target.name,
        loss_function=loss.name,
        loss=scaling.reported_loss(mean_loss),
        constant=scores.tolist(),
        constant_loss=reported(constant.baseline),
        held_out_loss=reported(held_out),
        objective=scaling.reported_objective(objective),
        workers=len(prepared.engine.shard_sizes),
        rounds=traffic.rounds,
        bytes_exchanged=traffic.bytes,
        curve=[
            {"passes": x.passes, "loss": reported(x.loss), "held_out": reported(x.held_out)}
            for x in monitor.curve
        ],
        features=encoder.width - 1,
        **column_facts(encoder),
        notes=(),
        others=others | own.pop("others", {}),
        **_WITHOUT_ROUNDS | own,
    )


def column_facts(encoder: Encoder) -> dict[str, Any]:
    categories = (x for x in encoder.used if isinstance(x, CategoryColumn))
    return {
        "numbers": [x.name for x in encoder.numbers if x.kind == "number"],
        "dates": [x.name for x in encoder.numbers if x.kind == "date"],
        "categories": {x.name: len(x.levels) for x in sorted(categories, key=lambda x: x.size)},
        "derived": [term.name for term in encoder.derived],
        "sparse_features": encoder.matrix.size if encoder.matrix else 0,
        "left_out": {name: str(reason) for name, reason in encoder.left_out.items()},
    }
