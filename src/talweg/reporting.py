"""The way in for a report. It surveys a table on this machine or on Spark, and writes the page."""

import os
from contextlib import suppress
from functools import reduce
from operator import add
from typing import Any

from talweg.api import Caller, require_names, scores_on_spark
from talweg.diagnostics import Topic
from talweg.errors import TalwegError, quoted
from talweg.model.format import load_model
from talweg.model.model import Model
from talweg.model.scoring import parts_to_score
from talweg.report.comparison import Rival
from talweg.report.pages import Measurement, page
from talweg.report.survey import Survey, Surveyor
from talweg.runtime.files import replacing
from talweg.runtime.uris import PathLike, place_of
from talweg.sources.data_files import is_input
from talweg.sources.location import Location, is_location

_NO_TARGET = Topic("{table} has no values of {target:quoted}, so the report has no accuracy")
_RESULTS = 4  # What a survey holds for each row, in scores.


def write_report(
    model: Model, out: PathLike, data: Any, caller: Caller, target: Any = None, against: Any = None
) -> None:
    """`against` is a model, its file, a column of the `data`, or a prediction for each row."""
    if data is None and against is not None:
        raise TalwegError("a comparison needs a table that has the target")
    measurement = None
    if data is not None:
        label = Location.of(data).label if is_location(data) else "the table"
        survey_of = _on_spark if scores_on_spark(data, caller) else _here
        survey, rival = survey_of(model, data, caller, target, against)
        is_file = rival and isinstance(rival.source, Model) and is_location(against)
        if is_file and is_input(place_of(out), [os.fspath(against)]):
            raise TalwegError(f"{place_of(out)} is the model to compare with; choose another file")
        if not survey.rows:
            raise TalwegError(f"{label} has no rows")
        if not survey.has_targets:
            if rival:
                raise TalwegError(f"a comparison needs values of {quoted(model.target.name)}")
            caller.notes.append(_NO_TARGET(table=label, target=model.target.name))
        measurement = Measurement(label, survey, rival.label if rival else "", caller.notes)
    html = page(model, measurement)
    with replacing(out) as file:
        file.write(html.encode(errors="replace"))  # A file's name may be in no encoding.


def _here(
    model: Model, data: Any, caller: Caller, target: Any, against: Any
) -> tuple[Survey, Rival | None]:
    encoder, named = model.encoder, model.target.name if target is None else target
    dataset, named, _ = caller.opened(data, encoder.nulls, encoder, named)
    named = _target(dataset, named, is_optional=target is None and against is None)
    if against is not None and not isinstance(against, Model | str | os.PathLike):
        from talweg.inputs import column_of

        against = column_of(against, dataset, "against")
    surveyor = Surveyor.of(model, named, _rival(model, against, dataset))
    parts = parts_to_score(dataset, _RESULTS * model.family.outputs, caller.memory, caller.progress)
    return reduce(add, (surveyor(part, caller.notes) for part in parts)), surveyor.rival


def _on_spark(
    model: Model, data: Any, caller: Caller, target: Any, against: Any
) -> tuple[Survey, Rival | None]:
    from talweg.spark import scoring

    require_names(named := model.target.name if target is None else target, None)
    if not isinstance(against, Model | str | os.PathLike | None):
        raise TalwegError("on Spark, compare with a model or with the name of a column")
    with scoring.opened(model, caller.located(data), caller.spark, [named]) as table:
        named = _target(table, named, is_optional=target is None and against is None)
        rival = _rival(model, against, table)
        columns = scoring.columns_with(table, model, named)
        if rival and isinstance(rival.source, Model):
            columns += scoring.columns_with(table, rival.source, None)
        elif rival:
            columns.append(str(rival.source))
        surveyor = Surveyor.of(model, named, rival)
        return scoring.total(table, list(dict.fromkeys(columns)), surveyor, caller.notes), rival


def _target(table: Any, target: Any, is_optional: bool) -> Any:
    with suppress(*[TalwegError] * is_optional):
        return table.resolve_target(target) if isinstance(target, str) else target
    return None


def _rival(model: Model, against: Any, table: Any) -> Rival | None:
    """A name is a column's, if the table has one, and else a file's."""
    if against is None:
        return None
    if isinstance(against, str) and (name := table.names.find(against)):
        rival = Rival(name, name)
    elif isinstance(against, str | os.PathLike):
        try:
            rival = Rival(str(place_of(against)), load_model(against))
        except (TalwegError, OSError) as error:
            problem = f"{quoted(str(place_of(against)))} is no column of {table.label}"
            reason = getattr(error, "strerror", None) or error
            raise TalwegError(f"{problem}, and no model: {reason}") from error
    else:
        rival = Rival("another model" if isinstance(against, Model) else against.name, against)
    rival.check(model)
    return rival
