"""Files to read, and output files that appear whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import BinaryIO

import pyarrow as pa

from talweg.errors import TalwegError

PathLike = str | os.PathLike[str]


class File:
    """One that can be read any number of times, and from any position."""

    def __init__(self, path: PathLike) -> None:
        self.path = path = Path(path).expanduser()
        self.label, self.name = str(path), path.name
        if not path.is_file():  # A pipe can be read only once.
            self._copy = NamedTemporaryFile(prefix="talweg-")  # noqa: SIM115
            with path.open("rb") as pipe:
                shutil.copyfileobj(pipe, self._copy)
            self._copy.flush()
            self.path = Path(self._copy.name)

    @property
    def size(self) -> int:
        return self.path.stat().st_size

    def open(self) -> pa.NativeFile:
        """The bytes as they are stored."""
        return pa.OSFile(os.fsencode(self.path))


def check_writable(path: PathLike) -> None:
    """Fail before the work, not after it, if `path` cannot be written."""
    path = Path(path).expanduser()
    if path.exists() and not path.is_file():
        raise TalwegError(f"cannot write {path}: it exists and is not a regular file")
    if not path.parent.is_dir():
        raise TalwegError(f"cannot write {path}: there is no folder {path.parent}")
    if not os.access(path.parent, os.W_OK):
        raise TalwegError(f"cannot write {path}: the folder is read-only")


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` only once the block ends without an error."""
    check_writable(path)
    path = Path(path).expanduser().resolve()
    draft = path.with_name(f".talweg-{secrets.token_hex(6)}.part")
    try:
        with draft.open("xb") as file:
            if path.exists():
                draft.chmod(path.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
