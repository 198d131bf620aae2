"""The report as a file."""

from collections.abc import Iterable, Sequence

from talweg.diagnostics import Note
from talweg.model.model import Model
from talweg.model.scoring import Scored
from talweg.report.accuracy import accuracy
from talweg.report.pages import Measurement, page
from talweg.runtime.files import replacing
from talweg.runtime.uris import PathLike


def write_report(
    model: Model, out: PathLike, label: str, parts: Iterable[Scored] | None, notes: Sequence[Note]
) -> None:
    """With the accuracy on the `parts` of a table, whose scoring fills the `notes`."""
    html = page(model, None if parts is None else Measurement(label, accuracy(model, parts), notes))
    with replacing(out) as file:
        file.write(html.encode(errors="replace"))  # A file's name may be in no encoding.
