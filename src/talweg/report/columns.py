"""What was done with each column, in words."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from talweg.columns.fitted import CategoryColumn, LeftOut, NumberColumn, UsedColumn
from talweg.errors import counted
from talweg.figures import short
from talweg.model.model import Model
from talweg.terms.base import Term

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
    return [*found, *_of_columns(columns[:room], encoder.terms)], len(columns[room:])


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
    columns: Sequence[UsedColumn | LeftOut], terms: Sequence[Term]
) -> Iterator[Treatment]:
    remarks = defaultdict(list)
    for term in terms:
        for source in dict.fromkeys(term.sources):
            remarks[source].append(term.remark(source))
    for column in columns:
        if isinstance(column, LeftOut):
            yield Treatment(short(column.name), "left out", column.reason)
        else:
            facts = _number(column) if isinstance(column, NumberColumn) else _category(column)
            details = "; ".join(filter(None, [*facts, *remarks[column]]))
            yield Treatment(short(column.name), column.kind, details)


def _number(column: NumberColumn) -> list[str]:
    spread = f"mean {column.text(0)}, deviation {column.deviation_text}"
    return [spread if math.isfinite(column.scale) else f"always {column.text(0)}"]


def _category(column: CategoryColumn) -> list[str]:
    count = len(column.levels)
    examples = list(map(column.text, range(min(count, _EXAMPLES))))
    rare = f"rarer ones share {counted(column.buckets, 'coefficient')}"
    return [f"{counted(count, 'level')}: {_some(examples, count)}", rare * bool(column.buckets)]


def _some(texts: list[str], count: int) -> str:
    return ", ".join(texts) + ", …" * (count > len(texts))
