"""The report as a file."""

from collections.abc import Iterable, Sequence

from talweg.files import PathLike, replacing
from talweg.models.model import Model
from talweg.report.accuracy import accuracy
from talweg.report.pages import Measurement, page
from talweg.scoring import Scored


def write_report(
    model: Model, out: PathLike, label: str, parts: Iterable[Scored] | None, notes: Sequence[str]
) -> None:
    """With the accuracy on the `parts` of a table, whose scoring fills the `notes`."""
    html = page(model, None if parts is None else Measurement(label, accuracy(model, parts), notes))
    with replacing(out) as file:
        file.write(html.encode(errors="replace"))  # A file's name may be in no encoding.
