"""Notes for the user that add up over the parts of a table."""

from collections.abc import Iterable, Sequence
from typing import Self

from talweg.errors import counted, listed

EXAMPLES = 6
"""One more than a note shows, so that it can tell whether there are others."""


class Note(str):
    """A note whose `topic` tells the reader of a later part what an earlier one found."""

    topic: object = None

    def on(self, topic: object) -> Self:
        self.topic = topic
        return self


def notes_on(topic: object, notes: Iterable[str]) -> list[Note]:
    return [note for note in notes if isinstance(note, Note) and note.topic == topic]


class CountingNote(Note):
    """A note that counts things between two fixed texts, and ends with examples of them."""

    about: tuple[str, str, str]
    total: int
    examples: tuple[object, ...]

    def __new__(
        cls, before: str, total: int, noun: str, after: str = "", examples: Sequence[object] = ()
    ) -> Self:
        note = super().__new__(cls, f"{before}{counted(int(total), noun)}{after}{listed(examples)}")
        note.about, note.total, note.examples = (before, noun, after), int(total), tuple(examples)
        return note

    def __getnewargs__(self) -> tuple[object, ...]:  # type: ignore[override]
        before, noun, after = self.about
        return before, self.total, noun, after, self.examples

    def plus(self, other: "CountingNote") -> "CountingNote":
        before, noun, after = self.about
        examples = list(dict.fromkeys(self.examples + other.examples))[:EXAMPLES]
        return CountingNote(before, self.total + other.total, noun, after, examples).on(self.topic)


def add_notes(notes: list[str], more: Iterable[str]) -> None:
    """Add to `notes` in place. Counts of one thing are summed, and no note is repeated."""
    if not more:
        return
    kept: dict[object, str] = {}
    for note in (*notes, *more):
        if not isinstance(note, CountingNote):
            kept[note] = note
        elif isinstance(earlier := kept.setdefault(note.about, ""), CountingNote):
            kept[note.about] = earlier.plus(note)
        else:
            kept[note.about] = note
    notes[:] = kept.values()
