"""How a column's sources store it: all that its meaning depends on, besides its cells."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import pyarrow as pa

from talweg.errors import TalwegError, quoted
from talweg.tables.arrow_types import TypeFamily, family
from talweg.tables.table import POINT, Column, DecimalMark


class _Form(NamedTuple):
    type: pa.DataType
    typed: bool
    mark: DecimalMark


DOUBLES = frozenset([_Form(pa.float64(), True, POINT)])


@dataclass(frozen=True)
class Storage:
    name: str
    forms: frozenset[_Form]

    @classmethod
    def of(cls, column: Column) -> Self:
        forms = (_Form(p.type, p.typed, p.mark) for p in column.parts)
        return cls(column.name, frozenset(forms))

    @classmethod
    def merged(cls, parts: Sequence[Self]) -> Self:
        return cls(parts[0].name, frozenset().union(*(part.forms for part in parts)))

    @property
    def families(self) -> set[TypeFamily]:
        return {family(form.type) for form in self.forms} - {"null"}

    @property
    def typed(self) -> bool:
        return all(form.typed for form in self.forms)

    @property
    def declared_text(self) -> bool:
        return any(form.typed and family(form.type) == "text" for form in self.forms)

    @property
    def is_mixed(self) -> bool:
        """Whether some sources store as text, numbers or booleans what others do not."""
        kinds = (getattr(form.type, "value_type", form.type) for form in self.forms)
        return len(set(map(family, kinds)) - {"null"}) > 1

    @property
    def time_zone(self) -> str | None:
        """The column's own, if it has exactly one."""
        zones = {getattr(form.type, "tz", None) for form in self.forms} - {None}
        return zones.pop() if len(zones) == 1 else None

    def decimal_marks(self, trained: str | None = None) -> set[str | None]:
        """Each source's mark, given the one that training met."""
        return {form.mark.given(trained) for form in self.forms}

    @property
    def has_given_mark(self) -> bool:
        """Whether the user named the decimal mark of all its text: only then is it also `usual`."""
        marks = [form.mark for form in self.forms if family(form.type) == "text"]
        return bool(marks) and all(
            mark == DecimalMark(mark.shown, mark.shown, True) for mark in marks
        )


def families(column: Column) -> set[TypeFamily]:
    return {family(part.type) for part in column.parts} - {"null"}


def column_error(name: str, problem: str) -> TalwegError:
    """For a fault that shows in a summary of the column, where there is no row to name."""
    return TalwegError(f"column {quoted(name)}: {problem}")
