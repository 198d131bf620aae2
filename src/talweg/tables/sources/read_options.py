"""What no reader can know of a file, and its owner may say."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ReadOptions:
    """None leaves it to the file's content."""

    separator: str | None = None
    header_row: int | None = None
    """Counted from 1, or 0 if there is no header."""
    encoding: str | None = None
    decimal: str | None = None
    sheet: str | None = None
