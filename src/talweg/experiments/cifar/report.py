"""Our results beside the paper's: its Tables 1 to 4, and Figures 7 and 8."""

from collections import defaultdict
from pathlib import Path

import numpy as np
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from talweg.errors import counted
from talweg.experiments import exhibits
from talweg.experiments.cifar.folder import Record
from talweg.experiments.cifar.recipes import DATASETS, RUNS
from talweg.experiments.exhibits import COLOURS, OPTIMIZERS

# Test accuracy by strategy in Khan, Jawad and Khan, IEEE Access 2021. It gives one figure for a
# growing batch, and does not say of which strategy.
PAPER = {
    "cifar10": {
        "adam": (90.66, 90.71),
        "adabelief": (86.24, 86.76),
        "diffgrad": (88.12, 89.43),
        "adadb": (89.53, 90.5),
        "adadb-grow32": (91.17, 91.17),
        "adadb-grow64": (90.53, 90.53),
        "adadb-grow128": (90.51, 90.51),
    },
    "cifar100": {
        "adam": (63.99, 64.46),
        "adabelief": (54.44, 57.31),
        "diffgrad": (62.51, 63.05),
        "adadb": (64.49, 65.01),
        "adadb-grow32": (66.67, 66.67),
        "adadb-grow64": (65.39, 65.39),
        "adadb-grow128": (63.88, 63.88),
    },
}
_HEADING = ("Run", "Batch", "Strategy", "Seeds", "Last epoch", "Best epoch", "Paper", "Seconds")
_LEGEND = (
    "Last epoch: test accuracy in %, as the mean over seeds and its standard deviation.",
    "Best epoch: the paper's measure, the highest test accuracy of any epoch and seed.",
    "Paper: best of 5 seeds, 100 epochs on all images; it names no strategy for a growing batch.",
    "Seconds: one seed's training, with compiling, and longer where trials share a GPU.",
)
_GROWING_LINES = {32: "--", 64: "-.", 128: ":"}

Groups = dict[tuple[str, int | None], list[Record]]
"""The seeds of each run and strategy."""


def write_report(results: list[Record], folder: Path) -> list[str]:
    """Write report.md and the figures, and return the report's lines."""
    if not results:
        return []
    groups: Groups = defaultdict(list)
    places = {name: place for place, name in enumerate(RUNS)}
    for result in sorted(results, key=lambda r: (places.get(r["run"], 99), r["strategy"] or 0)):
        groups[result["run"], result["strategy"]].append(result)
    settings = results[0]["settings"]
    title = DATASETS[settings["dataset"]].title
    machines = {epoch["on"] for result in results for epoch in result["history"]}
    lines = [
        f"{title}: {settings['train_images'][0]:,} training and {settings['test_images'][0]:,} "
        f"test images, ResNet18 of width {settings['width']}, "
        f"{counted(settings['epochs'], 'epoch')}",
        f"Trained on {'; '.join(sorted(machines))}",
        *_tables(groups, settings["dataset"]),
        "",
        *(f"- {line}" for line in _LEGEND),
    ]
    exhibits.save_lines(lines, folder / "report.md")
    for number, key, label in [
        (7, "train_loss", "training loss"),
        (8, "test_accuracy", "test accuracy, %"),
    ]:
        _plot(groups, key, label, f"Figure {number}. {title}", folder / f"figure-{number}.png")
    return lines


def _tables(groups: Groups, dataset: str) -> list[str]:
    number = 1 + list(PAPER).index(dataset)
    fixed, growing = f"Table {number}. Fixed batch", f"Table {number + 2}. Growing batch"
    tables = defaultdict(list)
    for (name, strategy), seeds in groups.items():
        accuracy, sizes = _curves(seeds, "test_accuracy"), _curves(seeds, "batch_size")[0]
        last, published = accuracy[:, -1], PAPER[dataset].get(name)
        caption = growing if seeds[0]["settings"]["growing"] else fixed
        tables[caption if strategy else "Tuned recipe"].append(
            [
                name,
                " to ".join(dict.fromkeys(f"{size:.0f}" for size in (sizes[0], sizes[-1]))),
                str(strategy or ""),
                str(len(seeds)),
                f"{last.mean():.2f}" + (f" +/- {last.std(ddof=1):.2f}" if len(last) > 1 else ""),
                f"{accuracy.max():.2f}",
                f"{published[strategy - 1]:.2f}" if published and strategy else "",
                f"{_curves(seeds, 'seconds').sum(axis=1).mean():.1f}",
            ]
        )
    return [
        line
        for caption, rows in tables.items()
        for line in ("", caption, "", *exhibits.markdown_table(_HEADING, rows))
    ]


def _plot(groups: Groups, key: str, label: str, title: str, path: Path) -> None:
    strategies = sorted({strategy for _, strategy in groups}, key=str)
    figure = exhibits.new_figure(title, width=2.5 + 3.5 * len(strategies))
    row = figure.subplots(1, len(strategies), sharey=True, squeeze=False)[0]
    panels, legend = dict(zip(strategies, row, strict=True)), {}
    for (name, strategy), seeds in groups.items():
        run, curves = seeds[0]["settings"], _curves(seeds, key)
        epochs, colour = 1 + np.arange(curves.shape[1]), COLOURS[run["optimizer"]]
        batch = f", growing from {run['batch_size']}" if run["growing"] else ""
        [legend[OPTIMIZERS[run["optimizer"]] + batch if strategy else name]] = panels[
            strategy
        ].plot(
            epochs,
            curves.mean(axis=0),
            _GROWING_LINES[run["batch_size"]] if run["growing"] else "-",
            color=colour,
            linewidth=1.2,
            marker="." if len(epochs) <= 20 else "",
        )
        panels[strategy].fill_between(
            epochs, curves.min(axis=0), curves.max(axis=0), color=colour, alpha=0.12, linewidth=0
        )
    for strategy, axes in panels.items():
        axes.set(title=f"Strategy {strategy}" if strategy else "Tuned recipe", xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    row[0].set_ylabel(label)
    figure.legend(legend.values(), legend, loc="outside right center", frameon=False)
    exhibits.save_figure(figure, path)


def _curves(seeds: list[Record], key: str) -> NDArray[np.float64]:
    """By seed and epoch."""
    return np.array([[epoch[key] for epoch in seed["history"]] for seed in seeds], dtype=float)
