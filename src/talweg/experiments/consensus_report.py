"""`talweg reproduce consensus`: the CASGD paper's Table 1 and Figure 2."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from talweg.errors import TalwegError, counted, quoted
from talweg.experiments.consensus import PAPER_METHODS, WORKERS, Moment, Run, compare, least_loss
from talweg.experiments.consensus_shards import on_spark, on_threads
from talweg.experiments.exhibits import markdown_table, new_figure, save_figure, save_lines
from talweg.experiments.tpcds import write_tpcds
from talweg.model.scoring import measured, scored_parts
from talweg.sources.parts import open_dataset

_LAYOUTS = ("even", "skewed")
_METHODS = {
    "sync-sgd": ("Sync-SGD", "#0072b2"),
    "local-sgd": ("Local-SGD", "#009e73"),
    "casgd": ("CASGD", "#e69f00"),
    "auto": ("talweg's default", "#cc3311"),
}
_RATES_FILE = "rates.json"
_COMMON_EXCESS = 0.01
_LEAST_SHOWN = 1e-7


@dataclass(frozen=True)
class Choices:
    out: Path
    data: Path | None
    scale: float
    epochs: int
    spark: str | None
    rates_from: Path | None
    model: str = "linear"


def reproduce_consensus(choices: Choices, say: Callable[[str], None]) -> list[str]:
    """Write the tables, the figure and the tuned rates to `choices.out`, and return the tables."""
    if choices.model not in ("linear", "neural"):
        raise TalwegError(f"the model must be linear or neural, not {quoted(choices.model)}")
    rates = _read_rates(choices.rates_from) if choices.rates_from else {}
    choices.out.mkdir(parents=True, exist_ok=True)
    data = choices.data or choices.out / f"tpcds-{choices.scale:g}"
    train, test = data / "train.parquet", data / "test.parquet"
    if not (choices.data or (train.exists() and test.exists())):
        say(f"Generating TPC-DS at scale {choices.scale:g}")
        write_tpcds(choices.scale, data)
    if absent := next((file for file in (train, test) if not file.is_file()), None):
        raise TalwegError(f"there is no {absent}; --data is a folder from `talweg tpcds`")

    shards = partial(on_spark, choices.spark) if choices.spark else on_threads
    runs: dict[str, list[Run]] = {layout: [] for layout in _LAYOUTS}
    for layout in _LAYOUTS:
        with shards(train, layout == "skewed") as prepared:
            least = least_loss(prepared) if choices.model == "linear" else None
            for run in compare(prepared, choices.model, choices.epochs, rates.get(layout)):
                say(f"{layout} shards: {_METHODS[run.method][0]} done")
                runs[layout].append(run)

    if least is None:  # A network has no known optimum.
        least = min(x.loss for own in runs.values() for run in own for x in run.curve)
    wire = "counted at the parameter server" if choices.spark else "what the threads would send"
    lines = [f"{WORKERS} workers, {counted(choices.epochs, 'epoch')}. Traffic is {wire}."]
    if choices.model != "linear":
        lines += ["Losses are held out, and the least of any run stands for the optimum."]
    for layout in _LAYOUTS:
        lines += ["", f"{layout.capitalize()} shards", "", *table_1(runs[layout], least, test)]
    save_lines(lines, choices.out / "table-1.md")
    tuned = {layout: {run.method: run.learning_rate for run in runs[layout]} for layout in runs}
    save_lines([json.dumps(tuned, indent=2)], choices.out / _RATES_FILE)
    _draw(runs, least, choices.out / "figure-2.png")
    return lines


def _read_rates(folder: Path) -> dict[str, dict[str, float]]:
    try:
        found = json.loads((folder / _RATES_FILE).read_text())
        return {x: {method: float(found[x][method]) for method in PAPER_METHODS} for x in _LAYOUTS}
    except (ValueError, LookupError, TypeError) as error:
        raise TalwegError(f"{folder / _RATES_FILE} is not from this command") from error


def _reaching(run: Run, loss: float) -> Moment | None:
    return next((moment for moment in run.curve if moment.loss <= loss), None)


def table_1(runs: Sequence[Run], least: float, test: Path) -> list[str]:
    target = runs[0].curve[-1].loss
    sync, rows = _reaching(runs[0], target), []
    assert sync is not None
    for run in runs:
        end, reached = run.curve[-1], _reaching(run, target)
        common = _reaching(run, least * (1 + _COMMON_EXCESS))
        parts = scored_parts(run.model, open_dataset(test, [], []), [], run.model.target.name)
        explained = measured(run.model, (part.tally for part in parts))["r2"] or 0.0
        rows.append(
            [
                _METHODS[run.method][0],
                f"{run.learning_rate:.2g}" if run.learning_rate else "",
                f"{end.seconds:.3g}",
                f"{end.bytes / 1e6:,.1f}",
                f"{max(end.loss / least - 1, 0):.4%}",
                f"{1 - explained:.5f}",
                f"{common.seconds:.3g}" if common else "never",
                f"{reached.seconds:.3g}" if reached else "never",
                f"{sync.seconds / reached.seconds:.1f}x" if reached else "",
                f"{sync.bytes / reached.bytes:.0f}x" if reached else "",
            ]
        )
    totals = ["Method", "Rate", "Time, s", "Traffic, MB", "Above optimum", "Test MSE/variance"]
    to_common = [f"To {_COMMON_EXCESS:.0%}, s", "To Sync's loss, s", "Sooner", "Less traffic"]
    return markdown_table([*totals, *to_common], rows)


def _draw(runs: Mapping[str, Sequence[Run]], least: float, path: Path) -> None:
    figure = new_figure("Loss over time", width=9)
    panels = figure.subplots(1, len(runs), sharey=True)
    for axes, (layout, own) in zip(panels, runs.items(), strict=True):
        for run in own:
            seconds, _, losses = zip(*run.curve, strict=True)
            excess = [max(loss / least - 1, _LEAST_SHOWN) for loss in losses]
            name, colour = _METHODS[run.method]
            axes.loglog(seconds, excess, ".-", label=name, color=colour)
        axes.set(title=f"{layout} shards", xlabel="seconds")
    panels[0].set_ylabel("MSE above the optimum, as a fraction")
    panels[0].legend(frameon=False)
    save_figure(figure, path)
