"""What the commands show to a person. It is plain text, so that users' text is never markup."""

import json
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from talweg.errors import counted
from talweg.runtime.progress import Progress, no_progress

if TYPE_CHECKING:
    from talweg.model.model import Model
    from talweg.targets.outcomes import Target

_NO_BETTER = "NO BETTER than a constant, beyond what chance would give"
_NAMES_SHOWN = 8
_HELD_OUT = ("rmse", "mae", "coverage", "accuracy", "auc", "f1", "gini", "actual_over_expected")
_BESIDE_A_NETWORK = "These are the additive model's terms. The predictions also have a network."
_HINT = "Try --model additive: it finds curves and pairs, and often predicts better."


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
            display.update(tasks[phase], completed=done, total=total)

        yield advance


def show(report: Any) -> None:
    """Print a list as lines, and anything else as JSON."""
    if isinstance(report, list):
        print("\n".join(map(printable, report)))
    else:
        print(json.dumps(report, indent=2, default=str))


def print_notes(notes: Iterable[object]) -> None:
    for note in notes:
        print(f"note: {printable(str(note))}", file=sys.stderr)


def shown(path: str | Path) -> str:
    """Without the keys that a URI may hold."""
    from talweg.runtime.uris import place_of

    return str(place_of(path))


def wrote(rows: int, path: str | Path) -> str:
    return f"Wrote {counted(rows, 'row')} to {shown(path)}"


def fit_summary(model: "Model", out: str | Path) -> list[str]:
    summary, has_terms = model.summary, "terms" in model.summary.others
    loss = model.target.loss
    described = f"{model.family.title}, {loss.name} loss"
    if loss.estimates:
        described += f" with {loss.estimates} {model.loss_params[0]:.4g}"
    used, remark, how = (_of_additive if has_terms else _of_others)(model)
    if model.family.name == "neural":
        epochs, device = counted(summary.epochs, "epoch"), summary.others["device"]
        how = f"{summary.method}: {epochs} of {summary.optimizer} ({device}) above those terms"
    reasons = [f"{name} ({reason})" for name, reason in summary.left_out.items()]
    if summary.rows_without_target:
        reasons.insert(0, f"{counted(summary.rows_without_target, 'row')} with no target")
    lines = {
        **used,
        "Left out": _some(reasons) or "nothing",
        "Model": described + remark,
        "Method": f"{how}, on {counted(summary.workers, 'worker')}",
        "Converged": summary.verdict,
        **_accuracy(model),
        "Standard errors": f"{model.inference.title}; talweg show has them"
        if model.inference
        else "",
        "Time": summary.time_spent * ("scan" in summary.seconds),
        "Written to": shown(out),
    }
    size = (len(model.encoder.terms) - 1, "term") if has_terms else (summary.features, "feature")
    heading = (
        f"Fitted {summary.target} on {counted(summary.rows, 'row')} and "
        f"{counted(*size)} in {summary.seconds['total']:.2f} s"
    )
    printed = [heading, *aligned([(name, text) for name, text in lines.items() if text], "  ")]
    if model.options["model"] == "linear" and not summary.sparse_features:
        printed.append(_HINT)
    return printed


def _accuracy(model: "Model") -> dict[str, str]:
    from talweg.model.metrics import named_metrics

    summary, loss = model.summary, model.target.loss

    def beside(own: float, constant: float | None) -> str:
        share = f", so {1 - own / constant:.1%} is explained" if constant and own < constant else ""
        return f"{own:.6g} ({loss.reported_as}); a constant has {_figure(constant)}{share}"

    lines = {"Training loss": beside(summary.loss, summary.constant_loss)}
    if loss.quadratic:
        lines["Training RMSE"] = f"{summary.loss**0.5:.6g}"
    if held_out := summary.held_out:
        wanted = {key: held_out[key] for key in _HELD_OUT if held_out.get(key) is not None}
        figures = (f"{name} {value:.4g}" for name, value in named_metrics(wanted, loss).items())
        lines["Held out"] = f"{counted(held_out['rows'], 'row')}: {held_out['split']}"
        lines["Held-out loss"] = beside(held_out["loss"], held_out["constant_loss"])
        lines["Held-out metrics"] = ", ".join(figures)
    elif summary.held_out_loss is not None:
        lines["Held-out loss"] = f"{summary.held_out_loss:.6g}"
    return lines | {"Verdict": _NO_BETTER * (summary.beats_constant is False)}


