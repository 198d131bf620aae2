"""What no reader can know of a file, and its owner may say."""

import codecs
from dataclasses import asdict, dataclass
from numbers import Integral

from talweg.diagnostics import Note, Topic
from talweg.errors import TalwegError, quoted

_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " "}
_UNUSED = Topic("{flag} does not apply to {kind}")


@dataclass(frozen=True)
class ReadOptions:
    """None leaves it to the file's content."""

    separator: str | None = None
    header_row: int | None = None
    """Counted from 1, or 0 if there is no header."""
    encoding: str | None = None
    decimal: str | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        separator, row = self.separator, self.header_row
        is_separator = (
            isinstance(separator, str) and separator and set(separator).isdisjoint('"\r\n')
        )
        checks = {
            "separator": (is_separator, "such as ';', 'tab' or 'space'"),
            "header_row": (isinstance(row, Integral) and row >= 0, "a line from 1, or 0 for none"),
            "encoding": (_is_encoding(self.encoding), "such as 'utf-8' or 'cp1250'"),
            "decimal": (self.decimal in (".", ","), "'.' or ','"),
        }
        for name, (is_valid, wanted) in checks.items():
            if (value := getattr(self, name)) is not None and not is_valid:
                raise TalwegError(f"{_flag(name)} must be {wanted}, not {quoted(value)}")

    @property
    def delimiter(self) -> str | None:
        """The separator's characters."""
        return self.separator and _SEPARATORS.get(self.separator.lower(), self.separator)

    def unused(self, kind: str, *used: str) -> list[Note]:
        """Notes, not errors, as one estimator may read files of several kinds."""
        given = (name for name, value in asdict(self).items() if value is not None)
        return [_UNUSED(flag=_flag(name), kind=kind) for name in given if name not in used]

    def for_predictions(self) -> "ReadOptions":
        return EveryRow(**asdict(self))


class EveryRow(ReadOptions):
    """Keeps the last rows that a fit leaves out: one labelled `Total`, and empty ones."""


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _is_encoding(name: str | None) -> bool:
    try:
        return bool("a".encode(name or "") and codecs.getincrementaldecoder(name or ""))
    except (LookupError, TypeError, ValueError):
        return False
