"""What a model predicts, and the columns that say how much each row counts."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from talweg.arrays import Flags, Floats
from talweg.columns.column_types import NUMBER, Numbers
from talweg.columns.levels import Levels, as_text, is_null_marker, read_levels
from talweg.columns.spellings import match_levels
from talweg.columns.storage import families
from talweg.columns.values import read_numbers
from talweg.diagnostics import Note, Topic, add_notes
from talweg.errors import listed, quoted
from talweg.losses.loss import Loss
from talweg.tables.names import find_columns
from talweg.tables.table import Column, Table

NO_TARGETS = "no row has a target"
FOR_LABELS = "for labels, use the logistic loss or softmax (in Python, a Classifier)"
_LARGEST_LOG = 100.0
_RESPELLED = Topic(
    "the target {column:quoted} spells some labels in two ways; read {pairs:respelled}"
)


@dataclass(frozen=True)
class Target:
    name: str
    loss: Loss
    labels: pa.Array | None
    """A classifier's labels, sorted, in their own type."""
    weight: str | None = None
    """The column that had this role in training, and likewise below."""
    exposure: str | None = None
    offset: str | None = None

    @property
    def outputs(self) -> int:
        return self.loss.outputs(len(self.labels or ()))

    @property
    def has_offsets(self) -> bool:
        return self.offset is not None or not (self.exposure is None or self.loss.takes_rates)


class Outcomes(NamedTuple):
    """Each array has one value for each row of a table, or none if the table has no such thing."""

    targets: Floats
    """A label's position, or the value as it stands. NaN where missing."""
    weights: Floats
    exposures: Floats
    offsets: Floats

    @property
    def counted(self) -> Flags:
        """The rows that have a target, and some weight and exposure."""
        counted = ~np.isnan(self.targets)
        for factors in filter(len, (self.weights, self.exposures)):
            counted &= factors != 0
        return counted

    def where(self, kept: Flags) -> "Outcomes":
        return self if kept.all() else Outcomes(*(x[kept] if len(x) else x for x in self))

    def without_rates(self) -> "Outcomes":
        """With an exposure's logarithm in the offset. Only its being 0 or not is left of it."""
        if not len(self.exposures):
            return self
        logs = np.log(np.where(self.exposures > 0, self.exposures, 1.0))
        offsets = logs + self.offsets if len(self.offsets) else logs
        return self._replace(exposures=np.sign(self.exposures), offsets=offsets)

    def for_loss(self) -> tuple[Floats, Floats]:
        """Targets and weights as a `Shard` holds them. Only for rows that are `counted`."""
        if not len(self.exposures):
            return self.targets, self.weights
        weights = self.weights * self.exposures if len(self.weights) else self.exposures
        return self.targets / self.exposures, weights


def read_outcomes(
    target: Target,
    table: Table,
    column: Column | None,
    trained: Collection[str],
    notes: list[Note],
    sample_weight: Column | None = None,
) -> Outcomes:
    """Of a table to be evaluated against `column`, or with None, of one to be scored.

    The exposure and the offset have to be there. Weights are read only in order to evaluate:
    `sample_weight`, or else the model's weight column if the table has it. `trained` names the
    training table's other columns.
    """
    own_notes: list[Note] = []
    targets: Floats = np.empty(0)
    weight = None
    if column is not None:
        if own := [x.name for x in (column, sample_weight) if x and x.table is table]:
            find_columns(table.names, own, [target.name, *trained], table.label)
        targets, weight = _read_target(target, column, own_notes), sample_weight
        if weight is None and target.weight and (found := table.names.find(target.weight)):
            # Training may have had another column of that name, as `W` beside `w`.
            others = {target.name, *trained} - {target.weight}
            weight = None if found in others else table.column(found)
    add_notes(notes, own_notes)
    return with_roles(targets, table, weight, target.exposure, target.offset, target.loss)


