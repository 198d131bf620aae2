"""What was done with each column, in words."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from talweg.errors import counted
from talweg.models.model import Model
from talweg.report.effects import level_text, number_text, step_text
from talweg.report.figures import short
from talweg.tables.encoding.calendar import Calendar
from talweg.tables.encoding.columns import CategoryColumn, LeftOut, NumberColumn
from talweg.tables.encoding.encoder import Derived, Encoded
from talweg.tables.encoding.splines import Spline

_EXAMPLES = 4


class Treatment(NamedTuple):
    column: str
    kind: str
    details: str


def treatments(model: Model, most: int) -> tuple[list[Treatment], int]:
    """The first few, and the number of the others."""
    target, encoder = model.target, model.encoder
    roles = {target.weight, target.exposure, target.offset}
    columns = [x for x in encoder.columns if not (isinstance(x, LeftOut) and x.name in roles)]
    found = list(_of_roles(model))
    room = most - len(found)
    return [*found, *_of_columns(columns[:room], encoder.derived)], len(columns[room:])


def _of_roles(model: Model) -> Iterator[Treatment]:
    target, encoder = model.target, model.encoder
    labels = target.labels or ()
    classes = [short(label.as_py()) for label in labels[:_EXAMPLES]]
    details = f"{len(labels):,} classes: {_some(classes, len(labels))}" if labels else ""
    yield Treatment(short(target.name), "target", details)
    roles = {"weight": target.weight, "exposure": target.exposure, "offset": target.offset}
    yield from (Treatment(short(name), role, "") for role, name in roles.items() if name)
    if encoder.matrix:
        details = f"{counted(encoder.matrix.size, 'feature')}, used as they are"
        yield Treatment("(sparse features)", "number", details)


def _of_columns(
    columns: Sequence[Encoded | LeftOut], terms: Sequence[Derived]
) -> Iterator[Treatment]:
    derived = defaultdict(list)
    for term in terms:
        for source in term.sources:
            derived[source.name].append(term)
    for column in columns:
        if isinstance(column, LeftOut):
            yield Treatment(short(column.name), "left out", column.reason)
            continue
        facts = _number(column) if isinstance(column, NumberColumn) else _category(column)
        facts += _derived(column.name, derived[column.name])
        kind = column.kind if isinstance(column, NumberColumn) else "category"
        yield Treatment(short(column.name), kind, "; ".join(facts))


def _number(column: NumberColumn) -> list[str]:
    mean = number_text(column, 0)
    spread = f"mean {mean}, deviation {step_text(column)}"
    facts = [spread if math.isfinite(column.scale) else f"always {mean}"]
    return facts + ["missing cells have an effect of their own"] * column.has_missing


def _category(column: CategoryColumn) -> list[str]:
    count = len(column.levels)
    examples = [level_text(column, level) for level in range(min(count, _EXAMPLES))]
    rare = f"rarer ones share {counted(column.buckets, 'coefficient')}"
    return [f"{counted(count, 'level')}: {_some(examples, count)}"] + [rare] * bool(column.buckets)


def _derived(name: str, terms: list[Derived]) -> list[str]:
    parts = [term.part.replace("_", " ") for term in terms if isinstance(term, Calendar)]
    facts = [f"a trend, and levels for the {', '.join(parts)}"] * bool(parts)
    for term in terms:
        if isinstance(term, Spline):
            facts.append(f"a curve with {len(term.knots)} knots")
        elif not isinstance(term, Calendar):
            other = term.second if term.first.name == name else term.first
            facts.append(f"crossed with {short(other.name)}")
    return facts


def _some(texts: list[str], count: int) -> str:
    return ", ".join(texts) + ", …" * (count > len(texts))
