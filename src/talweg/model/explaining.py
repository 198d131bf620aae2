"""The table that `talweg explain` writes: each of its rows sums to a score."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from talweg.arrays import Floats
from talweg.diagnostics import Note, add_notes
from talweg.model.model import Model
from talweg.model.scoring import check_finite
from talweg.tables.table import Table
from talweg.targets.outcomes import read_outcomes, read_role
from talweg.writing.keys import Keys


def explained(model: Model, part: Table, notes: list[Note], keys: Keys) -> pa.Table:
    """Under softmax, each row of the `part` has one for each class."""
    model.transformer.locate(part)
    read_outcomes(model.target, part, None, model.encoder.names, notes)  # For its checks.
    before = list(notes)
    add_notes(notes, part.notes)
    found = model.contributions.of(part, notes)
    with np.errstate(all="ignore"):
        check_finite(sums := found.sum(axis=1), part)
    others = [model.scores(part, before) - sums] if model.family.remainder else []
    for role, name in _shifts(model).items():
        cells = read_role(part.column(name), role)[None]
        with np.errstate(divide="ignore"):
            others.append(np.log(cells) if role == "exposure" else cells)
    kept = keys.beside(part, pa.table({"": pa.nulls(part.rows)}).select([]))
    return _table(model, kept, [*found.swapaxes(0, 1), *others])


def explanation_of_no_rows(model: Model) -> pa.Table:
    return _table(model, pa.table({}), [np.empty((1, 0))] * len(column_names(model)))


def column_names(model: Model) -> list[str]:
    """Of the columns that add up."""
    base, *own = model.contributions.names
    remainder, shifts = [*filter(None, [model.family.remainder])], [*_shifts(model).values()]
    taken = {base, *remainder, *["class"] * (model.family.outputs > 1)}
    shifts = _distinct(shifts, taken)  # They are columns of the table, which a pair gives way to.
    return [base, *_distinct(own, taken), *remainder, *shifts]


def meaning(model: Model) -> str:
    """What a row sums to."""
    target = model.target
    if target.labels is not None:
        is_softmax = target.loss.link == "softmax"
        return "the score of its class" if is_softmax else "the log odds of its probability"
    if target.loss.link == "log":
        return "the logarithm of its prediction"
    return "its prediction" + " for one unit of exposure" * bool(target.exposure)


def _shifts(model: Model) -> dict[str, str]:
    """The columns that add to the score as they are, or as their logarithm."""
    target = model.target
    roles = {"offset": target.offset, "exposure": target.loss.link == "log" and target.exposure}
    return {role: name for role, name in roles.items() if isinstance(name, str)}


def _table(model: Model, kept: pa.Table, parts: list[Floats]) -> pa.Table:
    """Each of the `parts` has a line for each output."""
    names, columns = column_names(model), [pa.array(x.T.ravel()) for x in parts]
    if model.family.outputs > 1 and (labels := model.target.labels):
        rows, classes = np.divmod(np.arange(len(columns[0])), len(labels))
        kept, names, columns = kept.take(rows), ["class", *names], [labels.take(classes), *columns]
    return pa.table([*kept.columns, *columns], [*_distinct(kept.column_names, {*names}), *names])


def _distinct(names: Iterable[str], taken: set[str]) -> list[str]:
    """With a prime after any that is `taken`, as they all then are."""
    found = []
    for name in names:
        while name in taken:
            name += "'"
        taken.add(name)
        found.append(name)
    return found
