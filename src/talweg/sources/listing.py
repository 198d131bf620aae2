"""What a pattern matches, and what a folder holds, on a disk or in a bucket."""

import glob
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path

from talweg.runtime.uris import GCS, WEB, Place, Uri


def is_bookkeeping(name: str) -> bool:
    """Such as Spark's `_SUCCESS` and `.crc` files, but not a partition `_day=1`."""
    return name.startswith((".", "_")) and "=" not in name


def fixed_parts(pattern: Place) -> list[str]:
    return list(takewhile(lambda part: part == glob.escape(part), pattern.parts))


def size_of(file: Place) -> int | None:
    """None for a pipe, or a file on the web."""
    if isinstance(file, Uri):
        return file.size
    return file.stat().st_size if file.is_file() else None


def real(place: Place) -> Place:
    """Where any links lead."""
    return Path(os.path.realpath(place)) if isinstance(place, Path) else place


class Listing:
    """A bucket's folder is listed whole, and what is then asked about its inside costs nothing."""

    def __init__(self) -> None:
        self._children: dict[Uri, list[Uri]] = {}
        self._seen: set[Place] = set()

    def matches(self, pattern: Place) -> tuple[int, Sequence[Place]]:
        """The number of its parts before any wildcard, and the files and folders that it names."""
        depth, fixed = len(pattern.parts), len(fixed_parts(pattern))
        if isinstance(pattern, Path):
            if pattern.exists():
                return depth, [pattern]
            return fixed, sorted(map(Path, glob.glob(str(pattern), recursive=True)))  # noqa: PTH207
        if pattern.scheme in WEB:
            return depth, [pattern]
        with pattern.reporting("read"):
            info = pattern.filesystem().get_file_info(pattern.path)
        if info.type.name != "NotFound":
            return depth, [pattern.at(pattern.path, info.size)]
        root = pattern.at("/".join(pattern.parts[:fixed]))
        found = self._glob(root, pattern.parts[fixed:]) if 0 < fixed < depth else ()
        return fixed, sorted(set(found), key=lambda match: match.parts)

    def _glob(self, at: Place, wild: Sequence[str]) -> Iterator[Place]:
        if not wild:
            yield at
            return
        if is_deep := wild[0] == "**":
            yield from self._glob(at, wild[1:])
        for child in self.children(at, whole=is_deep) or ():
            if fnmatchcase(child.name, wild[0]):
                yield from self._glob(child, wild if is_deep and wild[1:] else wild[1:])

    def files(self, match: Place) -> list[Place]:
        """Those at or under `match` that are no bookkeeping, by name. None ever comes twice."""
        if (target := real(match)) in self._seen:
            return []
        self._seen.add(target)
        if isinstance(match, Path) and match.is_dir():
            inside: Sequence[Place] = sorted(match.iterdir())
        elif isinstance(match, Uri) and match.size is None and match.is_in_bucket:
            inside = self.children(match, whole=True) or ()
        else:
            return [match]
        return [file for x in inside if not is_bookkeeping(x.name) for file in self.files(x)]

    def children(self, folder: Place, whole: bool = False) -> Sequence[Place] | None:
        """None if there is no such folder. `whole` says that its subfolders will be wanted."""
        if isinstance(folder, Path):
            if not os.path.isdir(folder):  # noqa: PTH112  Path's raises if access is denied.
                return None
            return list(folder.iterdir()) if os.access(folder, os.R_OK) else []
        is_known = folder in self._children or folder.size is not None or folder.scheme in WEB
        if not is_known and folder in self._children.get(folder.parent, [folder]):
            # Arrow shows Google's folders only in a full listing.
            self._list(folder, whole or folder.scheme in GCS)
        return self._children.get(folder)

    def _list(self, folder: Uri, recursive: bool) -> None:
        from pyarrow.fs import FileSelector

        selector = FileSelector(folder.path, allow_not_found=True, recursive=recursive)
        with folder.reporting("list"):
            infos = folder.filesystem().get_file_info(selector)
        found: dict[Uri, dict[Uri, None]] = defaultdict(dict)
        for info in sorted(infos, key=lambda info: info.path.split("/")):
            entry = folder.at(info.path.rstrip("/"), info.size)
            while len(entry.path) > len(folder.path) and entry not in found[entry.parent]:
                found[entry.parent][entry] = None  # Not every store lists the folders between.
                entry = entry.parent
        self._children |= {parent: list(entries) for parent, entries in found.items()}
