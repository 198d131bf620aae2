"""Files to read, and output files that appear whole or not at all, here or in a bucket."""

import os
import secrets
import shutil
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, mkstemp
from threading import Lock
from typing import BinaryIO

import pyarrow as pa

from talweg.errors import TalwegError
from talweg.runtime import transfers
from talweg.runtime.uris import S3, WEB, Uri, place_of
from talweg.runtime.uris import PathLike as PathLike


class File:
    """One that can be read any number of times, and from any position.

    A pipe or a URI is copied to a temporary file on first use, by `fetch` if that is given.
    """

    def __init__(self, path: PathLike | Uri, fetch: Callable[[Path], object] | None = None) -> None:
        self._place = place = place_of(path)
        self.label, self.name = str(place), place.name
        self._path = place if isinstance(place, Path) and place.is_file() else None
        self._fetch, self._lock = fetch, Lock()
        self._object: pa.NativeFile | None = None
        self.is_in_bucket = isinstance(place, Uri) and place.scheme not in WEB and not fetch

    @property
    def path(self) -> Path:
        """On this machine, for as long as this object lives."""
        with self._lock:
            self._path = self._path or self._copied()
            return self._path

    def _copied(self) -> Path:
        descriptor, name = mkstemp(prefix="talweg-")
        weakref.finalize(self, (copy := Path(name)).unlink, missing_ok=True)
        with os.fdopen(descriptor, "wb") as file:
            if self._fetch:
                self._fetch(copy)
            elif self.is_in_bucket:
                with self.in_place() as source:
                    transfers.download(source, copy)
            elif isinstance(self._place, Uri):
                transfers.download_from_web(self._place, copy)
            else:
                with self._place.open("rb") as pipe:
                    shutil.copyfileobj(pipe, file)
        return copy

    @property
    def size(self) -> int:
        return self.path.stat().st_size

    def open(self) -> pa.NativeFile:
        """The bytes as they are stored."""
        return pa.OSFile(os.fsencode(self.path))

    @contextmanager
    def in_place(self) -> Iterator[pa.NativeFile]:
        """As `open`, but an object in a bucket is not copied: each read is a request."""
        if not self.is_in_bucket:
            with self.open() as stream:
                yield stream
            return
        uri = self._place
        assert isinstance(uri, Uri)
        with uri.reporting("read"):
            stream = self._object or uri.filesystem().open_input_file(uri.path)
            if uri.scheme in S3:  # Keeping it saves a request. Google's would hold a connection.
                self._object = stream
            yield stream


def check_writable(path: PathLike) -> None:
    """Fail before the work, not after it, if `path` cannot be written."""
    place = place_of(path)
    if isinstance(place, Uri):
        _check_bucket(place)
    elif place.exists() and not place.is_file():
        raise TalwegError(f"cannot write {place}: it exists and is not a regular file")
    elif not place.parent.is_dir():
        raise TalwegError(f"cannot write {place}: there is no folder {place.parent}")
    elif not os.access(place.parent, os.W_OK):
        raise TalwegError(f"cannot write {place}: the folder is read-only")


def _check_bucket(uri: Uri) -> None:
    from pyarrow.fs import FileType

    if not uri.is_in_bucket:
        raise TalwegError(f"cannot write {uri}: an output is a path, or an s3:// or gs:// URI")
    with uri.reporting("write"):
        filesystem, bucket = uri.filesystem(), uri.parts[0]
        if filesystem.get_file_info(uri.path).type == FileType.Directory:
            raise TalwegError(f"cannot write {uri}: it is a folder")
    with suppress(OSError):  # The keys may be for one folder only.
        if filesystem.get_file_info(bucket).type == FileType.NotFound:
            raise TalwegError(f"cannot write {uri}: there is no bucket {bucket}")


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` only once the block ends without an error."""
    check_writable(path)
    place = place_of(path)
    if isinstance(place, Uri):
        with TemporaryDirectory(prefix="talweg-") as folder:
            with (draft := Path(folder, "draft")).open("xb") as file:
                yield file
            transfers.upload(draft, place)
        return
    place = place.resolve()
    draft = place.with_name(f".talweg-{secrets.token_hex(6)}.part")
    try:
        with draft.open("xb") as file:
            if place.exists():
                draft.chmod(place.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(place)
    finally:
        draft.unlink(missing_ok=True)
