"""Output files that appear whole or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from talweg.errors import TalwegError


def check_writable(path: Path) -> None:
    """Fail before the work, not after it, if `path` cannot be written."""
    path = path.expanduser()
    if path.exists() and not path.is_file():
        raise TalwegError(f"cannot write {path}: it exists and is not a regular file")
    if not path.parent.is_dir():
        raise TalwegError(f"cannot write {path}: there is no folder {path.parent}")
    if not os.access(path.parent, os.W_OK):
        raise TalwegError(f"cannot write {path}: the folder is read-only")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` only once the block ends without an error."""
    check_writable(path)
    path = path.expanduser().resolve()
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
