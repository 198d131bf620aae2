"""What a job has to tell of its data, as values that add up over a table's parts.

A `Topic` is declared beside the code that finds it. Only a front end turns a `Note` into text.
"""

import string
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

from talweg.errors import counted, listed, quoted

_SHOWN_EXAMPLES = 5
EXAMPLES = _SHOWN_EXAMPLES + 1
"""One more than a note shows, so that it can tell whether there are others."""


@dataclass(frozen=True)
class Topic:
    """A kind of note.

    >>> EMPTY = Topic("column {column:quoted} has {count} with nothing in it", counts="cell")
    >>> str(EMPTY(count=2, column="age"))
    "column 'age' has 2 cells with nothing in it"
    """

    wording: str
    """A format of the note's facts, each of which may be `:quoted`, `:listed` or `:respelled`."""
    counts: str = ""
    """The noun of its `{count}`, if it has one."""
    is_unseen: bool = False
    """Whether it counts cells of a `column` that fell back, as training saw none like them."""

    def __call__(self, count: int = 0, examples: Iterable[object] = (), **facts: Any) -> "Note":
        fixed = ((name, tuple(x) if isinstance(x, list) else x) for name, x in facts.items())
        return Note(self, tuple(fixed), int(count), tuple(islice(examples, EXAMPLES)))

    def among(self, notes: Iterable["Note"], column: str) -> list["Note"]:
        return [note for note in notes if note.topic == self and note.column == column]


@dataclass(frozen=True)
class Note:
    topic: Topic
    facts: tuple[tuple[str, Any], ...]
    count: int = 0
    examples: tuple[object, ...] = ()
    """Cells of the table. A stored model leaves them out."""
    is_of_validation: bool = False

    def __getitem__(self, fact: str) -> Any:
        return dict(self.facts)[fact]

    @property
    def column(self) -> str | None:
        return dict(self.facts).get("column")

    def __str__(self) -> str:
        count = counted(self.count, self.topic.counts)
        text = _Wording().format(self.topic.wording, count=count, **dict(self.facts))
        examples = f": {listed(self.examples, _SHOWN_EXAMPLES)}" if self.examples else ""
        return "in the validation data, " * self.is_of_validation + text + examples


class _Wording(string.Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        if format_spec == "quoted":
            return quoted(value)
        if format_spec == "listed":
            return listed(value, 20)
        if format_spec == "respelled":
            return ", ".join(f"{quoted(found)} as {quoted(known)}" for found, known in value)
        return format(value, format_spec)


STORED = Topic("{text}")
"""A note from a model file, which holds only its text."""


def add_notes(notes: list[Note], more: Iterable[Note]) -> None:
    """Add to `notes` in place. Counts of one thing are summed, and no note is repeated."""
    if not more:
        return
    kept: dict[object, Note] = {}
    for note in (*notes, *more):
        if earlier := kept.get(key := (note.topic, note.facts, note.is_of_validation)):
            examples = tuple(dict.fromkeys(earlier.examples + note.examples))[:EXAMPLES]
            note = replace(note, count=earlier.count + note.count, examples=examples)
        kept[key] = note
    notes[:] = kept.values()


def merge_notes(parts: Iterable[Iterable[Note]]) -> list[Note]:
    add_notes(notes := list[Note](), chain.from_iterable(parts))
    return notes


def notes_as_json(notes: Sequence[Note]) -> dict[str, Any]:
    """The notes on a table that was scored, and each column's cells that fell back."""
    unseen = Counter[str]()
    for note in notes:
        if note.topic.is_unseen:
            unseen[note["column"]] += note.count
    return {"notes": list(map(str, notes)), "unseen": dict(unseen)}
