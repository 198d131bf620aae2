"""Tables and figures, as the reproductions of the Adadb paper show them."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from talweg.runtime.files import replacing

OPTIMIZERS = {"adam": "Adam", "adabelief": "AdaBelief", "diffgrad": "diffGrad", "adadb": "Adadb"}
COLOURS = {"adam": "#0072b2", "adabelief": "#009e73", "diffgrad": "#e69f00", "adadb": "#cc3311"}


def markdown_table(heading: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """Lines that are aligned on a terminal too."""
    widths = [max(3, *map(len, column)) for column in zip(heading, *rows, strict=True)]
    rule = ["-" * width for width in widths]
    return [f"| {' | '.join(map(str.ljust, row, widths))} |" for row in (heading, rule, *rows)]


def new_figure(title: str, width: float, height: float = 3.6) -> Figure:
    figure = Figure(figsize=(width, height), layout="constrained")
    figure.suptitle(title)
    return figure


def save_figure(figure: Figure, path: Path) -> None:
    for axes in figure.axes:
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    with replacing(path) as file:
        figure.savefig(file, format="png", dpi=100)


def save_lines(lines: Sequence[str], path: Path) -> None:
    with replacing(path) as file:
        file.write("".join(f"{line}\n" for line in lines).encode())
