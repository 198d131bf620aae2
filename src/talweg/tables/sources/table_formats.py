"""Delta and Iceberg tables, whose folders keep rows that were deleted."""

from collections.abc import Collection, Mapping
from typing import Any

from talweg.errors import TalwegError
from talweg.extras import require
from talweg.tables.sources.listing import Listing
from talweg.tables.sources.live_rows import LiveRows
from talweg.uris import Place, Uri

MARKERS = {"_delta_log": "Delta", "metadata": "Iceberg", ".hoodie": "Hudi"}
"""From a folder to the kind of table that has one."""
ICEBERG_VERSION = ".metadata.json", ".metadata.json.gz"


def format_of(folder: Place, listing: Listing[Any]) -> str | None:
    """The kind of table whose root this is, if it is one."""
    for marker, kind in MARKERS.items():
        inside = listing.children(folder / marker)
        if inside is not None and (kind != "Iceberg" or _versions(inside)):
            return kind
    return None


def _versions(files: Collection[Place]) -> list[Place]:
    return [file for file in files if file.name.endswith(ICEBERG_VERSION)]


def live_files(
    root: Place, kind: str, listing: Listing[Any], version: Place | None = None
) -> Mapping[Place, LiveRows]:
    """In the order of their names. An Iceberg table may be read as one `version` has it."""
    if kind == "Hudi":
        raise TalwegError(
            f"{root} is a Hudi table, whose files hold old rows; export it as Parquet"
        )
    require(f"the {kind} table {root}", "deltalake" if kind == "Delta" else "pyiceberg")
    try:
        if kind == "Delta":
            from talweg.tables.sources import delta

            files = delta.live_files(root)
        else:
            from talweg.tables.sources import iceberg

            versions = (
                [version] if version else _versions(listing.children(root / "metadata") or ())
            )
            files = iceberg.live_files(root, versions)
    except Exception as error:  # The libraries raise all kinds, and some repeat a server's reply.
        reason = " ".join(str(error).split())
        reason = root.without_keys(reason) if isinstance(root, Uri) else reason
        raise TalwegError(
            f"cannot tell the live rows of the {kind} table {root}: {reason}"
        ) from None
    return {file: files[file] for file in sorted(files, key=lambda file: file.parts)}
