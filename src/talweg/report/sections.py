"""What the page says of a surveyed table, as its template takes it."""

from typing import Any

from talweg.figures import figure, percent
from talweg.model.metrics import Metrics, named_metrics
from talweg.model.model import Model
from talweg.report import along
from talweg.report.accuracy import Accuracy
from talweg.report.additive import Gallery
from talweg.report.comparison import Comparison
from talweg.report.importance import column_importances
from talweg.report.stability import Shift, column_shifts, prediction_shift
from talweg.report.survey import Survey

_MOST_SHIFTS, _DRAWN_SHIFTS = 40, 5


def held_out_section(model: Model) -> dict[str, Any] | None:
    if not (held_out := model.summary.held_out):
        return None
    metrics = {key: value for key, value in held_out.items() if key != "split"}
    return {"metrics": _shown(model, metrics), "split": held_out["split"]}


def accuracy_section(model: Model, accuracy: Accuracy, metrics: Metrics) -> dict[str, Any]:
    skipped = accuracy.tally.rows_without_target
    return {"metrics": _shown(model, metrics), "skipped": skipped, "charts": accuracy.charts(model)}


def comparison_section(
    model: Model, metrics: Metrics, comparison: Comparison, label: str
) -> dict[str, Any]:
    own, other = _shown(model, metrics), _shown(model, comparison.metrics(model))
    return {
        "label": label,
        "verdict": comparison.verdict(model, metrics),
        "rows": [(name, value, other[name]) for name, value in own.items() if name != "Rows"],
        "chart": comparison.chart(model),
    }


def along_gallery(model: Model, survey: Survey, rows: int) -> Gallery:
    followed = (x for x in column_importances(model) if x.name in survey.along)
    charts = [survey.along[column.name].chart(model, column, rows) for column in followed]
    remark = f" These are the {len(charts)} most important columns."
    remark *= len(charts) < len(model.encoder.used)
    return "Actual against expected", along.caption(model) + remark, charts


def stability_section(model: Model, survey: Survey) -> dict[str, Any]:
    shifts, own = column_shifts(model, survey.columns), prediction_shift(model, survey.scores)
    rows = [(own.name, own.verdict, [f"{own.psi:.3f}", "", "", ""])] if own else []
    shifted = [x for x in shifts if x.verdict.endswith("shift")][:_DRAWN_SHIFTS]
    return {
        "rows": rows + [(x.name, x.verdict, _cells(x)) for x in shifts[:_MOST_SHIFTS]],
        "more": len(shifts[_MOST_SHIFTS:]),
        "charts": [x.chart for x in (own, *shifted) if x],
        "is_partial": own is None,
    }


def _cells(shift: Shift) -> list[str]:
    shares = (
        "" if x is None else percent(x, 2 + (x > 0.9)) for x in (*shift.missing, shift.unseen)
    )
    return ["" if shift.psi is None else f"{shift.psi:.3f}", *shares]


def _shown(model: Model, metrics: Metrics) -> dict[str, str]:
    shown = {key: value for key, value in metrics.items() if key != "rows_without_target"}
    named = named_metrics(shown, model.target.loss)
    return {name[0].upper() + name[1:]: figure(value) for name, value in named.items()}
