"""What talweg raises, and helpers for the wording."""

from collections.abc import Iterable
from itertools import islice


class TalwegError(ValueError):
    """Input or options that talweg cannot use. The message is one line that names the cause."""


class TalwegWarning(UserWarning):
    """Something in the data that was handled, but that its owner should know about."""


def quoted(value: object, width: int = 60) -> str:
    """Show a user's value in a message: on one line, without control characters, and short."""
    text = repr(value)
    return text if len(text) <= width else text[: width - 3] + "..."


def listed(values: Iterable[object], most: int = 5) -> str:
    first = [quoted(value) for value in islice(values, most + 1)]
    return ", ".join(first[:most]) + (", ..." if len(first) > most else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
