"""A picture of accuracy against time on the real tables."""

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, ScalarFormatter
from pages import PAGE

# Both colours can be read on a light page and on a dark one.
OURS, REST = "#1f8fd6", "#858d96"
STYLE = {"svg.fonttype": "none", "svg.hashsalt": "", "font.family": "sans-serif", "font.size": 11}
STYLE |= dict.fromkeys(("axes.edgecolor", "axes.labelcolor", "xtick.color", "ytick.color"), REST)


def draw(names, ours, losses, seconds):
    """Both have a line a split, and a column a contender. So many of the first are `ours`."""
    with matplotlib.rc_context(STYLE):
        figure = Figure((7.6, 3.8), layout="constrained")
        axes = figure.subplots()
        for at, name in enumerate(names):
            own = np.array([seconds[:, at], losses[:, at]])
            middle, colour = np.median(own, axis=1), OURS if at < ours else REST
            x, y = np.abs([own.min(axis=1) - middle, own.max(axis=1) - middle]).T[:, :, None]
            axes.errorbar(*middle, y, x, "o", color=colour)
            title = f"talweg {name if name.isupper() else name.lower()}" if at < ours else name
            offset = 7, -13 if at < ours else 6
            axes.annotate(title, middle, offset, textcoords="offset points", color=colour)
        axes.set(
            xscale="log", xlabel="Seconds to fit all tables", ylabel="Test loss, over LightGBM's"
        )
        axes.margins(0.2, 0.12)
        axes.set_xticks(
            [x for x in (1, 3, 10, 30, 100, 300) if seconds.min() / 2 < x < 2 * seconds.max()]
        )
        axes.xaxis.set(major_formatter=ScalarFormatter(), minor_locator=NullLocator())
        axes.spines[["top", "right"]].set_visible(False)
        path = PAGE.parent / "images" / "accuracy.svg"
        figure.savefig(path, transparent=True, metadata={"Date": None, "Creator": None})
