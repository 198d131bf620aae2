"""A picture of the seconds from the TPC-DS file to a fitted model."""

import matplotlib
from matplotlib.figure import Figure
from pages import PAGE

# Both colours can be read on a light page and on a dark one.
OURS, REST = "#1f8fd6", "#858d96"
STYLE = {"svg.fonttype": "none", "svg.hashsalt": "", "font.family": "sans-serif", "font.size": 11}


def draw(tasks):
    """`tasks` maps a title to each library's seconds, talweg's first."""
    with matplotlib.rc_context(STYLE):
        figure = Figure((8.6, 1.9), layout="constrained")
        panels = figure.subplots(1, len(tasks), sharex=True, sharey=True)
        for axes, (title, seconds) in zip(panels, tasks.items(), strict=True):
            colours = [OURS] + [REST] * (len(seconds) - 1)
            bars = axes.barh(list(seconds), list(seconds.values()), 0.62, color=colours)
            labels = axes.bar_label(bars, fmt="%.3g s", padding=5, color=REST)
            labels[0].set(color=OURS, weight="bold")
            axes.set_title(title, loc="left", color=REST, size=11)
            axes.set(frame_on=False, xticks=[], xmargin=0.18)
            axes.tick_params(length=0, colors=REST)
        panels[0].invert_yaxis()
        panels[0].get_yticklabels()[0].set(color=OURS, weight="bold")
        path = PAGE.parent / "images" / "speed.svg"
        figure.savefig(path, transparent=True, metadata={"Date": None, "Creator": None})
