"""The grid as a table."""

from pages import markdown

JOBS = {
    "squared": "Fit, squared",
    "logistic": "Fit, logistic",
    "predict": "Predict",
    "pipeline": "Predict, against a pipeline",
    "evaluate": "Evaluate",
    "report": "Report",
    "row": "One row",
}


def _cells(line):
    return [_cell(*line[job]) if job in line else "" for job in JOBS]


def _cell(ours, theirs):
    ratio, milliseconds = theirs / ours, 1000 * ours
    shown = f"{ratio:.0f}" if ratio >= 10 else f"{ratio:.1f}" if ratio >= 1 else f"**{ratio:.2f}**"
    return (
        f"{shown} ({milliseconds:,.0f})" if milliseconds >= 10 else f"{shown} ({milliseconds:.2g})"
    )


def grid(lines):
    """`lines` maps a table's title to its interfaces' results."""
    rows = [
        [title if index == 0 else "", interface, *_cells(line)]
        for title, interfaces in lines.items()
        for index, (interface, line) in enumerate(interfaces.items())
    ]
    return markdown(["Table", "Through", *JOBS.values()], rows)
