"""Delta and Iceberg tables, whose folders keep rows that were deleted."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from talweg.errors import TalwegError
from talweg.runtime.extras import require
from talweg.runtime.uris import DeniedError, Place, Uri
from talweg.sources.listing import Listing, real
from talweg.sources.live_rows import LiveRows

MARKERS = {"_delta_log": "Delta", "metadata": "Iceberg", ".hoodie": "Hudi"}
"""From a folder to the kind of table that has one."""
ICEBERG_VERSION = ".metadata.json", ".metadata.json.gz"


class Log(NamedTuple):
    root: Place
    kind: str
    versions: Sequence[Place]
    """Iceberg's metadata files."""


def log_of(listing: Listing, folder: Place) -> Log | None:
    """If the folder is the root of a table."""
    for marker, kind in MARKERS.items():
        with suppress(DeniedError):  # The keys may be for one folder only.
            inside = listing.children(folder / marker)
            versions = [file for file in inside or () if file.name.endswith(ICEBERG_VERSION)]
            if inside is not None and (kind != "Iceberg" or versions):
                return Log(folder, kind, tuple(versions))
    return None


def live_files(log: Log, files: Sequence[Place], folders: set[Place]) -> dict[Place, LiveRows]:
    """The live ones among `files`, which are under the `folders` if the user named any."""
    root, kind, versions = log
    is_version = len(files) == 1 and files[0].name.endswith(ICEBERG_VERSION)
    table = _all_live(root, kind, files if is_version else versions)
    given = {real(file.parent) / file.name: file for file in files}
    if not is_version and folders.isdisjoint([root, *root.parents]):
        inside = {file: rows for file, rows in table.items() if file in given}
        partitions = {rows.partition for rows in inside.values()} - {""}
        if folders and any(x.partition in partitions for at, x in table.items() if at not in given):
            raise TalwegError(
                f"the {kind} table {root} keeps rows of that partition in other folders too; "
                "name the whole table"
            )
        table = inside
    if not table:
        raise TalwegError(f"{files[0].parent} has no live rows of the {kind} table {root}")
    return {given.get(x, x): table[x] for x in sorted(table, key=lambda file: file.parts)}


def _all_live(root: Place, kind: str, versions: Sequence[Place]) -> dict[Place, LiveRows]:
    if kind == "Hudi":
        raise TalwegError(f"{root} is a Hudi table, with old rows in it; export it as Parquet")
    require(f"the {kind} table {root}", "deltalake" if kind == "Delta" else "pyiceberg")
    try:
        if kind == "Delta":
            from talweg.sources import delta

            return delta.live_files(root)
        from talweg.sources import iceberg

        return iceberg.live_files(root, versions)
    except Exception as error:  # The libraries raise all kinds, and some repeat a server's reply.
        reason = " ".join(str(error).split())
        reason = root.without_keys(reason) if isinstance(root, Uri) else reason
        raise TalwegError(
            f"cannot tell the live rows of the {kind} table {root}: {reason}"
        ) from None
