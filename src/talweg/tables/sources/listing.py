"""What a pattern matches, and what a folder holds, on a disk or in a bucket."""

import glob
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path
from typing import Protocol, TypeVar

from talweg.uris import GCS, WEB, Place, Uri

Where = TypeVar("Where", bound=Place)


class Listing(Protocol[Where]):
    def matches(self, pattern: Where) -> tuple[Where, list[Where]]:
        """The pattern up to its first wildcard, and the files and folders that it names."""

    def files(self, match: Where) -> list[Where]:
        """Those at or under `match` that are no bookkeeping, in the order of their names."""

    def children(self, folder: Where) -> list[Where] | None:
        """None if there is no such folder."""

    def real(self, folder: Where) -> Where:
        """Where any links lead."""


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


class Disk:
    def __init__(self) -> None:
        self._seen: set[str] = set()

    def matches(self, pattern: Path) -> tuple[Path, list[Path]]:
        if pattern.exists():
            return pattern, [pattern]
        found = glob.glob(str(pattern), recursive=True)  # noqa: PTH207
        return Path(*fixed_parts(pattern)), sorted(map(Path, found))

    def files(self, match: Path, real: str | None = None) -> list[Path]:
        """Each comes once, however many links lead to it."""
        if (real := real or os.path.realpath(match)) in self._seen:
            return []
        self._seen.add(real)
        if not match.is_dir():
            return [match]
        with os.scandir(match) as entries:
            is_link = {x.name: x.is_symlink() for x in entries if not is_bookkeeping(x.name)}
        files = []
        for name in sorted(is_link):
            files += self.files(match / name, None if is_link[name] else f"{real}{os.sep}{name}")
        return files

    def children(self, folder: Path) -> list[Path] | None:
        if not os.path.isdir(folder):  # noqa: PTH112  Path's raises if access is denied.
            return None
        return list(folder.iterdir()) if os.access(folder, os.R_OK) else []

    def real(self, folder: Path) -> Path:
        return folder.resolve()


class Bucket:
    """A whole folder is listed at once, and what is then asked about its inside costs nothing."""

    def __init__(self) -> None:
        self._children: dict[Uri, list[Uri]] = {}

    def matches(self, pattern: Uri) -> tuple[Uri, list[Uri]]:
        if pattern.scheme in WEB:
            return pattern, [pattern]
        from pyarrow.fs import FileType

        with pattern.reporting("read"):
            info = pattern.filesystem().get_file_info(pattern.path)
        if info.type != FileType.NotFound:
            return pattern, [pattern.at(pattern.path, info.size)]
        fixed = fixed_parts(pattern)
        root, wild = pattern.at("/".join(fixed)), pattern.parts[len(fixed) :]
        found = self._glob(root, wild) if fixed and wild else ()
        return root, sorted(set(found), key=lambda match: match.parts)

    def _glob(self, at: Uri, wild: Sequence[str]) -> Iterator[Uri]:
        if not wild:
            yield at
        elif at.size is None:
            is_deep = wild[0] == "**"
            if is_deep or at.scheme in GCS:  # Arrow shows Google's folders only in a full listing.
                self.files(at)
            if is_deep:
                yield from self._glob(at, wild[1:])
            for child in self.children(at) or ():
                if fnmatchcase(child.name, wild[0]):
                    yield from self._glob(child, wild if is_deep and wild[1:] else wild[1:])

    def files(self, match: Uri) -> list[Uri]:
        if match.size is not None or match.scheme in WEB:
            return [match]
        if match not in self._children:
            self._list(match, recursive=True)
        inside = (x for x in self._children.get(match, ()) if not is_bookkeeping(x.name))
        return [file for child in inside for file in self.files(child)]

    def children(self, folder: Uri) -> list[Uri] | None:
        if folder.scheme in WEB:
            return None
        beside = self._children.get(folder.parent)
        if folder not in self._children and (beside is None or folder in beside):
            self._list(folder, recursive=False)
        return self._children.get(folder)

    def real(self, folder: Uri) -> Uri:
        return folder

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
