"""Work on a table's columns in parallel."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from talweg.columns.storage import families
from talweg.diagnostics import Note
from talweg.errors import TalwegError, listed, quoted
from talweg.runtime.progress import Progress, no_progress
from talweg.runtime.threads import Threads
from talweg.tables.table import Column, Table

Result = TypeVar("Result")

_BATCHES_A_THREAD = 32  # Enough to share the work evenly. Each has to be handed over.
_MOST_TOLD = 20  # Further columns at fault are only named.


def each_column(
    table: Table,
    wanted: Sequence[str],
    work: Callable[[Column, list[Note]], Result],
    threads: Threads,
    notes: list[Note],
    progress: Progress = no_progress,
    batches: Sequence[Sequence[str]] | None = None,
) -> list[Result]:
    """Results, notes and errors keep the order of `wanted`.

    One thread does all the columns of a batch, in turn. By default those are neighbours.
    """
    done: dict[str, tuple[Result, list[Note]] | TalwegError | str] = {}

    def do(batch: Sequence[str]) -> None:
        for name in batch:
            try:
                column, own_notes = table.column(name), list[Note]()
                if "unsupported" in families(column):
                    done[name] = f"{quoted(name)} ({column.parts[0].type})"
                else:
                    done[name] = work(column, own_notes), own_notes
            except TalwegError as error:
                done[name] = error

    if batches is None:
        size = 1 + len(wanted) // (threads.count * _BATCHES_A_THREAD)
        batches = [wanted[first : first + size] for first in range(0, len(wanted), size)]
    results, errors, unsupported, count = [], {}, [], 0
    progress("Reading", 0, len(wanted))
    for _ in threads.map(do, batches):
        while count < len(wanted) and wanted[count] in done:
            outcome, count = done.pop(name := wanted[count]), count + 1
            if isinstance(outcome, TalwegError):
                errors[name] = outcome
            elif isinstance(outcome, str):
                unsupported.append(outcome)
            else:
                results.append(outcome[0])
                notes += outcome[1]
        progress("Reading", count, len(wanted))
    if unsupported:
        errors[unsupported[0]] = TalwegError(
            f"these columns have types that talweg cannot use: {', '.join(unsupported)}; "
            "convert them, or leave them out with --ignore"
        )
    raise_together(errors)
    return results


def raise_together(errors: Mapping[str, TalwegError]) -> None:
    """One error for all the columns at fault, so that one more run can mend them all."""
    name_of = {str(error): name for name, error in errors.items()}  # A file's fault is told once.
    if len(name_of) == 1:
        raise next(iter(errors.values()))
    if name_of:
        told, others = list(name_of)[:_MOST_TOLD], list(name_of.values())[_MOST_TOLD:]
        told += [f"Also at fault: {listed(others, len(others))}"] if others else []
        raise TalwegError(". ".join(told))