def _of_others(model: "Model") -> tuple[dict[str, str], str, str]:
    """What a fit used, the end of its description, and how it was solved."""
    summary, work = model.summary, []
    if summary.consensus_rounds:
        rounds = counted(summary.consensus_rounds, "consensus round")
        work.append(f"{rounds} of {summary.optimizer}")
    if summary.newton_steps or not work:
        work.append(counted(summary.newton_steps, "quasi-Newton step"))
    settings = {"l2": summary.l2, "l1": summary.l1}
    penalties = ", ".join(f"{name} = {value:.3g}" for name, value in settings.items() if value)
    used = {
        "Numbers": _some(summary.numbers),
        "Dates": _some(summary.dates),
        "Categories": _some([f"{name} ({size:,})" for name, size in summary.categories.items()]),
        "Derived": _some(summary.derived),
        "Sparse features": f"{summary.sparse_features:,}" * bool(summary.sparse_features),
    }
    return used, f", {penalties or 'no penalty'}", f"{summary.method}: {', then '.join(work)}"


def _of_additive(model: "Model") -> tuple[dict[str, str], str, str]:
    """Likewise, with the most important terms first."""
    from talweg.report.ranking import ranked_terms

    names: dict[str, list[str]] = {"Curves": [], "Categories": [], "Pairs": []}
    for each in ranked_terms(model):
        line = {"curve": "Curves", "pair": "Pairs"}.get(each.kind, "Categories")
        names[line].append(each.term.name + f" ({each.term.size:,})" * (line == "Categories"))
    names["Pairs"] = names["Pairs"] or ["none"]
    used = {line: _some(own) for line, own in names.items()}
    target, steps = model.target, counted(model.summary.newton_steps, "Newton step")
    is_chosen = target.loss.link == "log" and not (model.options["loss"] or target.exposure)
    remark = " (chosen for its log link: effects multiply)" * is_chosen
    return used, remark, f"backfitting: {steps}"


def metric_lines(metrics: Mapping[str, Any], target: "Target") -> list[str]:
    from talweg.model.metrics import named_metrics

    shown = {key: value for key, value in metrics.items() if value or key != "rows_without_target"}
    lines = {name: _figure(value) for name, value in named_metrics(shown, target.loss).items()}
    if target.labels is not None:
        for name in {"precision", "recall"} & lines.keys():
            lines[name] += f" for {target.name}={target.labels[1]}"
    if metrics.get("beats_constant") is False:
        lines["verdict"] = _NO_BETTER
    return aligned(list(lines.items()))


def coefficient_lines(report: Mapping[str, Any], link: str) -> list[str]:
    labels, target = report["labels"], report["target"]
    values = [("(intercept)", report["intercept"]), *report["coefficients"].items()]
    values += [(f"{name}=(unseen)", value) for name, value in report["fallbacks"].items()]
    if link == "softmax":
        width = max(13, *(len(str(x)) + 2 for x in labels))
        rows = [("", "".join(f"{label!s:>{width}}" for label in labels))]
        rows += [(name, "".join(f"{x:{width}.6g}" for x in line.values())) for name, line in values]
    else:
        rows = [(name, f"{value: .6g}") for name, value in values]
    remark = f", beside interactions of rank {report['rank']}" if report["rank"] else ""
    return [f"Effects on {subject(target, labels, link)}{remark}", *aligned(rows, "  ")]


def term_lines(model: "Model", terms: Sequence[Mapping[str, Any]]) -> list[str]:
    rows: list[tuple[str, ...]] = [("Kind", "Size", "Importance", "Lowest", "Highest")]
    ends, target = [("Term", "Shape")], model.target
    for term in terms:
        size = "x".join(f"{count:,}" for count in term["size"])
        figures = (f"{term[key]:#.4g}".rstrip(".") for key in ("importance", "lowest", "highest"))
        label = "" if term["label"] is None else f"for {term['label']}: "
        rows.append((term["kind"], size, *figures))
        ends.append((term["name"], label + term["shape"]))
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    table = [
        (name, "  ".join([kind.ljust(first), *map(str.rjust, cells, others), shape]))
        for (name, shape), (kind, *cells) in zip(ends, rows, strict=True)
    ]
    heading = f"Effects on {subject(target.name, target.labels, target.loss.link)}"
    if model.family.outputs == 1:
        heading += f", around an intercept of {model.weights[0, 0]:.6g}"
    return [
        heading,
        *aligned(table, "  "),
        *[_BESIDE_A_NETWORK] * (model.family.name == "neural"),
        "Importance is the deviation of a term's effect over the training rows.",
        "talweg report draws the terms, and --json has every coefficient.",
    ]


def subject(target: str, labels: Any, link: str) -> str:
    if link == "softmax":
        return f"the score of each {target}"
    if labels:
        return f"the log odds of {target}={labels[1]}"
    return f"the log of {target}" if link == "log" else target


def _figure(value: float | None) -> str:
    if value is None:
        return "undefined"
    return f"{value:,}" if isinstance(value, int) else f"{value:.6g}"


def _some(names: Sequence[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")


def aligned(pairs: Sequence[tuple[str, str]], indent: str = "") -> list[str]:
    width = min(60, max(len(name) for name, _ in pairs))
    return [f"{indent}{name:<{width}}  {text}" for name, text in pairs]