def with_roles(
    targets: Floats,
    table: Table,
    weight: Column | None,
    exposure: str | None,
    offset: str | None,
    loss: Loss | None,
) -> Outcomes:
    """The columns of the roles, checked in every row that counts, or in all without `targets`."""
    named = (None if name is None else table.column(name) for name in (exposure, offset))
    columns = dict(zip(("weight", "exposure", "offset"), (weight, *named), strict=True))
    outcomes = Outcomes(targets, *(read_role(column, role) for role, column in columns.items()))
    if not any(columns.values()):
        return outcomes
    matters = outcomes.counted if len(targets) else True
    for (role, column), values in zip(columns.items(), outcomes[1:], strict=True):
        least = -np.inf if role == "offset" else 0.0
        if column and (faulty := ~(values >= least) & matters).any():
            row = int(np.argmax(faulty))
            fault = (
                "missing or not a number" if np.isnan(values[row]) else f"negative: {values[row]:g}"
            )
            raise column.error(f"the {role} is {fault}", row)
    if columns["offset"] and loss and loss.link == "log":
        faulty = (np.abs(outcomes.offsets) > _LARGEST_LOG) & matters
        if faulty.any():
            row = int(np.argmax(faulty))
            raise columns["offset"].error(
                f"under the {loss.name} loss an offset is a logarithm, and "
                f"{outcomes.offsets[row]:g} is absurd as one; for a plain amount use --exposure",
                row,
            )
    if columns["exposure"] and len(targets):
        faulty = (outcomes.exposures == 0) & (np.abs(targets) > 0)
        if (faulty & outcomes._replace(exposures=np.empty(0)).counted).any():
            row = int(np.argmax(faulty))
            problem = f"the exposure is 0, but the target is {targets[row]:g}"
            raise columns["exposure"].error(problem, row)
    return outcomes.without_rates() if loss and not loss.takes_rates else outcomes


def read_role(column: Column | None, role: str) -> Floats:
    if column is None:
        return np.empty(0)
    check_type(column, role)
    return read_numbers(column, NUMBER, [], f"the {role} has to be a number").values


def _read_target(target: Target, column: Column, notes: list[Note]) -> Floats:
    check_type(column, "target")
    if target.labels is None:
        return within_range(column, read_quantities(column, notes).values, target.loss)
    levels = read_levels(column)
    levels = levels.without(missing_labels(column, levels, target.labels))
    positions = match_levels(levels.text, known := as_text(target.labels))
    if (positions < 0).any():
        level = int(np.argmin(positions))
        raise column.error(
            f"unknown label {quoted(levels.values[level].as_py())}; "
            f"the model's labels are {listed(target.labels.to_pylist())}",
            levels.first_row(level),
        )
    pairs = zip(levels.text.to_pylist(), known.take(positions).to_pylist(), strict=True)
    # `7.0` for `7` is a matter of storage, but `Aaa` may be another class than `AAA`.
    notes += merged_labels(column.name, [x for x in pairs if _differ_in_case(*x)])
    return levels.per_row(np.append(positions, np.nan))


def _differ_in_case(found: str, known: str) -> bool:
    is_boolean = known.lower() in ("true", "false")
    return found != known and found.casefold() == known.casefold() and not is_boolean


def merged_labels(name: str, pairs: Sequence[tuple[str, str]]) -> list[Note]:
    """A note on the spellings that were read as another, if there are any."""
    return [_RESPELLED(column=name, pairs=pairs[:3])] if pairs else []


def within_range(column: Column, values: Floats, loss: Loss | None, preface: str = "") -> Floats:
    if loss and loss.targets != "any" and (refused := loss.refuses(values)).any():
        row = int(np.argmax(refused))
        raise column.error(preface + loss.refusal(values[row]), row)
    return values


def check_type(column: Column, role: str) -> None:
    if not families(column) <= {"number", "text", "category"}:
        article = "an" if role[0] in "aeiou" else "a"
        raise column.error(f"{article} {role} cannot have the type {column.parts[0].type}")


def read_quantities(column: Column, notes: list[Note]) -> Numbers:
    return read_numbers(column, NUMBER, notes, FOR_LABELS)


def missing_labels(column: Column, levels: Levels, known: pa.Array | None) -> Flags:
    """In a text file `NA` is a missing label, unless it is one of the `known` classes."""
    if column.typed:
        return np.zeros(len(levels.values), bool)
    missing = is_null_marker(levels.text)
    return missing if known is None else missing & (match_levels(levels.text, as_text(known)) < 0)
