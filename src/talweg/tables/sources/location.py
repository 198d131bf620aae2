"""Where a table's files are, and how to read them."""

import os
from dataclasses import dataclass, field
from typing import Any, Self

from talweg.tables.sources.read_options import ReadOptions


@dataclass(frozen=True)
class Location:
    pattern: str
    options: ReadOptions = field(default_factory=ReadOptions)

    @classmethod
    def of(cls, given: Any, options: ReadOptions | None = None) -> Self:
        """From anything that `is_location`."""
        return given if isinstance(given, cls) else cls(os.fspath(given), options or ReadOptions())

    @property
    def label(self) -> str:
        """For messages and pages."""
        return self.pattern


def is_location(given: object) -> bool:
    return isinstance(given, str | os.PathLike | Location)
