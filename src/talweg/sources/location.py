"""Where a table's files are, and how to read them."""

import os
from dataclasses import dataclass, field, replace
from typing import Any, Self

from talweg.runtime.uris import place_of
from talweg.sources.read_options import ReadOptions


@dataclass(frozen=True)
class Location:
    patterns: tuple[str, ...] = field(repr=False)
    """Each is the path or URI of a file, a folder or a glob."""
    options: ReadOptions = field(default_factory=ReadOptions)

    @classmethod
    def of(cls, given: Any, options: ReadOptions | None = None) -> Self:
        """From anything that `is_location`."""
        if isinstance(given, cls):
            return given
        several = given if isinstance(given, list) else [given]
        return cls(tuple(map(os.fspath, several)), options or ReadOptions())

    def for_predictions(self) -> Self:
        return replace(self, options=self.options.for_predictions())

    @property
    def label(self) -> str:
        """For messages and pages, so without any keys."""
        first, more = place_of(self.patterns[0]), len(self.patterns) - 1
        return f"{first} and {more:,} more" if more else str(first)


def is_location(given: object) -> bool:
    """A tuple is none, since `validation` may be the pair of a path and a column's name."""
    if isinstance(given, list):
        return bool(given) and all(isinstance(each, str | os.PathLike) for each in given)
    return isinstance(given, str | os.PathLike | Location)
