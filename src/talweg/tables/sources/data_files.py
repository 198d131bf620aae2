"""Which files make up a table."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path, PurePath
from typing import Any, TypeVar
from urllib.parse import unquote

from talweg.errors import TalwegError, counted, listed
from talweg.files import File
from talweg.tables.sources.formats import LESSER_SUFFIXES, TABLE_SUFFIXES, suffix_of
from talweg.tables.sources.listing import (
    Bucket,
    Disk,
    Listing,
    fixed_parts,
    is_bookkeeping,
    size_of,
)
from talweg.tables.sources.live_rows import LiveRows
from talweg.tables.sources.location import Location
from talweg.tables.sources.parquet import PARQUET_SUFFIXES, is_parquet
from talweg.tables.sources.table_formats import ICEBERG_VERSION, format_of, live_files
from talweg.transfers import overlapped
from talweg.uris import DeniedError, Place, Uri, place_of

Partitions = Mapping[str, str]
Result = TypeVar("Result")

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_STORED_BY_TABLES = PARQUET_SUFFIXES | {".avro", ".orc", ""}


@dataclass(frozen=True)
class DataFile:
    """Small enough to be pickled for a task."""

    place: Place
    partitions: Partitions = field(default_factory=dict)
    """What its Hive folders say."""
    live: LiveRows | None = None
    groups: range | None = None
    """Of a Parquet file, the only row groups to read."""


def each_file(function: Callable[[DataFile], Result], files: Sequence[DataFile]) -> list[Result]:
    is_far = isinstance(files[0].place, Uri)
    return overlapped(function, files) if is_far else list(map(function, files))


def data_files(location: Location) -> tuple[list[DataFile], list[str]]:
    """The files to read, in order; and any notes."""
    disk, bucket = Disk(), Bucket()

    def listing_of(place: Place) -> Listing[Any]:
        return bucket if isinstance(place, Uri) else disk

    found: dict[Place, DataFile] = {}
    matches: list[Place] = []
    for pattern in location.patterns:
        listing = listing_of(place := place_of(pattern))
        root, named = listing.matches(place)
        depth = len(root.parts)
        named = [x for x in named if not any(map(is_bookkeeping, x.parts[depth:]))]
        if not named or not pattern:
            raise FileNotFoundError(f"no such file or folder: {pattern and place}")
        for file in (file for match in named for file in listing.files(match)):
            found.setdefault(file, DataFile(file, partitions_of(file.parts[depth:-1])))
        matches += named
    plain, live = _Tables(listing_of, [x for x in matches if x not in found]).parted(found)
    if live and not plain:
        return live, []
    files, notes = chosen(plain, set(matches), location.label, has_others=bool(live))
    order = {file: at for at, file in enumerate(found)}
    return sorted([*files, *live], key=lambda data: order.get(data.place, len(order))), notes


def is_input(output: Place, patterns: Iterable[str]) -> bool:
    """Whether `output` is among the files that are read for these patterns."""
    if isinstance(output, Path) and not output.exists():
        return False
    for pattern in patterns:
        place = place_of(pattern)
        if isinstance(place, Uri) and isinstance(output, Uri):
            fixed = tuple(fixed_parts(place))
            if place.is_in_bucket and output.parts[: len(fixed)] == fixed:
                files = data_files(Location.of(pattern))[0]
                if any(data.place.parts == output.parts for data in files):
                    return True
        elif isinstance(place, Path) and isinstance(output, Path):
            files = data_files(Location.of(pattern))[0]
            if any(isinstance(x.place, Path) and output.samefile(x.place) for x in files):
                return True
    return False


def chosen(
    files: Sequence[DataFile],
    named: Iterable[Place],
    label: str,
    has_others: bool = False,
    looks_like_data: Callable[[Place], bool] = lambda place: is_parquet(File(place)),
) -> tuple[list[DataFile], list[str]]:
    """Those that were `named`, or are named like a table, so that `sales.csv.bak` is none.

    Hive's Parquet files have no suffix, so for those it is `looks_like_data` that tells.
    """
    places = [data.place for data in files]
    kept = {*named, *(x for x in places if suffix_of(x.name) in TABLE_SUFFIXES)}.intersection(
        places
    )
    kept |= {
        x for x in places if x not in kept and not PurePath(x.name).suffix and looks_like_data(x)
    }
    for suffix in () if has_others else LESSER_SUFFIXES:
        kept = kept or {place for place in places if suffix_of(place.name) == suffix}
    if not (kept or has_others):
        raise TalwegError(f"there are no Parquet, CSV, JSON Lines or LIBSVM files in {label}")
    others = [place.name for place in places if place not in kept]
    note = (
        f"skipped {counted(len(others), 'file')} in {label} as not named like a table: "
        f"{listed(others)}"
    )
    files = [data for data in files if data.place in kept]
    return [data for data in files if size_of(data.place) != 0] or files, [note] if others else []


def partitions_of(folders: Sequence[str]) -> Partitions:
    pairs = [map(unquote, folder.split("=", 1)) for folder in folders if "=" in folder]
    return {key: "" if value == _HIVE_NULL else value for key, value in pairs}


class _Tables:
    """Finds the Delta and Iceberg tables that files lie in, above the pattern or below it."""

    def __init__(self, listing_of: Callable[[Place], Listing[Any]], folders: list[Place]) -> None:
        self._listing_of = listing_of
        self._real = cache(lambda folder: listing_of(folder).real(folder))
        self._format, self._root = cache(self._format_of), cache(self._root_of)
        self._named = set(map(self._real, folders))

    def _format_of(self, folder: Place) -> str | None:
        try:
            return format_of(folder, self._listing_of(folder))
        except DeniedError:  # The keys may be for one folder only.
            return None

    def _root_of(self, folder: Place) -> Place | None:
        real = self._real(folder)
        above = [real, *real.parents]
        if isinstance(real, Uri) and not self._format.cache_info().currsize:
            overlapped(self._format, above)  # Those above the pattern cost requests.
        return next(filter(self._format, above), None)

    def parted(self, found: Mapping[Place, DataFile]) -> tuple[list[DataFile], list[DataFile]]:
        """The files that are in no table, and those with live rows."""
        by_root: dict[Place | None, list[Place]] = defaultdict(list)
        if self._named or any(map(is_stored_by_tables, found)):
            for file in found:
                by_root[self._root(file.parent)].append(file)
        live, taken = [], set()
        for root, files in by_root.items():
            if root and (root in self._named or any(map(is_stored_by_tables, files))):
                live += self._live(root, files, found)
                taken.update(files)
        return [data for file, data in found.items() if file not in taken], live

    def _live(
        self, root: Place, files: Sequence[Place], found: Mapping[Place, DataFile]
    ) -> list[DataFile]:
        kind, listing = str(self._format(root)), self._listing_of(root)
        version = files[0] if len(files) == 1 and files[0].name.endswith(ICEBERG_VERSION) else None
        table = live_files(root, kind, listing, version)
        real = {self._real(file.parent) / file.name: file for file in files}
        if not (version or self._named & {root, *root.parents}):
            inside = {file: rows for file, rows in table.items() if file in real}
            partitions = {rows.partition for rows in inside.values()} - {""}
            beyond = (rows.partition for file, rows in table.items() if file not in real)
            if self._named and partitions.intersection(beyond):
                raise TalwegError(
                    f"the {kind} table {root} keeps rows of that partition in other folders too; "
                    "name the whole table"
                )
            table = inside
        if not table:
            raise TalwegError(f"{files[0].parent} has no live rows of the {kind} table {root}")
        places = {file: real.get(file, file) for file in table}
        return [
            DataFile(place, _above(root, found.get(place)), table[file])
            for file, place in places.items()
        ]


def is_stored_by_tables(file: Place) -> bool:
    return PurePath(file.name).suffix in _STORED_BY_TABLES or file.name.endswith(ICEBERG_VERSION)


def _above(root: Place, data: DataFile | None) -> Partitions:
    """Of a file's Hive folders, those that hold its table. The table knows the others."""
    outside = partitions_of(root.parts)
    return {key: x for key, x in data.partitions.items() if key in outside} if data else {}
