"""The work of `talweg report`."""

from pathlib import Path

from talweg.cli import terminal
from talweg.files import replacing
from talweg.models.model import Model
from talweg.report.accuracy import accuracy
from talweg.report.pages import Measurement, page
from talweg.scoring import scored_files
from talweg.tables.encoding.encoder import Findings


def write_report(model: Model, data: str | None, out: Path, memory: str | None = None) -> None:
    html = page(model, None if data is None else _measurement(model, data, memory))
    with replacing(out) as file:
        file.write(html.encode(errors="replace"))  # A file's name may be in no encoding.


def _measurement(model: Model, data: str, memory: str | None) -> Measurement:
    findings = Findings()
    with terminal.progress_bars() as progress:
        found = accuracy(model, scored_files(model, data, findings, memory, progress))
    terminal.print_notes(findings.notes)
    return Measurement(data, found, findings.notes)
