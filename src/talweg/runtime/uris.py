"""URIs, which may hold keys, and the file systems that they name."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from http.client import HTTPException
from pathlib import Path
from typing import Any, Self
from urllib.parse import parse_qsl, unquote

import pyarrow as pa

from talweg.errors import TalwegError, listed

PathLike = str | os.PathLike[str]

S3, GCS, WEB = ("s3", "s3a", "s3n"), ("gs", "gcs"), ("http", "https")
TIMEOUT_SECONDS = 30.0
"""The longest that a server may be silent."""
_ATTEMPTS = 3

# An AWS secret may hold a slash, as what follows a port does.
# In a bucket, a `?` that starts no options is a wildcard.
_URI = re.compile(
    r"(?P<scheme>[a-z][\w+.-]+)://"
    r"(?:(?P<login>[^/?]*|[^/?:@]*:(?!\d*/)[^@]*|(?:(?<=s3://)|(?<=s3.://))[^/:]*:[^@]*)@)?"
    r"(?P<path>.*?)(?:\?(?P<query>[\w.-]+=.*))?",
    re.IGNORECASE | re.DOTALL,
)
_OPTIONS = ("endpoint_override", "region", "scheme")
_KEY_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")


class DeniedError(TalwegError):
    """The keys do not allow it."""


@dataclass(frozen=True)
class Uri:
    """It prints without its keys, and has as much of `Path` as a listing needs."""

    scheme: str
    path: str
    """From the bucket or host on."""
    login: str = field(default="", repr=False)
    query: str = field(default="", repr=False)
    size: int | None = field(default=None, compare=False)
    """Of an object that a listing has shown."""

    def __str__(self) -> str:
        return f"{self.scheme}://{self.path}"

    def __truediv__(self, name: str) -> Self:
        return self.at(f"{self.path}/{name}")

    def at(self, path: str, size: int | None = None) -> Self:
        return replace(self, path=path, size=size)

    @property
    def parts(self) -> tuple[str, ...]:
        return tuple(self.path.split("/"))

    @property
    def name(self) -> str:
        return self.parts[-1]

    @property
    def parent(self) -> Self:
        return self.at(self.path.rpartition("/")[0] or self.path)

    @property
    def parents(self) -> list[Self]:
        return [self.at("/".join(self.parts[:n])) for n in range(len(self.parts) - 1, 0, -1)]

    @property
    def is_in_bucket(self) -> bool:
        return self.scheme in S3 + GCS

    @property
    def password(self) -> tuple[str, str]:
        """The user or key id, and its secret."""
        user, _, secret = self.login.partition(":")
        return unquote(user), unquote(secret)

    def settings(self) -> dict[str, Any]:
        """For Arrow's file system, which finds the keys by itself unless the URI has them."""
        given = dict(parse_qsl(self.query))
        if unknown := given.keys() - _OPTIONS:
            raise TalwegError(f"{self} takes the options {listed(_OPTIONS)}, not {listed(unknown)}")
        found: dict[str, Any] = {"anonymous": self.login == "anonymous"}
        endpoint = given.get("endpoint_override")
        if self.scheme in S3:
            endpoint = endpoint or _variable("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")
            region = given.get("region")
            found["region"] = region or (endpoint and _variable("AWS_REGION", "AWS_DEFAULT_REGION"))
            if ":" in self.login:
                found["access_key"], found["secret_key"] = self.password
        else:
            endpoint = endpoint or _variable("STORAGE_EMULATOR_HOST")
        if endpoint:
            scheme, _, found["endpoint_override"] = endpoint.rstrip("/").rpartition("://")
            found["scheme"] = scheme or given.get("scheme", "https")
        return found

    def filesystem(self) -> Any:
        if not self.is_in_bucket:
            raise TalwegError(
                f"{self} needs --spark; without it, a URI is s3://, gs:// or https://"
            )
        context = os.getpid(), _variable("AWS_PROFILE"), *map(_variable, _KEY_VARIABLES)
        return _connect(self.scheme in S3, self.parts[0], context, **self.settings())

    def without_keys(self, text: str) -> str:
        values = (x for name, x in parse_qsl(self.query) if name not in _OPTIONS)
        keys = [self.query, self.login, *self.password, *values, *map(_variable, _KEY_VARIABLES)]
        for key in keys:
            # A shorter one, such as the 1 of `dl=1`, would blot out the message.
            text = text.replace(key, "***") if key and len(key) >= 4 else text
        return text

    @contextmanager
    def reporting(self, verb: str) -> Iterator[None]:
        """A failure becomes one line. Its cause is dropped, as a traceback would print any keys."""
        try:
            yield
        except FileNotFoundError:
            raise FileNotFoundError(f"no such file or folder: {self}") from None
        except (OSError, HTTPException, pa.ArrowException, UnicodeError) as error:
            reason = self.without_keys(" ".join(str(error).split()))
            is_denied = isinstance(error, PermissionError) or "ACCESS_DENIED" in reason
            kind = DeniedError if is_denied else TalwegError
            raise kind(f"cannot {verb} {self}: {reason}") from None


Place = Path | Uri


def place_of(given: PathLike | Uri) -> Place:
    if isinstance(given, Uri):
        return given
    if not (found := _URI.fullmatch(text := os.fspath(given))):
        return Path(text).expanduser()
    scheme, login, path, query = found.groups("")
    if (scheme := scheme.lower()) == "file":
        from urllib.request import url2pathname

        return Path(url2pathname(text.partition("://")[2].removeprefix("localhost")))
    if scheme in WEB:
        path, _, query = text[found.start("path") :].partition("#")[0].partition("?")
    return Uri(scheme, path if scheme in WEB else path.rstrip("/"), login, query)


def _variable(*names: str) -> str | None:
    return next(filter(None, map(os.environ.get, names)), None)


@lru_cache(16)
def _connect(is_s3: bool, bucket: str, context: object, **settings: Any) -> Any:
    """The `context` holds whatever else a connection must not outlast."""
    from datetime import timedelta

    from pyarrow import fs

    if not is_s3:
        return fs.GcsFileSystem(retry_time_limit=timedelta(seconds=TIMEOUT_SECONDS), **settings)
    if not settings["region"] and "endpoint_override" not in settings:
        settings["region"] = fs.resolve_s3_region(bucket)
    return fs.S3FileSystem(
        connect_timeout=TIMEOUT_SECONDS / _ATTEMPTS,
        request_timeout=TIMEOUT_SECONDS,
        retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=_ATTEMPTS),
        **settings,
    )
