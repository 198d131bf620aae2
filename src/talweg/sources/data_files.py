"""Which files make up a table."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path, PurePath
from typing import TypeVar
from urllib.parse import unquote

from talweg.diagnostics import Note, Topic
from talweg.errors import TalwegError
from talweg.runtime.files import File
from talweg.runtime.transfers import overlapped
from talweg.runtime.uris import Place, Uri, place_of
from talweg.sources.formats import LESSER_SUFFIXES, TABLE_SUFFIXES, suffix_of
from talweg.sources.listing import Listing, fixed_parts, is_bookkeeping, real, size_of
from talweg.sources.live_rows import LiveRows
from talweg.sources.location import Location
from talweg.sources.parquet import PARQUET_SUFFIXES, is_parquet
from talweg.sources.table_formats import ICEBERG_VERSION, Log, live_files, log_of

Partitions = Mapping[str, str]
Result = TypeVar("Result")

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_SKIPPED = Topic("skipped {count} in {table} as not named like a table: {names:listed}", "file")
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


def data_files(location: Location) -> tuple[list[DataFile], list[Note]]:
    """The files to read, in order; and any notes."""
    listing, found, matches = Listing(), dict[Place, DataFile](), set[Place]()
    for pattern in location.patterns:
        depth, named = listing.matches(place := place_of(pattern))
        named = [x for x in named if not any(map(is_bookkeeping, x.parts[depth:]))]
        if not named or not pattern:
            raise FileNotFoundError(f"no such file or folder: {pattern and place}")
        for file in (file for match in named for file in listing.files(match)):
            found[file] = DataFile(file, partitions_of(file.parts[depth:-1]))
        matches.update(named)
    order = {file: at for at, file in enumerate(found)}
    live = _take_live(found, {real(x) for x in matches if x not in found}, listing)
    files, notes = chosen(list(found.values()), matches, location.label, has_others=bool(live))
    return sorted([*files, *live], key=lambda data: order.get(data.place, len(order))), notes


def _take_live(
    found: dict[Place, DataFile], folders: set[Place], listing: Listing
) -> list[DataFile]:
    """Remove from `found` the files of Delta and Iceberg tables, and give the live ones."""
    log_at = cache(partial(log_of, listing))

    @cache
    def log_above(folder: Place) -> Log | None:
        above = [real(folder), *real(folder).parents]
        if isinstance(folder, Uri) and not log_at.cache_info().currsize:
            overlapped(log_at, above)  # Those above the pattern cost requests.
        return next(filter(None, map(log_at, above)), None)

    by_log, live = defaultdict(list), []
    for file in found if folders or any(map(is_stored_by_tables, found)) else ():
        by_log[log_above(file.parent)].append(file)
    for log, files in by_log.items():
        if log and (log.root in folders or any(map(is_stored_by_tables, files))):
            # Of the Hive folders, the table knows all but those that hold it.
            first, *_ = [found.pop(file).partitions for file in files]
            outside = {key: first[key] for key in partitions_of(log.root.parts) if key in first}
            live += [DataFile(at, outside, x) for at, x in live_files(log, files, folders).items()]
    return live


def is_input(output: Place, patterns: Iterable[str]) -> bool:
    """Whether `output` is among the files that are read for these patterns."""

    def files(pattern: str) -> list[Place]:
        return [data.place for data in data_files(Location.of(pattern))[0]]

    if isinstance(output, Path):
        local = (x for x in patterns if isinstance(place_of(x), Path) and output.exists())
        return any(isinstance(y, Path) and output.samefile(y) for x in local for y in files(x))
    for pattern in patterns:
        fixed = fixed_parts(place := place_of(pattern))
        is_near = isinstance(place, Uri) and list(output.parts[: len(fixed)]) == fixed
        if is_near and any(file.parts == output.parts for file in files(pattern)):
            return True
    return False


def chosen(
    files: Sequence[DataFile],
    named: Iterable[Place],
    label: str,
    has_others: bool = False,
    looks_like_data: Callable[[Place], bool] = lambda place: is_parquet(File(place)),
) -> tuple[list[DataFile], list[Note]]:
    """Those that were `named`, or are named like a table, so that `sales.csv.bak` is none.

    Hive's Parquet files have no suffix, so for those it is `looks_like_data` that tells.
    """
    places = [data.place for data in files]
    kept = set(named).intersection(places)
    kept |= {x for x in places if suffix_of(x.name) in TABLE_SUFFIXES}
    kept |= {x for x in set(places) - kept if not PurePath(x.name).suffix and looks_like_data(x)}
    for suffix in () if has_others else LESSER_SUFFIXES:
        kept = kept or {place for place in places if suffix_of(place.name) == suffix}
    if not (kept or has_others):
        raise TalwegError(f"there are no Parquet, CSV, JSON Lines or LIBSVM files in {label}")
    others = [place.name for place in places if place not in kept]
    note = _SKIPPED(len(others), table=label, names=others)
    files = [data for data in files if data.place in kept]
    return [data for data in files if size_of(data.place) != 0] or files, [note] if others else []


def partitions_of(folders: Sequence[str]) -> Partitions:
    pairs = [map(unquote, folder.split("=", 1)) for folder in folders if "=" in folder]
    return {key: "" if value == _HIVE_NULL else value for key, value in pairs}


def is_stored_by_tables(file: Place) -> bool:
    return PurePath(file.name).suffix in _STORED_BY_TABLES or file.name.endswith(ICEBERG_VERSION)
