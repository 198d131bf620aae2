"""What the commands show to a person. It is plain text, so that users' text is never markup."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from talweg.errors import counted
from talweg.progress import Progress, no_progress

_NAMES_SHOWN = 8
_METRIC_NAMES = {"rmse": "RMSE", "mae": "MAE", "r2": "R2", "auc": "ROC AUC"}


def printable(text: str) -> str:
    """Spell out control characters, which a terminal would obey."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


@contextmanager
def progress_bars() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield no_progress
        return
    from rich import progress as bars
    from rich.console import Console

    columns = ("{task.description}", bars.BarColumn(), bars.TimeElapsedColumn())
    with bars.Progress(*columns, console=Console(stderr=True), transient=True) as display:
        tasks = {"Opening": display.add_task("Opening", total=None)}

        def advance(phase: str, done: int, total: int | None) -> None:
            if phase not in tasks:
                for earlier in tasks.values():
                    display.update(earlier, completed=1, total=1)
                tasks[phase] = display.add_task(phase, total=total)
            display.update(tasks[phase], completed=done)

        yield advance


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        print(f"note: {printable(note)}", file=sys.stderr)


def wrote(rows: int, path: Path) -> str:
    return f"Wrote {counted(rows, 'row')} to {path}"


def fit_summary(summary: Mapping[str, Any], out: Path) -> list[str]:
    from talweg.models.losses import LOSSES

    how = (
        f"{summary['method']}: {counted(summary['consensus_rounds'], 'consensus round')} "
        f"of {summary['optimizer']} on {counted(summary['workers'], 'worker')}"
    )
    if summary["newton_steps"]:
        how += f", then {counted(summary['newton_steps'], 'quasi-Newton step')}"
    gap = f"{100 * summary['gap']:.2g}%"
    if summary["converged"]:
        verdict = f"yes, within {gap if summary['gap'] > 1e-6 else '0.0001%'} of the optimum"
    else:
        verdict = f"NO, an estimated {gap} above the optimum"
    reasons = [f"{name} ({reason})" for name, reason in summary["left_out"].items()]
    if summary["rows_without_target"]:
        reasons.insert(0, f"{counted(summary['rows_without_target'], 'row')} with no target")
    lines = {
        "Numbers": _some(summary["numbers"]),
        "Dates": _some(summary["dates"]),
        "Categories": _some([f"{name} ({size:,})" for name, size in summary["categories"].items()]),
        "Left out": _some(reasons) or "nothing",
        "Method": how,
        "Converged": verdict,
        "Training loss": f"{summary['loss']:.6g} ({LOSSES[summary['loss_function']].reported_as})",
        "Model": str(out),
    }
    heading = (
        f"Fitted {summary['target']} on {counted(summary['rows'], 'row')} and "
        f"{counted(summary['features'], 'feature')} in {summary['seconds']['total']:.2f} s"
    )
    return [heading, *_aligned([(name, text) for name, text in lines.items() if text], "  ")]


def metric_lines(metrics: Mapping[str, Any], loss_name: str) -> list[str]:
    names = _METRIC_NAMES | {"loss": loss_name}
    return _aligned(
        [
            (names.get(key, key.replace("_", " ")), _figure(value))
            for key, value in metrics.items()
            if value or key != "rows_without_target"
        ]
    )


def coefficient_lines(report: Mapping[str, Any]) -> list[str]:
    labels, target = report["labels"], report["target"]
    values = [("(intercept)", report["intercept"]), *report["coefficients"].items()]
    heading = f"Effects on {f'the log odds of {target}={labels[1]}' if labels else target}"
    return [heading, *_aligned([(name, f"{value: .6g}") for name, value in values], "  ")]


def _figure(value: float | None) -> str:
    if value is None:
        return "undefined"
    return f"{value:,}" if isinstance(value, int) else f"{value:.6g}"


def _some(names: Sequence[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")


def _aligned(pairs: Sequence[tuple[str, str]], indent: str = "") -> list[str]:
    width = min(60, max(len(name) for name, _ in pairs))
    return [f"{indent}{name:<{width}}  {text}" for name, text in pairs]
