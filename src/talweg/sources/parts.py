"""A table of any size, read as one part after another."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

from talweg.errors import TalwegError
from talweg.runtime.uris import PathLike
from talweg.sources.location import Location
from talweg.sources.paths import open_origins
from talweg.tables.names import ENDS, Names, united
from talweg.tables.table import MAX_ROWS, Origin, Source, Table


@dataclass(frozen=True)
class Dataset:
    origins: Sequence[Origin]
    nulls: Sequence[str] = ()
    in_memory: bool = False
    is_named: bool = True
    """False if its columns only have the names that an array's get."""

    @classmethod
    def of(cls, table: Table) -> Self:
        """All rows of the sources of a table that is in memory."""
        origins = [
            Origin(each.label, each.names, each.rows, each.cut, each.type_of)
            for each in table.sources
        ]
        return cls(origins, table.nulls, in_memory=True)

    @property
    def label(self) -> str:
        return self.origins[0].label

    @cached_property
    def names(self) -> Names:
        return united(origin.names for origin in self.origins)

    @cached_property
    def rows(self) -> int | None:
        """None for text, whose rows are not counted until they are read."""
        counts = [origin.rows for origin in self.origins]
        return None if None in counts else sum(filter(None, counts))

    def resolve(self, wanted: str) -> str:
        return self.names.require(wanted, self.label)

    def resolve_target(self, wanted: str) -> str:
        """A target may also be given by its place, as `first` or `last`."""
        if len(self.names) == 1 and self.origins[0].is_delimited:
            raise TalwegError(
                f"{self.label} has only one column, so there is nothing to predict a target from; "
                "name what separates its columns with --separator"
            )
        if found := self.names.find(wanted) or self.origins[0].target:
            return found
        own = self.origins[0].names
        if wanted in ENDS and own and not self.names.may_be_data:
            return own[ENDS[wanted]]
        return self.resolve(wanted)

    def parts(self, most_bytes: int) -> Iterator[Table]:
        """The rows in order, in at least one table. `Table.is_whole` says if it is the only one.

        Reading a part and encoding it at 8 bytes a cell takes at most `most_bytes`, unless it is
        a single row. Each call reads the data anew, and each note comes with one part.
        """
        first_row = 0
        for sources, is_last in self._packed(most_bytes):
            anew = partial(self.parts, most_bytes)
            part = Table(sources, self.nulls, None, first_row, is_last, self.names, anew)
            first_row += part.rows
            yield part

    def _packed(self, most_bytes: int) -> Iterator[tuple[list[Source], bool]]:
        packed: list[Source] = []
        rows = taken = 0
        for origin in self.origins:
            for source in origin.sources(most_bytes):
                is_full = taken + source.footprint > most_bytes or rows + source.rows > MAX_ROWS
                if is_full and rows and source.rows:
                    yield packed, False
                    packed, rows, taken = [], 0, 0
                packed.append(source)
                rows, taken = rows + source.rows, taken + source.footprint
        yield packed, True


def open_dataset(
    location: Location | PathLike, expected: Collection[str], nulls: Sequence[str]
) -> Dataset:
    """A file, a folder or a glob. The `expected` column names help to find a text's header."""
    return Dataset(open_origins(Location.of(location), expected), nulls)
